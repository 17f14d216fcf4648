//! Sections 7.2 to 7.5 and 9.2, at the receiver.

use iacp_fams::message::Code;
use iacp_fams::*;

use crate::rig::*;

#[test]
fn only_a_newer_record_replaces_one_and_the_session_stays() {
    let mut rig = Rig::new();
    let version = |timestamp, note: &str| {
        signed(
            "a",
            &Agent { provenance: Some(note.into()), ..agent("x") },
            timestamp,
            Flag::Announce,
        )
    };
    let a = rig.synced("a", &[version(T0, "first")]);
    let cases = [
        (version(T0 + 2, "second"), Count::Accepted),
        (version(T0 + 2, "second"), Count::Duplicates),
        (version(T0 + 2, "rival"), Count::Conflicts),
        (version(T0 + 1, "older"), Count::Stale),
        (version(T0 + 301, "ahead"), Count::Future),
        (version(u64::MAX, "far ahead"), Count::Future),
    ];
    for (record, count) in cases {
        let before = rig.count("a", count);
        rig.update(a, &record);
        let held = rig.gateway.search(rig.now, &Query::default()).unwrap().agents.remove(0);
        assert_eq!(
            (rig.count("a", count), held.agent.provenance.unwrap()),
            (before + 1, "second".into())
        );
    }
    rig.update(a, &announce("a", "at-the-limit", T0 + 300));
    assert_eq!(rig.ids(), ["at-the-limit", "x"]);
}

#[test]
fn a_record_expires_at_its_timestamp_plus_ttl_whatever_is_sent_again() {
    let mut rig = Rig::with(|config| config.peer[1].relay = patterns(&["*"]));
    let record = [signed("a", &Agent { relay: true, ..agent("x") }, T0 - 10, Flag::Announce)];
    let (a, z) = (rig.synced("a", &record), rig.synced("z", &[]));
    assert_eq!(rig.exported(z), record);
    rig.pass(SECOND * 89);
    rig.update(a, &record[0]);
    rig.synced("a", &record);
    assert_eq!(rig.ids(), ["x"]);
    rig.pass(SECOND);
    rig.synced("a", &record);
    let origin = rig.gateway.status(rig.now).origins.remove(0);
    assert_eq!((origin.records, origin.tombstones, origin.expired, origin.bytes), (0, 1, 1, 0));
    assert_eq!((rig.ids(), rig.exported(z)), (vec![], vec![]));
}

#[test]
fn a_withdrawn_record_cannot_be_replayed_even_after_a_restart() {
    let (mut rig, records) = (Rig::new(), ["kept", "gone"].map(|id| announce("a", id, T0)));
    let a = rig.synced("a", &records);
    rig.update(a, &withdraw("a", "gone", T0 + 1));
    rig.update(a, &records[1]);
    assert_eq!((rig.ids(), rig.gateway.unsaved()), (vec!["kept".into()], (2, true)));
    rig.restart();
    let a = rig.synced("a", &records);
    rig.update(a, &records[1]);
    assert_eq!((rig.ids(), rig.count("a", Count::Stale)), (vec!["kept".into()], 2));
    rig.update(a, &announce("a", "gone", T0 + 2));
    assert_eq!(rig.ids(), ["gone", "kept"]);
}

#[test]
fn a_tombstone_lasts_for_the_longest_ttl_and_the_skew() {
    let mut rig = Rig::new();
    let lasting = |id, timestamp, ttl, flag| {
        Record::sign(&agent(id), "a", Version { timestamp, ttl, flag }, &signing_key("a"))
    };
    rig.synced(
        "a",
        &[lasting("other", T0, 1000, Flag::Announce), lasting("x", T0, 0, Flag::Withdraw)],
    );
    let tombstones = |rig: &Rig| rig.gateway.status(rig.now).origins[0].tombstones;
    rig.restart();
    rig.pass(SECOND * 1299);
    assert_eq!(tombstones(&rig), 2);
    rig.pass(SECOND);
    assert_eq!((tombstones(&rig), rig.gateway.take_unsaved(9)), (0, vec![(0, None), (1, None)]));
}

#[test]
fn a_forged_origin_is_discarded_and_not_passed_on() {
    let mut rig = Rig::with(|config| config.peer[1].relay = patterns(&["*"]));
    let (a, z) = (rig.synced("a", &[]), rig.synced("z", &[]));
    let version = Version { timestamp: T0, ttl: 100, flag: Flag::Announce };
    let forged = |origin, signer| {
        Record::sign(&Agent { relay: true, ..agent("x") }, origin, version, &signing_key(signer))
    };
    ["z", "m", "nobody"].into_iter().for_each(|origin| rig.update(a, &forged(origin, "a")));
    assert_eq!(rig.count("a", Count::UnknownOrigins), 3);
    rig.update(a, &forged("a", "z"));
    for _ in 1..10 {
        assert!(rig.is_open(a));
        rig.update(a, &forged("far", "a"));
    }
    assert_eq!((rig.notified(a), rig.ids(), rig.exported(z)), (Some(Code(6, 3)), vec![], vec![]));
}
