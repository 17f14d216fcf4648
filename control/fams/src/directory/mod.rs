//! The Federated Agent Directory: conflict resolution (7.3), tombstones (7.4) and aging (7.5).
//!
//! Every known key has an entry in a numbered slot. The entry is the key's tombstone, and holds its
//! record while that lives. Queues, indexes and rows on disk all refer to slots.

mod rows;
mod search;

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

pub use self::rows::Row;
use self::search::Index;
pub use self::search::{Page, Query};
use crate::config::{Config, MAX_PEERS};
use crate::record::{Digest, Flag, Record};

pub type Slot = u32;
pub(crate) type PeerId = usize;

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct PeerSet([u64; MAX_PEERS / 64]);

impl PeerSet {
    pub fn contains(&self, peer: PeerId) -> bool {
        self.0[peer / 64] & 1 << (peer % 64) != 0
    }

    fn set(&mut self, peer: PeerId, is_member: bool) {
        self.0[peer / 64] &= !(1 << (peer % 64));
        self.0[peer / 64] |= u64::from(is_member) << (peer % 64);
    }
}

/// Times are Unix seconds.
pub(crate) struct Entry {
    key: Digest,
    origin: Arc<str>,
    /// The latest accepted.
    pub timestamp: u64,
    digest: Digest,
    is_withdrawn: bool,
    forget_at: u64,
    /// When the record goes, or without one the entry.
    due_at: u64,
    /// A withdrawal is kept too, for peers that have yet to hear of it.
    pub record: Option<Record>,
    /// The peers that have sent this version.
    pub sources: PeerSet,
}

impl Entry {
    pub fn current(&self, now: u64) -> Option<&Record> {
        self.record.as_ref().filter(|_| now < self.due_at)
    }

    pub fn announced(&self, now: u64) -> Option<&Record> {
        self.current(now).filter(|_| !self.is_withdrawn)
    }

    fn is_listed(&self) -> bool {
        self.record.is_some() && !self.is_withdrawn
    }
}

#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct OriginStatus {
    pub gateway_id: String,
    pub records: usize,
    pub tombstones: usize,
    pub bytes: usize,
    /// Records that have entered the directory since the start, refreshes aside.
    pub added: u64,
    /// Records that have left it because their TTL ran out.
    pub expired: u64,
}

