//! The embedded store. Memory answers every read; the store exists for restarts.
//!
//! Rows are numbered as keys first arrive, not keyed by hash. New keys then land side by side at
//! the end of the tree, and a commit of a thousand writes a few dozen pages instead of thousands.

mod backup;
mod image;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use iacp_planes::{Held, RecordTable};
use iacp_proto::Network;
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition};

pub use self::backup::{Snapshot, Snapshots};
use self::image::DamagedRow;
pub use self::image::{Commit, Note, Saved};

const FORMAT: &str = "1";
const META: TableDefinition<&str, &str> = TableDefinition::new("meta");
const LOCATORS: TableDefinition<u64, &[u8]> = TableDefinition::new("locators");
const NOTES: TableDefinition<&str, &[u8]> = TableDefinition::new("notes");
/// Enough for the tree's inner pages, which every commit rewrites.
const CACHE_BYTES: usize = 16 << 20;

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
    #[error(transparent)]
    Row(DamagedRow),
    #[error("the store is closed, since a write has failed or the node is stopping")]
    Closed,
}

impl<E: Into<redb::Error>> From<E> for Problem {
    fn from(error: E) -> Self {
        Self::Database(error.into())
    }
}

pub struct Store {
    path: PathBuf,
    /// `None` after a failed write: the library refuses all further ones until it is reopened.
    /// Only a backup shares the lock, for the moment in which it takes its snapshot.
    database: Arc<Mutex<Option<Database>>>,
}

impl Store {
    pub const FILE_NAME: &str = "store.redb";

    /// Creates the store in `data_dir` if there is none.
    pub fn open(data_dir: &Path, network: &Network) -> Result<Self, StoreError> {
        let path = data_dir.join(Self::FILE_NAME);
        let create = || {
            let database = builder().create(&path)?;
            identify(&database, network)?;
            // Or a power cut could take the file's name, and all in it.
            #[cfg(unix)]
            std::fs::File::open(data_dir)?.sync_all()?;
            Ok(database)
        };
        match create() {
            Ok(database) => Ok(Self { path, database: Arc::new(Mutex::new(Some(database))) }),
            Err(problem) => Err(StoreError { path, problem }),
        }
    }

    /// Writes `notes` with no content.
    pub fn mark(&mut self, notes: impl IntoIterator<Item = Note>) -> Result<(), StoreError> {
        let notes = notes.into_iter().map(|note| (note, Some(Vec::new()))).collect();
        self.commit(&Commit { notes, ..Commit::default() })
    }

    /// Fills `table`.
    pub fn load(&mut self, table: &RecordTable) -> Result<Saved, StoreError> {
        let mut saved = Saved::default();
        self.with_database(|database| {
            let transaction = database.begin_read()?;
            for entry in transaction.open_table(LOCATORS)?.iter()? {
                let (row, items) = entry?;
                saved
                    .restore(Held { row: row.value(), items: items.value() }, table)
                    .map_err(Problem::Row)?;
            }
            for entry in transaction.open_table(NOTES)?.iter()? {
                let (name, bytes) = entry?;
                saved
                    .notes
                    .extend(Note::named(name.value()).map(|note| (note, bytes.value().to_vec())));
            }
            Ok(())
        })?;

        Ok(saved)
    }

    /// When this returns `Ok`, the changes survive a power cut.
    pub fn commit(&mut self, commit: &Commit) -> Result<(), StoreError> {
        if commit.is_empty() {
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
            let mut notes = transaction.open_table(NOTES)?;
            for (note, bytes) in &commit.notes {
                match bytes {
                    Some(bytes) => notes.insert(note.name().as_str(), bytes.as_slice())?,
                    None => notes.remove(note.name().as_str())?,
                };
            }
            drop((table, notes));
            Ok(transaction.commit()?)
        })
    }

    fn with_database<R>(
        &mut self,
        act: impl FnOnce(&Database) -> Result<R, Problem>,
    ) -> Result<R, StoreError> {
        let mut held = self.database.lock().expect("no holder panics");
        let attempt = || {
            let database = match held.take() {
                Some(database) => database,
                // Never created here: if the file has gone, an empty one must not pass for it.
                None => builder().open(&self.path)?,
            };
            let result = act(&database)?;
            *held = Some(database);
            Ok(result)
        };
        attempt().map_err(|problem| StoreError { path: self.path.clone(), problem })
    }
}

fn builder() -> redb::Builder {
    let mut builder = Database::builder();
    builder.set_cache_size(CACHE_BYTES);
    builder
}

/// Marks a new store, and checks the marks of an old one without writing.
fn identify(database: &Database, network: &Network) -> Result<(), Problem> {
    let meta = match database.begin_read()?.open_table(META) {
        Err(redb::TableError::TableDoesNotExist(_)) => {
            let transaction = database.begin_write()?;
            transaction.open_table(LOCATORS)?;
            transaction.open_table(NOTES)?;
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
