//! What an operator sees, the metrics of section 11 among it.

use std::collections::BTreeMap;

use iacp_proto::Now;
use serde::{Deserialize, Serialize};
use strum::{EnumCount, IntoEnumIterator};

use super::Gateway;
use super::peers::Peer;
use crate::directory::OriginStatus;
use crate::session::State;

const MAX_WITHHELD_SHOWN: usize = 100;

/// Each record that arrives ends in exactly one of those from `Accepted` on, unless its full sync
/// is cut short.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumCount,
    strum::EnumIter,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Count {
    Sessions,
    Messages,
    FullSyncs,
    Updates,
    Withdrawals,
    RecordsSent,
    SignatureChecks,
    Accepted,
    Duplicates,
    Conflicts,
    Stale,
    Expired,
    Future,
    SignatureFailures,
    UnknownOrigins,
    PolicyRejections,
    OverLimit,
}

#[derive(Default)]
pub(super) struct Counts([u64; Count::COUNT]);

impl Counts {
    pub fn add(&mut self, count: Count) {
        self.add_many(count, 1);
    }

    pub fn add_many(&mut self, count: Count, many: u64) {
        self.0[count as usize] += many;
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    pub gateway_id: String,
    /// Those whose session is established.
    pub peers: usize,
    /// In the directory, this gateway's own included.
    pub records: usize,
    pub local_agents: usize,
    /// The first local agents that are not exported, and why.
    pub withheld: BTreeMap<String, String>,
    /// Incoming connections that ended before they were any peer's.
    pub refused_connections: u64,
    pub last_refusal: Option<String>,
    pub sessions: Vec<PeerStatus>,
    pub origins: Vec<OriginStatus>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PeerStatus {
    pub gateway_id: String,
    pub state: State,
    pub uptime_s: Option<u64>,
    pub hold_time_s: Option<u64>,
    /// Until the next dial.
    pub retry_in_s: Option<u64>,
    pub staged_bytes: usize,
    /// Records that wait to be sent.
    pub queued: usize,
    pub last_error: Option<String>,
    pub counts: BTreeMap<Count, u64>,
}

impl Gateway {
    pub fn status(&self, now: Now) -> Status {
        let sessions = Vec::from_iter(self.peers.values().map(|peer| self.peer_status(now, peer)));
        let origins = Vec::from_iter(self.directory.origins());
        let withheld = self.origin.withheld.iter().take(MAX_WITHHELD_SHOWN);
        Status {
            gateway_id: self.config.gateway_id.to_string(),
            peers: sessions.iter().filter(|peer| peer.state == State::Established).count(),
            records: origins.iter().map(|origin| origin.records).sum(),
            local_agents: self.origin.agents().count(),
            withheld: withheld.map(|(id, why)| (id.to_string(), why.clone())).collect(),
            refused_connections: self.refused_connections,
            last_refusal: self.last_stranger.clone(),
            sessions,
            origins,
        }
    }

    fn peer_status(&self, now: Now, peer: &Peer) -> PeerStatus {
        let link = peer.session.or(peer.dial).and_then(|link| self.links.get(&link));
        let up = link.filter(|link| link.session.state == State::Established);
        let will_dial = link.is_none() && peer.config.address.is_some();
        PeerStatus {
            gateway_id: peer.config.gateway_id.to_string(),
            state: link.map_or(State::Idle, |link| link.session.state),
            uptime_s: up.map(|link| (now.uptime - link.opened_at).as_secs()),
            hold_time_s: up.map(|link| link.session.hold_time.as_secs()),
            retry_in_s: will_dial.then(|| peer.retry_at.saturating_sub(now.uptime).as_secs()),
            staged_bytes: up.and_then(|link| link.stage.as_ref()).map_or(0, |stage| stage.bytes),
            queued: up.and_then(|link| link.feed.as_ref()).map_or(0, |feed| feed.len()),
            last_error: peer.last_error.clone(),
            counts: Count::iter().zip(peer.counts.0).collect(),
        }
    }
}
