//! What a worker passes to other threads, for whom, and what happens when they fall behind.

use std::time::Duration;

use iacp_planes::{Lane, Outcome, Upkeep};
use iacp_proto::call::{self, Machine};
use iacp_proto::wire::{Contact, Kind, Outbox, Reason, Reply, Request};
use iacp_rig::samples::{START, address, contact, identity, key, largest_record, record};
use iacp_rig::{Node, Peer, Question, Rig, Setup};

use crate::reads::value;
use crate::{find_value, store};

fn hello(member: u32) -> Question<'static> {
    Request::Hello(Contact { eid: identity(member).eid(), ..contact(member) })
}

#[test]
fn a_store_is_queued_intact_and_answered_later_under_its_ticket() {
    let (mut rig, record) = (Rig::default(), largest_record(1, 'a'));
    let mut peer = rig.connect(1, None);
    assert_eq!(rig.deliver(peer.address, &peer.sealed(&store(&record))), (Outcome::Store, vec![]));
    let job = rig.node.lanes(0).stores.pop().unwrap();
    assert_eq!(&job.record[..], record.as_bytes());
    assert_eq!(job.requester.request_id, peer.request_id);
    assert_eq!(job.requester.ticket, peer.ticket.as_ref().map(|ticket| ticket.id()));
    rig.node.facts.fabric.reply(job.requester, Reply::Accepted);
    assert_eq!(peer.read(&rig.settle()), Reply::Accepted);
}

#[test]
fn a_roster_with_publishers_takes_stores_from_them_alone() {
    let mut rig =
        Rig::new(Setup { publishers: vec![identity(50).eid()], work_bits: 32, ..Setup::default() });
    for holder in [None, Some(&identity(51))] {
        let mut peer = rig.connect(1, holder);
        assert_eq!(rig.ask(&mut peer, &store(&record(1))), Reason::NotPublisher.into());
    }
    let mut peer = rig.connect(1, Some(&identity(50)));
    rig.deliver(peer.address, &peer.sealed(&store(&record(1))));
    assert_eq!(rig.node.lanes(0).stores.len(), 1);
}

#[test]
fn only_a_member_may_say_hello_and_only_for_itself() {
    let mut rig = Rig::default();
    for (holder, claimed) in [(None, 1), (Some(2), 1), (Some(50), 50)] {
        let mut peer = rig.connect(1, holder.map(identity).as_ref());
        assert_eq!(rig.ask(&mut peer, &hello(claimed)), Reason::NotMember.into());
    }
    let mut member = rig.connect(1, Some(&identity(1)));
    assert!(matches!(rig.ask(&mut member, &hello(1)), Reply::Pong(_)));
    assert_eq!(rig.node.lanes(0).upkeep.len(), 1);
}

#[test]
fn a_reply_reaches_control_only_from_the_address_that_was_asked() {
    let (mut caller, mut outbox) = (Node::control_caller(), Outbox::default());
    caller.call(START, call::Peer::open(address(1)), Request::Ping, Duration::from_secs(1), ());
    caller.advance(START, &mut outbox);
    let ping = outbox.transmits().next().unwrap().bytes;
    let pong = Rig::default().exchange(address(0), ping).remove(0).bytes;

    let mut rig = Rig::default();
    assert_eq!(rig.deliver(address(2), &pong), (Outcome::Unsolicited, vec![]));
    assert_eq!(rig.deliver(address(1), &pong), (Outcome::Reply, vec![]));
    let passed: Vec<_> = rig.node.lanes(0).upkeep.drain(9).collect();
    assert!(matches!(&passed[..], [Upkeep::Reply(reply)] if reply.bytes[..] == pong));
}

/// Fills `lane` with what `make` gives, hears "busy", and is served again once there is room.
fn overfill<T>(
    rig: &mut Rig,
    peer: &mut Peer,
    lane: &Lane<T>,
    make: impl Fn(&mut Peer) -> Vec<u8>,
) {
    let from = peer.address;
    (0..lane.capacity()).for_each(|_| _ = rig.deliver(from, &make(peer)));
    assert_eq!((lane.len(), lane.refused()), (lane.capacity(), 0));
    let (outcome, sent) = rig.deliver(from, &make(peer));
    assert_eq!((outcome, peer.read(&sent)), (Outcome::QueueFull, Reason::Busy.into()));
    lane.pop();
    assert_ne!(rig.deliver(from, &make(peer)).0, Outcome::QueueFull);
    assert_eq!((lane.len(), lane.refused()), (lane.capacity(), 1));
}

#[test]
fn each_full_lane_answers_busy_and_holds_up_neither_the_others_nor_reads() {
    let mut rig = Rig::default();
    let (peer, node) = (&mut rig.connect(1, Some(&identity(1))), rig.node.clone());
    let (lanes, record, (_, message)) = (node.lanes(0), record(1), peer.start_handshake(None));
    let repair = Request::Repair(Kind::Locator, key(1));
    overfill(&mut rig, peer, &lanes.contact_handshakes, |peer| {
        peer.open(&Request::Handshake(&message))
    });
    overfill(&mut rig, peer, &lanes.stores, |peer| peer.sealed(&store(&record)));
    overfill(&mut rig, peer, &lanes.evidence, |peer| peer.sealed(&Request::Submit(&[2])));
    let opinion = Request::GetReputation(identity(2).eid());
    overfill(&mut rig, peer, &lanes.opinions, |peer| peer.sealed(&opinion));
    overfill(&mut rig, peer, &lanes.repairs, |peer| peer.sealed(&repair));
    overfill(&mut rig, peer, &lanes.upkeep, |peer| peer.sealed(&hello(1)));
    let (_, sent) = rig.deliver(peer.address, &peer.sealed(&find_value(key(1))));
    assert_eq!(peer.read(&sent), value(None));
}

#[test]
fn a_full_handover_lane_drops_in_silence() {
    let mut rig = Rig::new(Setup { workers: 2, ..Setup::default() });
    let (mut peer, room) = (rig.connect(1, None), rig.node.lanes(0).handed_over.capacity());
    rig.landing = 1;
    for expected in std::iter::repeat_n(Outcome::HandedOver, room).chain([Outcome::QueueFull]) {
        assert_eq!(rig.deliver(peer.address, &peer.sealed(&Request::Ping)), (expected, vec![]));
    }
    assert_eq!(rig.settle().len(), room);
}
