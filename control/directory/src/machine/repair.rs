//! Read repair. A reader only points at a key; this node fetches it from the other replicas.
//!
//! So a reader needs no right to publish, and cannot use a repair to get round a work stamp.

use std::collections::BTreeMap;
use std::time::Duration;

use iacp_planes::{Fabric, Tables};
use iacp_proto::call::Answer;
use iacp_proto::record::Versions;
use iacp_proto::wire::{Kind, Reply, Request};
use iacp_proto::{Eid, Key, Now};

use super::records::decode;
use super::{Calls, Errand};

const TIMEOUT: Duration = Duration::from_secs(1);
/// Their answers fit a worker's upkeep lane, with room to spare for routing.
const MAX_IN_FLIGHT: usize = 128;

#[derive(Debug)]
struct Repair {
    pending: usize,
    /// What has gone to verify already.
    passed_on: Vec<Vec<u8>>,
}

pub(super) struct Repairs {
    own: Eid,
    in_flight: BTreeMap<Key, Repair>,
}

impl Repairs {
    pub fn new(own: Eid) -> Self {
        Self { own, in_flight: BTreeMap::new() }
    }

    pub fn room(&self) -> usize {
        MAX_IN_FLIGHT - self.in_flight.len()
    }

    pub fn start(&mut self, now: Now, key: Key, calls: &mut Calls) {
        let others =
            calls.roster().replicas(&key).map(|member| member.eid).filter(|eid| *eid != self.own);
        let others: Vec<_> = others.collect();
        if others.is_empty() || self.in_flight.contains_key(&key) {
            return;
        }
        // A missing replica is still sought, but must not hold a repair's place while it is.
        let mut pending = 0;
        for replica in others {
            let (request, is_awaited) =
                (Request::FindValue(Kind::Locator, key), !calls.is_missing(&replica));
            calls.ask(
                now,
                replica,
                request,
                now.uptime + TIMEOUT,
                Errand::Repair { key, is_awaited },
            );
            pending += usize::from(is_awaited);
        }
        if pending > 0 {
            self.in_flight.insert(key, Repair { pending, passed_on: Vec::new() });
        }
    }

    pub fn on_answer(
        &mut self,
        key: Key,
        is_awaited: bool,
        answer: Answer,
        tables: &Tables,
        fabric: &Fabric,
    ) {
        let mut repair = self.in_flight.get_mut(&key);
        if let Ok(Reply::Value { items, .. }) = answer
            && !repair.as_ref().is_some_and(|repair| repair.passed_on.contains(&items))
            && let Ok(theirs) = Versions::decode(&items)
        {
            let ours = tables.records.read(&key, decode).unwrap_or_default();
            for record in theirs
                .records()
                .iter()
                .filter(|record| record.eid().key() == key && ours.clone().merge(record))
            {
                fabric.copies.push(record.clone());
            }
            repair.iter_mut().for_each(|repair| repair.passed_on.push(items.clone()));
        }
        if let Some(repair) = repair.filter(|_| is_awaited) {
            repair.pending -= 1;
            if repair.pending == 0 {
                self.in_flight.remove(&key);
            }
        }
    }
}
