//! Ethernet frames, datagrams and their bodies, and what a worker makes of them.

use std::cell::RefCell;

use iacp_proto::record::Verdict;
use iacp_proto::wire::{
    Changes, Contact, Header, Health, Holdings, Items, KeyRange, Kind, MAX_DATAGRAM_BYTES,
    MAX_MESSAGE_BYTES, MessageType, Pong, Reason, Reply, Request, StoreAck, Summary, TicketId,
};
use iacp_rig::samples::{address, contact, identity, key, record};
use iacp_rig::{Peer, Question, Rig};
use iacp_xdp::frame::{self, PartialChecksums};
use iacp_xdp::{MacAddr, Route, VlanTag};

use crate::{Parser, Target, one_spelling, written};

pub const TARGET: Target = Target(&[
    Parser { check: ethernet, seeds: ethernet_seeds },
    Parser { check: datagram, seeds: datagram_seeds },
    Parser { check: summary, seeds: summary_seeds },
    Parser { check: open_request, seeds: open_seeds },
    Parser { check: sealed_request, seeds: sealed_seeds },
]);

/// Nobody empties a rig's lanes, so it is replaced before they are all full.
const INPUTS_A_RIG: usize = 8192;

fn ethernet(bytes: &[u8]) -> Option<()> {
    let mut received = bytes.to_vec();
    let request = frame::parse(&mut received, PartialChecksums::Accept).ok()?;
    assert!(!request.peer.ip().is_loopback() && request.peer.port() != 0);

    let mut sent = vec![0; bytes.len()];
    let frame::Datagram { route, local, peer, .. } = request;
    let length = frame::emit(&mut sent, u16::MAX, &route, local, peer, request.payload).ok()?;
    if route.local_mac.is_group() || local.port() == 0 {
        return Some(());
    }
    let echo = frame::parse(&mut sent[..length], PartialChecksums::Refuse).unwrap();
    assert_eq!((echo.peer, echo.local, echo.payload), (local, peer, request.payload));
    assert_eq!((echo.route.local_mac, echo.route.vlan_tags), (route.peer_mac, route.vlan_tags));
    Some(())
}

fn ethernet_seeds() -> Vec<Vec<u8>> {
    let plain = Route::untagged(MacAddr([2; 6]), MacAddr([4; 6]));
    let tagged =
        Route { vlan_tags: [VlanTag::Service(5), VlanTag::Customer(6)].map(Some), ..plain };
    let v6 = ["[2001:db8::1]:4700", "[2001:db8::2]:9"].map(|it| it.parse().unwrap());
    let emit = |(route, [local, peer]): (Route, [_; 2])| {
        let mut frame = vec![0; 128];
        frame::emit(&mut frame, 1500, &route, local, peer, b"payload").unwrap();
        frame
    };
    let v4 = [address(0), address(1)];
    [(plain, v4), (tagged, v4), (plain, v6), (tagged, v6)].map(emit).into()
}

/// Whatever follows a body is padding.
fn datagram(bytes: &[u8]) -> Option<()> {
    let header = Header::parse(bytes).ok()?;
    let mut again = written(|out| header.write(out));
    let (kind, body) = (header.message_type, &bytes[again.len()..]);
    match (Request::<&[u8]>::parse(kind, body), Reply::<&[u8]>::parse(kind, body)) {
        (Ok(request), Err(_)) if kind.is_request() => request.write(&mut again),
        (Err(_), Ok(reply)) if !kind.is_request() => {
            assert_eq!(reply.message_type(), kind);
            reply.write(&mut again);
        }
        (Err(_), Err(_)) => return None,
        both => panic!("{kind:?} is taken for {both:?}"),
    }
    assert!(bytes.starts_with(&again) && bytes.len() <= MAX_DATAGRAM_BYTES);
    Some(())
}

