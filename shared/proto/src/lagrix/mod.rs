//! Lagrix's admission: a node is a wallet that holds a place in a registry contract.
//!
//! Wherever other overlays name a node by its EID, this one has its *NodeID*, the SHA3-256 of the
//! wallet's public key, carried in the same [`Eid`](crate::Eid) type. So a contact keeps its size,
//! and whatever counts nodes counts wallets. A [`Credential`] leads from a NodeID to the one
//! Ed25519 *node key* that shakes hands and votes for it.

mod credential;
mod routing_record;
mod super_nodes;

pub use credential::{Credential, Registry, RegistryError, WalletKey};
pub use routing_record::RoutingRecord;
pub use super_nodes::{Judgement, SuperNodes};
