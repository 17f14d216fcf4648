//! The `[repair]` and `[quorum]` sections of a node's config.

use std::time::Duration;

use iacp_proto::names::RootClaim;
use iacp_proto::trust::Terms;

#[derive(Clone, Copy, Debug, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RepairConfig {
    /// How often the node pings those that share keys with it. The draft's T_heartbeat.
    #[serde(with = "humantime_serde")]
    pub heartbeat_interval: Duration,
    /// Unanswered pings in a row, `routing.ping_timeout` apart, that mark a peer as failed. The
    /// draft's T_ping_fail.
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
    /// Under `pow` or `evm` with no `bootstrap`: how long a node waits before it takes itself for
    /// the whole overlay, once its last peer has left cleanly, or if it has a `key` and no store.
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

#[derive(Clone, Copy, Debug, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct QuorumConfig {
    /// How long an offence can be rebutted. The draft's escrow.
    #[serde(with = "humantime_serde")]
    pub challenge_window: Duration,
    /// This many unrebutted offences (1 to 8) within `count_window` slash a key.
    pub slash_after: u8,
    /// The time within which offences count together.
    #[serde(with = "humantime_serde")]
    pub count_window: Duration,
    /// How long a successor can undo a revocation. The draft's T_reversal.
    #[serde(with = "humantime_serde")]
    pub reversal_window: Duration,
    /// How long a successor is shown and followed. The draft's T_forward.
    #[serde(with = "humantime_serde")]
    pub forward_window: Duration,
    /// How far a filing's date may be from the node's clock, beyond `records.clock_skew`. At most
    /// 10 minutes. The draft's T_fresh.
    #[serde(with = "humantime_serde")]
    pub freshness: Duration,
    /// How long the node waits for the votes on a filing that it makes itself. The draft's
    /// T_consensus.
    #[serde(with = "humantime_serde")]
    pub consensus_timeout: Duration,
    /// Its first wait before filing again, which doubles each time. The draft's T_base.
    #[serde(with = "humantime_serde")]
    pub first_retry: Duration,
    /// Its longest such wait. The draft's T_max.
    #[serde(with = "humantime_serde")]
    pub last_retry: Duration,
    /// How long it files nothing after a partition. The draft's T_recovery.
    #[serde(with = "humantime_serde")]
    pub recovery_wait: Duration,
    /// In this time it fetches the revocation filters of 20 peers. The draft's T_bloom.
    #[serde(with = "humantime_serde")]
    pub filter_interval: Duration,
    /// How long its clock must be wrong before it stops voting. The draft's T_sync_fail.
    #[serde(with = "humantime_serde")]
    pub clock_fails_after: Duration,
    /// How long its clock must be right before it votes again. The draft's T_recovery.
    #[serde(with = "humantime_serde")]
    pub clock_recovery_wait: Duration,
    /// One step of the reputation's moving average.
    #[serde(with = "humantime_serde")]
    pub reputation_interval: Duration,
    /// The age from which an offence weighs half in a reputation.
    #[serde(with = "humantime_serde")]
    pub decay_after: Duration,
    /// How long a key with a reputation below 0.3 must stay clean to start anew.
    #[serde(with = "humantime_serde")]
    pub rehabilitation: Duration,
    /// The work on a claim to a [root](names.md), from 0 to 32. Keep it the same on all nodes.
    pub claim_bits: u8,
    /// How long the first round on a claim waits for its proposal, up to 3 s. Each later round
    /// waits longer.
    #[serde(with = "humantime_serde")]
    pub round_timeout: Duration,
}

impl Default for QuorumConfig {
    fn default() -> Self {
        const HOUR: Duration = Duration::from_secs(3600);
        Self {
            challenge_window: HOUR,
            slash_after: 3,
            count_window: HOUR * 24,
            reversal_window: HOUR,
            forward_window: HOUR * 24 * 7,
            freshness: Duration::from_secs(300),
            consensus_timeout: Duration::from_secs(30),
            first_retry: Duration::from_secs(2),
            last_retry: Duration::from_secs(60),
            recovery_wait: Duration::from_secs(60),
            filter_interval: HOUR,
            clock_fails_after: Duration::from_secs(600),
            clock_recovery_wait: Duration::from_secs(300),
            reputation_interval: HOUR,
            decay_after: HOUR * 24 * 30,
            rehabilitation: HOUR * 24 * 7,
            claim_bits: RootClaim::DEFAULT_BITS,
            round_timeout: Duration::from_millis(500),
        }
    }
}

impl QuorumConfig {
    /// In whole milliseconds, as they travel.
    pub fn terms(&self) -> Terms {
        let whole = |window: Duration| Duration::from_millis(window.as_millis() as u64);
        Terms {
            challenge_window: whole(self.challenge_window),
            count_window: whole(self.count_window),
            reversal_window: whole(self.reversal_window),
            forward_window: whole(self.forward_window),
            slash_after: self.slash_after,
        }
    }
}
