//! Group commit. A change waits here until it is on disk; only then is it published and acknowledged.
//!
//! One commit is in flight while the next gathers, so batches grow with the load by themselves.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use iacp_planes::{Fabric, Held, Origin, RecordTable, Tables};
use iacp_proto::record::Policy;
use iacp_proto::trust::Dossier;
use iacp_proto::wire::{Items, Kind, Reader, Reason, Refusal, Reply};
use iacp_proto::{Eid, Key, Now};

use super::charter::Notes;
use super::offers::Awaited;
use super::route_room::RouteRoom;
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
    dossier: Dossier,
    waiters: Vec<Waiter>,
}

impl Change {
    fn forgetting(row: u64) -> Self {
        Self { row, dossier: Dossier::default(), waiters: Vec::new() }
    }
}

pub(super) type Waiter = (Origin, Awaited);

/// Keys with a record, and keys with evidence alone. Each sort has its own limit.
#[derive(Clone, Copy, Debug, Default)]
struct Counts {
    agents: usize,
    strangers: usize,
}

type Batch = BTreeMap<Key, Change>;

pub(super) struct Records {
    pub policy: Policy,
    fabric: Arc<Fabric>,
    tables: Arc<Tables>,
    next_row: u64,
    gathering: Batch,
    committing: Batch,
    is_committing: bool,
    notes: Notes,
    notes_wait_until: Duration,
    /// Who has sent a note, in `notes` and in the commit under way.
    note_senders: [Vec<Origin>; 2],
    /// The pulls whose records have reached the disk, or failed to.
    settled_copies: Vec<(u32, bool)>,
    /// Whether a handed-over key is to be forgotten, in `gathering` and in `committing`.
    forgets: [bool; 2],
    /// Offers since the last commit began.
    gathered: usize,
    /// Keys that have no row on disk yet, in `gathering` and in `committing`.
    new_keys: [Counts; 2],
    /// In the table.
    strangers: usize,
    routes: RouteRoom,
    /// Whose ledgers have changed on disk, or gone.
    changed_ledgers: Vec<Eid>,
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
            note_senders: Default::default(),
            settled_copies: Vec::new(),
            forgets: [false; 2],
            gathered: 0,
            new_keys: Default::default(),
            strangers: saved.strangers,
            routes: RouteRoom::new(saved.routes.clone()),
            changed_ledgers: Vec::new(),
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

    /// `sender` hears once it is on disk.
    pub fn note_for(&mut self, sender: Origin, note: Note, bytes: Vec<u8>) {
        self.note(note, Some(bytes));
        self.note_senders[0].push(sender);
        self.gathered += 1;
    }

    pub fn take_settled_copies(&mut self) -> impl Iterator<Item = (u32, bool)> {
        self.settled_copies.drain(..)
    }

    pub fn take_changed_ledgers(&mut self) -> Vec<Eid> {
        std::mem::take(&mut self.changed_ledgers)
    }

    /// Unless something has come for `key` beyond `handed_over`.
    pub fn forget(&mut self, key: Key, handed_over: &Dossier) {
        let unchanged = self
            .tables
            .records
            .read(&key, |held| (decode(held) == *handed_over).then_some(held.row))
            .flatten();
        if let Some(row) = unchanged.filter(|_| !self.committing.contains_key(&key)) {
            self.gathering.entry(key).or_insert(Change::forgetting(row));
            self.forgets[0] = true;
        }
    }

    pub fn is_forgetting(&self) -> bool {
        self.forgets.contains(&true)
    }

    pub fn has_room_for_a_stranger(&self) -> bool {
        self.counts().strangers < self.policy.stranger_limit
    }

    /// `apply` says whether it has changed the dossier. The waiter hears once all that `apply` saw
    /// is on disk.
    pub fn amend(
        &mut self,
        key: Key,
        waiter: Waiter,
        apply: impl FnOnce(&mut Dossier) -> Result<bool, Refusal>,
    ) {
        // A key that was about to be forgotten stays after all, with what it had.
        let gathered = self.gathering.get(&key).filter(|change| !change.dossier.is_empty());
        let (row, mut dossier) = match gathered.or(self.committing.get(&key)) {
            Some(change) => (Some(change.row), change.dossier.clone()),
            None => self
                .tables
                .records
                .read(&key, |held| (Some(held.row), decode(held)))
                .unwrap_or_default(),
        };
        let routes = dossier.routes.clone();
        let has_changed = match apply(&mut dossier) {
            Ok(has_changed) => has_changed,
            Err(refusal) => return self.answer(waiter.0, Reply::Error(refusal)),
        };
        if has_changed || self.gathering.contains_key(&key) {
            let has_room = dossier.routes.is_empty()
                || self.routes.reserve(self.policy.route_limit, waiter.0, &routes, &dossier.routes);
            let Some(row) = has_room.then(|| row.or_else(|| self.new_row(&dossier))).flatten()
            else {
                return self.refuse(Reason::Full, [waiter]);
            };
            let change = self.gathering.entry(key).or_insert(Change::forgetting(row));
            change.dossier = dossier;
            change.waiters.push(waiter);
        } else if let Some(change) = self.committing.get_mut(&key) {
            change.waiters.push(waiter);
        } else {
            return self.acknowledge(&dossier, [waiter]);
        }
        self.gathered += 1;
    }

