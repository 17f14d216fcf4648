//! The iacp protocol without I/O: wire, records, routing and the state machines that call nodes.
//!
//! Nothing here opens a socket or sleeps. State machines take bytes and a [`Now`], and give back
//! datagrams, events and their next deadline. No function panics on bytes from the network.
#![forbid(unsafe_code)]

pub mod call;
pub mod files;
mod identity;
mod key;
pub mod lagrix;
mod membership;
pub mod names;
mod network;
mod noise;
mod placement;
pub mod record;
mod roster;
pub mod routes;
pub mod routing;
pub mod signature;
pub mod ticket;
mod time;
pub mod trust;
mod unnamed;
pub mod wire;

pub use identity::{Eid, EidError, Identity};
pub use key::Key;
pub use membership::{Membership, NodeIds};
pub use network::{Network, NetworkError, Primitives};
pub use noise::noise_resolver;
pub use placement::{DEFAULT_REPLICAS, Placement, faulty_of, needed_of};
pub use roster::{Amendment, Change, Member, Roster, RosterDraft, RosterError};
pub use time::{Now, timestamp};

/// A hash map whose order follows from a seed, so that a seeded run repeats exactly.
pub type SeededMap<K, V> = std::collections::HashMap<K, V, foldhash::fast::FixedState>;

/// An empty [`SeededMap`] with a seed from `rng`.
pub fn seeded_map<K, V>(rng: &mut impl rand::Rng) -> SeededMap<K, V> {
    SeededMap::with_hasher(foldhash::fast::FixedState::with_seed(rng.next_u64()))
}
