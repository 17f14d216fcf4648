//! A local xDS server that tells Envoy where agents are, and which key each must prove.
//!
//! ```text
//! watcher --> tracker --> catalog --> one session for each Envoy --> incremental ADS
//! ```
#![forbid(unsafe_code)]

mod catalog;
mod config;
mod connection;
mod messages;
mod resources;
mod server;
mod session;
mod tls;
mod tracker;

pub use config::{Config, Tunnel};
pub use server::Server;
pub use tls::{certificate, pin};
