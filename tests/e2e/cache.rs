//! Moves, and the caches that must notice them.

use iacp_client::{Client, Content, Eid, Form};
use nix::sys::signal::Signal;
use serde_json::json;

use crate::harness::*;

#[test]
fn only_a_move_is_signed_as_a_migration_and_a_refresh_keeps_the_form() {
    let overlay = Overlay::running(Backend::Auto, 1);
    let (agent, mut client) = (identity("agent"), overlay.client(0));
    let life = [
        (at(HERE), Form::Register),
        (at(HERE), Form::Register),
        (at(THERE), Form::Migration),
        (at(THERE).with_endpoint("https://a.example"), Form::Migration),
        (Content::default(), Form::Register),
        (at(HERE), Form::Register),
    ];
    for (content, form) in life {
        let record = client.publish(&agent, &content, HOUR).unwrap().record;
        let refreshed = client.refresh(&agent, &record, 2 * HOUR).unwrap().record;
        assert_eq!([record.form(), refreshed.form()], [form; 2], "{content:?}");
    }
}

#[track_caller]
fn assert_lookup(client: &mut Client, eid: Eid, locator: Option<&str>, is_hit: bool) {
    let found = client.resolve_cached(eid).unwrap();
    let content = found.resolution.record.map(|record| record.content());
    assert_eq!((content, found.cached_for.is_some()), (locator.map(at), is_hit));
}

#[test]
fn the_library_serves_a_cached_record_until_it_learns_better() {
    let overlay = Overlay::running(Backend::Auto, 3);
    let (agent, mut owner, client) = (identity("agent"), overlay.client(0), &mut overlay.client(1));
    let mut move_to = |locator| owner.publish(&agent, &at(locator), HOUR).unwrap().record;
    let eid = move_to(HERE).eid();
    assert_lookup(client, eid, Some(HERE), false);

    move_to(THERE);
    assert_lookup(client, eid, Some(HERE), true);
    assert_eq!(client.resolve(eid).unwrap().record.unwrap().content(), at(THERE));
    assert_lookup(client, eid, Some(THERE), true);

    client.witness(&move_to(HERE));
    assert_lookup(client, eid, Some(HERE), false);

    move_to(THERE);
    client.report_unreachable(eid);
    assert_lookup(client, eid, Some(THERE), false);

    client.unpublish(&agent).unwrap();
    assert_lookup(client, eid, None, false);
    assert_lookup(client, eid, None, false);
}

#[test]
fn the_cli_shares_a_cache_between_runs_and_needs_no_network_for_a_hit() {
    let mut overlay = Overlay::running(Backend::Auto, 3);
    let agent = overlay.site.key("agent");
    let cached = |overlay: &Overlay, via, flags: &str| {
        overlay.cli(via, &format!("resolve {agent} --cached {flags}"))
    };
    let expect = |ended: Ended, locator: &str, is_hit: bool| {
        assert_fields(
            &ended.ok(),
            json!({ "locator": locator, "cached": is_hit, "confirmed": true }),
        );
    };
    overlay.publish(0, "agent", HERE).ok();
    expect(overlay.resolve(0, agent), HERE, false);
    assert!(!overlay.site.path("state/cache").exists());
    expect(cached(&overlay, 0, ""), HERE, false);
    expect(cached(&overlay, 0, ""), HERE, true);

    // A publish from this state directory invalidates, whichever node it goes through.
    overlay.publish(1, "agent", THERE).ok();
    expect(cached(&overlay, 0, ""), THERE, false);

    // One from elsewhere goes unseen until a plain resolve.
    let publish = format!(
        "publish --key agent.key --locator {HERE} --timeout 30s --via {}",
        overlay.nodes[0].address
    );
    overlay.site.spawn_client(&publish, &[("IACP_STATE_DIR", "elsewhere")]).wait().exits(0);
    expect(cached(&overlay, 0, ""), THERE, true);
    expect(overlay.resolve(0, agent), HERE, false);
    expect(cached(&overlay, 0, ""), HERE, true);

    cached(&overlay, 0, "--network staging").fails(exit::FAILED, &["another network"]);
    cached(&overlay, 0, &format!("--trust {agent}")).fails(exit::FAILED, &["trusted admin"]);
    expect(cached(&overlay, 1, ""), HERE, false);
    let pinned = format!("--trust {}", overlay.admin.eid());
    expect(cached(&overlay, 1, &pinned), HERE, false);

    overlay.stop(overlay.all(), Signal::SIGKILL);
    expect(cached(&overlay, 2, &pinned), HERE, true);
    let plain = format!("resolve {agent} --cached {pinned} --via {}", overlay.nodes[0].address);
    assert_mentions(&overlay.site.plain_cli(&plain).exits(0).stdout, &["cached", HERE]);
}

#[test]
fn a_cache_that_cannot_be_saved_costs_only_a_warning() {
    let overlay = Overlay::running(Backend::Auto, 1);
    let agent = overlay.site.key("agent");
    std::fs::create_dir_all(overlay.site.path("state/cache")).unwrap();
    overlay.publish(0, "agent", HERE).ok();
    let ended = overlay.cli(0, &format!("resolve {agent} --cached"));
    assert_mentions(&ended.stderr, &["not cached", "state/cache"]);
    assert_eq!(ended.ok()["locator"], HERE);
}
