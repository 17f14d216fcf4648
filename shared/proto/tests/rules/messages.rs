//! Every message comes back as it was written, and no parser panics.

use std::fmt::Debug;

use iacp_proto::record::{Policy, Record, Verdict, Versions};
use iacp_proto::wire::{
    Header, Items, Kind, MAX_CONTACTS, Malformed, MessageType, Part, Pong, Reason, Refusal, Reply,
    Request, Sealing, StoreAck, TAG_BYTES, TicketId, Token,
};
use iacp_proto::{Eid, Key, Network, Roster};
use iacp_rig::samples::{self, address, contact, identity, junk, mutated};
use iacp_rig::{Answer, Node, Peer, Setup};
use rand::RngExt;
use rand::rngs::StdRng;

fn written(write: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut bytes = Vec::new();
    write(&mut bytes);
    bytes
}

fn requests(rng: &mut StdRng) -> [Request<Vec<u8>>; 15] {
    [
        Request::Ping,
        Request::GetHealth,
        Request::FindNode(Key(rng.random())),
        Request::FindValue(Kind::Locator, Key(rng.random())),
        Request::Store(Kind::Locator, junk(rng, 1200)),
        Request::Handshake(junk(rng, 160)),
        Request::GetRoster { version: rng.random(), offset: rng.random() },
        Request::Repair(Kind::Locator, Key(rng.random())),
        Request::Hello(contact(rng.random_range(0..1000))),
        // The first byte, the kind of evidence, picks the message type.
        Request::Submit([vec![rng.random_range(1..=4)], junk(rng, 300)].concat()),
        Request::Commit([vec![rng.random_range(1..=4)], junk(rng, 300)].concat()),
        Request::GetFilter { offset: rng.random() },
        Request::Notice(Eid(rng.random())),
        Request::GetReputation(Eid(rng.random())),
        Request::GetChanges { position: rng.random() },
    ]
}

fn replies(rng: &mut StdRng) -> [Answer; 14] {
    let (roster_version, generation) = (rng.random(), rng.random());
    let observed = if rng.random() { address(1) } else { (rng.random::<[u16; 8]>(), 9).into() };
    let (eid, work_bits) = (Eid(rng.random()), rng.random());
    let contacts = (0..rng.random_range(0..=MAX_CONTACTS as u32)).map(contact);
    let items: Vec<_> = (0..rng.random_range(0..4)).map(|_| junk(rng, 300)).collect();
    let items = Items::encode(items.iter().map(|item| (Kind::Locator, &item[..])));
    let verdict = Verdict::from_repr(rng.random_range(0..3)).unwrap();
    let reason = Reason::from_repr(rng.random_range(1..=30)).unwrap();
    [
        Reply::Pong(Pong {
            has_wallet: rng.random(),
            is_clock_unsynchronised: rng.random(),
            unix_ms: rng.random::<bool>().then(|| rng.random()),
            is_catching_up: rng.random(),
            eid,
            generation,
            roster_version,
            work_bits,
            observed,
        }),
        Reply::Nodes(written(|out| contacts.for_each(|contact| contact.write(out)))),
        Reply::Value { roster_version, items },
        Reply::StoreAck(StoreAck { roster_version, verdict, generation }),
        Reply::Ticket { id: TicketId(rng.random()), noise: junk(rng, 160) },
        Reply::Roster { version: rng.random(), total_bytes: rng.random(), chunk: junk(rng, 500) },
        Reply::Accepted,
        Reply::Ballot { roster_version, ballot: junk(rng, 130) },
        Reply::Certified { roster_version, entry: junk(rng, 300) },
        Reply::LedgerAck { roster_version, root: rng.random() },
        Reply::Filter { salt: rng.random(), total_bytes: rng.random(), chunk: junk(rng, 300) },
        Reply::Reputation(rng.random()),
        Reply::Changes(iacp_proto::wire::Changes {
            roster_version: rng.random(),
            epoch: rng.random(),
            first: 7,
            end: 12,
            hints: rng.random::<[u8; 8]>().into(),
        }),
        Reply::Error(Refusal { reason, detail: rng.random() }),
    ]
}

