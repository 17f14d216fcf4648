//! The order in which a verify thread takes handshakes.

use iacp_planes::{HandshakeJob, Requester, ToWorker};
use iacp_proto::wire::Path;
use iacp_rig::samples::{START, address};
use iacp_rig::{Node, Setup};

use crate::verifier_of;

#[test]
fn contacts_come_first_and_neither_lane_starves_the_other() {
    const CONTACT: u64 = 1;
    const CLIENT: u64 = 2;
    let node = Node::new(Setup::default());
    let lanes = node.lanes(0);
    let mut verifier = verifier_of(&node);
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
