//! A verify thread, driven by hand through the queues of a node in memory.

mod handshake_lanes;
mod stale_ledgers;

use iacp_control::Verifier;
use iacp_rig::Node;
use iacp_rig::samples::identity;

fn verifier_of(node: &Node) -> Verifier {
    let facts = node.facts.clone();
    Verifier::new(
        facts.network,
        &identity(0),
        node.config.ticket_lifetime,
        Default::default(),
        Default::default(),
        facts.fabric,
        facts.tables,
    )
}
