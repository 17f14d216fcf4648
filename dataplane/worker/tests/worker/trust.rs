//! Requests about evidence, and the keys that are barred.

use iacp_planes::{BarredWriter, EvidenceStep, Filter, Outcome};
use iacp_proto::Eid;
use iacp_proto::trust::Entry;
use iacp_proto::wire::{Kind, MessageType, Reason, Reply, Request};
use iacp_rig::samples::{identity, key};
use iacp_rig::{Peer, Rig, Setup};

fn bar(rig: &Rig, eids: impl IntoIterator<Item = Eid>) {
    let (barred, mut writer) = (&rig.node.facts.tables.barred, BarredWriter::default());
    eids.into_iter().for_each(|eid| assert!(writer.set(barred, &eid, true)));
    while writer.has_work(barred) {
        writer.work(barred, || 7);
    }
}

/// Checks that it is counted once, as `expected`, and allocates nothing.
#[track_caller]
fn assert_outcome(rig: &mut Rig, peer: &Peer, mut datagram: Vec<u8>, expected: Outcome) {
    let total = |rig: &Rig| rig.node.lanes(0).counters.outcomes().map(|(_, n)| n).sum::<u64>();
    let before = (total(rig), rig.node.outcomes(expected));
    let allocations = allocation_counter::measure(|| {
        assert_eq!(rig.receive(peer.address, &mut datagram), expected);
        rig.end_batch();
    });
    assert_eq!(allocations.count_total, 0, "{expected:?}");
    assert_eq!((total(rig), rig.node.outcomes(expected)), (before.0 + 1, before.1 + 1));
}

#[test]
fn each_request_has_one_outcome_for_each_sender_and_allocates_nothing() {
    let mut rig = Rig::default();
    let [mut member, mut stranger] = [1, 50].map(|n| rig.connect(n, Some(&identity(n))));
    let about = identity(60).eid();
    bar(&rig, [about]);
    let evidence = |request| (request, Outcome::Evidence, Outcome::Evidence);
    let requests = [
        evidence(Request::Submit(&[1_u8][..])),
        evidence(Request::Submit(&[2])),
        evidence(Request::Submit(&[4])),
        evidence(Request::Commit(&[2])),
        evidence(Request::Commit(&[4])),
        (Request::GetReputation(about), Outcome::GetReputation, Outcome::GetReputation),
        (Request::Copy(Kind::Evidence, &[2]), Outcome::Evidence, Outcome::Forbidden),
        (Request::GetFilter { offset: 0 }, Outcome::GetFilter, Outcome::Forbidden),
        (Request::GetFilter { offset: u32::MAX }, Outcome::GetFilter, Outcome::Forbidden),
        (Request::Notice(about), Outcome::Notice, Outcome::Forbidden),
    ];
    for (request, for_member, for_stranger) in requests {
        let datagrams = [member.sealed(&request), member.padded(&request)];
        for (datagram, expected) in datagrams.into_iter().zip([for_member, Outcome::TicketRequired])
        {
            assert_outcome(&mut rig, &member, datagram, expected);
        }
        let datagram = stranger.sealed(&request);
        assert_outcome(&mut rig, &stranger, datagram, for_stranger);
    }
}

#[test]
fn evidence_is_queued_intact_up_to_its_limit_and_only_the_unlisted_owe_work() {
    let mut rig = Rig::new(Setup { publishers: vec![identity(50).eid()], ..Setup::default() });
    let commit = |rig: &mut Rig, peer: &mut Peer, entry: &[u8]| {
        let mut body = Vec::new();
        Request::Commit(entry).write(&mut body);
        let parts = peer.sealed_parts(MessageType::PomUpdate, &body);
        parts.iter().map(|part| rig.deliver(peer.address, part).0).last().unwrap()
    };
    let entry = Vec::from_iter((0..=Entry::MAX_BYTES).map(|at| at as u8));
    for (holder, owes_work) in [(None, true), (Some(51), true), (Some(50), false), (Some(1), false)]
    {
        let mut peer = rig.connect(1, holder.map(identity).as_ref());
        assert_eq!(commit(&mut rig, &mut peer, &entry), Outcome::Malformed);
        assert_eq!(commit(&mut rig, &mut peer, &entry[1..]), Outcome::Evidence);
        let job = rig.node.lanes(0).evidence.pop().unwrap();
        assert_eq!((&job.bytes[..], job.owes_work), (&entry[1..], owes_work));
        assert!(job.step == EvidenceStep::Commit && rig.node.lanes(0).evidence.is_empty());
    }
}

#[test]
fn a_barred_holder_loses_its_ticket_with_its_next_datagram_and_nobody_else_does() {
    let mut rig = Rig::default();
    let [mut revoked, mut good] = [50, 51].map(|n| rig.connect(n, Some(&identity(n))));
    assert!(matches!(rig.ask(&mut revoked, &Request::Ping), Reply::Pong(_)));
    // A forced collision.
    rig.node.facts.tables.barred.filter().insert(&identity(51).eid());
    bar(&rig, [identity(50).eid()]);

    let datagram = good.sealed(&Request::Ping);
    assert_outcome(&mut rig, &good, datagram, Outcome::Ping);
    let datagram = revoked.sealed(&Request::Ping);
    assert_outcome(&mut rig, &revoked, datagram, Outcome::Barred);
    assert_eq!(rig.ask(&mut revoked, &Request::Ping), Reason::UnknownTicket.into());
}

#[test]
fn a_member_gets_the_whole_filter_chunk_by_chunk() {
    let mut rig = Rig::default();
    let (mut member, mut bytes) = (rig.connect(1, Some(&identity(1))), Vec::new());
    let eids = |numbers: std::ops::Range<u32>| numbers.map(|n| Eid(key(n).0));
    bar(&rig, eids(0..10_000));
    let mut chunks = 0;
    let filter = loop {
        let request = Request::GetFilter { offset: bytes.len() as u32 };
        let Reply::Filter { salt, total_bytes, chunk } = rig.ask(&mut member, &request) else {
            panic!("no filter");
        };
        assert!(!chunk.is_empty());
        bytes.extend(chunk);
        chunks += 1;
        if bytes.len() == total_bytes as usize {
            break Filter::from_bytes(salt, &bytes).unwrap();
        }
    };
    assert!(chunks > 1 && eids(0..10_000).all(|eid| filter.may_contain(&eid)));
    assert!(eids(10_000..20_000).filter(|eid| filter.may_contain(eid)).count() <= 10);
}
