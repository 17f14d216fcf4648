//! Resolves of keys that are held elsewhere. Others can cause them, so they are paced.

use std::collections::VecDeque;
use std::time::Duration;

use iacp_proto::call::{Operations, Task};
use iacp_proto::{Eid, Now};

const MAX_WAITING: usize = 256;
const PACE: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct Inquiries {
    waiting: VecDeque<Eid>,
    not_before: Duration,
}

impl Inquiries {
    /// In a full queue an urgent one takes the last one's place, and any other is dropped.
    pub fn push(&mut self, eid: Eid, is_urgent: bool) {
        if !self.waiting.contains(&eid) {
            self.waiting.insert(if is_urgent { 0 } else { self.waiting.len() }, eid);
            self.waiting.truncate(MAX_WAITING);
        }
    }

    pub fn deadline(&self) -> Option<Duration> {
        (!self.waiting.is_empty()).then_some(self.not_before)
    }

    pub fn advance(&mut self, now: Now, operations: &mut Operations) {
        if let Some(eid) = self.waiting.pop_front_if(|_| self.not_before <= now.uptime) {
            self.not_before = now.uptime + PACE;
            operations.begin(Task::Resolve(eid));
        }
    }
}
