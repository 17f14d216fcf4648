//! What holds for every datagram, shown on seeded junk and on damaged valid ones.

use std::net::SocketAddr;

use iacp_planes::Outcome;
use iacp_proto::Key;
use iacp_proto::wire::{
    Contact, Header, Kind, MAX_DATAGRAM_BYTES, MAX_MESSAGE_BYTES, MessageType, Request,
};
use iacp_rig::samples::{self, address, identity, junk, key, largest_record, mutated};
use iacp_rig::{Peer, Rig, Setup};
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use crate::{find_value, store};

const CASES: usize = 30_000;

/// Two workers, and a member whose ticket the first one owns.
struct Target {
    rig: Rig,
    peer: Peer,
    rng: StdRng,
    /// The type and body of a valid request of each kind.
    requests: Vec<(MessageType, Vec<u8>)>,
}

/// What one datagram did, on the worker that had the last word.
struct Effect {
    outcome: &'static str,
    bytes_sent: usize,
    handshakes: usize,
    /// In the lanes that only a ticket opens.
    jobs: usize,
}

impl Target {
    fn new(seed: u64) -> Self {
        let mut rig = Rig::new(Setup { workers: 2, ..Setup::default() });
        let peer = rig.connect(1, Some(&identity(1)));
        let conflict = rig.node.hold(&[largest_record(9, 'a'), largest_record(9, 'b')]);
        let (record, (_, handshake)) = (samples::record(1), peer.start_handshake(None));
        let questions = [
            Request::Ping,
            Request::FindNode(key(1)),
            find_value(rig.node.keys[0]),
            find_value(conflict),
            find_value(Key::default()),
            store(&record),
            Request::Handshake(&handshake),
            Request::GetRoster { version: 0, offset: 0 },
            Request::Repair(Kind::Locator, key(1)),
            Request::Hello(Contact { eid: identity(1).eid(), ..samples::contact(1) }),
            Request::Submit(&[1; 300]),
            Request::Commit(&[2; 700]),
            Request::GetFilter { offset: 0 },
            Request::Notice(identity(2).eid()),
            Request::GetReputation(identity(2).eid()),
        ];
        let requests = questions.map(|question| {
            let mut body = Vec::new();
            question.write(&mut body);
            (question.message_type(), body)
        });
        Self { rig, peer, rng: samples::rng(seed), requests: requests.into() }
    }

    fn any_request(&mut self) -> (MessageType, Vec<u8>) {
        self.requests.choose(&mut self.rng).unwrap().clone()
    }

    /// With the peer's token, and any amount of padding.
    fn open(&mut self) -> Vec<u8> {
        let (message_type, body) = self.any_request();
        let header = Header::parse(&self.peer.open(&Request::Ping)).unwrap();
        let mut datagram = Vec::new();
        Header { message_type, ..header }.write(&mut datagram);
        datagram.extend(body);
        datagram.extend(junk(&mut self.rng, MAX_DATAGRAM_BYTES - datagram.len()));
        datagram
    }

    fn sealed(&mut self) -> Vec<u8> {
        let (message_type, body) = self.any_request();
        self.peer.sealed_parts(message_type, &body).remove(0)
    }

    /// An address for which nobody holds a token.
    fn victim(&mut self) -> SocketAddr {
        let next_port = SocketAddr::new(self.peer.address.ip(), self.peer.address.port() + 1);
        *[next_port, address(2), "[2001:db8::1]:9".parse().unwrap()].choose(&mut self.rng).unwrap()
    }

    /// The outcomes that `act` adds to the counters, each as often as it was added.
    fn counted<R>(&mut self, act: impl FnOnce(&mut Rig) -> R) -> (R, Vec<&'static str>) {
        let fabric = self.rig.node.facts.fabric.clone();
        let counts = || fabric.workers.iter().flat_map(|lanes| lanes.counters.outcomes());
        let before: Vec<_> = counts().collect();
        let result = act(&mut self.rig);
        let added = counts().zip(before).flat_map(|((name, after), (_, before))| {
            std::iter::repeat_n(name, (after - before) as usize)
        });
        (result, added.collect())
    }

    /// Delivers to either worker, and checks what must hold whatever the bytes are.
    fn fire(&mut self, from: SocketAddr, datagram: &[u8]) -> Effect {
        self.rig.landing = self.rng.random_range(0..2);
        let ((outcome, mut sent), mut counted) = self.counted(|rig| rig.deliver(from, datagram));
        assert_eq!(counted, [<&str>::from(outcome)], "{datagram:02x?}");
        let node = self.rig.node.clone();
        let workers = &node.facts.fabric.workers;
        let handshakes = workers
            .iter()
            .flat_map(|lanes| lanes.handshakes.drain(9).chain(lanes.contact_handshakes.drain(9)))
            .count();
        if outcome == Outcome::HandedOver {
            assert_eq!(sent, []);
            (sent, counted) = self.counted(Rig::settle);
            assert!(counted.len() == 1 && counted != ["handed_over"], "{datagram:02x?}");
        }
        for reply in &sent {
            assert!(reply.to == from && reply.bytes.len() <= MAX_DATAGRAM_BYTES, "{datagram:02x?}");
            assert!(!Header::parse(&reply.bytes).unwrap().message_type.is_request());
            assert!(Header::parse(datagram).unwrap().message_type.is_request(), "{datagram:02x?}");
        }
        let jobs = workers.iter().map(|lanes| {
            lanes.stores.drain(9).count()
                + lanes.evidence.drain(9).count()
                + lanes.opinions.drain(9).count()
                + lanes.repairs.drain(9).count()
                + lanes.upkeep.drain(9).count()
        });
        let bytes_sent = sent.iter().map(|reply| reply.bytes.len()).sum();
        Effect { outcome: counted[0], bytes_sent, handshakes, jobs: jobs.sum() }
    }

