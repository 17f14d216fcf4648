//! The `[repair]` section of a node's config.

use std::time::Duration;

#[derive(Clone, Copy, Debug, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RepairConfig {
    /// The draft's T_heartbeat.
    #[serde(with = "humantime_serde")]
    pub heartbeat_interval: Duration,
    /// The draft's T_ping_fail: unanswered pings in a row, `routing.ping_timeout` apart.
    pub ping_failures: u32,
    /// How often the node compares its records with each other replica's.
    #[serde(with = "humantime_serde")]
    pub sync_interval: Duration,
    /// How long a roster's member may be down before the next closest node copies its keys.
    #[serde(with = "humantime_serde")]
    pub stand_in_after: Duration,
    /// How long a clean stop waits for the other replicas to take what they lack.
    #[serde(with = "humantime_serde")]
    pub leave_timeout: Duration,
    /// How long a node of an open overlay with no `bootstrap` waits for its peers, if it may have
    /// had any, before it takes itself for the whole overlay.
    #[serde(with = "humantime_serde")]
    pub solitude: Duration,
}

impl Default for RepairConfig {
    fn default() -> Self {
        Self {
            heartbeat_interval: Duration::from_secs(10),
            ping_failures: 3,
            sync_interval: Duration::from_secs(60),
            stand_in_after: Duration::from_secs(300),
            leave_timeout: Duration::from_secs(5),
            solitude: Duration::from_secs(60),
        }
    }
}
