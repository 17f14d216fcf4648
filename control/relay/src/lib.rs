//! Decides which sessions a node takes, and joins them to the gateways on its local socket.
//!
//! A [`Host`] does no I/O. A [`Relay`] joins one to the socket, and runs on a thread of its own so
//! that no gateway can hold up a worker. [`Greeters`] do the public-key work of handshakes.
#![forbid(unsafe_code)]

mod config;
mod deny;
mod deny_file;
mod greeters;
mod host;
#[cfg(unix)]
mod relay;
mod standings;

pub use config::SessionsConfig;
pub use deny_file::DenyFile;
pub use greeters::Greeters;
pub use host::{GatewayId, Host, HostSetup, Tally};
#[cfg(unix)]
pub use relay::Relay;
