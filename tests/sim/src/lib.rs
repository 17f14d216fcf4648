//! A deterministic simulator for iacp. `docs/simulator.md` is its manual.
//!
//! A [`world`] runs the production state machines and judges nothing. A [`scenario`] or an
//! [`experiment`] decides what happens to it, and [`check`] says whether the outcome is right.
#![forbid(unsafe_code)]

pub mod check;
pub mod experiment;
pub mod scenario;
pub mod world;

use std::time::Duration;

pub const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub const fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}
