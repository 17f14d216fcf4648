//! What the lock-free structures are made of. `tests/loom` compiles their files over loom's instead.

pub use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, Ordering, fence};

/// Under loom it gives `_in_a_model`, which is small enough to be explored.
pub const fn sized(real: usize, _in_a_model: usize) -> usize {
    real
}
