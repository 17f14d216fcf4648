//! The draft's circuit breaker: STATE_OPEN lets traffic through, and STATE_TRIPPED does not.

use super::LimitsConfig;
use super::bucket::{Bucket, Nanos, Rate, nanos};

#[derive(Clone, Copy, Debug)]
pub struct Thresholds {
    pub normal: Rate,
    anomalous: Rate,
    cooldown: Nanos,
}

impl Thresholds {
    pub fn new(normal_per_second: u32, limits: &LimitsConfig) -> Self {
        let times = |factor| Rate::new(u64::from(normal_per_second) * factor, limits.burst);
        let (normal, anomalous) = (times(1), times(limits.trip_factor.into()));
        Self { normal, anomalous, cooldown: nanos(limits.cooldown) }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Breaker {
    meter: Bucket,
    reopens_at: Nanos,
}

impl Breaker {
    #[inline]
    pub fn is_tripped(&self, now: Nanos) -> bool {
        now < self.reopens_at
    }

    /// How long it stays tripped if its load is normal from now on.
    pub fn remaining(&self, now: Nanos) -> Nanos {
        self.reopens_at.saturating_sub(now)
    }

    /// Anomalous load trips an open breaker. While it is tripped, any load above normal starts
    /// the cooldown again.
    #[inline]
    pub fn count(&mut self, now: Nanos, load: u32, thresholds: &Thresholds) {
        let bearable = if self.is_tripped(now) { thresholds.normal } else { thresholds.anomalous };
        if self.meter.take(now, load, bearable).is_err() {
            self.reopens_at = now + thresholds.cooldown;
        }
    }
}
