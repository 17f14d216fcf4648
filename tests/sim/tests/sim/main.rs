//! Simulated overlays.

mod names;
mod open;
mod random;
mod rosters;
mod trust;

use iacp_sim::world::{Settings, Verbosity, World};

/// Its events are shown if the test fails.
fn world() -> World {
    World::new(1, Settings::default(), Verbosity::Events)
}