fn each_request<T>(make: impl FnMut(&Question<'_>) -> T) -> Vec<T> {
    let (record, agent) = (record(0), identity(0).eid());
    let filing = crate::evidence::filings().remove(0);
    [
        Request::Ping,
        Request::FindNode(key(0)),
        Request::FindValue(Kind::Locator, agent.key()),
        Request::Store(Kind::Locator, record.as_bytes()),
        Request::Copy(Kind::Locator, record.as_bytes()),
        Request::GetRoster { version: 1, offset: 0 },
        Request::Repair(Kind::Locator, agent.key()),
        Request::Hello(Contact { eid: identity(1).eid(), ..contact(1) }),
        Request::Sync { range: KeyRange::ALL, digest: 1 },
        Request::Submit(&filing),
        Request::GetFilter { offset: 0 },
        Request::GetChanges { position: 0 },
        Request::GetReputation(agent),
    ]
    .iter()
    .map(make)
    .collect()
}

fn datagram_seeds() -> Vec<Vec<u8>> {
    let items = Items::encode([(Kind::Locator, record(0).as_bytes())]);
    let contacts = written(|out| (0..3).for_each(|number| contact(number).write(out)));
    let replies: [Reply<&[u8]>; _] = [
        Reply::Pong(Pong {
            eid: identity(0).eid(),
            generation: 1,
            roster_version: 1,
            work_bits: 16,
            observed: address(1),
            is_catching_up: true,
            is_clock_unsynchronised: false,
            unix_ms: Some(1),
            has_wallet: false,
        }),
        Reply::Nodes(&contacts),
        Reply::Value { roster_version: 1, items: &items },
        Reply::StoreAck(StoreAck { roster_version: 1, verdict: Verdict::Stored, generation: 1 }),
        Reply::Ticket { id: TicketId(1), noise: b"noise" },
        Reply::Changes(Changes { roster_version: 1, epoch: 1, first: 0, end: 2, hints: &[7; 8] }),
        Reply::Health(Health::default()),
        Reason::Busy.into(),
    ];
    let header = Header::parse(&Peer::at(address(1)).open(&Request::Ping)).unwrap();
    let whole = |reply: Reply<_>| {
        written(|out| {
            Header { message_type: reply.message_type(), ..header }.write(out);
            reply.write(out);
        })
    };
    let mut seeds = each_request(|request| Peer::at(address(1)).open(request));
    seeds.extend(replies.map(whole));
    seeds
}

fn summary(bytes: &[u8]) -> Option<()> {
    one_spelling(bytes, Summary::parse, Summary::encode).map(drop)
}

fn summary_seeds() -> Vec<Vec<u8>> {
    [Holdings::Same, Holdings::Children(Box::new([1; _])), Holdings::Keys(vec![(key(0), 1)])]
        .map(|holdings| Summary { roster_version: 2, caught_up_at: Some(1), holdings }.encode())
        .into()
}

/// Lends a node, and a member of its roster who has a ticket.
fn with_rig<T>(act: impl FnOnce(&mut Rig, &mut Peer) -> T) -> T {
    thread_local!(static RIG: RefCell<Option<(Rig, Peer, usize)>> = const { RefCell::new(None) });
    RIG.with_borrow_mut(|held| {
        held.take_if(|(.., inputs)| *inputs == INPUTS_A_RIG);
        let (rig, member, inputs) = held.get_or_insert_with(|| {
            let mut rig = Rig::default();
            let member = rig.connect(1, Some(&identity(1)));
            (rig, member, 0)
        });
        *inputs += 1;
        act(rig, member)
    })
}

/// An address that is not proven never gets more bytes than it sent.
fn open_request(bytes: &[u8]) -> Option<()> {
    // The fuzzer sees comparisons, and so could learn the token.
    let (mut datagram, stranger) = (bytes.to_vec(), address(1000));
    datagram.iter_mut().take(Header::OPEN_BYTES).skip(16).for_each(|byte| *byte = 0);
    let (_, sent) = with_rig(|rig, _| rig.deliver(stranger, &datagram));
    assert!(sent.iter().all(|it| it.to == stranger && Header::parse(&it.bytes).is_ok()));
    assert!(sent.iter().map(|it| it.bytes.len()).sum::<usize>() <= bytes.len());
    (!sent.is_empty()).then_some(())
}

fn open_seeds() -> Vec<Vec<u8>> {
    each_request(|request| Peer::at(address(1)).padded(request))
}

/// A type, then a body. It draws at most one reply, which the sender can read.
fn sealed_request(bytes: &[u8]) -> Option<()> {
    let (&kind, body) = bytes.split_first().filter(|(_, body)| body.len() <= MAX_MESSAGE_BYTES)?;
    let kind = MessageType::from_repr(kind)?;
    with_rig(|rig, member| {
        let parts = member.sealed_parts(kind, body);
        let sent = Vec::from_iter(parts.iter().flat_map(|it| rig.deliver(member.address, it).1));
        assert!(sent.iter().all(|it| it.to == member.address && kind.is_request()));
        let answer = (!sent.is_empty()).then(|| member.read(&sent));
        (answer != Some(Reason::Malformed.into())).then_some(())
    })
}

fn sealed_seeds() -> Vec<Vec<u8>> {
    each_request(|it| [vec![it.message_type() as u8], written(|out| it.write(out))].concat())
}
