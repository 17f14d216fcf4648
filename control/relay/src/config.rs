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
    /// Where gateways connect. It is made with mode 0600. Without it, sessions are off.
    pub socket: Option<PathBuf>,
    /// Sessions that one worker holds. Past it, callers hear Busy.
    pub limit: usize,
    /// Sessions from one IPv4 address or IPv6 /64.
    pub per_source: usize,
    /// Frames that one session may bring in a second, with `limits.burst`. An INIT costs its prefix
    /// as much as a [handshake](overload.md).
    pub frame_rate: u32,
    /// A session ends when its caller has been silent for this long.
    #[serde(with = "humantime_serde")]
    pub idle: Duration,
    /// How long an agent's sessions wait for its gateway.
    #[serde(with = "humantime_serde")]
    pub gateway_grace: Duration,
    /// How often the keys of a live session are looked up again.
    #[serde(with = "humantime_serde")]
    pub recheck: Duration,
    /// How long a caller is shut out, from 5 to 60 minutes.
    #[serde(with = "humantime_serde")]
    pub deny: Duration,
    /// The same by namespace: `deny_in = { "org.example" = "30m" }`. The longest namespace that
    /// holds the called agent's name decides. Its gateway gives that name.
    pub deny_in: BTreeMap<String, Serde<Duration>>,
    /// Whether callers of a revoked agent may be passed to its successor, if that is hosted here.
    pub forward: bool,
    /// How long frames follow an agent that has moved. The draft's T_invalidate.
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
