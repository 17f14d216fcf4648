//! The `[sessions]` section of a node's config.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use humantime_serde::Serde;
use iacp_planes::sessions::SessionLimits;
use iacp_proto::names::Name;

const MINUTE: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SessionsConfig {
    /// Where gateways connect. Without it, sessions are off.
    pub socket: Option<PathBuf>,
    /// Sessions that one worker holds.
    pub limit: usize,
    /// Sessions from one IPv4 address or IPv6 /64.
    pub per_source: usize,
    /// Frames that one session may bring in a second.
    pub frame_rate: u32,
    #[serde(with = "humantime_serde")]
    pub idle: Duration,
    /// How long an agent's sessions wait for its gateway to come back.
    #[serde(with = "humantime_serde")]
    pub gateway_grace: Duration,
    /// How often the keys of a live session are looked up again.
    #[serde(with = "humantime_serde")]
    pub recheck: Duration,
    #[serde(with = "humantime_serde")]
    pub deny: Duration,
    /// Instead of `deny`, by the namespace of the agent that was called.
    pub deny_in: BTreeMap<String, Serde<Duration>>,
    /// Whether a revoked agent's callers may be passed to its successor, if that is hosted here.
    pub forward: bool,
    /// The draft's T_invalidate: how long frames follow an agent that has moved.
    #[serde(with = "humantime_serde")]
    pub invalidate_after: Duration,
}

impl Default for SessionsConfig {
    fn default() -> Self {
        Self {
            socket: None,
            limit: 131_072,
            per_source: 4096,
            frame_rate: 100_000,
            idle: 2 * MINUTE,
            gateway_grace: MINUTE,
            recheck: MINUTE,
            deny: 5 * MINUTE,
            deny_in: BTreeMap::new(),
            forward: false,
            invalidate_after: 5 * MINUTE,
        }
    }
}

impl SessionsConfig {
    pub const MAX_SESSIONS: usize = 1 << 24;
    pub const DENY_TIMES: RangeInclusive<Duration> =
        MINUTE.saturating_mul(5)..=MINUTE.saturating_mul(60);

    pub fn limits(&self) -> SessionLimits {
        SessionLimits { sessions: self.limit, frame_rate: self.frame_rate, idle: self.idle }
    }

    /// The longest namespace that holds `name` decides.
    pub(crate) fn deny_time(&self, name: Option<Name>) -> Duration {
        let time_in = |space: Name| {
            self.deny_in.iter().find(|(key, _)| key.eq_ignore_ascii_case(space.as_str()))
        };
        name.and_then(|name| name.prefixes().rev().find_map(time_in))
            .map_or(self.deny, |(_, time)| **time)
    }
}
