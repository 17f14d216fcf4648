//! Measurements on simulated overlays.

mod churn;
mod hops;
mod liars;
mod repair;

use std::time::Duration;

pub use self::churn::{Churn, ChurnResult};
pub use self::hops::{Lookups, look_up};
pub use self::liars::{Deceit, deceive};
pub use self::repair::repair_cost;
use crate::scenario::Stage;
use crate::secs;
use crate::world::{Settings, Verbosity, World};

/// An open overlay that has had half a minute to settle.
pub fn overlay(seed: u64, settings: Settings, nodes: usize, gap: Duration) -> Stage {
    let mut stage = Stage::open_slowly(World::new(seed, settings, Verbosity::Quiet), nodes, gap);
    stage.world.run_for(secs(30));
    stage
}

pub fn percent(part: u64, whole: u64) -> f64 {
    100.0 * part as f64 / whole.max(1) as f64
}
