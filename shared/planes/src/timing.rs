//! Where a thread's time goes. As with the counters, only that thread writes.

use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use iacp_proto::Now;
use serde::{Deserialize, Serialize};

use crate::Counter;

const BOUNDS_US: [u64; 18] = [
    2, 5, 10, 20, 50, 100, 200, 500, 1_000, 2_000, 5_000, 10_000, 20_000, 50_000, 100_000, 200_000,
    500_000, 1_000_000,
];

/// A histogram with fixed buckets, so that those of many workers and nodes can be added up.
#[derive(Debug, Default)]
pub struct Latency {
    counts: [Counter; BOUNDS_US.len() + 1],
    sum_ns: Counter,
}

impl Latency {
    /// Notes that `count` things each took `elapsed`.
    pub fn record(&self, elapsed: Duration, count: u64) {
        let elapsed_ns = elapsed.as_nanos() as u64;
        self.counts[BOUNDS_US.partition_point(|&bound| bound * 1000 < elapsed_ns)].add(count);
        self.sum_ns.add(elapsed_ns * count);
    }

    pub fn report(&self) -> LatencyReport {
        LatencyReport {
            bounds_us: BOUNDS_US.to_vec(),
            counts: self.counts.iter().map(Counter::get).collect(),
            sum_us: self.sum_ns.get() / 1000,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LatencyReport {
    /// The longest time that each bucket takes.
    pub bounds_us: Vec<u64>,
    /// One for each bucket alone, and a last one for all that took longer.
    pub counts: Vec<u64>,
    pub sum_us: u64,
}

/// The time spent inside some calls, the one under way included, so that one that hangs shows.
///
/// It holds the total in microseconds. While it runs, it holds the total less the time at which it
/// was started, less one: a negative number, since the total cannot exceed the uptime.
#[derive(Debug, Default)]
pub struct Stopwatch(AtomicI64);

impl Stopwatch {
    pub fn time<R>(&self, call: impl FnOnce() -> R) -> R {
        self.0.fetch_sub(Self::mark(), Ordering::Relaxed);
        let result = call();
        self.0.fetch_add(Self::mark(), Ordering::Relaxed);
        result
    }

    pub fn total(&self) -> Duration {
        let held = self.0.load(Ordering::Relaxed);
        Duration::from_micros(if held < 0 { held + Self::mark() } else { held } as u64)
    }

    fn mark() -> i64 {
        Now::read().uptime.as_micros() as i64 + 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bound_belongs_to_its_own_bucket_and_a_batch_counts_once_for_each_packet() {
        let latency = Latency::default();
        latency.record(Duration::from_micros(5), 3);
        latency.record(Duration::from_nanos(5001), 1);
        latency.record(Duration::from_secs(2), 2);
        let report = latency.report();
        assert_eq!((&report.counts[..4], report.counts[18]), (&[0, 3, 1, 0][..], 2));
        assert_eq!(report.sum_us, 4_000_020);
    }

    #[test]
    fn a_stopwatch_shows_the_call_under_way_and_stands_still_between_calls() {
        let (watch, pause) = (Stopwatch::default(), Duration::from_millis(3));
        let during = watch.time(|| {
            std::thread::sleep(pause);
            watch.total()
        });
        let after = watch.total();
        std::thread::sleep(pause);
        assert!(pause <= during && during <= after);
        assert_eq!(watch.total(), after);
    }
}
