//! Replays, moves, expiry and eviction.

use std::net::SocketAddr;
use std::time::Duration;

use iacp_dataplane::DataplaneConfig;
use iacp_planes::{Incident, Outcome};
use iacp_proto::ticket::ReplayWindow;
use iacp_proto::wire::{Header, MAX_MESSAGE_BYTES, MessageType, Reason, Reply, Request};
use iacp_rig::samples::{self, address, key, record};
use iacp_rig::{Peer, Rig, Setup};
use rand::seq::SliceRandom;

use crate::reads::assert_closest;
use crate::store;

fn with_room_for(tickets: usize) -> Rig {
    let config = DataplaneConfig { tickets, ..DataplaneConfig::default() };
    Rig::new(Setup { config, ..Setup::default() })
}

fn on_port(peer: &Peer, port: u16) -> SocketAddr {
    SocketAddr::new(peer.address.ip(), port)
}

/// Whether the node still honours the peer's ticket.
fn is_honoured(rig: &mut Rig, peer: &mut Peer) -> bool {
    match rig.ask(peer, &Request::Ping) {
        Reply::Pong(_) => true,
        answer if answer == Reason::UnknownTicket.into() => false,
        answer => panic!("unexpected {answer:?}"),
    }
}

fn with_header(datagram: &[u8], change: impl FnOnce(&mut Header)) -> Vec<u8> {
    let (mut header, mut changed) = (Header::parse(datagram).unwrap(), Vec::new());
    change(&mut header);
    header.write(&mut changed);
    [&changed, &datagram[changed.len()..]].concat()
}

#[test]
fn a_replay_is_refused_from_any_port_with_any_token_on_any_worker() {
    let mut rig = Rig::new(Setup { workers: 3, ..Setup::default() });
    rig.landing = 1;
    let mut peer = rig.connect(1, None);
    let original = peer.sealed(&store(&record(1)));
    assert_eq!(rig.deliver(peer.address, &original).0, Outcome::Store);
    for (landing, from) in (0..3).flat_map(|landing| {
        [peer.address, on_port(&peer, 1), address(2)].map(|from| (landing, from))
    }) {
        rig.landing = landing;
        let mut thief = Peer::at(from);
        rig.ask(&mut thief, &Request::Ping);
        for replay in [original.clone(), with_header(&original, |h| h.token = thief.token)] {
            // Another worker hands over only what comes from a proven address.
            let is_proven = from == peer.address || replay != original;
            let outcome =
                if landing == 1 || is_proven { Outcome::Replayed } else { Outcome::Unproven };
            let before = rig.node.outcomes(outcome);
            assert_eq!(
                rig.exchange(from, &replay).len(),
                usize::from(outcome == Outcome::Unproven)
            );
            assert_eq!(rig.node.outcomes(outcome), before + 1);
        }
    }
    assert_eq!([0, 1, 2].map(|worker| rig.node.lanes(worker).stores.len()), [0, 1, 0]);
}

#[test]
fn a_forgery_moves_neither_the_replay_window_nor_the_proven_address() {
    let mut rig = Rig::default();
    let (mut peer, mut thief) = (rig.connect(1, None), Peer::at(address(2)));
    rig.ask(&mut thief, &Request::Ping);
    let original = peer.sealed(&Request::Ping);
    for counter in [0, 10 * ReplayWindow::REACH, u64::MAX] {
        let forged = with_header(&original, |header| {
            (header.token, header.sealing.as_mut().unwrap().counter) = (thief.token, counter);
        });
        assert_eq!(rig.deliver(thief.address, &forged), (Outcome::Forged, vec![]));
    }
    assert_eq!(rig.deliver(thief.address, &original).0, Outcome::Unproven);
    assert_eq!(rig.deliver(peer.address, &original).0, Outcome::Ping);
}

#[test]
fn a_nodes_own_sealed_reply_is_no_request() {
    let mut rig = Rig::default();
    let mut peer = rig.connect(1, None);
    let pong = rig.exchange(peer.address, &peer.sealed(&Request::Ping)).remove(0);
    assert_eq!(rig.deliver(peer.address, &pong.bytes), (Outcome::Unsolicited, vec![]));
}

