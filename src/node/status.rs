//! What a running node says about itself. It is read from the published tables and counters, so
//! asking disturbs neither plane.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use iacp_dataplane::{BackendChoice, BackendKind, Listener, ListenerReport, NodeFacts};
use iacp_planes::{ClockState, Conflict, Counters, LaneReport, Tables};
use iacp_proto::wire::Contact;
use iacp_proto::{Eid, Membership, Now};
use iacp_relay::Tally;
use serde::{Deserialize, Serialize};

use super::crew::Roll;
use super::lagrix::{self, EvmStatus, SuperNode};
use super::sessions::ReadTally;
use super::timesheet::{ThreadTimes, WorkerStatus};
use crate::cores::{CpuList, affinity_of};
use crate::logging::{self, LogCounts};

#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    pub eid: Eid,
    pub version: String,
    pub pid: u32,
    pub uptime_s: u64,
    pub network: String,
    pub listen: Vec<SocketAddr>,
    /// Where HTTP is served.
    pub api: Option<SocketAddr>,
    pub backend: BackendKind,
    pub backend_reason: String,
    pub peers: usize,
    pub records: usize,
    pub storage_failing: bool,
    /// Keys that it knows to be revoked or slashed.
    pub barred_keys: usize,
    pub filter_bytes: usize,
    /// Its own key is among them.
    pub barred: bool,
    pub clock: ClockState,
    /// Whether there are keys that it should hold and cannot vouch for yet.
    pub catching_up: bool,
    /// Control stands still, so the workers vouch for nothing.
    pub stalled: bool,
    /// `None` in an open overlay.
    pub roster: Option<RosterStatus>,
    /// What a node's key must be worth. `None` under a roster.
    pub key_bits: Option<u8>,
    /// Under `evm` admission, where `eid` is the NodeID.
    pub evm: Option<EvmStatus>,
    /// Its own roster no longer lists it.
    pub removed: bool,
    /// `None` while sessions are off.
    pub sessions: Option<Tally>,
    pub threads: Vec<ThreadStatus>,
    pub workers: Vec<WorkerStatus>,
    /// Outcomes, summed over the workers.
    pub packets: BTreeMap<String, u64>,
    pub incidents: BTreeMap<String, u64>,
    pub queues: Vec<LaneReport>,
    pub sockets: Vec<ListenerReport>,
    pub log: LogCounts,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct RosterStatus {
    pub admin: Eid,
    pub version: u32,
    pub members: usize,
    pub replicas: usize,
    pub needed: usize,
}

impl Status {
    pub fn admission(&self) -> String {
        if let Some(evm) = &self.evm {
            return evm.describe();
        }
        let Some(RosterStatus { admin, version, members, replicas, needed }) = &self.roster else {
            return format!("open to any key worth {} bits", self.key_bits.unwrap_or_default());
        };
        format!(
            "roster version {version} by {admin}: {members} members, {replicas} replicas, {needed} needed"
        )
    }

