//! `status --cluster`: the node asks each of the others how it is, as a client with its own key.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Context;
use iacp_client::{Client, Config, can_spare};
use iacp_dataplane::NodeFacts;
use iacp_proto::wire::Health;
use iacp_proto::{Eid, faulty_of};
use serde::{Deserialize, Serialize};

use super::status::is_barred;

/// After this long a node counts as silent.
const TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, Serialize, Deserialize)]
pub struct Cluster {
    /// The node that has asked.
    pub eid: Eid,
    pub may_stop: bool,
    pub ready: usize,
    pub replicas: usize,
    pub needed: usize,
    /// A roster's members, or the nodes that this one knows in an open overlay.
    pub nodes: Vec<ClusterNode>,
}

/// What a silent node has not said is `None`.
#[derive(Debug, Serialize, Deserialize)]
pub struct ClusterNode {
    pub eid: Eid,
    pub address: Option<SocketAddr>,
    pub state: NodeState,
    /// Whether the ready ones suffice without it.
    pub may_stop: bool,
    pub version: Option<String>,
    pub roster_version: Option<u32>,
    pub uptime_s: Option<u32>,
    pub peers: Option<u32>,
    pub records: Option<u64>,
}

/// The first that holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum NodeState {
    Barred,
    Silent,
    Stalled,
    Leaving,
    StorageFailing,
    /// Answers count together only under one version.
    OldRoster,
    NewRoster,
    CatchingUp,
    ClockUnsynchronised,
    Ready,
}

impl NodeState {
    fn of(health: Option<&Health>, roster_version: u32) -> Self {
        match health {
            None => Self::Silent,
            Some(it) if it.is_stalled => Self::Stalled,
            Some(it) if it.is_leaving => Self::Leaving,
            Some(it) if it.is_storage_failing => Self::StorageFailing,
            Some(it) if it.roster_version < roster_version => Self::OldRoster,
            Some(it) if it.roster_version > roster_version => Self::NewRoster,
            Some(it) if it.is_catching_up => Self::CatchingUp,
            Some(it) if it.is_clock_unsynchronised => Self::ClockUnsynchronised,
            Some(_) => Self::Ready,
        }
    }
}

/// The newest roster version that is known to exist: the node's own, or one that more nodes report
/// than may lie. Or one liar could make all others look out of date, and so halt an upgrade.
fn version_in_force(own: u32, reported: impl Iterator<Item = u32>, replicas: usize) -> u32 {
    let mut reported = Vec::from_iter(reported);
    reported.sort_unstable();
    let attested = reported.into_iter().rev().nth(faulty_of(replicas));
    // An overlay without a roster has version zero for good.
    attested.filter(|_| own > 0).map_or(own, |version| version.max(own))
}

/// `own_node` holds the node's key.
pub(super) fn survey(facts: &NodeFacts, own_node: &Config) -> anyhow::Result<Cluster> {
    // Under `evm` the key is a member's only together with the node's credential.
    let super_nodes = facts.tables.view().membership.super_nodes().cloned();
    let mut client = Client::connect(Config { timeout: TIMEOUT, super_nodes, ..own_node.clone() })
        .context("the node cannot reach itself")?;
    let view = facts.tables.view();
    let (placement, contacts) = (&view.duty.placement, Vec::from_iter(view.contacts.all()));
    let mut eids = BTreeSet::from_iter(placement.nodes().iter().copied());
    eids.extend(contacts.iter().map(|contact| contact.eid));
    let healths = client.health_of(&Vec::from_iter(eids.iter().copied()))?;
    let reported = healths.values().map(|health| health.roster_version);
    let newest = version_in_force(view.membership.version(), reported, placement.replica_count());

    let state = |eid: &Eid| match is_barred(&facts.tables, eid) {
        true => NodeState::Barred,
        false => NodeState::of(healths.get(eid), newest),
    };
    let unready = eids.iter().copied().filter(|eid| state(eid) != NodeState::Ready).collect();
    let address = |eid: &Eid| {
        let met = contacts.iter().copied().chain([client.entrance()]).find(|it| it.eid == *eid);
        let listed = || view.membership.roster()?.member(eid)?.addresses.first().copied();
        met.map(|contact| contact.address).or_else(listed)
    };
    // Under a roster that is out of date, the node cannot tell who holds what.
    let is_current = view.membership.version() >= newest;
    let may_stop = |eid: &Eid| is_current && can_spare(placement, eid, &unready);
    let node = |eid: &Eid| {
        let health = healths.get(eid);
        ClusterNode {
            eid: *eid,
            address: address(eid),
            state: state(eid),
            may_stop: may_stop(eid),
            version: health.map(|it| it.version.map(|part| part.to_string()).join(".")),
            roster_version: health.map(|it| it.roster_version),
            uptime_s: health.map(|it| it.uptime_s),
            peers: health.map(|it| it.peers),
            records: health.map(|it| it.records),
        }
    };
    let mut nodes = Vec::from_iter(eids.iter().map(node));
    nodes.sort_by_key(|node| node.address);
    Ok(Cluster {
        eid: facts.eid,
        may_stop: may_stop(&facts.eid),
        ready: nodes.len() - unready.len(),
        replicas: placement.replica_count(),
        needed: placement.needed(),
        nodes,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_roster_counts_only_if_more_nodes_report_it_than_may_lie() {
        let of_seven = |own, reported: [u32; 7]| version_in_force(own, reported.into_iter(), 7);
        assert_eq!(of_seven(4, [4, u32::MAX, 4, 4, 9, 4, 4]), 4);
        assert_eq!(of_seven(4, [4, u32::MAX, 5, 4, 5, 4, 4]), 5);
        assert_eq!(of_seven(5, [5, 4, 4, 4, 4, 4, 4]), 5);
        assert_eq!(of_seven(0, [0, 1, 1, 1, 1, 0, 0]), 0);
    }
}
