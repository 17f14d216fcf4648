//! The draft's token bucket in one word: the time at which it will be full again.

use std::time::Duration;

/// Of uptime, or of a span of it.
pub type Nanos = u64;

const SECOND: Nanos = 1_000_000_000;

#[inline]
pub fn nanos(duration: Duration) -> Nanos {
    duration.as_nanos() as Nanos
}

/// The draft's R_repl and C_max, as the time that one token and a whole bucket take to come back.
#[derive(Clone, Copy, Debug)]
pub struct Rate {
    token: Nanos,
    burst: Nanos,
}

impl Rate {
    pub fn new(per_second: u64, burst: Duration) -> Self {
        Self { token: (SECOND / per_second.max(1)).max(1), burst: nanos(burst) }
    }

    /// For a taker that must leave half of the bucket to others.
    pub fn upper_half(self) -> Self {
        Self { burst: self.burst / 2, ..self }
    }
}

/// Starts full.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bucket {
    full_at: Nanos,
}

impl Bucket {
    /// Takes `cost` tokens, or none and says how long it will be until they are there. A cost
    /// beyond the capacity is taken from a full bucket, as a debt.
    #[inline]
    pub fn take(&mut self, now: Nanos, cost: u32, rate: Rate) -> Result<(), Nanos> {
        let (price, missing) = (u64::from(cost) * rate.token, self.full_at.saturating_sub(now));
        match missing.saturating_sub(rate.burst.saturating_sub(price)) {
            0 => self.full_at = now + missing + price,
            wait => return Err(wait),
        }
        Ok(())
    }
}
