//! The buckets of prefixes, contacts and tickets, and the prefix's breaker.

use iacp_proto::wire::{Kind, MessageType};
use iacp_rig::samples::{identity, key, record};

use super::*;
use crate::{find_value, store};

#[test]
fn a_prefix_gets_its_burst_then_its_rate_and_is_told_exactly_how_long_to_wait() {
    let rig =
        &mut Rig::new(limited(|limits| (limits.prefix_rate, limits.burst) = (50, 2 * SECOND)));
    let peer = &mut proven(rig, address(STRANGER));
    assert_eq!(streak(Outcome::Ping, || ping(rig, peer)), 100);
    assert_eq!(ping(rig, peer), (Outcome::PrefixLimited, busy(20)));
    rig.pass(20 * MILLISECOND - Duration::from_nanos(1));
    assert_eq!(ping(rig, peer), (Outcome::PrefixLimited, busy(1)));
    rig.pass(Duration::from_nanos(1));
    assert_eq!(streak(Outcome::Ping, || ping(rig, peer)), 1);
    rig.pass(100 * SECOND);
    assert_eq!(streak(Outcome::Ping, || ping(rig, peer)), 100);
}

#[test]
fn a_prefix_is_a_24_or_a_56() {
    for (first, second, is_shared) in [
        ("192.0.2.0:1", "192.0.2.255:2", true),
        ("192.0.2.0:1", "[::ffff:192.0.2.9]:1", true),
        ("192.0.2.0:1", "192.0.3.0:1", false),
        ("[2001:db8::]:1", "[2001:db8:0:ff:1::1]:2", true),
        ("[2001:db8::]:1", "[2001:db8:0:100::]:1", false),
    ] {
        let rig = &mut Rig::new(limited(|limits| limits.prefix_rate = 1));
        let outcomes = [first, second].map(|at| {
            let mut peer = proven(rig, at.parse().unwrap());
            ping(rig, &mut peer).0
        });
        assert_eq!(
            outcomes.map(|outcome| outcome == Outcome::Ping),
            [true, !is_shared],
            "{second}"
        );
    }
}

#[test]
fn in_a_table_of_one_slot_all_prefixes_share_a_bucket() {
    let rig = &mut Rig::new(limited(|limits| (limits.prefix_rate, limits.table_slots) = (1, 1)));
    assert_eq!(forged_ping(rig, STRANGER).0, Outcome::Ping);
    assert_eq!(forged_ping(rig, DISTANT).0, Outcome::PrefixLimited);
}

#[test]
fn a_forged_flood_leaves_its_victims_proven_bucket_and_ticket_whole() {
    let rig = &mut Rig::new(limited(|limits| (limits.prefix_rate, limits.ticket_rate) = (100, 10)));
    let holder = &mut ticketed(rig, STRANGER, None);
    for _ in 0..2000 {
        forged_ping(rig, STRANGER);
        let damaged = [holder.sealed(&Request::Ping), vec![0]].concat();
        assert_eq!(send(rig, holder, &damaged), (Outcome::Forged, None));
    }
    assert_eq!(forged_ping(rig, STRANGER), (Outcome::PrefixTripped, None));
    let victim = &mut proven(rig, address(STRANGER));
    assert_eq!(streak(Outcome::Ping, || ping(rig, victim)), 100);
    assert_eq!(streak(Outcome::Ping, || ping(rig, holder)), 10);
}

#[test]
fn each_request_takes_its_cost_from_its_ticket() {
    let record = record(1);
    for (question, outcome, cost) in [
        (Request::Ping, Outcome::Ping, 1),
        (Request::FindNode(key(1)), Outcome::FindNode, 1),
        (find_value(key(1)), Outcome::FindValue, 1),
        (Request::GetRoster { version: 0, offset: 0 }, Outcome::GetRoster, 4),
        (store(&record), Outcome::Store, 4),
        (Request::Repair(Kind::Locator, key(1)), Outcome::Repair, 20),
        (Request::Hello(iacp_rig::samples::contact(1)), Outcome::Forbidden, 20),
    ] {
        let rig = &mut Rig::new(limited(|limits| limits.ticket_rate = 1000));
        let [peer, neighbour] = &mut [(); 2].map(|()| ticketed(rig, STRANGER, None));
        assert_eq!(streak(outcome, || ask(rig, peer, &question)), 1000 / usize::from(cost));
        assert_eq!(ask(rig, peer, &question), (Outcome::TicketLimited, busy(cost)));
        assert_eq!(ask(rig, neighbour, &question).0, outcome);
    }
}