/// Padding is ignored, and a body that is cut short never parses.
fn assert_round_trip<M: PartialEq + Debug>(
    rng: &mut StdRng,
    message: &M,
    body: &[u8],
    parse: impl Fn(&[u8]) -> Result<M, Malformed>,
) {
    assert_eq!(parse(body).as_ref(), Ok(message));
    assert_eq!(parse(&[body, &junk(rng, 100)].concat()).as_ref(), Ok(message));
    assert!((0..body.len()).all(|cut| parse(&body[..cut]).is_err()), "{message:?}");
}

#[test]
fn every_request_and_reply_round_trips() {
    let rng = &mut samples::rng(1);
    for _ in 0..200 {
        for request in requests(rng) {
            let (kind, body) = (request.message_type(), written(|out| request.write(out)));
            assert_round_trip(rng, &request, &body, |body| Request::parse(kind, body));
            assert!(kind.is_request() && Answer::parse(kind, &body).is_err());
        }
        for reply in replies(rng) {
            let (kind, body) = (reply.message_type(), written(|out| reply.write(out)));
            assert_round_trip(rng, &reply, &body, |body| Reply::parse(kind, body));
            assert!(!kind.is_request() && Request::<&[u8]>::parse(kind, &body).is_err());
        }
    }
}

#[test]
fn a_header_round_trips_and_has_one_encoding() {
    let rng = &mut samples::rng(2);
    for message_type in (0..=u8::MAX).filter_map(MessageType::from_repr).cycle().take(20_000) {
        let (last, ticket) = (rng.random_range(0..15), TicketId(rng.random()));
        let sealing = Sealing { ticket, counter: rng.random(), part: Part { index: last, last } };
        let (network, request_id, token) = (rng.random(), rng.random(), Token(rng.random()));
        let sealing = rng.random::<bool>().then_some(sealing);
        let header = Header { message_type, network, request_id, token, sealing };
        let datagram = [written(|out| header.write(out)), vec![0; TAG_BYTES]].concat();
        assert_eq!(Header::parse(&datagram), Ok(header));
        let damaged = mutated(rng, &datagram);
        if let Ok(header) = Header::parse(&damaged) {
            assert!(damaged.starts_with(&written(|out| header.write(out))), "{damaged:02x?}");
        }
    }
}

#[test]
fn a_damaged_body_of_any_type_parses_to_its_own_bytes_or_not_at_all() {
    let rng = &mut samples::rng(3);
    for _ in 0..1000 {
        let requests = requests(rng).map(|request| written(|out| request.write(out)));
        let replies = replies(rng).map(|reply| written(|out| reply.write(out)));
        for valid in requests.iter().chain(&replies) {
            let body = mutated(rng, valid);
            for kind in (0..=u8::MAX).filter_map(MessageType::from_repr) {
                let again = written(|out| {
                    Request::<&[u8]>::parse(kind, &body).iter().for_each(|m| m.write(out));
                    Reply::<&[u8]>::parse(kind, &body).iter().for_each(|m| m.write(out));
                });
                assert!(body.starts_with(&again), "{kind:?} {body:02x?}");
            }
        }
    }
}

#[test]
fn damaged_records_and_item_lists_never_panic_or_pass_for_other_content() {
    let (rng, network, record) = (&mut samples::rng(4), Network::default(), samples::record(1));
    let items = Items::encode([(Kind::Locator, record.as_bytes()); 2]);
    let mut parsed = 0;
    for _ in 0..10_000 {
        let (bytes, items) = (mutated(rng, record.as_bytes()), mutated(rng, &items));
        Policy::default().have_lapsed(&items, u64::MAX);
        let listed = Versions::decode(&items).unwrap_or_default();
        for damaged in Record::parse(&bytes).iter().chain(listed.records()) {
            parsed += 1;
            let facts =
                |r: &Record| (r.eid(), r.generation(), r.expires_ms(), r.host(), r.content());
            assert!(facts(damaged) == facts(&record) || !damaged.is_authentic(&network));
        }
    }
    assert!(parsed > 1000, "too few cases got past the parser");
}

#[test]
fn damaged_rosters_and_handshakes_are_refused() {
    let (rng, node) = (&mut samples::rng(5), Node::new(Setup::default()));
    let roster = node.facts.tables.view().rosters[0].clone();
    let handshakes =
        [None, Some(&identity(1))].map(|id| Peer::at(address(1)).start_handshake(id).1);
    for handshake in handshakes.iter().cycle().take(2000) {
        assert!(Roster::verify(&mutated(rng, roster.as_bytes()), &node.facts.network).is_err());
        assert!(node.responder.respond(&mutated(rng, handshake)).is_err());
    }
}
