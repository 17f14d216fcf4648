//! What is stored, apart from how: rows of records, and a few named notes.

use std::collections::BTreeMap;

use iacp_planes::{Held, RecordTable};
use iacp_proto::record::{Record, Versions};

/// What a node keeps beside its records.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Note {
    /// Empty. The node's key was made with this store, so it has acknowledged nothing that is not here.
    Newborn,
    Roster(u32),
    /// The SHA-256 of the last roster under which the node had caught up.
    CaughtUp,
    /// Contacts to try at the next start.
    Peers,
}

impl Note {
    pub(super) fn name(&self) -> String {
        match self {
            Self::Newborn => "newborn".into(),
            Self::Roster(version) => format!("roster/{version}"),
            Self::CaughtUp => "caught-up".into(),
            Self::Peers => "peers".into(),
        }
    }

    pub(super) fn named(name: &str) -> Option<Self> {
        let roster = || Some(Self::Roster(name.strip_prefix("roster/")?.parse().ok()?));
        [Self::Newborn, Self::CaughtUp, Self::Peers]
            .into_iter()
            .find(|note| note.name() == name)
            .or_else(roster)
    }
}

/// Changes that reach the disk together or not at all. `None` deletes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Commit {
    /// In ascending order.
    pub rows: Vec<(u64, Option<Vec<u8>>)>,
    pub notes: BTreeMap<Note, Option<Vec<u8>>>,
}

impl Commit {
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty() && self.notes.is_empty()
    }
}

/// What a start finds, beside the records.
#[derive(Debug, Default)]
pub struct Saved {
    pub next_row: u64,
    pub notes: BTreeMap<Note, Vec<u8>>,
    /// The latest expiry among the records, which tells roughly when the node last ran.
    pub latest_expiry_ms: Option<u64>,
}

#[derive(Debug, thiserror::Error)]
#[error("row {0} is damaged")]
pub struct DamagedRow(u64);

impl Saved {
    /// Takes the rows in ascending order. No signature is checked again, and nothing is dropped
    /// on the word of a clock that may be wrong.
    pub fn restore(&mut self, held: Held<'_>, table: &RecordTable) -> Result<(), DamagedRow> {
        self.next_row = held.row + 1;
        let mut versions = Versions::decode(held.items).map_err(|_| DamagedRow(held.row))?;
        let key = versions.records().first().ok_or(DamagedRow(held.row))?.eid().key();
        self.latest_expiry_ms =
            self.latest_expiry_ms.max(versions.records().iter().map(Record::expires_ms).max());
        // A commit that reported failure may have reached the disk, so a key can have two rows.
        match table.read(&key, |earlier| Versions::decode(earlier.items)) {
            Some(Ok(earlier)) if versions.merge_all(&earlier) => {
                table.put(key, Held { items: &versions.encode(), ..held })
            }
            _ => table.put(key, held),
        }
        Ok(())
    }
}
