//! Group commit. A change waits here until it is on disk; only then is it published and acknowledged.
//!
//! One commit is in flight while the next gathers, so batches grow with the load by themselves.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use iacp_planes::{Fabric, Held, Origin, RecordTable, Tables, Verified};
use iacp_proto::record::{Policy, Versions};
use iacp_proto::wire::{Reason, Reply, StoreAck};
use iacp_proto::{Key, Now};

use super::charter::Notes;
use super::sync::Digests;
use crate::{Commit, Note, Saved};

/// Records in one commit. Their acknowledgements fit a worker's lane.
const MAX_GATHERED: usize = 4096;
/// Keeps a short prune interval from holding up a step.
const MAX_SHARDS_PER_STEP: u32 = 64;
/// Nobody sends a note again, so after a failed commit it is tried again from here.
const NOTE_RETRY: Duration = Duration::from_secs(1);

#[derive(Debug)]
struct Change {
    row: u64,
    /// Empty for a key that is being forgotten.
    versions: Versions,
    /// Each with the generation that it submitted.
    waiters: Vec<(Origin, u64)>,
}

type Batch = BTreeMap<Key, Change>;

pub(super) struct Records {
    policy: Policy,
    fabric: Arc<Fabric>,
    tables: Arc<Tables>,
    next_row: u64,
    gathering: Batch,
    committing: Batch,
    is_committing: bool,
    notes: Notes,
    notes_wait_until: Duration,
    /// The pulls whose records have reached the disk, or failed to.
    settled_copies: Vec<(u32, bool)>,
    /// Whether a handed-over key is to be forgotten, in `gathering` and in `committing`.
    forgets: [bool; 2],
    /// Offers since the last commit began.
    gathered: usize,
    /// Keys that have no row on disk yet, in `gathering` and in `committing`.
    new_keys: [usize; 2],
    next_shard: usize,
    next_prune: Duration,
    /// The time that pruning goes by. It follows the wall clock at no more than twice the speed of
    /// real time, so that a clock that jumps ahead destroys nothing before someone can notice.
    believed: Now,
}

