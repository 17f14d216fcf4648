//! Read repair. A reader only points at a key; this node fetches it from the other replicas.
//!
//! So a reader needs no right to publish, and cannot use a repair to get round a work stamp.

use std::collections::BTreeMap;
use std::time::Duration;

use iacp_proto::call::Answer;
use iacp_proto::wire::{Kind, Reply, Request};
use iacp_proto::{Eid, Key, Now};

use super::intake::Intake;
use super::{Calls, Errand};

const TIMEOUT: Duration = Duration::from_secs(1);
/// Their answers fit a worker's upkeep lane, with room to spare for routing and anti-entropy.
const MAX_IN_FLIGHT: usize = 64;

#[derive(Debug)]
struct Repair {
    pending: usize,
    /// What has gone to verify already.
    passed_on: Vec<Vec<u8>>,
}

#[derive(Default)]
pub(super) struct Repairs {
    in_flight: BTreeMap<Key, Repair>,
}

impl Repairs {
    pub fn room(&self) -> usize {
        MAX_IN_FLIGHT - self.in_flight.len()
    }

    pub fn start(
        &mut self,
        now: Now,
        key: Key,
        others: impl Iterator<Item = Eid>,
        calls: &mut Calls,
    ) {
        if self.in_flight.contains_key(&key) {
            return;
        }
        // Heartbeats look for a missing replica. Here it would only hold up the repair.
        let others: Vec<_> = others.filter(|replica| !calls.is_missing(replica)).collect();
        for &replica in &others {
            calls.ask(
                now,
                replica,
                Request::Fetch(Kind::Locator, key),
                now.uptime + TIMEOUT,
                Errand::Repair(key),
            );
        }
        if !others.is_empty() {
            self.in_flight.insert(key, Repair { pending: others.len(), passed_on: Vec::new() });
        }
    }

    pub fn on_answer(&mut self, now: Now, key: Key, answer: Answer, intake: &Intake) {
        let Some(repair) = self.in_flight.get_mut(&key) else { return };
        if let Ok(Reply::Value { items, .. }) = answer
            && !repair.passed_on.contains(&items)
        {
            intake.take(now, &key, &items, None);
            repair.passed_on.push(items);
        }
        repair.pending -= 1;
        if repair.pending == 0 {
            self.in_flight.remove(&key);
        }
    }
}