    pub fn state(&self) -> &'static str {
        if self.stalled {
            "stalled: its control thread stands still, and reads are \"unavailable\" here"
        } else if self.barred {
            "barred: its key is revoked or slashed, and its peers shut it out"
        } else if self.removed && self.evm.is_some() {
            "removed: the registry no longer calls this node's wallet active"
        } else if self.removed {
            "removed: the roster no longer lists this node"
        } else if self.catching_up {
            "catching up: reads of some keys are \"unavailable\" here"
        } else {
            "caught up"
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ThreadStatus {
    pub role: String,
    pub name: String,
    pub tid: i32,
    /// As the kernel reports it now.
    pub cpus: CpuList,
    #[serde(flatten)]
    pub times: ThreadTimes,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Peers {
    pub peers: usize,
    pub contacts: Vec<Contact>,
    /// Under `evm` admission, who each contact is.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub super_nodes: Vec<SuperNode>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Conflicts {
    /// Oldest first.
    pub conflicts: Vec<Conflict>,
}

pub(super) struct Observatory {
    pub facts: NodeFacts,
    pub backend: BackendChoice,
    pub sockets: Vec<Listener>,
    pub threads: Roll,
    pub sessions: Option<ReadTally>,
    pub started: Now,
    pub control_stall: std::time::Duration,
    pub api: Option<SocketAddr>,
    pub federation: Option<std::sync::Arc<iacp_federation::Handle>>,
    pub evm: Option<lagrix::Running>,
}

/// It is the node's key that is revoked, and under `evm` admission that is not its id.
pub(super) fn is_barred(tables: &Tables, node: &Eid) -> bool {
    tables.view().membership.key_of(node).is_some_and(|key| tables.barred.contains(&key))
}

impl Observatory {
    /// Whether control has stood still for more than this many times `dataplane.control_stall`.
    pub fn has_stalled(&self, times: u32) -> bool {
        self.facts.tables.since_heartbeat(Now::read().uptime) > self.control_stall * times
    }

    pub fn status(&self) -> Status {
        let NodeFacts { eid, network, fabric, tables, .. } = &self.facts;
        let view = tables.view();

        let counters = || fabric.workers.iter().map(|lanes| &lanes.counters);
        let mut roll = self.threads.lock().expect("a panic aborts");
        let threads = roll.iter_mut().map(|hand| ThreadStatus {
            role: hand.role.to_owned(),
            name: hand.name.clone(),
            tid: hand.thread_id,
            cpus: affinity_of(hand.thread_id).unwrap_or_default(),
            times: hand.timesheet.read(hand.thread_id, fabric),
        });
        Status {
            eid: *eid,
            version: env!("CARGO_PKG_VERSION").to_owned(),
            pid: std::process::id(),
            uptime_s: (Now::read().uptime - self.started.uptime).as_secs(),
            network: network.to_string(),
            listen: self.sockets[..self.sockets.len() / fabric.workers.len()]
                .iter()
                .map(Listener::address)
                .collect(),
            api: self.api,
            backend: self.backend.kind,
            backend_reason: self.backend.reason.clone(),
            peers: view.contacts.len(),
            records: tables.records.len(),
            storage_failing: tables.is_storage_failing(),
            barred_keys: tables.barred.len(),
            filter_bytes: tables.barred.filter().len_bytes(),
            barred: is_barred(tables, eid),
            clock: tables.clock(),
            catching_up: !view.duty.is_caught_up(),
            stalled: self.has_stalled(1),
            roster: view.membership.roster().map(|roster| RosterStatus {
                admin: roster.admin(),
                version: roster.version(),
                members: roster.members().len(),
                replicas: roster.replica_count(),
                needed: roster.needed(),
            }),
            key_bits: match view.membership {
                Membership::Open { key_bits } => Some(key_bits),
                Membership::Roster(_) | Membership::Evm(_) => None,
            },
            evm: self.evm.as_ref().map(lagrix::Running::status),
            removed: !view.membership.admits(eid),
            sessions: self.sessions.as_ref().map(|read| read()),
            threads: threads.collect(),
            workers: WorkerStatus::of_all(fabric),
            packets: sum(counters().flat_map(Counters::outcomes)),
            incidents: sum(counters().flat_map(Counters::incidents)),
            queues: fabric.report(),
            sockets: self.sockets.iter().flat_map(Listener::report).collect(),
            log: logging::counts(),
        }
    }

    pub fn conflicts(&self) -> Conflicts {
        let lines = self.facts.tables.conflicts.load();
        Conflicts { conflicts: lines.iter().map(|line| Conflict::clone(line)).collect() }
    }

    pub fn peers(&self) -> Peers {
        let contacts: Vec<_> = self.facts.tables.view().contacts.all().collect();
        let super_nodes = self.evm.iter().flat_map(|evm| evm.identify(&contacts)).collect();
        Peers { peers: contacts.len(), contacts, super_nodes }
    }
}

fn sum(counts: impl Iterator<Item = (&'static str, u64)>) -> BTreeMap<String, u64> {
    let mut sums = BTreeMap::new();
    counts.for_each(|(name, count)| *sums.entry(name.to_owned()).or_default() += count);
    sums
}