    fn fire_unproven(&mut self, from: SocketAddr, datagram: &[u8]) {
        let effect = self.fire(from, datagram);
        assert!(effect.bytes_sent <= datagram.len(), "{datagram:02x?}");
        assert_eq!((effect.handshakes, effect.jobs), (0, 0), "{datagram:02x?}");
    }

    /// Guards against cases that all die at the first check.
    fn assert_reached(&self, outcomes: &[Outcome]) {
        for &outcome in outcomes {
            assert!(self.rig.node.outcomes(outcome) > 0, "no case ended in {outcome:?}");
        }
    }
}

#[test]
fn junk_is_counted_once_and_draws_no_more_than_it_brought() {
    let mut target = Target::new(1);
    for _ in 0..CASES {
        // With some bytes of a valid header, junk gets further.
        let start = if target.rng.random() { target.open() } else { target.sealed() };
        let (mut datagram, likeness) = (junk(&mut target.rng, 1400), target.rng.random());
        for (byte, valid) in datagram.iter_mut().zip(start).take(Header::SEALED_BYTES) {
            if target.rng.random_bool(likeness) {
                *byte = valid;
            }
        }
        let victim = target.victim();
        target.fire_unproven(victim, &datagram);
    }
    use Outcome::*;
    target.assert_reached(&[Malformed, UnknownVersion, UnknownType, WrongNetwork, UnknownTicket]);
}

#[test]
fn a_forged_source_gets_no_more_than_was_sent_even_with_a_stolen_token_and_ticket() {
    let mut target = Target::new(2);
    for _ in 0..CASES {
        let mut datagram = if target.rng.random() { target.open() } else { target.sealed() };
        if target.rng.random() {
            datagram = mutated(&mut target.rng, &datagram);
        }
        let victim = target.victim();
        target.fire_unproven(victim, &datagram);
    }
    use Outcome::*;
    target.assert_reached(&[Ping, FindNode, FindValue, Unproven, TicketRequired]);
    assert_eq!(target.rig.node.outcomes(HandedOver), 0);
}

#[test]
fn without_a_ticket_only_a_handshake_with_its_token_reaches_a_lane() {
    let mut target = Target::new(3);
    for _ in 0..CASES {
        let valid = target.open();
        let (from, datagram) = (target.peer.address, mutated(&mut target.rng, &valid));
        match Header::parse(&datagram) {
            Ok(header) if header.token == target.peer.token => {
                let effect = target.fire(from, &datagram);
                let is_handshake = header.message_type == MessageType::Handshake;
                assert!(effect.jobs == 0 && effect.handshakes <= is_handshake.into());
            }
            _ => target.fire_unproven(from, &datagram),
        }
    }
    target.assert_reached(&[Outcome::Handshake, Outcome::TicketRequired, Outcome::Unproven]);
}

#[test]
fn a_damaged_ticketed_datagram_changes_nothing_and_its_original_works_once() {
    let mut target = Target::new(4);
    for _ in 0..CASES / 3 {
        let (from, original) = (target.peer.address, target.sealed());
        let damaged = mutated(&mut target.rng, &original);
        assert_eq!(target.fire(from, &damaged).jobs, 0, "{damaged:02x?}");
        let first = target.fire(from, &original);
        assert!(first.bytes_sent + first.jobs > 0 && first.outcome != "unknown_ticket");
        let again = target.fire(from, &original);
        assert_eq!((again.outcome, again.bytes_sent, again.jobs), ("replayed", 0, 0));
    }
    target.assert_reached(&[Outcome::Forged, Outcome::Store, Outcome::Repair, Outcome::Hello]);
}

#[test]
fn a_ticket_holder_may_seal_any_bytes() {
    let mut target = Target::new(5);
    for case in 0..CASES / 3 {
        let (message_type, valid) = target.any_request();
        let body = match case % 4 {
            0 => junk(&mut target.rng, MAX_MESSAGE_BYTES + 500),
            _ => mutated(&mut target.rng, &valid),
        };
        let is_valid = Request::<&[u8]>::parse(message_type, &body).is_ok();
        for part in target.peer.sealed_parts(message_type, &body) {
            let effect = target.fire(target.peer.address, &part);
            assert!(effect.handshakes == 0 && effect.jobs <= is_valid.into(), "case {case}");
        }
    }
    target.assert_reached(&[Outcome::Part, Outcome::Malformed, Outcome::Forbidden, Outcome::Store]);
}

#[test]
fn a_reply_is_never_answered() {
    let mut target = Target::new(6);
    let replies = (0..=u8::MAX).filter_map(MessageType::from_repr).filter(|t| !t.is_request());
    for message_type in replies {
        for (mut datagram, network_flip) in
            [(target.open(), 0), (target.open(), 1), (target.sealed(), 0)]
        {
            (datagram[1], datagram[4]) = (message_type as u8, datagram[4] ^ network_flip);
            let effect = target.fire(target.peer.address, &datagram);
            assert_eq!((effect.outcome, effect.bytes_sent, effect.jobs), ("unsolicited", 0, 0));
        }
    }
}