impl Records {
    pub fn new(
        now: Now,
        policy: Policy,
        saved: &Saved,
        fabric: Arc<Fabric>,
        tables: Arc<Tables>,
    ) -> Self {
        let last_ran_ms = saved
            .latest_expiry_ms
            .map(|expiry| expiry.saturating_sub(Policy::MAX_TTL.as_millis() as u64));
        let believed = Now { unix_ms: last_ran_ms.unwrap_or(now.unix_ms).min(now.unix_ms), ..now };
        let (gathering, committing) = Default::default();
        Self {
            policy,
            fabric,
            tables,
            next_row: saved.next_row,
            believed,
            gathering,
            committing,
            is_committing: false,
            notes: Notes::new(),
            notes_wait_until: Duration::ZERO,
            settled_copies: Vec::new(),
            forgets: [false; 2],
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

    pub fn deadline(&self) -> Option<Duration> {
        let notes =
            (!self.notes.is_empty() && !self.is_committing).then_some(self.notes_wait_until);
        iacp_proto::call::earliest([
            notes,
            (!self.tables.records.is_empty()).then_some(self.next_prune),
        ])
    }

    pub fn note(&mut self, note: Note, bytes: Option<Vec<u8>>) {
        self.notes.insert(note, bytes);
    }

    pub fn take_settled_copies(&mut self) -> impl Iterator<Item = (u32, bool)> {
        self.settled_copies.drain(..)
    }

    /// Unless something has come for `key` beyond `handed_over`.
    pub fn forget(&mut self, key: Key, handed_over: &Versions) {
        let unchanged = self
            .tables
            .records
            .read(&key, |held| (decode(held) == *handed_over).then_some(held.row))
            .flatten();
        if let Some(row) = unchanged.filter(|_| !self.committing.contains_key(&key)) {
            self.gathering.entry(key).or_insert(Change {
                row,
                versions: Versions::default(),
                waiters: Vec::new(),
            });
            self.forgets[0] = true;
        }
    }

    pub fn is_forgetting(&self) -> bool {
        self.forgets.contains(&true)
    }

    pub fn offer(&mut self, Verified { key, record, origin }: Verified) {
        let waiter = Some((origin, record.generation()));
        if let Some(change) = self.gathering.get_mut(&key) {
            self.gathered += 1;
            // A key that was about to be forgotten stays after all, with what it had.
            if change.versions.records().is_empty() {
                change.versions = self.tables.records.read(&key, decode).unwrap_or_default();
            }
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
            return self.refuse(Reason::Full, waiter);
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
        let furthest_ms = self.believed.after((now.uptime - self.believed.uptime) * 2).unix_ms + 1;
        self.believed = Now { unix_ms: furthest_ms.min(now.unix_ms), ..now };
        for _ in 0..due {
            self.next_shard = (self.next_shard + 1) % RecordTable::SHARDS;
            self.tables.records.scan(self.next_shard, |key, held| {
                if self.policy.have_lapsed(held.items, self.believed.unix_ms)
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

    pub fn begin_commit(&mut self, now: Now) -> Option<Commit> {
        if self.is_committing {
            return None;
        }
        self.gathered = 0;
        if self.gathering.is_empty()
            && (self.notes.is_empty() || now.uptime < self.notes_wait_until)
        {
            return None;
        }
        (self.is_committing, self.forgets) = (true, [false, self.forgets[0]]);
        std::mem::swap(&mut self.gathering, &mut self.committing);
        self.new_keys = [0, self.new_keys[0]];
        let row = |change: &Change| {
            (change.row, change.versions.generation().map(|_| change.versions.encode()))
        };
        let mut rows: Vec<_> = self.committing.values().map(row).collect();
        rows.sort_unstable_by_key(|(row, _)| *row);
        Some(Commit { rows, notes: std::mem::take(&mut self.notes) })
    }

    pub fn end_commit(
        &mut self,
        now: Now,
        commit: Commit,
        is_durable: bool,
        digests: &mut Digests,
    ) {
        self.tables.set_storage_failing(!is_durable);
        (self.is_committing, self.new_keys[1], self.forgets[1]) = (false, 0, false);
        let changes = std::mem::take(&mut self.committing);
        if !is_durable {
            changes
                .into_values()
                .for_each(|change| self.refuse(Reason::StorageFailed, change.waiters));
            commit
                .notes
                .into_iter()
                .for_each(|(note, bytes)| _ = self.notes.entry(note).or_insert(bytes));
            self.notes_wait_until = now.uptime + NOTE_RETRY;
            return;
        }
        for (key, Change { row, versions, waiters }) in changes {
            let at =
                commit.rows.binary_search_by_key(&row, |(row, _)| *row).expect("it is this commit");
            let (table, items) = (&self.tables.records, commit.rows[at].1.as_deref());
            if table.read(&key, |old| digests.change(&key, Some(old.items), items)).is_none() {
                digests.change(&key, None, items);
            }
            match items {
                Some(items) => table.put(key, Held { row, items }),
                None => table.remove(&key),
            }
            self.acknowledge(&versions, waiters);
        }
    }

    fn acknowledge(&mut self, held: &Versions, waiters: impl IntoIterator<Item = (Origin, u64)>) {
        let (roster_version, generation) =
            (self.tables.view().membership.version(), held.generation().unwrap_or(0));
        for (origin, submitted) in waiters {
            let ack = StoreAck { roster_version, verdict: held.verdict(submitted), generation };
            self.answer(origin, Reply::StoreAck(ack));
        }
    }

    fn refuse(&mut self, reason: Reason, waiters: impl IntoIterator<Item = (Origin, u64)>) {
        waiters.into_iter().for_each(|(origin, _)| self.answer(origin, reason.into()));
    }

    fn answer(&mut self, origin: Origin, reply: Reply<Vec<u8>>) {
        match origin {
            Origin::Submitted(requester) => self.fabric.reply(requester, reply),
            Origin::Fetched(pull) => self
                .settled_copies
                .extend(pull.map(|pull| (pull, matches!(reply, Reply::StoreAck(_))))),
        }
    }
}

pub(super) fn decode(held: Held<'_>) -> Versions {
    Versions::decode(held.items).expect("only decoded records are published")
}
