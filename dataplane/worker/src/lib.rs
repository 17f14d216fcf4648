//! The workers of an iacp node: one packet pipeline, and the back ends that feed it.
//!
//! A [`Pipeline`] does no I/O. A [`Worker`] joins one to its sockets and runs on one core.

mod backend;
mod config;
mod listener;
mod pipeline;
mod worker;

pub use backend::{BackendChoice, BackendError, BackendKind};
pub use config::DataplaneConfig;
pub use listener::{BindError, Listener, ListenerReport, interface_with};
pub use pipeline::{LimitsConfig, NodeFacts, Pipeline, WorkerTuning};
pub use worker::Worker;
