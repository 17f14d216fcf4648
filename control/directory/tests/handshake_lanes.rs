//! The order in which a verify thread takes handshakes.

use iacp_control::Verifier;
use iacp_planes::{HandshakeJob, Requester, ToWorker};
use iacp_proto::record::Policy;
use iacp_proto::wire::Path;
use iacp_rig::samples::{START, address, identity};
use iacp_rig::{Node, Setup};

#[test]
fn contacts_come_first_and_neither_lane_starves_the_other() {
    const CONTACT: u64 = 1;
    const CLIENT: u64 = 2;
    let node = Node::new(Setup::default());
    let facts = node.facts.clone();
    let (lanes, lifetime) = (node.lanes(0), node.config.ticket_lifetime);
    let mut verifier = Verifier::new(
        facts.network,
        &identity(0),
        lifetime,
        Policy::default(),
        Default::default(),
        facts.fabric,
        facts.tables,
    );
    for (request_id, lane) in [(CONTACT, &lanes.contact_handshakes), (CLIENT, &lanes.handshakes)] {
        let requester =
            Requester { worker: 0, path: Path::to(address(1)), request_id, ticket: None };
        while lane.push(HandshakeJob { requester, message: Default::default() }) {}
        assert!(verifier.has_work());
    }

    verifier.work(START);
    let mut served = Vec::from_iter(lanes.replies.drain(usize::MAX).map(|message| {
        let (ToWorker::Reply(to, _) | ToWorker::Grant(to, _)) = message;
        to.request_id
    }));
    served.dedup();
    assert_eq!(served, [CONTACT, CLIENT]);
    assert!(!lanes.contact_handshakes.is_empty());
}
