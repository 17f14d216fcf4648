//! What a run counted, and the figures drawn from that.

use std::time::Duration;

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use crate::Load;

/// A closed loop was held back by the generator if replies were piling up for this share of it.
const BACKLOGGED_SHARE: f64 = 0.8;
/// An open loop was held back if this share of its requests left late or not at all.
const BEHIND_SHARE: f64 = 0.1;

/// The result of a run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    /// Valid replies a second, not counting those that came after sending had stopped.
    pub replies_per_s: f64,
    /// The mean UDP payload of a valid reply.
    pub reply_bytes: u64,
    /// The mean UDP payload of a request.
    pub request_bytes: u64,
    pub sent: u64,
    /// Requests that got a valid reply in time.
    pub replies: u64,
    /// Requests that got no traceable reply in time.
    pub lost: u64,
    /// Errors, wrong answers, answers to nothing that was asked, and unreadable datagrams.
    pub invalid: u64,
    /// Those of the errors that said "busy".
    #[serde(default)]
    pub busy: u64,
    /// Answers to requests that were already settled: duplicates, or too late.
    pub stray: u64,
    /// Datagrams that were checked in full.
    pub checked: u64,
    pub p50_us: f64,
    pub p99_us: f64,
    pub p999_us: f64,
    pub max_us: f64,
    /// The time that `replies_per_s` is taken over.
    pub duration_s: f64,
    /// The workload had no more requests, so the run was shorter than planned.
    pub ran_dry: bool,
    /// The generator could not keep up, so the server may be faster than these figures say.
    pub generator_limited: bool,
}

/// Running totals, which carry on across the legs of a long run.
pub(crate) struct Tally {
    /// The counters; [`Tally::outcome`] fills in the rest.
    pub counts: Outcome,
    pub request_bytes: u64,
    pub reply_bytes: u64,
    pub datagrams: u64,
    pub replies_while_sending: u64,
    pub sent_on_schedule: u64,
    pub measured: Duration,
    pub backlogged: Duration,
    pub latencies_ns: Histogram<u64>,
}

impl Tally {
    pub fn new() -> Self {
        const HOUR_NS: u64 = 3_600_000_000_000;
        Self {
            counts: Outcome::default(),
            request_bytes: 0,
            reply_bytes: 0,
            datagrams: 0,
            replies_while_sending: 0,
            sent_on_schedule: 0,
            measured: Duration::ZERO,
            backlogged: Duration::ZERO,
            latencies_ns: Histogram::new_with_max(HOUR_NS, 3).expect("the bounds are constants"),
        }
    }

    pub fn outcome(self, load: Load) -> Outcome {
        let counts = self.counts;
        let duration_s = self.measured.as_secs_f64();
        let per_s = |count: u64| if duration_s > 0.0 { count as f64 / duration_s } else { 0.0 };
        let mean = |bytes: u64, count: u64| (bytes + count / 2).checked_div(count).unwrap_or(0);
        let latency_us = |quantile| self.latencies_ns.value_at_quantile(quantile) as f64 / 1e3;
        let generator_limited = match load {
            Load::Window(_) => self.backlogged.as_secs_f64() > duration_s * BACKLOGGED_SHARE,
            Load::Rate(rate) => {
                let due = if counts.ran_dry { counts.sent as f64 } else { rate * duration_s };
                (self.sent_on_schedule as f64) < (due * (1.0 - BEHIND_SHARE)).floor()
            }
        };
        Outcome {
            replies_per_s: per_s(self.replies_while_sending),
            reply_bytes: mean(self.reply_bytes, counts.replies),
            request_bytes: mean(self.request_bytes, counts.sent),
            p50_us: latency_us(0.5),
            p99_us: latency_us(0.99),
            p999_us: latency_us(0.999),
            max_us: latency_us(1.0),
            duration_s,
            generator_limited,
            ..counts
        }
    }
}
