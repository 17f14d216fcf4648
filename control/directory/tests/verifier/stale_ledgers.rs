//! A node that has not caught up may hold a key's offences without what has rebutted them.

use iacp_planes::{EvidenceJob, EvidenceStep, Requester, ToWorker};
use iacp_proto::trust::{Evidence, Filing, Slash};
use iacp_proto::wire::{Path, Reason, Reply};
use iacp_rig::samples::{START, address, identity};
use iacp_rig::{Node, Setup};

use crate::verifier_of;

#[test]
fn it_signs_no_vote_on_a_slash() {
    let node = Node::new(Setup::default());
    let (facts, lanes) = (node.facts.clone(), node.lanes(0));
    let mut verifier = verifier_of(&node);
    let slash = Evidence::Slash(Slash { eid: facts.eid, generations: vec![5] });
    let filing = Filing::sign(&facts.network, &identity(1), slash, START.unix_ms).encode();
    let mut ask_for_vote = || {
        lanes.evidence.push(EvidenceJob {
            requester: Requester {
                worker: 0,
                path: Path::to(address(1)),
                request_id: 1,
                ticket: None,
            },
            step: EvidenceStep::Submit,
            owes_work: false,
            bytes: filing[..].try_into().unwrap(),
        });
        verifier.work(START);
        facts.fabric.verified_evidence.pop().is_some()
    };
    assert!(ask_for_vote());
    facts.tables.publish(|view| view.duty.earlier = None);
    assert!(!ask_for_vote());
    let Some(ToWorker::Reply(_, reply)) = lanes.replies.pop() else { panic!("it is silent") };
    assert_eq!(reply, Reply::from(Reason::Unavailable));
}
