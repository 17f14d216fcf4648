//! Whether the wall clock is fit to date evidence. The host owns it; the node only judges it.

use std::collections::BTreeMap;
use std::time::Duration;

use iacp_planes::{ClockState, Tables};
use iacp_proto::{Eid, Now};

use crate::QuorumConfig;

pub(in crate::machine) struct Clock {
    config: QuorumConfig,
    pub tolerance: Duration,
    /// How long a peer's word counts.
    memory: Duration,
    pub kernel_error: Option<Duration>,
    /// When each peer last told the time, and whether it agreed.
    samples: BTreeMap<Eid, (Duration, bool)>,
    /// Whether it is right, and since when that has been so.
    verdict: (bool, Duration),
}

impl Clock {
    pub fn new(config: QuorumConfig, tolerance: Duration, heartbeat_interval: Duration) -> Self {
        Self {
            config,
            tolerance,
            memory: heartbeat_interval * 3,
            kernel_error: None,
            samples: BTreeMap::new(),
            verdict: (true, Duration::ZERO),
        }
    }

    /// Takes the time in a heartbeat's answer.
    pub fn compare(&mut self, now: Now, peer: Eid, unix_ms: u64, tables: &Tables) {
        let agrees = u128::from(unix_ms.abs_diff(now.unix_ms)) <= self.tolerance.as_millis();
        self.samples.insert(peer, (now.uptime, agrees));
        self.samples.retain(|_, (at, _)| now.uptime <= *at + self.memory);
        let against = self.samples.values().filter(|(_, agrees)| !agrees).count();
        let is_right = self.kernel_error.is_some_and(|error| error <= self.tolerance)
            || 2 * against <= self.samples.len();
        if self.verdict.0 != is_right {
            self.verdict = (is_right, now.uptime);
        }
        let lasted = now.uptime - self.verdict.1;
        let state = match (tables.clock(), is_right) {
            (ClockState::Sound, false) if lasted >= self.config.clock_fails_after => {
                tracing::error!(
                    "the clock is not synchronised and disagrees with most peers; the node will not vote until a time daemon such as chrony has set it"
                );
                ClockState::Unsynchronised
            }
            (ClockState::Unsynchronised, true) => ClockState::Recovering,
            (ClockState::Recovering, false) => ClockState::Unsynchronised,
            (ClockState::Recovering, true) if lasted >= self.config.clock_recovery_wait => {
                tracing::info!("the clock is sound, and the node votes again");
                ClockState::Sound
            }
            _ => return,
        };
        tables.set_clock(state);
    }
}
