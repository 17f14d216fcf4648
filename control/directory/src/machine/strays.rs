//! Keys that this node holds and should not: it gives them to their replicas, and then forgets them.

use std::collections::BTreeMap;
use std::time::Duration;

use iacp_planes::Tables;
use iacp_proto::call::{Completion, OperationId, Operations, Task};
use iacp_proto::record::Versions;
use iacp_proto::{Key, Now};

use super::records::decode;
use super::sync::Digests;

const MAX_KEYS: usize = 64;
/// Scans in one step, so that control keeps coming round.
const MAX_SCANNED: usize = 2048;

#[derive(Debug)]
struct Parcel {
    versions: Versions,
    unconfirmed: usize,
}

pub(super) struct Strays {
    /// The wait after a change of holders, and after a failure.
    pause: Duration,
    not_before: Duration,
    /// Where the next scan begins, so that a shard that keeps failing blocks no other.
    next_shard: usize,
    parcels: BTreeMap<Key, Parcel>,
    operations: BTreeMap<OperationId, Key>,
}

impl Strays {
    pub fn new(pause: Duration) -> Self {
        Self {
            pause,
            not_before: Duration::ZERO,
            next_shard: 0,
            parcels: BTreeMap::new(),
            operations: BTreeMap::new(),
        }
    }

    pub fn put_off(&mut self, now: Now) {
        self.not_before = now.uptime + self.pause;
    }

    pub fn deadline(&self, digests: &Digests) -> Option<Duration> {
        (self.operations.is_empty() && !digests.stray_shards.is_empty()).then_some(self.not_before)
    }

    pub fn advance(
        &mut self,
        now: Now,
        digests: &mut Digests,
        tables: &Tables,
        operations: &mut Operations,
    ) {
        if self.deadline(digests).is_none_or(|at| now.uptime < at) {
            return;
        }
        self.parcels.clear();
        let shards = &digests.stray_shards;
        let shards: Vec<_> = shards
            .range(self.next_shard..)
            .chain(shards.range(..self.next_shard))
            .copied()
            .collect();
        let mut scanned = 0;
        for shard in shards {
            let before = self.parcels.len();
            tables.records.scan(shard, |key, held| {
                scanned += 1;
                if self.parcels.len() < MAX_KEYS && !digests.is_holder(key) {
                    let versions = decode(held);
                    let begin =
                        |record: &_| (operations.begin(Task::HandOver(Clone::clone(record))), *key);
                    self.operations.extend(versions.records().iter().map(begin));
                    self.parcels
                        .insert(*key, Parcel { unconfirmed: versions.records().len(), versions });
                }
            });
            if self.parcels.len() == before {
                digests.stray_shards.remove(&shard);
            }
            self.next_shard = shard + 1;
            if self.parcels.len() == MAX_KEYS || scanned >= MAX_SCANNED {
                break;
            }
        }
    }

    /// Gives a key once enough of its replicas have these versions, or newer ones.
    pub fn on_completion(
        &mut self,
        now: Now,
        id: OperationId,
        completion: &Completion,
    ) -> Option<(Key, Versions)> {
        let key = self.operations.remove(&id)?;
        if !matches!(completion, Completion::Stored(Ok(_))) {
            self.put_off(now);
            return None;
        }
        let parcel = self.parcels.get_mut(&key)?;
        parcel.unconfirmed -= 1;
        (parcel.unconfirmed == 0).then(|| (key, parcel.versions.clone()))
    }
}
