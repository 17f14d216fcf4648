//! The loop of one worker thread.

use std::io;
use std::time::Duration;

use iacp_proto::Now;

use crate::backend::Backend;
use crate::{BackendChoice, BackendError, Listener, Pipeline};

/// An idle worker wakes this often, to let expired tickets go.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

struct Batch {
    began: Duration,
    packets: usize,
}

pub struct Worker {
    backend: Box<dyn Backend>,
    pipeline: Pipeline,
    spin: Duration,
}

impl Worker {
    /// Call on the thread that will run it, once that is pinned: a ring belongs to the thread that
    /// made it, and memory comes from the NUMA node that first touches it.
    pub fn new(
        choice: &BackendChoice,
        listeners: Vec<Listener>,
        pipeline: Pipeline,
        spin: Duration,
    ) -> Result<Self, BackendError> {
        let backend = choice.open(listeners, &pipeline)?;
        Ok(Self { backend, pipeline, spin })
    }

    /// Returns when the node stops, or when the kernel fails the back end for good.
    pub fn run(mut self) -> io::Result<()> {
        let fabric = self.pipeline.fabric().clone();
        let lanes = &fabric.workers[self.pipeline.index()];
        let mut last_busy = Duration::ZERO;
        // Each turn ends where the next begins, so timing them takes no further look at the clock.
        let (mut batch, mut polled_at) = (None::<Batch>, None);
        while !fabric.is_stopping() {
            let now = Now::read();
            if let Some(Batch { began, packets }) = batch.take() {
                let elapsed = now.uptime.saturating_sub(began);
                lanes.counters.busy_ns.add(elapsed.as_nanos() as u64);
                lanes.counters.latency.record(elapsed, packets as u64);
            }
            // The poll that finds packets is where the kernel receives them.
            let began = polled_at.take().unwrap_or(now.uptime);
            let served = self.pipeline.serve_lanes(now, self.backend.outbox());
            let received = self.backend.receive(now, &mut self.pipeline)?;
            self.pipeline.end_batch(now);
            if received + served > 0 {
                last_busy = now.uptime;
                batch = Some(Batch { began, packets: received });
                self.backend.flush(&lanes.counters)?;
            } else if now.uptime < last_busy + self.spin {
                polled_at = Some(now.uptime);
                self.backend.wait(Duration::ZERO)?;
            } else {
                let has_work = || self.pipeline.has_input() || fabric.is_stopping();
                lanes
                    .bell
                    .sleep_unless(has_work, || self.backend.wait(LONGEST_SLEEP))
                    .transpose()?;
            }
        }
        Ok(())
    }
}
