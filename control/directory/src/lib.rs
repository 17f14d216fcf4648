//! The control plane of an iacp node: verification, routing upkeep, records, trust and storage.
//!
//! [`Control`] and [`Verifier`] do no I/O and read no clock; [`threads`] runs them.
#![forbid(unsafe_code)]

mod config;
mod machine;
mod store;
pub mod threads;
mod verifier;

pub use config::{QuorumConfig, RepairConfig};
pub use machine::{Admission, Charter, Control, ControlSetup, ControlTuning};
pub use store::{Commit, Note, Saved, Snapshot, Snapshots, Store, StoreError};
pub use verifier::{RouteRules, Verifier};
