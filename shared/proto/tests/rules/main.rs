//! The protocol's rules, through its public interface and with seeded randomness.

mod bootstrap;
mod lookup;
mod messages;
mod names;
mod policy;
mod records;
mod routes;
mod trust;
mod vectors;
mod versions;

use iacp_proto::Network;
use iacp_proto::record::{Content, Record};
use iacp_rig::samples::{address, identity};

/// Always by the same agent. Records with another `place` have another content.
fn signed(generation: u64, expires_ms: u64, place: u32) -> Record {
    let content = Content::at(address(place));
    Record::sign(&Network::default(), &identity(1), generation, expires_ms, &content).unwrap()
}
