//! What a worker answers by itself, from the published tables.

use std::sync::Arc;
use std::time::Duration;

use iacp_planes::Outcome;
use iacp_proto::Key;
use iacp_proto::routing::ContactIndex;
use iacp_proto::wire::{
    Contact, Items, MAX_DATAGRAM_BYTES, ROSTER_CHUNK_BYTES, Reason, Reply, Request,
};
use iacp_rig::samples::{address, contact, key, largest_record, record};
use iacp_rig::{Answer, Peer, Rig, Setup};

use crate::{find_value, store};

pub fn value(items: Option<Vec<u8>>) -> Answer {
    Reply::Value { roster_version: 1, items: items.unwrap_or(Items::EMPTY.as_bytes().to_vec()) }
}

#[track_caller]
pub fn assert_closest(answer: Answer, target: Key) {
    let Reply::Nodes(found) = answer else { panic!("{answer:?} is no list of nodes") };
    let by_distance = |mut contacts: Vec<Contact>| {
        contacts.sort_by_cached_key(|contact| contact.eid.key().distance(&target));
        contacts
    };
    let all = by_distance((0..Setup::default().contacts).map(contact).collect());
    assert_eq!(by_distance(Contact::list(&found).collect()), all[..20]);
}

#[test]
fn open_and_ticketed_reads_get_the_same_answers() {
    let mut rig = Rig::default();
    let node = rig.node.clone();
    for mut peer in [Peer::at(address(1)), rig.connect(2, None)] {
        let Reply::Pong(pong) = rig.ask(&mut peer, &Request::Ping) else { panic!("no PONG") };
        assert_eq!((pong.eid, pong.observed), (node.facts.eid, peer.address));
        assert_closest(rig.ask(&mut peer, &Request::FindNode(key(1))), key(1));
        let held = node.held(&node.keys[0]).unwrap();
        assert_eq!(rig.ask(&mut peer, &find_value(node.keys[0])), value(Some(held)));
        assert_eq!(rig.ask(&mut peer, &find_value(key(1))), value(None));
    }
}

#[test]
fn a_short_request_is_answered_once_it_returns_its_token_to_any_worker() {
    let mut rig = Rig::new(Setup { workers: 2, ..Setup::default() });
    let (mut peer, question) = (Peer::at(address(1)), Request::FindNode(key(1)));
    let sent = rig.exchange(peer.address, &peer.open(&question));
    assert_eq!(peer.read(&sent), Reason::TokenRequired.into());
    rig.landing = 1;
    let sent = rig.exchange(peer.address, &peer.open(&question));
    assert_closest(peer.read(&sent), key(1));
}

#[test]
fn another_network_is_told_so() {
    let mut peer = Peer { network: "staging".parse().unwrap(), ..Peer::at(address(1)) };
    assert_eq!(Rig::default().ask(&mut peer, &Request::Ping), Reason::WrongNetwork.into());
}

#[test]
fn a_request_from_port_zero_is_dropped() {
    let mut peer = Peer::at((address(1).ip(), 0).into());
    let ping = peer.padded(&Request::Ping);
    assert_eq!(Rig::default().deliver(peer.address, &ping), (Outcome::Malformed, vec![]));
}

#[test]
fn only_a_replica_says_that_a_key_is_absent() {
    let mut rig = Rig::new(Setup { members: 30, records: 0, ..Setup::default() });
    let (roster, own) = (rig.node.facts.tables.view().rosters[0].clone(), rig.node.facts.eid);
    let foreign = (0..).map(key).find(|key| !roster.is_replica(&own, key)).unwrap();
    let mut peer = rig.connect(1, None);
    assert_closest(rig.ask(&mut peer, &find_value(foreign)), foreign);
    assert_eq!(rig.ask(&mut peer, &find_value(own.key())), value(None));
}

#[test]
fn a_newly_published_view_is_used_for_the_next_packet() {
    let (mut rig, mut peer) = (Rig::default(), Peer::at(address(1)));
    assert_closest(rig.ask(&mut peer, &Request::FindNode(key(1))), key(1));
    rig.node.facts.tables.publish(|view| view.contacts = Arc::new(ContactIndex::default()));
    assert_eq!(rig.ask(&mut peer, &Request::FindNode(key(1))), Reply::Nodes(vec![]));
}

#[test]
fn a_reply_past_the_datagram_limit_needs_a_ticket_and_comes_in_parts() {
    let mut rig = Rig::default();
    let (mut open, mut ticketed) = (Peer::at(address(1)), rig.connect(2, None));
    for (fillers, datagrams) in [("a", 1), ("ab", 2)] {
        let records: Vec<_> = fillers.chars().map(|filler| largest_record(9, filler)).collect();
        let key = rig.node.hold(&records);
        let whole = value(rig.node.held(&key));
        let sent = rig.exchange(ticketed.address, &ticketed.sealed(&find_value(key)));
        assert_eq!((sent.len(), &ticketed.read(&sent)), (datagrams, &whole));
        let expected = if datagrams == 1 { whole } else { Reason::TicketRequired.into() };
        assert_eq!(rig.ask(&mut open, &find_value(key)), expected);
    }
}

#[test]
fn a_long_roster_comes_in_chunks_of_several_datagrams() {
    let mut rig = Rig::new(Setup { members: 200, ..Setup::default() });
    let (mut peer, roster) =
        (rig.connect(1, None), rig.node.facts.tables.view().rosters[0].clone());
    let total_bytes = roster.as_bytes().len() as u32;
    let chunks =
        (0..).step_by(ROSTER_CHUNK_BYTES).zip(roster.as_bytes().chunks(ROSTER_CHUNK_BYTES));
    for (offset, chunk) in chunks.chain([(u32::MAX, &[][..])]) {
        let sent =
            rig.exchange(peer.address, &peer.sealed(&Request::GetRoster { version: 0, offset }));
        assert!(sent.iter().all(|datagram| datagram.bytes.len() <= MAX_DATAGRAM_BYTES));
        assert_eq!(
            peer.read(&sent),
            Reply::Roster { version: 1, total_bytes, chunk: chunk.into() }
        );
    }
}

#[test]
fn while_control_is_stalled_records_are_unavailable_and_routing_goes_on() {
    let mut rig = Rig::default();
    let (mut peer, held) = (rig.connect(1, None), rig.node.keys[0]);
    rig.now = rig.now.after(rig.node.config.control_stall);
    assert_eq!(rig.ask(&mut peer, &find_value(held)), value(rig.node.held(&held)));

    rig.now = rig.now.after(Duration::from_millis(1));
    for question in [find_value(held), find_value(key(1)), store(&record(1))] {
        assert_eq!(rig.ask(&mut peer, &question), Reason::Unavailable.into());
    }
    assert_eq!(rig.ask(&mut Peer::at(address(2)), &find_value(held)), Reason::Unavailable.into());
    assert!(rig.node.lanes(0).stores.is_empty());
    assert_closest(rig.ask(&mut peer, &Request::FindNode(key(1))), key(1));

    rig.pass(Duration::ZERO);
    assert_eq!(rig.ask(&mut peer, &find_value(held)), value(rig.node.held(&held)));
}