#[derive(Default)]
struct Origin {
    slots: BTreeSet<Slot>,
    longest_ttl: u64,
    status: OriginStatus,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Via {
    Local,
    Update(PeerId),
    FullSync(PeerId),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Verdict {
    Accepted(Slot),
    Duplicate,
    Conflict,
    Stale,
    Expired,
    OriginFull,
    DirectoryFull,
}

#[derive(Default)]
pub(crate) struct Directory {
    entries: Vec<Option<Entry>>,
    free: Vec<Slot>,
    slots: HashMap<Digest, Slot>,
    origins: BTreeMap<Arc<str>, Origin>,
    agenda: BTreeSet<(u64, Slot)>,
    index: Index,
    unsaved: BTreeSet<Slot>,
    has_unsaved_withdrawal: bool,
}

impl Directory {
    pub fn entry(&self, slot: Slot) -> Option<&Entry> {
        self.entries.get(slot as usize)?.as_ref()
    }

    pub fn find(&self, key: &Digest) -> Option<&Entry> {
        self.entry(*self.slots.get(key)?)
    }

    /// Rules 2 to 5 of 7.3. The caller has applied rule 1: `record` is authentic.
    pub fn offer(
        &mut self,
        now: u64,
        key: Digest,
        record: Record,
        via: Via,
        config: &Config,
    ) -> Verdict {
        let (version, digest) = (record.version(), record.digest());
        let slot = self.slots.get(&key).copied();
        if let Some(entry) = slot.and_then(|slot| self.entries[slot as usize].as_mut()) {
            match (version.timestamp.cmp(&entry.timestamp), via) {
                // Our own timestamps are the origin's business.
                (Ordering::Greater, _) | (_, Via::Local) => {}
                (Ordering::Less, _) => return Verdict::Stale,
                (Ordering::Equal, _) if digest != entry.digest => return Verdict::Conflict,
                // After a restart only the tombstone is left of it. Its expiry is as it was.
                (Ordering::Equal, Via::FullSync(_)) if entry.record.is_none() => {}
                (Ordering::Equal, Via::Update(peer) | Via::FullSync(peer)) => {
                    entry.sources.set(peer, entry.record.is_some());
                    return Verdict::Duplicate;
                }
            }
        }

        let ttl = u64::from(version.ttl).min(config.max_ttl.as_secs());
        let name = self.intern(record.origin());
        let origin = self.origins.get_mut(&name).expect("it was just interned");
        origin.longest_ttl = origin.longest_ttl.max(ttl).max(config.ttl.as_secs());
        // By then every older version has expired, even one that never came here.
        let horizon =
            version.timestamp.saturating_add(origin.longest_ttl + config.clock_skew.as_secs());
        let old = slot.and_then(|slot| self.entry(slot));
        let forget_at = horizon.max(old.map_or(0, |old| old.forget_at));
        let is_withdrawn = version.flag == Flag::Withdraw;
        let expires_at =
            if is_withdrawn { forget_at } else { version.timestamp.saturating_add(ttl) };
        let is_live = now < expires_at;
        if old.is_none() && !is_live {
            return Verdict::Expired;
        }
        let refusal = self.refusal(old, &record, config).filter(|_| via != Via::Local && is_live);
        // A known key can always be withdrawn. Without room for the octets, it is not relayed.
        if let Some(refusal) = refusal.filter(|_| !is_withdrawn || old.is_none()) {
            return refusal;
        }

        let is_added = is_live && !is_withdrawn && !old.is_some_and(Entry::is_listed);
        let record = Some(record).filter(|_| is_live && refusal.is_none());
        let due_at = if record.is_some() { expires_at } else { forget_at };
        let mut sources = PeerSet::default();
        if let Via::Update(peer) | Via::FullSync(peer) = via {
            sources.set(peer, record.is_some());
        }
        let slot = slot.or_else(|| self.free.pop()).unwrap_or(self.entries.len() as Slot);
        self.take(slot);
        self.origin(&name).status.added += u64::from(is_added);
        let timestamp = version.timestamp;
        self.put(
            slot,
            Entry {
                key,
                origin: name,
                timestamp,
                digest,
                is_withdrawn,
                forget_at,
                due_at,
                record,
                sources,
            },
        );
        self.unsaved.insert(slot);
        self.has_unsaved_withdrawal |= is_withdrawn;
        if is_live { Verdict::Accepted(slot) } else { Verdict::Expired }
    }

    /// 9.5. An origin may have as many tombstones as records.
    fn refusal(&self, old: Option<&Entry>, record: &Record, config: &Config) -> Option<Verdict> {
        let Origin { slots, status, .. } = &self.origins[record.origin()];
        let freed = old.and_then(|old| old.record.as_ref()).map_or(0, |old| old.bytes().len());
        let is_added =
            record.version().flag == Flag::Announce && !old.is_some_and(Entry::is_listed);
        if (is_added && status.records >= config.records_per_origin)
            || (old.is_none() && slots.len() >= 2 * config.records_per_origin)
            || status.bytes - freed + record.bytes().len() > config.bytes_per_origin
        {
            return Some(Verdict::OriginFull);
        }
        (old.is_none() && self.slots.len() >= config.records_limit)
            .then_some(Verdict::DirectoryFull)
    }

    /// 7.1: `peer` no longer offers anything but `kept`. What nobody else offers goes.
    pub fn retain_from(
        &mut self,
        peer: PeerId,
        origins: impl Fn(&str) -> bool,
        kept: &HashSet<Digest>,
    ) {
        for slot in self.slots_of(origins) {
            let Some(entry) = &mut self.entries[slot as usize] else { continue };
            if entry.sources.contains(peer) && !kept.contains(&entry.key) {
                entry.sources.set(peer, false);
                if entry.sources == PeerSet::default() && !entry.is_withdrawn {
                    self.bury(slot);
                }
            }
        }
    }

    /// Leaves only the tombstones of `origin`'s withdrawals, so that they are sent no more.
    pub fn bury_withdrawals(&mut self, origin: &str) {
        for slot in self.slots_of(|it| it == origin) {
            if self.entry(slot).is_some_and(|entry| entry.is_withdrawn) {
                self.bury(slot);
            }
        }
    }

    /// Purges up to `budget` records and tombstones, and says whether more are due.
    pub fn age(&mut self, now: u64, budget: usize) -> bool {
        for _ in 0..budget {
            let Some(&(_, slot)) = self.agenda.first().filter(|due| due.0 <= now) else {
                return false;
            };
            let entry = self.entry(slot).expect("the agenda lists entries");
            if entry.record.is_some() {
                let (name, was_listed) = (entry.origin.clone(), entry.is_listed());
                self.origin(&name).status.expired += u64::from(was_listed);
                self.bury(slot);
            } else {
                self.take(slot);
                self.free.push(slot);
                self.unsaved.insert(slot);
            }
        }
        true
    }

    pub fn slots_of(&self, origins: impl Fn(&str) -> bool) -> Vec<Slot> {
        let chosen = self.origins.iter().filter(|(name, _)| origins(name));
        chosen.flat_map(|(_, origin)| &origin.slots).copied().collect()
    }

    pub fn origins(&self) -> impl Iterator<Item = OriginStatus> {
        self.origins.iter().map(|(name, Origin { slots, status, .. })| OriginStatus {
            gateway_id: name.to_string(),
            tombstones: slots.len() - status.records,
            ..status.clone()
        })
    }

    /// Leaves only the tombstone.
    fn bury(&mut self, slot: Slot) {
        let entry = self.take(slot).expect("the caller has seen it");
        let (due_at, sources) = (entry.forget_at, PeerSet::default());
        self.put(slot, Entry { record: None, due_at, sources, ..entry });
    }

    /// Origins are those of authentic records, so the config bounds their number.
    fn intern(&mut self, name: &str) -> Arc<str> {
        let known = self.origins.get_key_value(name).map(|(name, _)| name.clone());
        known.unwrap_or_else(|| {
            self.origins.entry(name.into()).insert_entry(Origin::default()).key().clone()
        })
    }

    fn origin(&mut self, name: &str) -> &mut Origin {
        self.origins.get_mut(name).expect("an entry's origin is interned")
    }

    // Entries come and go only through these two, which keep every index in step.

    fn put(&mut self, slot: Slot, entry: Entry) {
        let origin = self.origin(&entry.origin);
        origin.slots.insert(slot);
        origin.status.records += usize::from(entry.is_listed());
        origin.status.bytes += entry.record.as_ref().map_or(0, |record| record.bytes().len());
        self.slots.insert(entry.key, slot);
        self.agenda.insert((entry.due_at, slot));
        self.index.set(slot, &entry, true);
        self.entries.resize_with(self.entries.len().max(slot as usize + 1), || None);
        self.entries[slot as usize] = Some(entry);
    }

    fn take(&mut self, slot: Slot) -> Option<Entry> {
        let entry = self.entries.get_mut(slot as usize)?.take()?;
        let origin = self.origin(&entry.origin);
        origin.slots.remove(&slot);
        origin.status.records -= usize::from(entry.is_listed());
        origin.status.bytes -= entry.record.as_ref().map_or(0, |record| record.bytes().len());
        self.slots.remove(&entry.key);
        self.agenda.remove(&(entry.due_at, slot));
        self.index.set(slot, &entry, false);
        Some(entry)
    }
}
