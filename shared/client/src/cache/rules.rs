//! What enters a cache, how long it stays, and what invalidates it.

use std::time::Duration;

use iacp_proto::call::Resolution;
use iacp_proto::record::{Record, Versions};
use iacp_proto::trust::{Ledger, Standing};
use iacp_proto::{Eid, Key, Network};

use super::Resolved;
use crate::Config;

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub record: Record,
    /// Wall time, which processes share and which runs on while the machine sleeps.
    pub since_ms: u64,
    /// Without it the entry is invalidated. It stays for the rest of its time only to keep older
    /// records out, such as the answer to a resolve that crossed a publish.
    pub confirmation: Option<Confirmation>,
    /// There is evidence about the agent, so for the rest of its time no answer confirms it.
    pub is_tainted: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Confirmation {
    /// Whose word this is: the pinned admin, or else the entrances.
    pub source: Key,
    pub answered: usize,
    pub needed: usize,
}

/// Bounded room for one entry per agent. When full it evicts what was least recently used.
pub(crate) trait Shelf {
    /// Leaves the eviction order as it is.
    fn peek(&mut self, eid: Eid) -> Option<Entry>;
    /// Makes it the most recently used.
    fn put(&mut self, entry: Entry);
}

pub(crate) struct Cache<S> {
    shelf: S,
    network: Network,
    source: Key,
    ttl: Duration,
}

impl<S: Shelf> Cache<S> {
    pub fn new(shelf: S, config: &Config) -> Self {
        let mut sources: Vec<_> = match config.trust {
            Some(admin) => vec![admin.to_string()],
            None => config.via.iter().map(ToString::to_string).collect(),
        };
        sources.sort_unstable();
        let source = Key::of(sources.join(",").as_bytes());
        Self { shelf, network: config.network.clone(), source, ttl: config.cache.ttl }
    }

    /// A hit changes only the eviction order, or a busy entry would stay stale for ever.
    pub fn get(&mut self, now_ms: u64, eid: Eid) -> Option<Resolved> {
        let entry = self.shelf.peek(eid)?;
        let age = self.age(now_ms, &entry).filter(|_| now_ms < entry.record.expires_ms())?;
        let Confirmation { answered, needed, .. } =
            entry.confirmation.filter(|confirmation| confirmation.source == self.source)?;
        let (record, mut versions) = (Some(entry.record.clone()), Versions::default());
        versions.merge(&entry.record);
        self.shelf.put(entry);
        let (standing, ledger, successor) = (Standing::Nominal, Ledger::default(), None);
        let resolution =
            Resolution { eid, standing, ledger, successor, record, versions, answered, needed };
        Some(Resolved { resolution, cached_for: Some(age) })
    }

    /// Takes in what the replicas have just said. An agent with a ledger is never served from here.
    pub fn admit(&mut self, now_ms: u64, resolution: &Resolution) {
        let Resolution { eid, standing, answered, needed, .. } = *resolution;
        let held = self.shelf.peek(eid).filter(|held| self.age(now_ms, held).is_some());
        let is_outdated = |record| {
            held.as_ref().is_some_and(|held| held.is_tainted || displaces(&held.record, record))
        };
        if !resolution.ledger.is_empty() {
            let record = resolution.versions.records().first().cloned();
            return self.put_tainted(now_ms, record.or(held.map(|held| held.record)));
        }
        match &resolution.record {
            Some(record) if standing == Standing::Nominal && !is_outdated(record) => {
                let confirmation = Some(Confirmation { source: self.source, answered, needed });
                self.shelf.put(Entry {
                    record: record.clone(),
                    since_ms: now_ms,
                    confirmation,
                    is_tainted: false,
                });
            }
            _ => {
                self.invalidate(eid);
                resolution.versions.records().iter().for_each(|newer| self.witness(now_ms, newer));
            }
        }
    }

    /// [`Cache::admit`] for an agent that has an entry, so that a bulk resolve evicts nothing.
    pub fn update(&mut self, now_ms: u64, resolution: &Resolution) {
        if self.shelf.peek(resolution.eid).is_some() {
            self.admit(now_ms, resolution);
        }
    }

    /// A record from anywhere can invalidate an entry, but never confirm one.
    pub fn witness(&mut self, now_ms: u64, record: &Record) {
        if let Some(held) = self.shelf.peek(record.eid())
            && displaces(record, &held.record)
            && record.is_authentic(&self.network)
        {
            self.shelf.put(Entry {
                record: record.clone(),
                since_ms: now_ms,
                confirmation: None,
                ..held
            });
        }
    }

    /// Evidence about the agent is on its way.
    pub fn taint(&mut self, now_ms: u64, eid: Eid) {
        let held = self.shelf.peek(eid);
        self.put_tainted(now_ms, held.map(|held| held.record));
    }

    fn put_tainted(&mut self, since_ms: u64, record: Option<Record>) {
        if let Some(record) = record {
            self.shelf.put(Entry { record, since_ms, confirmation: None, is_tainted: true });
        }
    }

    pub fn invalidate(&mut self, eid: Eid) {
        if let Some(entry) = self.shelf.peek(eid).filter(|entry| entry.confirmation.is_some()) {
            self.shelf.put(Entry { confirmation: None, ..entry });
        }
    }

    /// `None` once its time is up, or if the clock has gone back past its start.
    fn age(&self, now_ms: u64, entry: &Entry) -> Option<Duration> {
        now_ms.checked_sub(entry.since_ms).map(Duration::from_millis).filter(|age| *age < self.ttl)
    }
}

/// A higher generation does, and so does a conflict.
fn displaces(record: &Record, other: &Record) -> bool {
    record.generation() > other.generation()
        || record.generation() == other.generation() && record.content() != other.content()
}
