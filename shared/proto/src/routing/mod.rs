//! Kademlia: the routing table, its read-only form for workers, and the iterative lookup.

mod contacts;
mod index;
mod lookup;
mod scope;
mod table;

use std::time::Duration;

pub use contacts::ContactIndex;
pub use index::XorIndex;
pub use lookup::Lookup;
pub(crate) use scope::prefix_of;
pub use scope::{Scope, source_of};
pub use table::{Entry, Insertion, RoutingTable};

use crate::NodeIds;

/// The `[routing]` section of a node's config. The defaults are the draft's.
#[derive(Clone, Copy, Debug, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RoutingConfig {
    /// Contacts in a bucket, in a reply and in the result of a lookup, at most 20.
    pub k: usize,
    /// Queries that one lookup has in flight.
    pub alpha: usize,
    /// Contacts that wait for a place in each bucket.
    pub replacements: usize,
    /// How long a contact waits for a place.
    #[serde(with = "humantime_serde")]
    pub replacement_ttl: Duration,
    /// How long the node waits for the answer to a ping.
    #[serde(with = "humantime_serde")]
    pub ping_timeout: Duration,
    /// Each bucket is refreshed once in this time. With a full table, a seed is tried ten times in
    /// it, at most every 30 s.
    #[serde(with = "humantime_serde")]
    pub refresh_interval: Duration,
    /// Under `pow` and `evm`, the contacts from one public /24 or /48 that a bucket may hold.
    pub subnet_per_bucket: usize,
    /// The same for the whole table.
    pub subnet_per_table: usize,
    /// Under `evm`, how long a full bucket's oldest contact has to answer when a newcomer waits.
    #[serde(with = "humantime_serde")]
    pub eviction_ping: Duration,
    /// Follows from the admission mode.
    #[serde(skip)]
    pub ids: NodeIds,
}

impl Default for RoutingConfig {
    fn default() -> Self {
        Self {
            k: 20,
            alpha: 3,
            replacements: 10,
            replacement_ttl: Duration::from_secs(3600),
            ping_timeout: Duration::from_secs(1),
            refresh_interval: Duration::from_secs(300),
            subnet_per_bucket: 2,
            subnet_per_table: 10,
            eviction_ping: Duration::from_millis(500),
            ids: NodeIds::Hashed,
        }
    }
}
