//! The store's parts of a backup.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, Weak};

use iacp_backup::{Reader, Writer};
use iacp_planes::RecordTable;
use iacp_proto::Network;
use redb::{Database, ReadTransaction, ReadableDatabase, TableHandle};

use super::{Commit, LOCATORS, META, NOTES, Note, Problem, Saved, Store, StoreError, identify};

const NAME: &str = "store";

/// Takes snapshots from any thread, and does not keep the store open.
pub struct Snapshots {
    path: PathBuf,
    database: Weak<Mutex<Option<Database>>>,
}

/// The store as one commit left it. Later ones go to other pages and never wait for it.
pub struct Snapshot {
    path: PathBuf,
    transaction: ReadTransaction,
}

impl Snapshots {
    pub fn take(&self) -> Result<Snapshot, StoreError> {
        let (path, shared) = (self.path.clone(), self.database.upgrade());
        let held = shared.as_ref().map(|shared| shared.lock().expect("no holder panics"));
        let database = held.as_ref().and_then(|held| held.as_ref()).ok_or(Problem::Closed);
        match database.and_then(|database| Ok(database.begin_read()?)) {
            Ok(transaction) => Ok(Snapshot { path, transaction }),
            Err(problem) => Err(StoreError { path, problem }),
        }
    }
}

impl Snapshot {
    pub fn write(self, backup: &mut Writer<'_>) -> Result<(), StoreError> {
        let Self { path, transaction } = self;
        iacp_backup::ensure_only(&transaction, &[META.name(), NOTES.name(), LOCATORS.name()])
            .and_then(|()| backup.table(NAME, &transaction, META))
            .and_then(|()| backup.table(NAME, &transaction, NOTES))
            .and_then(|()| backup.table(NAME, &transaction, LOCATORS))
            .map_err(|error| StoreError { path, problem: error.into() })
    }
}

impl Store {
    pub fn snapshots(&self) -> Snapshots {
        Snapshots { path: self.path.clone(), database: std::sync::Arc::downgrade(&self.database) }
    }

    /// Makes a store in an empty `folder`, checks that a node can start from it, and gives the
    /// number of its keys and what else that start finds. The node will know that it has forgotten
    /// what it did after the backup.
    pub fn restore(
        folder: &Path,
        network: &Network,
        backup: &mut Reader<'_>,
    ) -> Result<(usize, Saved), StoreError> {
        let (mut store, records) = (Self::open(folder, network)?, RecordTable::new(rand::random()));
        store.with_database(|database| {
            backup.table(NAME, database, META)?;
            identify(database, network)?;
            backup.table(NAME, database, NOTES)?;
            Ok(backup.table(NAME, database, LOCATORS)?)
        })?;
        let mut saved = store.load(&records)?;
        let mut commit = Commit::default();
        // An empty list says that the node has never had a peer, which may no longer be so.
        let no_peers = saved.notes.get(&Note::Peers).is_some_and(Vec::is_empty);
        for note in [Note::Newborn, Note::CaughtUp, Note::Storeless]
            .into_iter()
            .chain(no_peers.then_some(Note::Peers))
        {
            saved.notes.remove(&note);
            commit.notes.insert(note, None);
        }
        saved.notes.insert(Note::Restored, Vec::new());
        commit.notes.insert(Note::Restored, Some(Vec::new()));
        store.commit(&commit)?;
        Ok((records.len(), saved))
    }
}
