//! A node's store: a map that takes one commit at a time.

use std::collections::BTreeMap;
use std::time::Duration;

use iacp_control::{Commit, Note, Saved};
use iacp_planes::{Held, RecordTable};
use rand::RngExt;
use rand::rngs::SmallRng;

use crate::millis;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DiskHealth {
    #[default]
    Sound,
    /// Commits take up to two seconds.
    Slow,
    /// Half of the commits report failure, and half of those are applied all the same.
    Flaky,
    Full,
}

#[derive(Debug, Default)]
pub struct Disk {
    pub health: DiskHealth,
    rows: BTreeMap<u64, Vec<u8>>,
    notes: BTreeMap<Note, Vec<u8>>,
    in_flight: Option<Commit>,
}

impl Disk {
    /// Of a node that has just made its key.
    pub(super) fn newborn() -> Self {
        Self { notes: [(Note::Newborn, Vec::new())].into(), ..Self::default() }
    }

    /// Of a node that has found its key and no store beside it.
    pub(super) fn wiped() -> Self {
        Self { notes: [(Note::Restored, Vec::new())].into(), ..Self::default() }
    }

    pub fn rows(&self) -> impl Iterator<Item = &[u8]> {
        self.rows.values().map(Vec::as_slice)
    }

    pub(super) fn note(&self, note: &Note) -> Option<&[u8]> {
        self.notes.get(note).map(Vec::as_slice)
    }

    pub(super) fn load(&self, table: &RecordTable) -> Saved {
        let mut saved = Saved { notes: self.notes.clone(), ..Saved::default() };
        for (&row, items) in &self.rows {
            saved.restore(Held { row, items }, table).expect("no row is damaged");
        }
        saved
    }

    /// Says how long it will take.
    pub(super) fn begin(&mut self, commit: Commit, rng: &mut SmallRng) -> Duration {
        assert!(self.in_flight.replace(commit).is_none(), "two commits are in flight");
        millis(rng.random_range(1..if self.health == DiskHealth::Slow { 2000 } else { 20 }))
    }

    /// Gives the commit back, and whether it is reported as durable.
    pub(super) fn finish(&mut self, rng: &mut SmallRng) -> Option<(Commit, bool)> {
        let commit = self.in_flight.take()?;
        let (is_applied, may_succeed) = match self.health {
            DiskHealth::Sound | DiskHealth::Slow => (true, true),
            DiskHealth::Flaky => (rng.random_ratio(3, 4), rng.random_ratio(2, 3)),
            DiskHealth::Full => (false, false),
        };
        if is_applied {
            self.apply(&commit);
        }
        Some((commit, is_applied && may_succeed))
    }

    pub(super) fn cut_power(&mut self, rng: &mut SmallRng) {
        if rng.random() {
            self.finish(rng);
        }
        self.in_flight = None;
    }

    fn apply(&mut self, commit: &Commit) {
        fn set<K: Ord + Clone>(map: &mut BTreeMap<K, Vec<u8>>, key: &K, value: &Option<Vec<u8>>) {
            match value {
                Some(value) => map.insert(key.clone(), value.clone()),
                None => map.remove(key),
            };
        }
        commit.rows.iter().for_each(|(row, items)| set(&mut self.rows, row, items));
        commit.notes.iter().for_each(|(note, bytes)| set(&mut self.notes, note, bytes));
    }
}
