//! Sections 7.2, 7.5 and 11, at the origin.

use std::collections::BTreeSet;

use iacp_fams::message::{Code, Message};
use iacp_fams::*;
use iacp_proto::Identity;

use crate::rig::*;

#[test]
fn refreshes_come_within_half_the_ttl_with_jitter_and_newer_timestamps() {
    let mut rig = Rig::new();
    rig.add(agent("x"));
    let (a, mut sent) = (rig.synced("a", &[]), Vec::new());
    for second in 0..2000 {
        for record in rig.exported(a) {
            assert!(record.is_signed_by(&public_key("m")) && record.origin() == "m");
            sent.push((second, record.version().timestamp));
        }
        rig.send(a, Message::Keepalive);
        rig.pass(SECOND);
    }
    assert!(sent.len() > 13 && sent.is_sorted_by(|a, b| a.1 < b.1));
    let gaps = BTreeSet::from_iter(sent.windows(2).map(|pair| pair[1].0 - pair[0].0));
    assert!(gaps.len() > 3 && gaps.iter().all(|gap| (120..=150).contains(gap)), "{gaps:?}");
}

#[test]
fn changes_are_coalesced_and_timestamps_rise_through_clock_steps_and_restarts() {
    let mut rig = Rig::new();
    let (a, mut sent) = (rig.synced("a", &[]), Vec::new());
    for tenth in 0..=30 {
        rig.gateway.remove_agent("x");
        rig.add(Agent { provenance: Some(tenth.to_string()), ..agent("x") });
        sent.extend(rig.exported(a));
        rig.now.unix_ms -= 5000;
        rig.pass(SECOND / 10);
    }
    rig.restart();
    rig.add(Agent { provenance: Some("restarted".into()), ..agent("x") });
    let a = rig.synced("a", &[]);
    sent.extend(rig.exported(a));
    assert!(sent.is_sorted_by(|a, b| a.version().timestamp < b.version().timestamp));
    assert_eq!(
        Vec::from_iter(sent.iter().flat_map(|it| it.agent().provenance)),
        ["0", "9", "19", "29", "restarted"]
    );
}

#[test]
fn a_clean_shutdown_withdraws_every_agent_before_it_says_so() {
    let mut rig = Rig::new();
    (0..300).for_each(|n| rig.gateway.put_agent(agent(&n.to_string())));
    let a = rig.synced("a", &[]);
    rig.drain(a);
    rig.gateway.shut_down();
    rig.settle();
    let records = rig.exported(a);
    assert!(records.len() == 300 && records.iter().all(|it| it.version().flag == Flag::Withdraw));
    rig.settle();
    assert_eq!((rig.notified(a), rig.gateway.has_stopped()), (Some(Code(4, 0)), true));
}

#[test]
fn a_followed_agent_is_exported_as_the_overlay_has_it() {
    let (mut rig, eid) = (Rig::new(), Identity::from_seed([1; 32]).eid());
    rig.add(Agent { eid: Some(eid), endpoints: Vec::new(), ..agent("x") });
    let a = rig.synced("a", &[]);
    // An empty full sync now would take the agent from a peer that still has it.
    assert!(!messages(&rig.drain(a)).iter().any(|it| matches!(it, Message::FullSync { .. })));
    let at = |uris: &[&str]| Whereabouts::At(uris.iter().map(|it| it.to_string()).collect());
    let cases = [
        (at(&["iacp://192.0.2.1:1", "iacp://10.0.0.1:1"]), Flag::Announce, "iacp://192.0.2.1:1"),
        (at(&["iacp://10.0.0.1:1"]), Flag::Withdraw, "iacp://192.0.2.1:1"),
        (at(&["iacp://192.0.2.2:1"]), Flag::Announce, "iacp://192.0.2.2:1"),
        (Whereabouts::Gone("revoked".into()), Flag::Withdraw, "iacp://192.0.2.2:1"),
    ];
    for (whereabouts, flag, endpoint) in cases {
        rig.gateway.locate("x", eid, whereabouts);
        rig.pass(SECOND);
        let [record] = &rig.exported(a)[..] else { panic!("not one record") };
        assert_eq!(
            (record.version().flag, record.agent().endpoints),
            (flag, vec![endpoint.into()])
        );
    }
    assert_eq!(rig.gateway.status(rig.now).withheld["x"], "revoked");
}

#[test]
fn nothing_that_the_old_key_signed_is_sent_under_a_new_one() {
    let mut rig = Rig::new();
    ["kept", "gone"].into_iter().for_each(|id| rig.add(agent(id)));
    rig.gateway.remove_agent("gone");
    rig.pass(SECOND);
    let config = rig.gateway.config().clone();
    rig.gateway.reconfigure(rig.now, config, Some(signing_key("new")), Keys::new());
    rig.pass(SECOND);
    let a = rig.synced("a", &[]);
    let sent = rig.exported(a);
    let signed = sent.iter().map(|it| (it.id(), it.is_signed_by(&public_key("new"))));
    assert_eq!(Vec::from_iter(signed), [("kept", true)]);
}

#[test]
fn timestamps_return_to_the_present_after_a_clock_that_was_far_ahead() {
    let (mut rig, day_ms) = (Rig::new(), 24 * 3600 * 1000);
    rig.now.unix_ms += day_ms;
    rig.restart();
    rig.add(agent("x"));
    rig.now.unix_ms -= day_ms;
    rig.pass(SECOND * 150);
    let a = rig.synced("a", &[]);
    assert_eq!(rig.exported(a)[0].version().timestamp, T0 + 150);
}
