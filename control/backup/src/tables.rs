//! A store's table as a part of a backup.

use std::io;

use redb::{Database, Key, ReadTransaction, ReadableTable, TableDefinition, TableHandle, Value};

use crate::stream::damaged;
use crate::{Reader, Writer};

/// A type of key or value. The library's own decoding panics on bytes that do not fit.
pub trait Column: Value + 'static {
    fn fits(bytes: &[u8]) -> bool {
        Self::fixed_width().is_none_or(|width| width == bytes.len())
    }
}

impl Column for u32 {}
impl Column for u64 {}
impl Column for &'static [u8] {}
impl Column for &'static str {
    fn fits(bytes: &[u8]) -> bool {
        str::from_utf8(bytes).is_ok()
    }
}

impl Writer<'_> {
    /// Writes `table` as the part `STORE/TABLE`.
    pub fn table<K: Column + Key, V: Column>(
        &mut self,
        store: &str,
        snapshot: &ReadTransaction,
        table: TableDefinition<K, V>,
    ) -> Result<(), redb::Error> {
        self.part(&format!("{store}/{}", table.name()))?;
        for row in snapshot.open_table(table)?.iter()? {
            let (key, value) = row?;
            self.row(K::as_bytes(&key.value()).as_ref(), V::as_bytes(&value.value()).as_ref())?;
        }
        Ok(())
    }
}

impl Reader<'_> {
    /// Commits what [`Writer::table`] wrote.
    pub fn table<K: Column + Key, V: Column>(
        &mut self,
        store: &str,
        database: &Database,
        table: TableDefinition<K, V>,
    ) -> Result<(), redb::Error> {
        self.part(&format!("{store}/{}", table.name()))?;
        let transaction = database.begin_write()?;
        let mut table = transaction.open_table(table)?;
        while let Some((key, value)) = self.row()? {
            if !(K::fits(key) && V::fits(value)) {
                return Err(damaged("a row does not fit its table").into());
            }
            table.insert(K::from_bytes(key), V::from_bytes(value))?;
        }
        drop(table);
        Ok(transaction.commit()?)
    }
}

/// Fails if the store has a table beyond the `known` ones, which its backup would leave out.
pub fn ensure_only(snapshot: &ReadTransaction, known: &[&str]) -> Result<(), redb::Error> {
    match snapshot.list_tables()?.find(|table| !known.contains(&table.name())) {
        Some(table) => {
            Err(io::Error::other(format!("the table {:?} is unknown", table.name())).into())
        }
        None => Ok(()),
    }
}
