//! A node's HTTP API: resolves, writes, watches, metrics and probes.
//!
//! One thread serves every connection and drives one pipelined client of the overlay, so a request
//! never changes threads. What may block goes to a few helper threads, one for each kind of errand.
#![forbid(unsafe_code)]

mod config;
mod errands;
mod exposition;
mod gate;
mod host;
mod overlay;
mod reads;
mod reply;
mod routes;
mod server;
mod tally;
mod writes;

pub use config::{Config, Settings};
pub use exposition::{Exposition, Family, Figure, Labels};
pub use host::{Finding, Health, Host};
pub use server::Server;
