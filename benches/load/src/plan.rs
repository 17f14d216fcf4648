//! The settings of one run.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Error;

/// How requests are paced.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Load {
    /// Closed loop: keep this many requests in flight. It finds a server's peak, but its
    /// latencies mostly measure the window.
    Window(usize),
    /// Open loop: send this many requests a second whatever comes back. Latency counts from
    /// when a request was due, so a stall on either side shows in full.
    Rate(f64),
}

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub load: Load,
    /// How long to send. The run ends at most one `timeout` later.
    pub duration: Duration,
    /// A request that goes unanswered for this long is lost.
    pub timeout: Duration,
    /// One reply in this many is checked in full, starting with the first.
    pub check_every: u64,
}

impl Plan {
    pub fn new(load: Load, duration: Duration) -> Self {
        // A prime interval takes the samples from all sources in turn.
        Self { load, duration, timeout: Duration::from_millis(500), check_every: 1021 }
    }

    pub(crate) fn validate(&self) -> Result<(), Error> {
        let load = match self.load {
            Load::Window(window) => ("window", window > 0),
            Load::Rate(rate) => ("rate", rate > 0.0 && rate.is_finite()),
        };
        let settings = [
            load,
            ("duration", !self.duration.is_zero()),
            ("timeout", !self.timeout.is_zero()),
            ("interval between full checks", self.check_every > 0),
        ];
        match settings.into_iter().find(|(_, positive)| !positive) {
            Some((name, _)) => Err(Error::Zero(name)),
            None => Ok(()),
        }
    }
}
