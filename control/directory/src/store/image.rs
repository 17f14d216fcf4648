//! What is stored, apart from how: rows of records, and a few named notes.

use std::collections::BTreeMap;

use iacp_planes::{Held, RecordTable};
use iacp_proto::record::Record;
use iacp_proto::routes::Usage;
use iacp_proto::trust::Dossier;
use iacp_proto::{Eid, Key};

/// What a node keeps beside its records.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Note {
    /// Empty. The node's key was made with this store, so it has acknowledged nothing that is not here.
    Newborn,
    Roster(u32),
    /// The SHA-256 of the last roster under which the node had caught up.
    CaughtUp,
    /// The node has had another store than this, which is from a backup or began empty. So it may
    /// have cast votes that are not here. The note is empty until the node has caught up, and then
    /// the last roster version that those can be under.
    Restored,
    /// Empty. The node has started with a key and no store, so it may be new as well as wiped.
    Storeless,
    /// Contacts to try at the next start.
    Peers,
    /// Empty. A revoked or slashed key that matters here and is held elsewhere.
    Barred(Eid),
    /// The offences that this host shares the blame for.
    Liabilities(Eid),
    /// One line of the conflict log, as JSON.
    Conflict(u64),
    /// The node's messages in its last round on the first label with this registry key.
    Votes(Key),
    /// The routing record of the super-node with this NodeID.
    RoutingRecord(Eid),
}

impl Note {
    pub(super) fn name(&self) -> String {
        match self {
            Self::Newborn => "newborn".into(),
            Self::Roster(version) => format!("roster/{version}"),
            Self::CaughtUp => "caught-up".into(),
            Self::Restored => "restored".into(),
            Self::Storeless => "storeless".into(),
            Self::Peers => "peers".into(),
            Self::Barred(eid) => format!("barred/{eid}"),
            Self::Liabilities(host) => format!("liabilities/{host}"),
            Self::Conflict(number) => format!("conflict/{number}"),
            Self::Votes(registry) => format!("votes/{registry:?}"),
            Self::RoutingRecord(node) => format!("routing-record/{node}"),
        }
    }

    pub(super) fn named(name: &str) -> Option<Self> {
        match name.split_once('/') {
            Some(("roster", version)) => version.parse().ok().map(Self::Roster),
            Some(("barred", eid)) => eid.parse().ok().map(Self::Barred),
            Some(("liabilities", host)) => host.parse().ok().map(Self::Liabilities),
            Some(("votes", registry)) => {
                registry.parse().ok().map(|Eid(bytes)| Self::Votes(Key(bytes)))
            }
            Some(("routing-record", node)) => node.parse().ok().map(Self::RoutingRecord),
            Some(("conflict", number)) => number.parse().ok().map(Self::Conflict),
            _ => [Self::Newborn, Self::CaughtUp, Self::Restored, Self::Storeless, Self::Peers]
                .into_iter()
                .find(|note| note.name() == name),
        }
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
    /// The keys that have evidence.
    pub ledgers: Vec<Key>,
    /// How many of them have no record.
    pub strangers: usize,
    pub routes: Usage,
}

#[derive(Debug, thiserror::Error)]
#[error("row {0} is damaged")]
pub struct DamagedRow(u64);

impl Saved {
    /// Takes the rows in ascending order. No signature is checked again, and nothing is dropped
    /// on the word of a clock that may be wrong.
    pub fn restore(&mut self, held: Held<'_>, table: &RecordTable) -> Result<(), DamagedRow> {
        self.next_row = held.row + 1;
        let mut dossier = Dossier::decode(held.items).map_err(|_| DamagedRow(held.row))?;
        let key = dossier.key().ok_or(DamagedRow(held.row))?;
        let expiries = dossier.versions.records().iter().map(Record::expires_ms);
        self.latest_expiry_ms = self.latest_expiry_ms.max(expiries.max());
        // A commit that reported failure may have reached the disk, so a key can have two rows.
        let earlier = table.read(&key, |earlier| Dossier::decode(earlier.items).ok()).flatten();
        self.strangers -= usize::from(earlier.as_ref().is_some_and(Dossier::is_about_a_stranger));
        earlier.iter().for_each(|earlier| self.routes.remove(&earlier.routes));
        if earlier.is_some_and(|earlier| dossier.merge_all(&earlier)) {
            table.put(key, Held { items: &dossier.encode(), ..held });
        } else {
            table.put(key, held);
        }
        self.strangers += usize::from(dossier.is_about_a_stranger());
        self.routes.add(&dossier.routes);
        self.ledgers.extend((!dossier.ledger.is_empty()).then_some(key));
        Ok(())
    }
}
