//! Keys that this node holds and should not: it gives them to their replicas, and then forgets them.

use std::collections::BTreeMap;
use std::time::Duration;

use iacp_planes::Tables;
use iacp_proto::call::{OperationId, Operations, Task, WriteError};
use iacp_proto::record::Policy;
use iacp_proto::trust::Dossier;
use iacp_proto::wire::{Kind, Reason};
use iacp_proto::{Key, Now};

use super::records::decode;
use super::sync::Digests;

const MAX_KEYS: usize = 64;
/// Scans in one step, so that control keeps coming round.
const MAX_SCANNED: usize = 2048;

#[derive(Debug)]
struct Parcel {
    dossier: Dossier,
    unconfirmed: usize,
}

pub(super) struct Strays {
    /// The wait after a change of holders, and after a failure.
    pause: Duration,
    pub policy: Policy,
    not_before: Duration,
    /// Where the next scan begins, so that a shard that keeps failing blocks no other.
    next_shard: usize,
    parcels: BTreeMap<Key, Parcel>,
    operations: BTreeMap<OperationId, Key>,
}

impl Strays {
    pub fn new(pause: Duration, policy: Policy) -> Self {
        Self {
            pause,
            policy,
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
                    let dossier = decode(held);
                    let tasks = hand_overs(now, &self.policy, *key, &dossier);
                    let unconfirmed = tasks.len();
                    self.operations
                        .extend(tasks.into_iter().map(|task| (operations.begin(task), *key)));
                    self.parcels.insert(*key, Parcel { dossier, unconfirmed });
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

    /// Gives a key once enough of its replicas have this dossier, or more.
    pub fn on_delivery(
        &mut self,
        now: Now,
        id: OperationId,
        result: Result<(), WriteError>,
    ) -> Option<(Key, Dossier)> {
        let key = self.operations.remove(&id)?;
        let parcel = self.parcels.get_mut(&key)?;
        // A voter's copy of what the replicas have turned down was never acknowledged by anyone.
        let is_voters_copy = parcel.dossier.is_about_a_stranger()
            && parcel.dossier.ledger.entries().all(|entry| entry.certificate.is_none());
        if result.is_err_and(|error| !(is_voters_copy && matches!(error, WriteError::Refused(refusal) if refusal.reason != Reason::StorageFailed))) {
            self.put_off(now);
            return None;
        }
        parcel.unconfirmed -= 1;
        (parcel.unconfirmed == 0).then(|| (key, parcel.dossier.clone()))
    }
}

/// A record that has lapsed is held only for its ledger's sake, and no replica takes it alone.
fn hand_overs(now: Now, policy: &Policy, key: Key, dossier: &Dossier) -> Vec<Task> {
    let records = dossier.versions.records().iter().filter(|record| {
        dossier.ledger.is_empty() || policy.check_copy(record, now.unix_ms) != Err(Reason::Expired)
    });
    let records = records.map(|record| (Kind::Locator, record.shared()));
    records
        .chain(dossier.attachments().map(|(kind, bytes)| (kind, bytes.into())))
        .map(|(kind, item)| Task::HandOver(key, kind, item))
        .collect()
}
