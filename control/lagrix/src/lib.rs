//! The Ethereum side of Lagrix admission. A [`Wallet`] signs a node's credential, and a [`Checker`]
//! keeps a process's [`SuperNodes`](iacp_proto::lagrix::SuperNodes) in step with the [`Chain`].

#![forbid(unsafe_code)]

mod chain;
mod checker;
mod config;
mod keystore;
#[cfg(feature = "mock")]
pub mod mock;
mod wallet;

pub use chain::{Chain, ChainError};
pub use checker::{Checker, Health, Monitor, Report};
pub use config::{Block, Config};
pub use iacp_rpc::Url;
pub use keystore::Keystore;
pub use wallet::{Address, Wallet, selector};
