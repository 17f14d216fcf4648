//! What a reload changes in a worker. It looks for that now and then, between two batches.

use std::time::Duration;

use iacp_planes::Follower;
use iacp_proto::Now;

use super::{LimitsConfig, Pipeline};

const LOOK_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug)]
pub struct WorkerTuning {
    /// Its `table_slots` stays as it was.
    pub limits: LimitsConfig,
    pub work_bits: u8,
    pub frame_rate: u32,
}

impl Pipeline {
    pub fn follow(&mut self, tunings: Follower<WorkerTuning>) {
        self.tunings = tunings;
    }

    /// Tickets and sessions stay.
    pub(super) fn retune(&mut self, now: Now) {
        self.next_retune = now.uptime + LOOK_INTERVAL;
        let Some(WorkerTuning { limits, work_bits, frame_rate }) = self.tunings.take() else {
            return;
        };
        let node = &mut self.service.node;
        // Buckets count time, so a debt from a low rate would outlast that rate.
        if std::mem::replace(&mut node.limits, limits) != limits {
            self.guard.set_limits(&limits);
            self.tickets.accounts().for_each(|account| account.refill());
        }
        node.work_bits = work_bits;
        self.guard.set_work_bits(work_bits);
        self.sessions.iter_mut().for_each(|it| it.set_rate(frame_rate, limits.burst));
    }
}
