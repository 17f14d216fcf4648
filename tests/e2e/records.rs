//! The life of a record: publish, move, unpublish, expiry, replay and conflict.

use std::time::Duration;

use iacp_client::{Content, Error, Publication, Record, Standing, WriteError};
use iacp_proto::Now;
use nix::sys::signal::Signal;
use serde_json::json;

use crate::harness::*;

on_each_backend!(
    an_agent_is_published_moved_and_unpublished,
    the_library_publishes_and_resolves_a_fleet,
    a_refresh_keeps_the_generation,
    a_record_signed_offline_is_published_without_the_key,
    a_replayed_record_never_wins,
    an_expired_record_is_absent_and_still_keeps_older_ones_out,
    lapsed_records_leave_the_store,
    a_conflict_is_untrusted_until_the_agent_publishes_anew,
);

fn an_agent_is_published_moved_and_unpublished(backend: Backend) {
    let overlay = Overlay::running(backend, 7);
    let agent = overlay.site.key("agent");
    assert_eq!(overlay.resolve(0, agent).fails(exit::ABSENT, &["not found"])["confirmed"], true);

    let endpoints = ["https://b.example/a2a", "https://a.example/mcp"];
    let flags = format!("--locator {HERE} --endpoint {}", endpoints.join(" --endpoint "));
    let published = overlay.cli(0, &format!("publish --key agent.key {flags}")).ok();
    assert_eq!(published["eid"], json!(agent));
    assert!((5..=7).contains(&published["replicas"].as_u64().unwrap()), "{published}");
    let found = overlay.resolve(6, agent).ok();
    assert_fields(
        &found,
        json!({
            "eid": agent, "locator": HERE, "endpoints": endpoints, "standing": "nominal",
            "generation": published["generation"], "confirmed": true, "needed": 5, "successor": null,
        }),
    );
    assert!((5..=7).contains(&found["answered"].as_u64().unwrap()), "{found}");

    let moved = overlay.publish(1, "agent", THERE).ok();
    assert!(moved["generation"].as_u64() > published["generation"].as_u64());
    assert_fields(&overlay.resolve(5, agent).ok(), json!({ "locator": THERE, "endpoints": [] }));

    overlay.cli(2, "unpublish --key agent.key").ok();
    overlay.resolve(4, agent).fails(exit::ABSENT, &["unpublished"]);
    overlay.publish(3, "agent", HERE).ok();
    assert_eq!(overlay.resolve(0, agent).ok()["locator"], HERE);
}

fn the_library_publishes_and_resolves_a_fleet(backend: Backend) {
    let overlay = Overlay::running(backend, 7);
    let member = |n| {
        (identity(&format!("agent-{n}")), at(HERE).with_endpoint(format!("https://{n}.example")))
    };
    // More than one window of operations.
    let fleet: Vec<_> = (0..600).map(member).collect();
    let publications: Vec<_> =
        fleet.iter().map(|(agent, content)| Publication { agent, content, ttl: HOUR }).collect();
    let mut publisher = overlay.client(0);
    assert!(publisher.publish_all(&publications).iter().all(Result::is_ok));
    publisher.publish(&fleet[1].0, &at(THERE), HOUR).unwrap();
    publisher.unpublish(&fleet[2].0).unwrap();

    let mut expected: Vec<_> = fleet.iter().map(|(_, content)| Some(content.clone())).collect();
    (expected[1], expected[2]) = (Some(at(THERE)), None);
    let found: Vec<Option<Content>> = (overlay.client(6))
        .resolve_all(fleet.iter().map(|(agent, _)| agent.eid()))
        .map(|resolution| resolution.unwrap().record.as_ref().map(Record::content))
        .collect();
    assert_eq!(found, expected);
}

fn a_refresh_keeps_the_generation(backend: Backend) {
    let overlay = Overlay::running(backend, 3);
    let (mut client, agent) = (overlay.client(0), identity("agent"));
    let first = client.publish(&agent, &at(HERE), HOUR).unwrap().record;
    client.refresh(&agent, &first, HOUR * 2).unwrap();
    let found = client.resolve(agent.eid()).unwrap().record.unwrap();
    assert_eq!((found.generation(), found.content()), (first.generation(), at(HERE)));
    assert!(found.expires_ms() > first.expires_ms());

    let moved = client.publish(&agent, &at(THERE), HOUR).unwrap().record.generation();
    let late = client.refresh(&agent, &first, HOUR * 3);
    assert!(
        matches!(late, Err(Error::Write(WriteError::Superseded(by))) if by == moved),
        "{late:?}"
    );
}

