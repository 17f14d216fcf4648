//! `publish --keep`: refreshes, outages, lost records and rival publishers.

use std::fs;

use iacp_client::Form;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::harness::*;

fn keep(overlay: &Overlay, flags: &str) -> Process {
    let via = overlay.nodes[0].address;
    overlay.site.spawn_client(&format!("--json publish --keep --via {via} {flags}"), &[])
}

fn keep_agent(overlay: &Overlay, flags: &str) -> Process {
    keep(overlay, &format!("--key agent.key --locator {HERE} {flags}"))
}

/// The first event of this name.
#[track_caller]
fn await_event(keeper: &mut Process, name: &str) -> Value {
    let marker = format!(r#""event":"{name}""#);
    let stdout = keeper.await_output(&marker);
    serde_json::from_str(stdout.lines().find(|line| line.contains(&marker)).unwrap()).unwrap()
}

#[test]
fn a_kept_record_is_refreshed_with_its_generation_and_form() {
    let overlay = Overlay::running(Backend::Auto, 3);
    let agent = overlay.site.key("agent");
    overlay.publish(0, "agent", THERE).ok();
    let mut keeper = keep_agent(&overlay, "--ttl 3s");
    let first = await_event(&mut keeper, "published");
    let refreshed = await_event(&mut keeper, "refreshed");
    assert_fields(&refreshed, json!({ "eid": agent, "generation": first["generation"] }));
    assert!(refreshed["expires"].as_str() > first["expires"].as_str());
    keeper.stop(Signal::SIGINT).exits(0);

    let held = overlay.client(1).resolve(agent).unwrap().versions.records()[0].clone();
    assert_eq!(
        (json!(held.generation()), held.form()),
        (first["generation"].clone(), Form::Migration)
    );
}

#[test]
fn a_keeper_waits_for_the_overlay_and_restores_what_it_has_lost() {
    let mut overlay = Overlay::planned(Backend::Auto, 3);
    let agent = overlay.site.key("agent");
    let mut keeper = keep_agent(&overlay, "--ttl 16s --timeout 500ms");
    assert_mentions(
        await_event(&mut keeper, "retrying")["error"].as_str().unwrap(),
        &["unavailable"],
    );
    overlay.start_all();
    let first = await_event(&mut keeper, "published");

    // The overlay comes back empty and under another admin, so only a new connection reaches it.
    overlay.stop(overlay.all(), Signal::SIGKILL);
    for node in overlay.all() {
        fs::remove_dir_all(overlay.site.path(&format!("node-{node}"))).unwrap();
    }
    overlay.admin = identity("another admin");
    overlay.draft.version += 1;
    overlay.start_all();
    assert_eq!(await_event(&mut keeper, "restored")["generation"], first["generation"]);
    assert_eq!(overlay.resolve(1, agent).ok()["generation"], first["generation"]);
    keeper.stop(Signal::SIGTERM).exits(0);
}

#[test]
fn a_keeper_yields_each_key_to_a_newer_generation_and_exits_with_the_last() {
    let overlay = Overlay::running(Backend::Auto, 3);
    let [first, second] = ["first", "second"].map(|name| overlay.site.key(name));
    let lines = [("first", THERE), ("absent", HERE), ("second", HERE), ("first", HERE)].map(
        |(name, locator)| json!({ "key": format!("{name}.key"), "locator": locator }).to_string(),
    );
    overlay.site.write("fleet.jsonl", &lines.join("\n"));
    let mut keeper = keep(&overlay, "--manifest fleet.jsonl --ttl 8s --timeout 30s");
    keeper.await_output(r#""line":4"#);

    overlay.cli(1, "unpublish --key first.key").ok();
    let dropped = await_event(&mut keeper, "dropped");
    assert_eq!(dropped["eid"], json!(first));
    assert_mentions(dropped["error"].as_str().unwrap(), &["newer generation", "no longer"]);
    let seen = keeper.stdout().len();
    wait_until("the other to be refreshed", || {
        keeper.stdout()[seen..].contains(&second.to_string())
    });
    overlay.publish(1, "second", THERE).ok();

    let ended = keeper.wait().exits(exit::FAILED);
    assert_mentions(&ended.stderr, &["no agent is left"]);
    let events = json_lines(&ended.stdout);
    let names: Vec<_> = events.iter().map(|event| event["event"].as_str().unwrap()).collect();
    assert_eq!(names[..4], ["published", "failed", "published", "published"]);
    assert_eq!(names.iter().filter(|name| **name == "dropped").count(), 2);
    overlay.resolve(2, first).fails(exit::ABSENT, &["unpublished"]);
    assert_eq!(overlay.resolve(2, second).ok()["locator"], THERE);
}

#[test]
fn a_keeper_that_cannot_start_says_why() {
    let mut overlay = Overlay::planned(Backend::Auto, 1);
    let stranger = overlay.site.key("agent");
    overlay.draft.publishers = vec![identity("platform").eid()];
    overlay.start_all();
    let refusals = [
        (String::new(), exit::FAILED, "publishers"),
        (format!("--trust {stranger}"), exit::FAILED, "trusted admin"),
        ("--network staging".into(), exit::FAILED, "another network"),
        ("--ttl 999ms".into(), exit::USAGE, "at least 1s"),
    ];
    for (flags, code, phrase) in refusals {
        keep_agent(&overlay, &format!("--timeout 30s {flags}")).wait().fails(code, &[phrase]);
    }
    overlay.cli(0, "publish --keep --record agent.rec").fails(exit::USAGE, &["--keep"]);
}
