//! The draft's local cache: one set of rules, over a shelf in memory or one in a file.

mod file;
mod memory;
mod rules;
#[cfg(test)]
mod tests;

use std::num::NonZeroUsize;
use std::time::Duration;

use iacp_proto::call::Resolution;

pub use self::file::SavedCache;
pub(crate) use self::memory::MemoryCache;

#[derive(Clone, Copy, Debug)]
pub struct CacheLimits {
    /// The draft's C_max. A [`SavedCache`] always has room for the default number.
    pub entries: NonZeroUsize,
    /// The draft's T_cache, counted from the replicas' answer.
    pub ttl: Duration,
}

const DEFAULT_ENTRIES: NonZeroUsize = NonZeroUsize::new(10_000).unwrap();

impl Default for CacheLimits {
    fn default() -> Self {
        Self { entries: DEFAULT_ENTRIES, ttl: Duration::from_secs(300) }
    }
}

/// A resolution that may come from a cache.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resolved {
    pub resolution: Resolution,
    /// On a hit, how long ago the replicas confirmed it.
    pub cached_for: Option<Duration>,
}

impl From<Resolution> for Resolved {
    fn from(resolution: Resolution) -> Self {
        Self { resolution, cached_for: None }
    }
}
