//! The embedded store. Memory answers every read; the store exists for restarts.
//!
//! Rows are numbered as keys first arrive, not keyed by hash. New keys then land side by side at
//! the end of the tree, and a commit of a thousand writes a few dozen pages instead of thousands.

use std::path::{Path, PathBuf};

use iacp_planes::{Held, RecordTable};
use iacp_proto::record::{Policy, Versions};
use iacp_proto::{Network, Now};
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition};

const FORMAT: &str = "1";
const META: TableDefinition<&str, &str> = TableDefinition::new("meta");
const LOCATORS: TableDefinition<u64, &[u8]> = TableDefinition::new("locators");
/// Enough for the tree's inner pages, which every commit rewrites.
const CACHE_BYTES: usize = 16 << 20;

/// Changes that reach the disk together or not at all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Commit {
    /// In ascending order. `None` deletes the row.
    pub rows: Vec<(u64, Option<Vec<u8>>)>,
}

#[derive(Debug, thiserror::Error)]
#[error("{}: {problem}", path.display())]
pub struct StoreError {
    path: PathBuf,
    problem: Problem,
}

#[derive(Debug, thiserror::Error)]
enum Problem {
    #[error(transparent)]
    Database(redb::Error),
    #[error("the store has format {0}, and this program reads format {FORMAT}")]
    Format(String),
    #[error("the store belongs to network \"{found}\", not \"{wanted}\"")]
    Network { found: String, wanted: Network },
    #[error("row {0} is damaged")]
    Row(u64),
}

impl<E: Into<redb::Error>> From<E> for Problem {
    fn from(error: E) -> Self {
        Self::Database(error.into())
    }
}

pub struct Store {
    path: PathBuf,
    /// `None` after a failed write: the library refuses all further ones until it is reopened.
    database: Option<Database>,
}

impl Store {
    /// Creates the store in `data_dir` if there is none.
    pub fn open(data_dir: &Path, network: &Network) -> Result<Self, StoreError> {
        let mut store = Self { path: data_dir.join("store.redb"), database: None };
        store.with_database(|database| identify(database, network))?;
        Ok(store)
    }

    /// Fills `table`, and gives the first unused row number. No signature is checked again.
    pub fn load(
        &mut self,
        now: Now,
        policy: &Policy,
        table: &RecordTable,
    ) -> Result<u64, StoreError> {
        let mut obsolete = Commit::default();
        let next_row = self.with_database(|database| {
            let mut next_row = 0;
            for entry in database.begin_read()?.open_table(LOCATORS)?.iter()? {
                let (row, items) = entry?;
                let held = Held { row: row.value(), items: items.value() };
                next_row = held.row + 1;
                if !restore(held, now, policy, table)? {
                    obsolete.rows.push((held.row, None));
                }
            }
            Ok(next_row)
        })?;
        // A node on a full disk must still start and serve what it has.
        if let Err(error) = self.commit(&obsolete) {
            tracing::warn!("lapsed records stay on disk for now: {error}");
        }
        Ok(next_row)
    }

    /// When this returns `Ok`, the changes survive a power cut.
    pub fn commit(&mut self, commit: &Commit) -> Result<(), StoreError> {
        if commit.rows.is_empty() {
            return Ok(());
        }
        self.with_database(|database| {
            let transaction = database.begin_write()?;
            let mut table = transaction.open_table(LOCATORS)?;
            for (row, items) in &commit.rows {
                match items {
                    Some(items) => table.insert(row, items.as_slice())?,
                    None => table.remove(row)?,
                };
            }
            drop(table);
            Ok(transaction.commit()?)
        })
    }

    fn with_database<R>(
        &mut self,
        act: impl FnOnce(&Database) -> Result<R, Problem>,
    ) -> Result<R, StoreError> {
        let attempt = || {
            let database = match self.database.take() {
                Some(database) => database,
                None => Database::builder().set_cache_size(CACHE_BYTES).create(&self.path)?,
            };
            let result = act(&database)?;
            self.database = Some(database);
            Ok(result)
        };
        attempt().map_err(|problem| StoreError { path: self.path.clone(), problem })
    }
}

/// Marks a new store, and checks the marks of an old one without writing.
fn identify(database: &Database, network: &Network) -> Result<(), Problem> {
    let meta = match database.begin_read()?.open_table(META) {
        Err(redb::TableError::TableDoesNotExist(_)) => {
            let transaction = database.begin_write()?;
            transaction.open_table(LOCATORS)?;
            let mut meta = transaction.open_table(META)?;
            meta.insert("format", FORMAT)?;
            meta.insert("network", network.name())?;
            drop(meta);
            return Ok(transaction.commit()?);
        }
        other => other?,
    };
    let read = |key| {
        meta.get(key).map(|value| value.map_or(String::new(), |value| value.value().to_owned()))
    };
    match (read("format")?, read("network")?) {
        (format, _) if format != FORMAT => Err(Problem::Format(format)),
        (_, found) if found != network.name() => {
            Err(Problem::Network { found, wanted: network.clone() })
        }
        _ => Ok(()),
    }
}

/// Says whether the row is still needed.
fn restore(
    held: Held<'_>,
    now: Now,
    policy: &Policy,
    table: &RecordTable,
) -> Result<bool, Problem> {
    let mut versions = Versions::decode(held.items).map_err(|_| Problem::Row(held.row))?;
    let key = versions.records().first().ok_or(Problem::Row(held.row))?.eid().key();
    if policy.have_lapsed(held.items, now.unix_ms) {
        return Ok(false);
    }
    // A commit that reported failure may have reached the disk, so a key can have two rows.
    match table.read(&key, |earlier| Versions::decode(earlier.items)) {
        Some(Ok(earlier)) if versions.merge_all(&earlier) => {
            table.put(key, Held { items: &versions.encode(), ..held })
        }
        _ => table.put(key, held),
    }
    Ok(true)
}
