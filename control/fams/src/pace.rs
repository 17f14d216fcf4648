//! Rates and jitter.

use std::time::Duration;

use rand::RngExt;
use rand::rngs::StdRng;

/// A token bucket, kept as the time at which it will be full again.
#[derive(Debug)]
pub(crate) struct Bucket {
    cost: Duration,
    burst: Duration,
    full_at: Duration,
}

impl Bucket {
    /// It holds what `burst` earns.
    pub fn new(per_second: u32, burst: Duration) -> Self {
        Self { cost: Duration::from_secs(1) / per_second, burst, full_at: Duration::ZERO }
    }

    pub fn set_rate(&mut self, per_second: u32) {
        self.cost = Self::new(per_second, self.burst).cost;
    }

    pub fn take(&mut self, now: Duration) -> bool {
        let full_at = self.full_at.max(now) + self.cost;
        let has_token = full_at <= now + self.burst;
        if has_token {
            self.full_at = full_at;
        }
        has_token
    }
}

/// Up to a tenth shorter, uniformly.
pub(crate) fn jitter(interval: Duration, rng: &mut StdRng) -> Duration {
    interval.mul_f64(rng.random_range(0.9..=1.0))
}

/// An interval that stays within `limit` even when its timer is served a little late.
pub(crate) fn within(limit: Duration, rng: &mut StdRng) -> Duration {
    jitter(limit * 9 / 10, rng)
}
