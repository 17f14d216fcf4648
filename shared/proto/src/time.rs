//! The two clocks that the protocol needs.

use std::fmt::Display;
use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

/// One reading of both clocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Now {
    /// Monotonic. Every timer runs on it, so a step of the wall clock fires none.
    pub uptime: Duration,
    /// Wall time, for signed expiries and generations only.
    pub unix_ms: u64,
}

impl Now {
    /// Reads the machine's clocks. Only the loops that do I/O call this.
    pub fn read() -> Self {
        static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
        let wall = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self { uptime: ORIGIN.elapsed(), unix_ms: wall.as_millis() as u64 }
    }

    /// Both clocks, `elapsed` later.
    #[must_use]
    pub fn after(self, elapsed: Duration) -> Self {
        Self { uptime: self.uptime + elapsed, unix_ms: self.unix_ms + elapsed.as_millis() as u64 }
    }
}

/// In RFC 3339, to the second. A signer may name any time, and the format ends with the year 9999.
pub fn timestamp(unix_ms: u64) -> impl Display {
    const YEAR_9999_MS: u64 = 253_402_300_799_000;
    let since_epoch = Duration::from_millis(unix_ms.min(YEAR_9999_MS));
    humantime_serde::re::humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + since_epoch)
}
