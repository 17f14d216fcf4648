//! Evidence that meets a partition, a dead submitter or a lost disk.

use nix::sys::signal::{Signal, kill};
use serde_json::json;

use super::*;

/// Seven nodes that soon notice a partition, and soon file again.
fn impatient() -> Overlay {
    let mut overlay = Overlay::brisk(7);
    overlay.set("quorum.consensus_timeout", "2s");
    for key in ["quorum.first_retry", "quorum.last_retry", "quorum.recovery_wait"] {
        overlay.set(key, "200ms");
    }
    overlay.start_all();
    overlay.await_peers(overlay.all(), 6);
    overlay
}

fn signal(overlay: &Overlay, nodes: Range<usize>, signal: Signal) {
    overlay.nodes[nodes].iter().for_each(|node| kill(node.process().pid(), signal).unwrap());
}

/// Without a resolve, which would repair them.
fn await_agreement(overlay: &Overlay, eid: Eid) {
    wait_until("all nodes to hold the same certified entry", || {
        let ledgers = Vec::from_iter(overlay.all().map(|node| overlay.dossier(node, eid).ledger));
        ledgers[0].entries().any(|entry| entry.certificate.is_some())
            && ledgers.iter().all(|ledger| *ledger == ledgers[0])
    });
}

/// The first line of node 0's conflict log that has `event` and `target`, from line `from` on.
#[track_caller]
fn await_logged(
    overlay: &Overlay,
    from: usize,
    event: &str,
    target: Option<Eid>,
) -> (usize, Value) {
    wait_for(event, || {
        let log = overlay.site.cli("conflicts -c node-0.toml").ok();
        let mut lines = log["conflicts"].as_array().unwrap().iter().cloned().enumerate().skip(from);
        lines.find(|(_, line)| line["event"] == event && line["target"] == json!(target))
    })
}

#[test]
fn a_minority_keeps_evidence_and_has_it_certified_once_the_partition_heals() {
    let mut overlay = impatient();
    let [early, late, offender] = ["early", "late", "offender"].map(|name| overlay.agent(name));
    signal(&overlay, 5..7, Signal::SIGSTOP);
    assert_eq!(overlay.revoke("early", "").ok()["replicas"], 5);

    signal(&overlay, 3..5, Signal::SIGSTOP);
    let is_kept = |eid| (0..3).all(|node| !overlay.dossier(node, eid).ledger.is_empty());
    wait_until("the three to have the evidence", || {
        overlay.revoke("late", "--timeout 400ms").fails(exit::UNAVAILABLE, &["unavailable"]);
        let accused = overlay.hasty_client(0).accuse(offence("offender", 1), &identity("accuser"));
        assert!(accused.unwrap_err().is_unavailable());
        is_kept(late) && is_kept(offender)
    });
    overlay.await_barred(0..3, 2);
    overlay.cli(0, &format!("resolve {late} --timeout 400ms")).fails(exit::UNAVAILABLE, &[]);
    let (cut_at, cut) = await_logged(&overlay, 0, "cut-off", None);
    assert!(cut["unreachable"].as_array().unwrap().len() >= 4, "{cut}");
    await_logged(&overlay, 0, "uncertified", Some(late));
    for eid in [late, offender] {
        assert!(overlay.dossier(0, eid).ledger.entries().all(|it| it.certificate.is_none()));
    }

    signal(&overlay, 3..7, Signal::SIGCONT);
    await_logged(&overlay, cut_at, "healed", None);
    [early, late, offender].into_iter().for_each(|eid| await_agreement(&overlay, eid));
    overlay.await_barred(overlay.all(), 2);
    assert_fields(&overlay.ledger(offender), json!({ "standing": "challenged", "offences": 1 }));

    overlay.restart(0..1, Signal::SIGKILL);
    let log = overlay.site.plain_cli("conflicts -c node-0.toml").exits(0).stdout;
    assert_mentions(&log, &["cut-off", "healed", "uncertified", &late.to_string()]);
}

#[test]
fn one_vote_outlasts_its_submitter_and_a_kill_of_every_node_and_reaches_a_wiped_one() {
    let mut overlay = impatient();
    let agent = overlay.agent("agent");
    overlay.stop(1..7, Signal::SIGKILL);
    let answer = overlay.submit(Evidence::Offence(offence("agent", 1)), 0);
    assert!(matches!(answer, Ok(Reply::Ballot { .. })), "{answer:?}");
    overlay.stop(0..1, Signal::SIGKILL);

    overlay.start_all();
    await_agreement(&overlay, agent);
    overlay.wipe(0);
    overlay.await_caught_up(0..1);
    assert_eq!(overlay.dossier(0, agent).ledger.offences().len(), 1);
}
