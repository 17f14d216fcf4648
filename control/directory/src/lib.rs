//! The control plane of an iacp node: verification, routing upkeep, records and storage.
//!
//! [`Control`] and [`Verifier`] do no I/O and read no clock; [`threads`] runs them.
#![forbid(unsafe_code)]

mod machine;
mod store;
pub mod threads;
mod verifier;

pub use machine::{Control, ControlSetup};
pub use store::{Commit, Store, StoreError};
pub use verifier::Verifier;
