//! Work stamps, the prefix's share of a write, and the zones' breakers.

use iacp_proto::Network;
use iacp_proto::record::{Content, Form, Record, stamp};
use iacp_proto::wire::Kind;
use iacp_rig::samples::{START, identity, record};

use super::*;
use crate::{find_value, store};

fn weak_stamp(bits: u16) -> (Outcome, Option<Answer>) {
    (Outcome::WeakStamp, Some(Reply::Error(Refusal { reason: Reason::WeakStamp, detail: bits })))
}

fn records_of_work(bits: usize) -> impl Iterator<Item = Record> {
    (0..).map(record).filter(move |record| record.work(&Network::default()) == bits)
}

/// Different records of one agent, and so of one zone.
fn versions(agent: u32, host: Option<Identity>) -> impl Iterator<Item = Record> {
    let (network, agent, content) = (Network::default(), identity(agent), Content::default());
    (1..).map(move |generation| {
        let (form, host) = (Form::Register, host.as_ref());
        Record::sign_as(form, host, &network, &agent, generation, START.unix_ms, &content).unwrap()
    })
}

#[test]
fn difficulty_follows_the_queue_up_and_down_while_pong_gives_the_base() {
    let rig =
        &mut Rig::new(Setup { work_bits: 1, ..limited(|limits| limits.prefix_rate = 1 << 29) });
    let peer = &mut ticketed(rig, STRANGER, None);
    let weak = records_of_work(0).next().unwrap();
    let strong = record(1).stamped(&Network::default(), 8);
    for depth in 0..2048 {
        assert_eq!(ask(rig, peer, &store(&weak)), weak_stamp(1 + 7 * depth / 2048));
        assert_eq!(ask(rig, peer, &store(&strong)), (Outcome::Store, None));
    }
    assert_eq!(ask(rig, peer, &store(&weak)), weak_stamp(8));
    assert_eq!(ask(rig, peer, &store(&strong)).0, Outcome::QueueFull);
    assert!(matches!(ping(rig, peer).1, Some(Reply::Pong(pong)) if pong.work_bits == 1));

    // 293 is the first depth that adds a bit.
    let base = records_of_work(1).next().unwrap();
    rig.node.lanes(0).stores.drain(2048 - 292).for_each(drop);
    assert_eq!(ask(rig, peer, &store(&base)), (Outcome::Store, None));
    assert_eq!(ask(rig, peer, &store(&base)), weak_stamp(2));
    assert_eq!(stamp::difficulty(30, 7, 2048, 2048), stamp::MAX_BITS);
}

#[test]
fn a_member_needs_a_stamp_too_and_a_hosted_record_has_one_like_any_other() {
    let rig = &mut Rig::new(Setup { work_bits: 12, ..Setup::default() });
    let member = &mut ticketed(rig, CONTACT, Some(&identity(1)));
    let hosted = versions(8, Some(identity(9))).next().unwrap();
    assert_eq!(ask(rig, member, &store(&hosted)), weak_stamp(12));
    let stamped = hosted.stamped(&Network::default(), 12);
    assert_eq!(ask(rig, member, &store(&stamped)).0, Outcome::Store);
}

#[test]
fn what_is_too_short_or_long_to_hold_a_stamp_is_not_queued() {
    let rig = &mut Rig::default();
    let peer = &mut ticketed(rig, STRANGER, None);
    for length in (0..106).chain([Record::MAX_BYTES + 1]) {
        let refusal = (Outcome::Malformed, Some(Reason::Malformed.into()));
        assert_eq!(ask(rig, peer, &Request::Store(Kind::Locator, &vec![1; length])), refusal);
    }
}

#[test]
fn more_tickets_buy_a_prefix_no_more_writes() {
    let rig = &mut Rig::new(limited(|limits| limits.prefix_rate = 1000));
    let [first, second, distant] =
        &mut [STRANGER, STRANGER + 1, DISTANT].map(|at| ticketed(rig, at, None));
    let record = record(1);
    assert_eq!(streak(Outcome::Store, || ask(rig, first, &store(&record))), 20);
    assert_eq!(ask(rig, second, &store(&record)), (Outcome::PrefixLimited, busy(50)));
    assert_eq!(ping(rig, second).0, Outcome::Ping);
    assert_eq!(ask(rig, distant, &store(&record)).0, Outcome::Store);
}

