//! The main paths in each shape of overlay, seen by a watcher and through the death of every node.

use nix::sys::signal::Signal;
use serde_json::json;

use super::*;

/// Gives each of four agents another history, and checks that a kill of all nodes changes none.
fn verdicts_outlast_a_kill(mut overlay: Overlay, votes: usize) {
    overlay.set("quorum.challenge_window", "0s");
    overlay.start_all();
    overlay.await_peers(overlay.all(), overlay.nodes.len() - 1);
    let agents = ["revoked", "restored", "offender", "slashed"].map(|name| overlay.agent(name));
    overlay.site.key("heir");
    overlay.convict("slashed", 1..4);
    let counted = "offence counted";
    overlay.await_entries(agents[3], &[counted, counted, counted, "slash in-force"]);
    overlay.convict("offender", 1..2);
    overlay.revoke("restored", "--successor heir.key").ok();
    overlay.unrevoke(agents[1], "heir").ok();
    assert_eq!(overlay.revoke("revoked", "--successor heir.key").ok()["votes"], votes);

    overlay.restart(overlay.all(), Signal::SIGKILL);
    overlay.await_caught_up(overlay.all());
    let expected = [("revoked", 0, 1), ("nominal", 0, 2), ("nominal", 1, 1), ("slashed", 3, 4)];
    for (eid, (standing, offences, length)) in agents.into_iter().zip(expected) {
        let ledger = overlay.ledger(eid);
        assert_fields(&ledger, json!({ "standing": standing, "offences": offences }));
        assert_eq!(entries(&ledger).len(), length, "{ledger}");
    }
    for name in ["revoked", "slashed"] {
        overlay.publish(0, name, THERE).fails(exit::FAILED, &[name]);
    }
    overlay.publish(0, "restored", THERE).ok();
    overlay.unrevoke(agents[0], "heir").ok();
    assert_eq!(overlay.resolve(0, agents[0]).ok()["locator"], HERE);
}

#[test]
fn verdicts_outlast_a_kill_of_a_single_node() {
    verdicts_outlast_a_kill(Overlay::planned(Backend::Auto, 1), 1);
}

#[test]
fn verdicts_outlast_a_kill_of_a_roster_of_twelve() {
    verdicts_outlast_a_kill(Overlay::planned(Backend::Auto, 12), 4);
}

#[test]
fn verdicts_outlast_a_kill_of_an_open_overlay() {
    let mut overlay = Overlay::planned(Backend::Auto, 9);
    overlay.open_up();
    verdicts_outlast_a_kill(overlay, 4);
}

#[test]
fn a_watcher_hears_of_each_change_once_and_outlasts_the_nodes() {
    let mut overlay = Overlay::running(Backend::Auto, 3);
    let (agent, heir) = (overlay.site.key("agent"), overlay.agent("heir"));
    let watch = |flags: &str| {
        let via = overlay.nodes[0].address;
        let watch = format!("resolve {agent} --watch --timeout 30s --via {via} {flags}");
        overlay.site.spawn_client(&watch, &[])
    };
    let (mut watcher, mut follower) = (watch("--json"), watch("--follow"));
    watcher.await_output("no record");
    follower.await_output("no record");
    overlay.publish(0, "agent", THERE).ok();
    watcher.await_output(THERE);
    overlay.convict("agent", 1..2);
    watcher.await_output("challenged");
    overlay.restart(overlay.all(), Signal::SIGKILL);
    overlay.revoke("agent", "--successor heir.key").ok();
    watcher.await_output("given up");
    assert_mentions(&follower.await_output(HERE), &["followed", &heir.to_string()]);

    let lines = json_lines(&watcher.stop(Signal::SIGTERM).stdout);
    let standings = Vec::from_iter(lines.iter().filter_map(|line| line["standing"].as_str()));
    assert_eq!(standings, ["nominal", "nominal", "challenged", "revoked"]);
}