    fn counts(&self) -> Counts {
        let [gathering, committing] = self.new_keys;
        let agents =
            self.tables.records.len().saturating_sub(self.strangers + self.routes.held.accounts());
        Counts {
            agents: agents + gathering.agents + committing.agents,
            strangers: self.strangers + gathering.strangers + committing.strangers,
        }
    }

    /// A key that has a row keeps it whatever is added, so an agent's revocation always has room.
    fn new_row(&mut self, dossier: &Dossier) -> Option<u64> {
        let (counts, new) = (self.counts(), &mut self.new_keys[0]);
        let (count, limit, new) = if dossier.is_about_a_stranger() {
            (counts.strangers, self.policy.stranger_limit, &mut new.strangers)
        } else {
            (counts.agents, self.policy.limit, &mut new.agents)
        };
        // Routes have had their room reserved.
        let is_counted = dossier.routes.is_empty();
        (count < limit || !is_counted).then(|| {
            *new += usize::from(is_counted);
            self.next_row += 1;
            self.next_row - 1
        })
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
                    self.gathering.entry(*key).or_insert(Change::forgetting(held.row));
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
        self.new_keys = [Counts::default(), self.new_keys[0]];
        self.note_senders.swap(0, 1);
        self.routes.begin_commit();
        let row = |change: &Change| {
            (change.row, (!change.dossier.is_empty()).then(|| change.dossier.encode()))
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
        (self.is_committing, self.new_keys[1], self.forgets[1]) = (false, Counts::default(), false);
        self.routes.end_commit();
        for sender in std::mem::take(&mut self.note_senders[1]) {
            self.answer(
                sender,
                if is_durable { Reply::Accepted } else { Reason::StorageFailed.into() },
            );
        }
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
        for (key, Change { row, dossier, waiters }) in changes {
            let at =
                commit.rows.binary_search_by_key(&row, |(row, _)| *row).expect("it is this commit");
            let (table, items) = (&self.tables.records, commit.rows[at].1.as_deref());
            let old = table.read(&key, |old| {
                digests.change(&key, Some(old.items), items);
                let list = Items::read(&mut Reader::new(old.items));
                if list.is_ok_and(|list| list.has(Kind::Route)) {
                    self.routes.held.remove(&decode(old).routes);
                }
                list.is_ok_and(|list| list.has(Kind::Evidence)).then(|| decode(old))
            });
            let old_with_ledger = old.unwrap_or_else(|| {
                digests.change(&key, None, items);
                None
            });
            self.routes.held.add(&dossier.routes);
            let was_stranger = old_with_ledger.as_ref().is_some_and(Dossier::is_about_a_stranger);
            self.strangers = (self.strangers + usize::from(dossier.is_about_a_stranger()))
                .saturating_sub(was_stranger.into());
            self.changed_ledgers
                .extend(dossier.ledger.eid().or(old_with_ledger.and_then(|old| old.eid())));
            match items {
                Some(items) => table.put(key, Held { row, items }),
                None => table.remove(&key),
            }
            self.tables.changes.append(&key);
            self.acknowledge(&dossier, waiters);
        }
    }

    fn acknowledge(&mut self, held: &Dossier, waiters: impl IntoIterator<Item = Waiter>) {
        let roster_version = self.tables.view().membership.version();
        for (origin, awaited) in waiters {
            self.answer(origin, awaited.reply(held, roster_version));
        }
    }

    fn refuse(&mut self, reason: Reason, waiters: impl IntoIterator<Item = Waiter>) {
        waiters.into_iter().for_each(|(origin, _)| self.answer(origin, reason.into()));
    }

    pub fn answer(&mut self, origin: Origin, reply: Reply<Vec<u8>>) {
        match origin {
            Origin::Submitted(requester) => self.fabric.reply(requester, reply),
            Origin::Fetched(pull) => self
                .settled_copies
                .extend(pull.map(|pull| (pull, !matches!(reply, Reply::Error(_))))),
        }
    }
}

pub(super) fn decode(held: Held<'_>) -> Dossier {
    Dossier::decode(held.items).expect("only decoded records are published")
}