fn small_zones() -> Setup {
    limited(|limits| (limits.zone_rate, limits.work_gamma) = (2, 0))
}

#[test]
fn a_tripped_zone_refuses_only_its_own_writes_until_its_load_has_been_normal_for_a_cooldown() {
    let rig = &mut Rig::new(small_zones());
    let [peer, other, member] =
        &mut [(STRANGER, None), (DISTANT, None), (CONTACT, Some(&identity(1)))]
            .map(|(at, holder)| ticketed(rig, at, holder));
    let mut flood = versions(0, None);
    let mut write = |rig: &mut Rig| ask(rig, peer, &store(&flood.next().unwrap()));
    assert_eq!(streak(Outcome::Store, || write(rig)), 20);
    assert_eq!(write(rig), (Outcome::ZoneTripped, busy(5000)));

    let zone = |agent| identity(agent).eid().key().0[31] % 64;
    let mate = (1..).find(|&agent| zone(agent) == zone(0)).unwrap();
    for agent in 0..=mate {
        let expected = if zone(agent) == zone(0) { Outcome::ZoneTripped } else { Outcome::Store };
        assert_eq!(ask(rig, other, &store(&record(agent))).0, expected);
    }
    assert_eq!(ask(rig, other, &find_value(record(0).eid().key())).0, Outcome::FindValue);
    assert_eq!(ask(rig, member, &store(&record(0))).0, Outcome::Store);

    for _ in 0..10 {
        rig.pass(SECOND);
        (0..3).for_each(|_| assert_eq!(write(rig).0, Outcome::ZoneTripped));
    }
    for remaining in [4000, 3000, 2000, 1000] {
        rig.pass(SECOND);
        assert_eq!(write(rig), (Outcome::ZoneTripped, busy(remaining)));
    }
    rig.pass(SECOND);
    assert_eq!(write(rig).0, Outcome::Store);
}

#[test]
fn evidence_passes_a_tripped_zone_and_pays_its_prefix_like_a_write() {
    let mut setup = small_zones();
    setup.limits.prefix_rate = 2000;
    let rig = &mut Rig::new(setup);
    let [flooder, owner] = &mut [STRANGER, DISTANT].map(|at| ticketed(rig, at, None));
    let mut flood = versions(0, None);
    streak(Outcome::Store, || ask(rig, flooder, &store(&flood.next().unwrap())));
    assert_eq!(rig.node.outcomes(Outcome::ZoneTripped), 1);
    let revocation = [&[2], &identity(0).eid().0[..]].concat();
    assert_eq!(streak(Outcome::Evidence, || ask(rig, owner, &Request::Submit(&revocation))), 40);
    assert_eq!(rig.node.outcomes(Outcome::PrefixLimited), 1);
}

#[test]
fn neither_weak_nor_repeated_stamps_trip_a_zone() {
    let rig = &mut Rig::new(Setup { work_bits: 4, ..small_zones() });
    let (peer, network) = (&mut ticketed(rig, STRANGER, None), Network::default());
    let stamped = record(0).stamped(&network, 4);
    for weak in versions(0, None).filter(|record| record.work(&network) < 4).take(100) {
        assert_eq!(ask(rig, peer, &store(&weak)), weak_stamp(4));
        assert_eq!(ask(rig, peer, &store(&stamped)).0, Outcome::Store);
    }
}

#[test]
fn a_listed_publisher_pays_neither_its_prefix_nor_a_zone() {
    let mut setup = Setup { publishers: vec![identity(50).eid()], ..small_zones() };
    (setup.limits.prefix_rate, setup.limits.ticket_rate) = (100, 400);
    let rig = &mut Rig::new(setup);
    let (peer, mut fleet) = (&mut ticketed(rig, STRANGER, Some(&identity(50))), versions(0, None));
    assert_eq!(streak(Outcome::Store, || ask(rig, peer, &store(&fleet.next().unwrap()))), 100);
    assert_eq!(rig.node.outcomes(Outcome::TicketLimited), 1);
}
