//! Splits each thread's life into busy, idle and blocked time.
//!
//! The kernel already counts how long a thread has run and how long it has waited for a CPU, so
//! most threads pay nothing for this.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use iacp_planes::{Fabric, LatencyReport};
use serde::{Deserialize, Serialize};

/// What a thread knows better than the kernel does.
#[derive(Clone, Copy, Debug, Default)]
pub enum Meter {
    #[default]
    Kernel,
    /// A worker that polls runs even while it has nothing to do.
    Worker { index: usize, polls: bool },
    /// It is blocked, not idle, while it sleeps inside a commit.
    Disk,
}

/// Since the thread started. None of them ever goes back.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct ThreadTimes {
    pub busy_us: u64,
    /// Asleep or polling, with nothing to do.
    pub idle_us: u64,
    /// With work to do, but waiting for a CPU or for the disk.
    pub blocked_us: u64,
}

/// One worker's own counts.
#[derive(Debug, Serialize, Deserialize)]
pub struct WorkerStatus {
    /// As in `threads`.
    pub name: String,
    pub packets: BTreeMap<String, u64>,
    pub incidents: BTreeMap<String, u64>,
    /// For each packet, from the start of its batch until the kernel had the batch's replies.
    pub latency: LatencyReport,
}

impl WorkerStatus {
    pub(super) fn of_all(fabric: &Fabric) -> Vec<Self> {
        let owned = |(name, count): (&str, u64)| (name.to_owned(), count);
        let workers = fabric.workers.iter().map(|lanes| &lanes.counters).enumerate();
        workers
            .map(|(index, counters)| Self {
                name: format!("worker-{index}"),
                packets: counters.outcomes().map(owned).collect(),
                incidents: counters.incidents().map(owned).collect(),
                latency: counters.latency.report(),
            })
            .collect()
    }
}

#[derive(Clone, Debug)]
pub struct Timesheet {
    pub meter: Meter,
    started: Instant,
    shown: ThreadTimes,
}

impl Timesheet {
    pub fn start() -> Self {
        Self { meter: Meter::Kernel, started: Instant::now(), shown: ThreadTimes::default() }
    }

    pub fn read(&mut self, thread_id: i32, fabric: &Fabric) -> ThreadTimes {
        let (ran, queued) = scheduler_times(thread_id).unwrap_or_default();
        let (busy, blocked) = match self.meter {
            Meter::Worker { index, polls: true } => {
                (Duration::from_nanos(fabric.workers[index].counters.busy_ns.get()), queued)
            }
            Meter::Disk => (ran, queued.max(fabric.commit_time.total().saturating_sub(ran))),
            Meter::Worker { .. } | Meter::Kernel => (ran, queued),
        };
        let idle = self.started.elapsed().saturating_sub(busy + blocked);
        // The kernel's counts lag by up to a tick, so a difference of them can step back.
        let raise =
            |shown: &mut u64, time: Duration| *shown = (time.as_micros() as u64).max(*shown);
        raise(&mut self.shown.busy_us, busy);
        raise(&mut self.shown.idle_us, idle);
        raise(&mut self.shown.blocked_us, blocked);
        self.shown
    }
}

/// How long the thread has run, and how long it has waited to run. Only Linux tells.
fn scheduler_times(thread_id: i32) -> Option<(Duration, Duration)> {
    let line = std::fs::read_to_string(format!("/proc/self/task/{thread_id}/schedstat")).ok()?;
    let mut times = line.split_whitespace().map(|ns| ns.parse().ok().map(Duration::from_nanos));
    Some((times.next()??, times.next()??))
}