#[test]
fn every_part_of_a_message_pays_and_only_the_last_is_answered() {
    let rig = &mut Rig::new(limited(|limits| limits.ticket_rate = 1));
    let peer = &mut ticketed(rig, STRANGER, None);
    let parts = peer.sealed_parts(MessageType::Ping, &[0; 3000]);
    let results = Vec::from_iter(parts.iter().map(|part| send(rig, peer, part)));
    let limited = Outcome::TicketLimited;
    assert_eq!(results, [(Outcome::Part, None), (limited, None), (limited, busy(1000))]);
}

#[test]
fn only_a_members_ticket_has_no_limit() {
    let rig = &mut Rig::new(limited(|limits| limits.ticket_rate = 10));
    for (holder, answered) in [(1, 500), (50, 10)] {
        let peer = &mut ticketed(rig, STRANGER, Some(&identity(holder)));
        assert_eq!((0..500).filter(|_| ping(rig, peer).0 == Outcome::Ping).count(), answered);
    }
}

#[test]
fn a_handshake_costs_100_and_passes_a_smaller_bucket_as_a_debt() {
    for (rate, passed, wait) in [(1000, 10, 100), (50, 1, 2000)] {
        let rig = &mut Rig::new(limited(|limits| limits.prefix_rate = rate));
        let peer = &mut proven(rig, address(STRANGER));
        let (_, message) = peer.start_handshake(None);
        let handshake = Request::Handshake(&message[..]);
        assert_eq!(streak(Outcome::Handshake, || ask(rig, peer, &handshake)), passed);
        assert_eq!(ask(rig, peer, &handshake), (Outcome::PrefixLimited, busy(wait)));
    }
}

#[test]
fn a_tripped_prefix_is_silent_but_for_tickets_until_its_load_has_been_normal_for_a_cooldown() {
    let rig = &mut Rig::new(limited(|limits| limits.prefix_rate = 100));
    let (holder, peer) = (&mut ticketed(rig, STRANGER, None), &mut proven(rig, address(STRANGER)));
    let outcomes = Vec::from_iter((0..1102).map(|_| ping(rig, peer).0));
    let runs = Vec::from_iter(outcomes.chunk_by(|a, b| a == b).map(|run| (run[0], run.len())));
    use Outcome::{Ping, PrefixLimited, PrefixTripped};
    assert_eq!(runs, [(Ping, 100), (PrefixLimited, 1001), (PrefixTripped, 1)]);

    // Twice the normal load would not trip it, but keeps it tripped.
    for _ in 0..20 {
        rig.pass(SECOND);
        (0..200).for_each(|_| assert_eq!(ping(rig, peer), (PrefixTripped, None)));
        assert_eq!(ping(rig, holder).0, Ping);
        assert_eq!(ask(rig, holder, &store(&record(1))).0, Outcome::Store);
    }
    for _ in 0..499 {
        rig.pass(10 * MILLISECOND);
        assert_eq!(ping(rig, peer), (PrefixTripped, None));
    }
    rig.pass(10 * MILLISECOND);
    assert_eq!(ping(rig, peer).0, Ping);
}

#[test]
fn a_contact_gets_a_ticket_amid_floods_from_its_own_prefix_but_cannot_flood_itself() {
    let rig = &mut Rig::new(limited(|limits| {
        (limits.unproven_rate, limits.contact_rate) = (10, 300);
    }));
    let flooder = &mut proven(rig, address(STRANGER));
    let (_, message) = flooder.start_handshake(None);
    let handshake = Request::Handshake(&message[..]);
    (0..12_000).for_each(|_| _ = ask(rig, flooder, &handshake));
    assert_eq!(ask(rig, flooder, &handshake).0, Outcome::PrefixTripped);
    assert_eq!(streak(Outcome::Ping, || forged_ping(rig, DISTANT)), 10);

    let contact = &mut Peer::at(address(CONTACT));
    assert_eq!(ping(rig, contact).0, Outcome::Ping);
    assert_eq!(streak(Outcome::Handshake, || ask(rig, contact, &handshake)), 3);
    let lanes = rig.node.lanes(0);
    assert_eq!(lanes.handshakes.len(), lanes.handshakes.capacity());
    assert_eq!(lanes.contact_handshakes.len(), 3);
}

#[test]
fn a_member_never_needs_an_unproven_reply_to_renew_its_token() {
    let rig = &mut Rig::default();
    let member = &mut ticketed(rig, CONTACT, Some(&identity(1)));
    rig.pass(400 * SECOND);
    ping(rig, member);
    assert_eq!(member.token, proven(rig, member.address).token);
}
