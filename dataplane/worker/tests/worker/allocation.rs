//! A worker never allocates for a packet, not even for its first.

use iacp_planes::Outcome;
use iacp_proto::wire::{MessageType, Request, Token};
use iacp_rig::samples::{key, largest_record, record};
use iacp_rig::{Node, Peer, Rig};

use crate::{find_value, store};

/// A datagram for each way through the pipeline. `peer` has a ticket.
pub fn every_path(node: &Node, peer: &mut Peer) -> Vec<(Outcome, Vec<u8>)> {
    let conflict = node.hold(&[largest_record(9, 'a'), largest_record(9, 'b')]);
    let mut tokenless = Peer::at(peer.address);
    let mut paths = Vec::new();
    for (outcome, question) in [
        (Outcome::Ping, Request::Ping),
        (Outcome::FindNode, Request::FindNode(key(1))),
        (Outcome::FindValue, find_value(node.keys[0])),
        (Outcome::FindValue, find_value(key(1))),
    ] {
        let datagrams = [tokenless.padded(&question), peer.open(&question), peer.sealed(&question)];
        paths.extend(datagrams.map(|datagram| (outcome, datagram)));
    }
    assert_ne!(peer.token, Token::NONE);
    let stored = peer.sealed(&store(&record(1)));
    paths.extend([
        (Outcome::Store, stored.clone()),
        (Outcome::Replayed, stored),
        (Outcome::Forged, [peer.sealed(&Request::Ping), vec![0]].concat()),
        (Outcome::FindValue, peer.sealed(&find_value(conflict))),
        (Outcome::TicketRequired, peer.open(&find_value(conflict))),
        (Outcome::GetRoster, peer.sealed(&Request::GetRoster { version: 0, offset: 0 })),
        (Outcome::GetChanges, peer.sealed(&Request::GetChanges { position: 0 })),
        (Outcome::TicketRequired, peer.open(&Request::GetChanges { position: 0 })),
        (Outcome::Unproven, tokenless.open(&Request::FindNode(key(1)))),
        (Outcome::UnknownVersion, vec![0xee; 100]),
        (Outcome::Malformed, vec![1]),
    ]);
    let parts = peer.sealed_parts(MessageType::Ping, &[0; 2000]);
    paths.extend([Outcome::Part, Outcome::Ping].into_iter().zip(parts));
    paths
}

#[test]
fn no_way_through_the_pipeline_allocates() {
    let mut rig = Rig::default();
    let mut peer = rig.connect(1, None);
    (0..2000).for_each(|_| rig.node.facts.tables.changes.append(&key(1)));
    // Enough rounds to fill the outbox several times.
    for round in 0..100 {
        for (expected, mut datagram) in every_path(&rig.node, &mut peer) {
            let allocations = allocation_counter::measure(|| {
                assert_eq!(rig.receive(peer.address, &mut datagram), expected);
                rig.end_batch();
            });
            assert_eq!(allocations.count_total, 0, "{expected:?} in round {round}");
        }
    }
}
