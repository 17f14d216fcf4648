//! The draft's conflict log: partitions, and the evidence that could not be certified.

use iacp_proto::Eid;

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Conflict {
    pub unix_ms: u64,
    pub event: ConflictEvent,
    /// Whom the evidence is about.
    pub target: Option<Eid>,
    /// The nodes that share keys with this one, as it saw them then.
    pub reachable: Vec<Eid>,
    pub unreachable: Vec<Eid>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize, strum::Display,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum ConflictEvent {
    /// The node no longer reaches a majority.
    CutOff,
    Healed,
    /// Evidence has found no majority. It is kept, and will be filed again.
    Uncertified,
}