fn a_record_signed_offline_is_published_without_the_key(backend: Backend) {
    let mut overlay = Overlay::planned(backend, 3);
    let agent = overlay.site.key("agent");
    let signed = overlay.site.cli(&format!("sign --key agent.key --locator {HERE} -o a.rec")).ok();
    std::fs::remove_file(overlay.site.path("agent.key")).unwrap();

    overlay.start_all();
    overlay.cli(0, "publish --record a.rec").ok();
    assert_fields(
        &overlay.resolve(2, agent).ok(),
        json!({ "locator": HERE, "generation": signed["generation"] }),
    );
}

/// An overlay in which `agent` is published with the record in `old.rec`.
fn with_old_record(backend: Backend) -> (Overlay, iacp_client::Eid) {
    let overlay = Overlay::running(backend, 7);
    let agent = overlay.site.key("agent");
    overlay.site.cli(&format!("sign --key agent.key --locator {HERE} -o old.rec")).ok();
    overlay.cli(0, "publish --record old.rec").ok();
    (overlay, agent)
}

#[track_caller]
fn assert_replay_is_refused(overlay: &Overlay) {
    overlay.cli(3, "publish --record old.rec").fails(exit::FAILED, &["superseded"]);
}

fn a_replayed_record_never_wins(backend: Backend) {
    let (mut overlay, agent) = with_old_record(backend);
    overlay.publish(1, "agent", THERE).ok();
    assert_replay_is_refused(&overlay);
    assert_eq!(overlay.resolve(2, agent).ok()["locator"], THERE);

    // Two replicas that have forgotten everything accept it, and are outvoted.
    overlay.await_all_replicas(agent);
    overlay.wipe(5);
    overlay.wipe(6);
    assert_replay_is_refused(&overlay);
    assert_eq!(overlay.resolve(6, agent).ok()["locator"], THERE);

    overlay.cli(1, "unpublish --key agent.key").ok();
    assert_replay_is_refused(&overlay);
    overlay.restart(overlay.all(), Signal::SIGKILL);
    assert_replay_is_refused(&overlay);
    overlay.resolve(2, agent).fails(exit::ABSENT, &["unpublished"]);
}

fn an_expired_record_is_absent_and_still_keeps_older_ones_out(backend: Backend) {
    let (mut overlay, agent) = with_old_record(backend);
    let earliest_expiry_ms = Now::read().unix_ms + 3000;
    overlay.cli(1, &format!("publish --key agent.key --locator {THERE} --ttl 3s")).ok();
    let mut client = overlay.client(2);
    wait_until("the record to expire", || match client.resolve(agent).unwrap().record {
        Some(record) => {
            assert_eq!(record.content(), at(THERE));
            false
        }
        None => true,
    });
    assert!(Now::read().unix_ms >= earliest_expiry_ms, "it was absent before its expiry");

    assert_replay_is_refused(&overlay);
    overlay.restart(overlay.all(), Signal::SIGTERM);
    assert_replay_is_refused(&overlay);
    overlay.resolve(2, agent).fails(exit::ABSENT, &["expired"]);
}

fn lapsed_records_leave_the_store(backend: Backend) {
    let mut overlay = Overlay::planned(backend, 1);
    overlay.set("records.max_ttl", "2s");
    overlay.set("records.remember", "2s");
    overlay.set("records.clock_skew", "0s");
    overlay.set("records.prune_interval", "100ms");
    overlay.start_all();
    overlay.client(0).publish(&identity("agent"), &at(HERE), Duration::from_secs(2)).unwrap();
    wait_until("the record to be pruned", || overlay.status(0)["records"] == 0);
}

fn a_conflict_is_untrusted_until_the_agent_publishes_anew(backend: Backend) {
    let overlay = Overlay::running(backend, 7);
    let agent = overlay.site.key("agent");
    for (locator, file) in [(HERE, "a.rec"), (THERE, "b.rec")] {
        let sign = format!("sign --key agent.key --locator {locator} --generation 7 -o {file}");
        let ended = overlay.site.cli(&sign);
        assert_mentions(&ended.stderr, &["warning"]);
        assert_eq!(ended.ok()["generation"], 7);
    }
    overlay.cli(0, "publish --record a.rec").ok();
    overlay.await_all_replicas(agent);
    overlay.cli(1, "publish --record b.rec").fails(exit::FAILED, &["conflict"]);
    overlay.await_all_replicas(agent);
    assert_fields(
        &overlay.resolve(2, agent).fails(exit::UNTRUSTED, &["conflict"]),
        json!({ "standing": "conflict", "locator": null, "generation": 7 }),
    );
    let resolution = overlay.client(3).resolve(agent).unwrap();
    assert_eq!((resolution.standing, resolution.record), (Standing::Conflict, None));

    // The offence stays on the ledger, and opens a challenge once a replica has filed it.
    overlay.publish(4, "agent", THERE).ok();
    wait_until("the challenge", || {
        let found = overlay.resolve(5, agent).ok();
        assert_eq!(found["locator"], THERE);
        found["standing"] == "challenged"
    });
}
