//! Which of an agent's records count. Merging gives the same result in any order.

use std::cmp::Ordering;

use super::{Record, RecordError};
use crate::wire::{Items, Kind, Malformed, Reader};

/// How a record compares with what is held.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(u8)]
pub enum Verdict {
    /// It is held, or a refresh of it that lasts longer is.
    Stored = 0,
    /// A higher generation is held.
    Superseded = 1,
    /// Another content is signed for the same generation.
    Conflict = 2,
}

impl Verdict {
    pub(crate) fn of(is_superseded: bool, is_conflict: bool) -> Self {
        match (is_superseded, is_conflict) {
            (true, _) => Self::Superseded,
            (_, true) => Self::Conflict,
            _ => Self::Stored,
        }
    }
}

/// The records of the highest generation seen: one, or two that prove a conflict.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Versions(Vec<Record>);

impl Versions {
    /// Merges the locator records in an [`Items`] list. Their signatures are not checked.
    pub fn decode(items: &[u8]) -> Result<Self, RecordError> {
        let mut versions = Self::default();
        for bytes in Items::read(&mut Reader::new(items))?.of_kind(Kind::Locator) {
            let record = Record::parse(bytes)?;
            if versions.0.first().is_some_and(|held| held.eid() != record.eid()) {
                return Err(Malformed.into());
            }
            versions.merge(&record);
        }
        Ok(versions)
    }

    pub fn encode(&self) -> Vec<u8> {
        Items::encode(self.0.iter().map(|record| (Kind::Locator, record.as_bytes())))
    }

    pub fn records(&self) -> &[Record] {
        &self.0
    }

    pub fn generation(&self) -> Option<u64> {
        self.0.first().map(Record::generation)
    }

    pub fn is_conflict(&self) -> bool {
        self.0.len() > 1
    }

    /// Takes in an authentic record of the same agent, and says whether that changed anything.
    pub fn merge(&mut self, record: &Record) -> bool {
        match self.generation().map(|held| record.generation().cmp(&held)) {
            Some(Ordering::Less) => return false,
            Some(Ordering::Greater) => self.0.clear(),
            Some(Ordering::Equal) | None => {}
        }
        match self.0.binary_search_by_key(&record.content_bytes(), Record::content_bytes) {
            Ok(at) if rank(record) > rank(&self.0[at]) => self.0[at] = record.clone(),
            // Two contents prove a conflict, and all replicas keep the same two.
            Err(at @ (0 | 1)) => {
                self.0.insert(at, record.clone());
                self.0.truncate(2);
            }
            _ => return false,
        }
        true
    }

    /// Takes in all of `other`, and says whether that changed anything.
    pub fn merge_all(&mut self, other: &Self) -> bool {
        other.0.iter().fold(false, |changed, record| self.merge(record) | changed)
    }

    /// What became of a record of `generation` that has been merged.
    pub fn verdict(&self, generation: u64) -> Verdict {
        Verdict::of(self.generation() > Some(generation), self.is_conflict())
    }
}

/// Among refreshes the latest expiry wins, and the signed bytes break a tie.
fn rank(record: &Record) -> (u64, &[u8]) {
    (record.expires_ms(), record.signed())
}
