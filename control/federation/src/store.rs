//! `federation.redb`: the local agents and the tombstones. It exists for restarts.

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::Receiver;
use std::time::Duration;

use anyhow::{Context, ensure};
use iacp_backup::{Reader, Writer};
use iacp_fams::{Agent, Gateway, Row};
use redb::{
    Database, ReadTransaction, ReadableDatabase, ReadableTable, ReadableTableMetadata,
    TableDefinition, TableHandle, WriteTransaction,
};

pub const FILE_NAME: &str = "federation.redb";
/// What a backup calls this store.
const NAME: &str = "federation";
const FORMAT: &str = "1";
const META: TableDefinition<&str, &str> = TableDefinition::new("meta");
/// JSON, by id.
const AGENTS: TableDefinition<&str, &[u8]> = TableDefinition::new("agents");
const TOMBSTONES: TableDefinition<u32, &[u8]> = TableDefinition::new("tombstones");
/// In `META` after a restore: no timestamp that the gateway has forgotten is later than this.
const SIGNED_THROUGH: &str = "signed-through";
/// A start and a stop within one second each sign a second further ahead of the clock.
const SIGNING_LEAD_S: u64 = 2;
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
        let path = data_dir.join(FILE_NAME);
        let mut open = || {
            let database = builder().create(&path)?;
            std::fs::File::open(data_dir)?.sync_all()?;
            identify(&database)?;
            let transaction = database.begin_read()?;
            if let Some(timestamp) = transaction.open_table(META)?.get(SIGNED_THROUGH)? {
                gateway.sign_after(timestamp.value().parse()?);
            }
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

    pub fn snapshot(&self) -> anyhow::Result<Snapshot> {
        let held = self.database.lock().expect("no holder panics");
        let database = held.as_ref().with_context(|| {
            format!(
                "{} is closed, since a write has failed or the node is stopping",
                self.path.display()
            )
        })?;
        Ok(Snapshot(database.begin_read()?))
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

/// The store as one commit left it. Later ones never wait for it.
pub struct Snapshot(ReadTransaction);

impl Snapshot {
    pub fn write(self, backup: &mut Writer<'_>) -> anyhow::Result<()> {
        iacp_backup::ensure_only(&self.0, &[META.name(), AGENTS.name(), TOMBSTONES.name()])
            .and_then(|()| backup.table(NAME, &self.0, META))
            .and_then(|()| backup.table(NAME, &self.0, AGENTS))
            .and_then(|()| backup.table(NAME, &self.0, TOMBSTONES))
            .context(FILE_NAME)
    }
}

/// Makes the store in an empty `folder`, if it comes next in `backup`. The gateway has stopped by
/// `now_s`, in Unix seconds.
pub fn restore(folder: &Path, backup: &mut Reader<'_>, now_s: u64) -> anyhow::Result<()> {
    if !backup.is_at(&format!("{NAME}/{}", META.name())) {
        return Ok(());
    }
    let database = builder().create(folder.join(FILE_NAME))?;
    backup.table(NAME, &database, META)?;
    identify(&database)?;
    backup.table(NAME, &database, AGENTS)?;
    backup.table(NAME, &database, TOMBSTONES)?;
    let transaction = database.begin_write()?;
    transaction.open_table(META)?.insert(SIGNED_THROUGH, &*(now_s + SIGNING_LEAD_S).to_string())?;
    Ok(transaction.commit()?)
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