#[test]
fn a_ticket_survives_nat_rebinding_onto_any_worker() {
    let mut rig = Rig::new(Setup { workers: 2, ..Setup::default() });
    let (mut peer, question) = (rig.connect(1, None), Request::FindNode(key(1)));
    for (landing, moved) in [(0, on_port(&peer, 1)), (1, on_port(&peer, 2)), (1, address(2))] {
        (rig.landing, peer.address) = (landing, moved);
        assert_eq!(rig.ask(&mut peer, &question), Reason::TokenRequired.into());
        assert_closest(rig.ask(&mut peer, &question), key(1));
    }
    assert_eq!(rig.node.outcomes(Outcome::Handshake), 1);
}

#[test]
fn the_parts_of_a_request_join_in_any_order_across_workers() {
    let mut rig = Rig::new(Setup { workers: 2, ..Setup::default() });
    let (mut peer, mut rng) = (rig.connect(1, None), samples::rng(1));
    for bytes in [1169, 2336, 5000, MAX_MESSAGE_BYTES] {
        let mut body = key(1).0.to_vec();
        body.resize(bytes, 0);
        let mut parts = peer.sealed_parts(MessageType::FindNode, &body);
        parts.shuffle(&mut rng);
        let last = parts.pop().unwrap();
        for (turn, part) in parts.iter().chain(&parts).enumerate() {
            rig.landing = turn % 2;
            assert_eq!(rig.exchange(peer.address, part), []);
        }
        let sent = rig.exchange(peer.address, &last);
        assert_closest(peer.read(&sent), key(1));
    }
}

#[test]
fn a_message_past_the_limit_is_never_served() {
    let mut rig = Rig::default();
    let mut peer = rig.connect(1, None);
    for part in peer.sealed_parts(MessageType::Ping, &[0; MAX_MESSAGE_BYTES + 1]) {
        assert_eq!(rig.exchange(peer.address, &part), []);
    }
    assert_eq!(rig.node.outcomes(Outcome::Malformed), 1);
}

#[test]
fn a_ticket_expires_on_time_and_its_slot_serves_another() {
    let (mut rig, tick) = (with_room_for(1), Duration::from_millis(1));
    let mut first = rig.connect(1, None);
    rig.pass(rig.node.config.ticket_lifetime - tick);
    assert!(is_honoured(&mut rig, &mut first));
    rig.pass(tick);
    assert!(!is_honoured(&mut rig, &mut first));

    rig.pass(Duration::from_secs(1));
    let mut second = rig.connect(2, None);
    assert!(is_honoured(&mut rig, &mut second) && !is_honoured(&mut rig, &mut first));
    assert_eq!(rig.node.incidents(Incident::TicketEvicted), 0);
}

#[test]
fn a_flood_of_handshakes_evicts_idle_tickets_and_spares_one_in_use() {
    let mut rig = with_room_for(4);
    let (mut busy, mut idle) = (rig.connect(1, None), rig.connect(2, None));
    for number in 3..=20 {
        assert!(is_honoured(&mut rig, &mut busy), "before handshake {number}");
        rig.connect(number, None);
    }
    assert!(!is_honoured(&mut rig, &mut idle));
    assert_eq!(rig.node.incidents(Incident::TicketEvicted), 16);
}

#[test]
fn a_late_reply_whose_ticket_has_gone_is_dropped() {
    let mut rig = with_room_for(1);
    let mut peer = rig.connect(1, None);
    rig.deliver(peer.address, &peer.sealed(&store(&record(1))));
    let job = rig.node.lanes(0).stores.pop().unwrap();
    rig.connect(2, None);
    rig.node.facts.fabric.reply(job.requester, Reply::Accepted);
    assert_eq!(rig.settle(), []);
    assert_eq!(rig.node.incidents(Incident::ReplyOrphaned), 1);
}
