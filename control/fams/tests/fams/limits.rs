//! Section 9.5.

use iacp_fams::message::{Code, Message};
use iacp_fams::*;

use crate::rig::*;

#[test]
fn a_peer_that_exceeds_the_message_rate_is_dropped_and_kept_out_for_a_while() {
    let mut rig = Rig::with(|config| config.message_rate = 10);
    let [a, z] = ["a", "z"].map(|name| rig.establish(name));
    for _ in 0..30 {
        (0..10).for_each(|_| rig.send(z, Message::Keepalive));
        rig.pass(SECOND);
    }
    (0..101).for_each(|_| rig.send(a, Message::Keepalive));
    assert_eq!((rig.notified(a), rig.is_open(z)), (Some(Code(5, 1)), true));
    rig.pass(SECOND * 29);
    let early = rig.establish("a");
    rig.pass(SECOND);
    let late = rig.establish("a");
    assert_eq!((rig.notified(early), rig.is_open(late)), (Some(Code(5, 1)), true));
}

#[test]
fn updates_are_paced_within_the_message_rate() {
    let mut rig = Rig::with(|config| config.message_rate = 10);
    let a = rig.synced("a", &[]);
    rig.drain(a);
    (0..100).for_each(|n| rig.add(agent(&n.to_string())));
    assert_eq!(rig.exported(a).len(), 50);
    rig.pass(SECOND);
    assert_eq!(rig.exported(a).len(), 5);
}

#[test]
fn handshakes_are_limited_in_rate_number_and_time() {
    let mut rig = Rig::new();
    let taken = |rig: &mut Rig, host: fn(u8) -> u8| {
        (0..=255).filter_map(|n| rig.gateway.accept(rig.now, [192, 0, 2, host(n)].into())).count()
    };
    assert_eq!((taken(&mut rig, |_| 0), taken(&mut rig, |n| n)), (32, 200 - 32));
    rig.pass(SECOND * 9);
    assert_eq!(taken(&mut rig, |n| n), 256 - 200);
    rig.pass(SECOND);
    assert_eq!(taken(&mut rig, |n| n), 200);
}

#[test]
fn a_full_origin_keeps_updating_what_it_has_and_is_told_of_the_excess() {
    let mut rig = Rig::with(|config| config.records_per_origin = 3);
    let a = rig.synced("a", &many("a", 3));
    for record in
        [announce("a", "agent-0", T0 + 1), withdraw("a", "agent-1", T0 + 1), announce("a", "x", T0)]
    {
        rig.update(a, &record);
    }
    assert!(rig.is_open(a));
    rig.update(a, &announce("a", "excess", T0));
    assert_eq!(rig.notified(a), Some(Code(5, 1)));
    assert_eq!(rig.ids(), ["agent-0", "agent-2", "x"]);
    // Withdrawals of keys that were never announced are no way round it.
    let z = rig.synced("z", &Vec::from_iter((0..9).map(|n| withdraw("z", &n.to_string(), T0))));
    assert_eq!((rig.notified(z), rig.count("z", Count::OverLimit)), (Some(Code(5, 1)), 3));
}

#[test]
fn the_directory_and_the_staging_area_are_bounded() {
    let outcome = |change: fn(&mut Config)| {
        let mut rig = Rig::with(change);
        let a = rig.synced("a", &many("a", 10));
        (rig.ids().len(), rig.is_open(a))
    };
    assert_eq!(outcome(|config| config.records_limit = 4), (4, true));
    assert_eq!(outcome(|config| config.bytes_per_origin = 1024), (3, false));
    assert_eq!(outcome(|config| config.staged_bytes = 1024), (0, false));
}

#[test]
fn full_syncs_are_limited_to_one_a_second() {
    let mut rig = Rig::new();
    let a = rig.synced("a", &[]);
    (0..10).for_each(|_| rig.segment(a, &[], false));
    rig.pass(SECOND);
    rig.segment(a, &[], false);
    assert!(rig.is_open(a));
    rig.segment(a, &[], false);
    assert_eq!(rig.notified(a), Some(Code(5, 1)));
}

#[test]
fn a_peer_may_spend_its_whole_burst_of_messages_and_no_more() {
    let mut rig = Rig::with(|config| config.message_rate = 10);
    let a = rig.establish("a");
    rig.pass(SECOND * 20);
    (0..100).for_each(|_| rig.send(a, Message::Keepalive));
    assert!(rig.is_open(a));
    rig.send(a, Message::Keepalive);
    assert_eq!(rig.notified(a), Some(Code(5, 1)));
}

#[test]
fn bytes_are_limited_to_the_byte_in_a_full_sync_and_for_an_origin() {
    let records = many("a", 10);
    let bytes: usize = records.iter().map(|record| record.bytes().len()).sum();
    let outcome = |staged_bytes, bytes_per_origin| {
        let mut rig = Rig::with(|config| {
            (config.staged_bytes, config.bytes_per_origin) = (staged_bytes, bytes_per_origin);
        });
        let a = rig.synced("a", &records);
        (rig.ids().len(), rig.is_open(a))
    };
    assert_eq!(outcome(bytes, bytes), (10, true));
    assert_eq!(outcome(bytes - 1, bytes), (0, false));
    assert_eq!(outcome(bytes, bytes - 1), (9, false));
}

#[test]
fn a_page_has_up_to_a_thousand_agents() {
    let mut rig = Rig::new();
    let a = rig.synced("a", &many("a", 1000));
    let first_page = |rig: &Rig| {
        let page = rig.gateway.search(rig.now, &Query::default()).unwrap();
        (page.agents.len(), page.next.is_some())
    };
    assert_eq!(first_page(&rig), (1000, false));
    rig.update(a, &announce("a", "another", T0));
    assert_eq!((first_page(&rig), rig.ids().len()), ((1000, true), 1001));
}
