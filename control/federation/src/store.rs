//! `federation.redb`: the local agents and the tombstones. It exists for restarts.

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::Receiver;
use std::time::Duration;

use anyhow::{Context, ensure};
use iacp_fams::{Agent, Gateway, Row};
use redb::{
    Database, ReadableDatabase, ReadableTable, ReadableTableMetadata, TableDefinition,
    WriteTransaction,
};

const FORMAT: &str = "1";
const META: TableDefinition<&str, &str> = TableDefinition::new("meta");
/// JSON, by id.
const AGENTS: TableDefinition<&str, &[u8]> = TableDefinition::new("agents");
const TOMBSTONES: TableDefinition<u32, &[u8]> = TableDefinition::new("tombstones");
const CACHE_BYTES: usize = 8 << 20;
const RETRY: Duration = Duration::from_secs(1);

pub(crate) struct Store {
    path: PathBuf,
    /// `None` after a failure: the library refuses all further writes until it is reopened.
    database: Mutex<Option<Database>>,
    pub is_failing: AtomicBool,
    /// A failing write is then given up.
    pub is_stopping: AtomicBool,
    /// Rows that the disk's thread has been handed and has not saved.
    pub in_flight: AtomicUsize,
}

impl Store {
    /// Creates it if there is none, and gives `gateway` what it holds.
    pub fn open(data_dir: &Path, gateway: &mut Gateway) -> anyhow::Result<Self> {
        let path = data_dir.join("federation.redb");
        let mut open = || {
            let database = builder().create(&path)?;
            std::fs::File::open(data_dir)?.sync_all()?;
            identify(&database)?;
            let transaction = database.begin_read()?;
            for entry in transaction.open_table(TOMBSTONES)?.iter()? {
                let (slot, row) = entry?;
                gateway.restore(slot.value(), row.value()).context("a tombstone is damaged")?;
            }
            for entry in transaction.open_table(AGENTS)?.iter()? {
                gateway.put_agent(serde_json::from_slice(entry?.1.value())?);
            }
            anyhow::Ok(database)
        };
        let database = Mutex::new(Some(open().with_context(|| path.display().to_string())?));
        let [is_failing, is_stopping] = [false; 2].map(AtomicBool::new);
        Ok(Self { path, database, is_failing, is_stopping, in_flight: AtomicUsize::new(0) })
    }

    /// False if there are `limit` others already.
    pub fn put_agent(&self, agent: &Agent, limit: usize) -> anyhow::Result<bool> {
        self.commit(|transaction| {
            let mut agents = transaction.open_table(AGENTS)?;
            let has_room = agents.len()? < limit as u64 || agents.get(&*agent.id)?.is_some();
            if has_room {
                agents.insert(&*agent.id, &*serde_json::to_vec(agent)?)?;
            }
            Ok(has_room)
        })
    }

    /// False if there was none.
    pub fn remove_agent(&self, id: &str) -> anyhow::Result<bool> {
        self.commit(|transaction| Ok(transaction.open_table(AGENTS)?.remove(id)?.is_some()))
    }

    /// The disk's thread. It closes the store once the sender has gone.
    pub fn save_for_ever(&self, batches: &Receiver<Vec<Row>>) {
        for rows in batches {
            while self.save(&rows).is_err() && !self.is_stopping.load(Ordering::Relaxed) {
                std::thread::sleep(RETRY);
            }
            self.in_flight.fetch_sub(rows.len(), Ordering::Relaxed);
        }
        self.database.lock().expect("no holder panics").take();
    }

    fn save(&self, rows: &[Row]) -> anyhow::Result<()> {
        self.commit(|transaction| {
            let mut table = transaction.open_table(TOMBSTONES)?;
            for (slot, row) in rows {
                match row {
                    Some(row) => table.insert(slot, &**row)?,
                    None => table.remove(slot)?,
                };
            }
            Ok(())
        })
    }

    /// When this returns `Ok`, the change survives a power cut.
    fn commit<R>(
        &self,
        change: impl FnOnce(&WriteTransaction) -> anyhow::Result<R>,
    ) -> anyhow::Result<R> {
        let mut held = self.database.lock().expect("no holder panics");
        let attempt = || {
            let database = held.take().map_or_else(|| builder().open(&self.path), Ok)?;
            let transaction = database.begin_write()?;
            let result = change(&transaction)?;
            transaction.commit()?;
            *held = Some(database);
            anyhow::Ok(result)
        };
        let result = attempt().with_context(|| format!("cannot write {}", self.path.display()));
        match (self.is_failing.swap(result.is_err(), Ordering::Relaxed), &result) {
            (false, Err(error)) => tracing::error!("federation: {error:#}"),
            (true, Ok(_)) => tracing::info!("federation: the store works again"),
            _ => {}
        }
        result
    }
}

fn builder() -> redb::Builder {
    let mut builder = Database::builder();
    builder.set_cache_size(CACHE_BYTES);
    builder
}

/// Marks a new store, and checks the mark of an old one without writing.
fn identify(database: &Database) -> anyhow::Result<()> {
    let meta = match database.begin_read()?.open_table(META) {
        Err(redb::TableError::TableDoesNotExist(_)) => {
            let transaction = database.begin_write()?;
            transaction.open_table(AGENTS)?;
            transaction.open_table(TOMBSTONES)?;
            transaction.open_table(META)?.insert("format", FORMAT)?;
            return Ok(transaction.commit()?);
        }
        other => other?,
    };
    let format = meta.get("format")?.map_or(String::new(), |it| it.value().to_owned());
    ensure!(
        format == FORMAT,
        "the store has format {format}, and this program reads format {FORMAT}"
    );
    Ok(())
}
