//! Group commit. A change waits here until it is on disk; only then is it published and acknowledged.
//!
//! One commit is in flight while the next gathers, so batches grow with the load by themselves.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use iacp_planes::{Fabric, Held, Origin, RecordTable, Requester, Tables, Verified};
use iacp_proto::record::{Policy, Versions};
use iacp_proto::wire::{Reason, Reply, StoreAck};
use iacp_proto::{Key, Now};

use crate::Commit;

/// Records in one commit. Their acknowledgements fit a worker's lane.
const MAX_GATHERED: usize = 4096;
/// Keeps a short prune interval from holding up a step.
const MAX_SHARDS_PER_STEP: u32 = 64;

#[derive(Debug)]
struct Change {
    row: u64,
    /// Empty for a key that is being forgotten.
    versions: Versions,
    /// Each with the generation that it submitted.
    waiters: Vec<(Requester, u64)>,
}

type Batch = BTreeMap<Key, Change>;

pub(super) struct Records {
    policy: Policy,
    fabric: Arc<Fabric>,
    tables: Arc<Tables>,
    next_row: u64,
    gathering: Batch,
    committing: Batch,
    /// Offers since the last commit began.
    gathered: usize,
    /// Keys that have no row on disk yet, in `gathering` and in `committing`.
    new_keys: [usize; 2],
    next_shard: usize,
    next_prune: Duration,
}

impl Records {
    pub fn new(
        now: Now,
        policy: Policy,
        next_row: u64,
        fabric: Arc<Fabric>,
        tables: Arc<Tables>,
    ) -> Self {
        let (gathering, committing) = Default::default();
        Self {
            policy,
            fabric,
            tables,
            next_row,
            gathering,
            committing,
            gathered: 0,
            new_keys: [0; 2],
            next_shard: 0,
            next_prune: now.uptime,
        }
    }

    /// While the disk stalls this falls to zero, the lanes fill, and submitters hear "busy".
    pub fn room(&self) -> usize {
        MAX_GATHERED.saturating_sub(self.gathered)
    }

    pub fn deadline(&self) -> Duration {
        self.next_prune
    }

    pub fn offer(&mut self, Verified { key, record, origin }: Verified) {
        let waiter = match origin {
            Origin::Submitted(requester) => Some((requester, record.generation())),
            Origin::Copied => None,
        };
        if let Some(change) = self.gathering.get_mut(&key) {
            self.gathered += 1;
            change.versions.merge(&record);
            return change.waiters.extend(waiter);
        }
        let (row, mut versions) = match self.committing.get(&key) {
            Some(change) => (Some(change.row), change.versions.clone()),
            None => self
                .tables
                .records
                .read(&key, |held| (Some(held.row), decode(held)))
                .unwrap_or_default(),
        };
        if row.is_none()
            && self.tables.records.len() + self.new_keys.iter().sum::<usize>() >= self.policy.limit
        {
            return waiter
                .into_iter()
                .for_each(|(to, _)| self.fabric.reply(to, Reason::Full.into()));
        }
        if versions.merge(&record) {
            let row = row.unwrap_or_else(|| {
                self.new_keys[0] += 1;
                self.next_row += 1;
                self.next_row - 1
            });
            self.gathered += 1;
            self.gathering
                .insert(key, Change { row, versions, waiters: waiter.into_iter().collect() });
        } else if let Some(change) = self.committing.get_mut(&key) {
            self.gathered += 1;
            change.waiters.extend(waiter);
        } else {
            self.acknowledge(&versions, waiter);
        }
    }

    /// Looks at each shard once in every prune interval.
    pub fn prune(&mut self, now: Now) {
        let pace = (self.policy.prune_interval / RecordTable::SHARDS as u32)
            .max(Duration::from_micros(100));
        if now.uptime < self.next_prune {
            return;
        }
        let due = ((now.uptime - self.next_prune).as_nanos() / pace.as_nanos())
            .min(MAX_SHARDS_PER_STEP.into())
            + 1;
        self.next_prune = now.uptime + pace;
        for _ in 0..due {
            self.next_shard = (self.next_shard + 1) % RecordTable::SHARDS;
            self.tables.records.scan(self.next_shard, |key, held| {
                if self.policy.have_lapsed(held.items, now.unix_ms)
                    && !self.committing.contains_key(key)
                {
                    let forget = Change {
                        row: held.row,
                        versions: Versions::default(),
                        waiters: Vec::new(),
                    };
                    self.gathering.entry(*key).or_insert(forget);
                }
            });
        }
    }

    pub fn begin_commit(&mut self) -> Option<Commit> {
        if !self.committing.is_empty() {
            return None;
        }
        self.gathered = 0;
        if self.gathering.is_empty() {
            return None;
        }
        std::mem::swap(&mut self.gathering, &mut self.committing);
        self.new_keys = [0, self.new_keys[0]];
        let row = |change: &Change| {
            (change.row, change.versions.generation().map(|_| change.versions.encode()))
        };
        let mut rows: Vec<_> = self.committing.values().map(row).collect();
        rows.sort_unstable_by_key(|(row, _)| *row);
        Some(Commit { rows })
    }

    pub fn end_commit(&mut self, commit: Commit, is_durable: bool) {
        self.tables.set_storage_failing(!is_durable);
        self.new_keys[1] = 0;
        for (key, Change { row, versions, waiters }) in std::mem::take(&mut self.committing) {
            if !is_durable {
                waiters
                    .into_iter()
                    .for_each(|(to, _)| self.fabric.reply(to, Reason::StorageFailed.into()));
                continue;
            }
            let at =
                commit.rows.binary_search_by_key(&row, |(row, _)| *row).expect("it is this commit");
            match &commit.rows[at].1 {
                Some(items) => self.tables.records.put(key, Held { row, items }),
                None => self.tables.records.remove(&key),
            }
            self.acknowledge(&versions, waiters);
        }
    }

    fn acknowledge(&self, held: &Versions, waiters: impl IntoIterator<Item = (Requester, u64)>) {
        let (roster_version, generation) =
            (self.tables.view().roster.version(), held.generation().unwrap_or(0));
        for (to, submitted) in waiters {
            self.fabric.reply(
                to,
                Reply::StoreAck(StoreAck {
                    roster_version,
                    verdict: held.verdict(submitted),
                    generation,
                }),
            );
        }
    }
}

pub(super) fn decode(held: Held<'_>) -> Versions {
    Versions::decode(held.items).expect("only decoded records are published")
}
