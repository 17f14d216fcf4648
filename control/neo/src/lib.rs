//! The Neo side of Meshline: the relay registry, relay descriptors and wallets.
//!
//! A node learns which relays are active from a [`RegisteredRelays`] or from [`ListedRelays`]. Their
//! own threads do all that may block, and verify threads only look at the result.
#![forbid(unsafe_code)]

mod book;
mod config;
mod descriptor;
mod key_file;
mod listed;
pub mod peer_id;
mod registered;
mod registry;

pub use config::Config;
pub use descriptor::Descriptor;
pub use key_file::{KeyFile, Wallet};
pub use listed::ListedRelays;
pub use registered::RegisteredRelays;
pub use registry::{Entry, Registry, RegistryError};
