//! A control thread's state by itself, for the tests of its parts. Nothing that it sends leaves.

use iacp_planes::{RecordTable, Requester};
use iacp_proto::wire::Path;
use iacp_proto::{Member, Network, RosterDraft};
use iacp_rig::samples::{START, address, identity, rng};

use super::*;

/// The node `identity(0)`, in a roster of `identity(0..members)`.
pub fn member_of(members: u32) -> Control {
    let member = |n| Member { eid: identity(n).eid(), addresses: vec![address(n)] };
    let draft = RosterDraft::new((0..members).map(member).collect());
    let roster = draft.sign(&identity(0), &Network::default()).unwrap();
    control(Admission::Roster(vec![Arc::new(roster)]))
}

pub fn control(admission: Admission) -> Control {
    let (eid, saved) = (identity(0).eid(), Saved::default());
    let charter = Charter::open(eid, admission, &saved, &Network::default());
    let setup = ControlSetup {
        caller: iacp_rig::Node::control_caller(),
        contact: Contact { eid, address: address(0), generation: 1 },
        tables: Arc::new(Tables::new(charter.view().clone(), RecordTable::new(1))),
        charter,
        saved,
        has_bootstrap: false,
        routing: RoutingConfig::default(),
        repair: RepairConfig::default(),
        quorum: QuorumConfig::default(),
        policy: Policy::default(),
        fabric: Arc::new(Fabric::with_lanes_of(64, 1, 1)),
        rng: rng(1),
    };
    Control::new(START, setup)
}

pub fn requester(request_id: u64) -> Requester {
    Requester { worker: 0, path: Path::to(address(1)), request_id, ticket: None }
}
