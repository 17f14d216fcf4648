//! The records that are on disk, in the form in which FIND_VALUE returns them.
//!
//! The table is ours because a read from millions of records is bound by memory latency. Here it
//! takes two cache misses, and a worker can start both while it deals with other packets.

mod raw;

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicUsize, Ordering};

use crossbeam::utils::CachePadded;
use foldhash::fast::FixedState;
use iacp_proto::Key;

use self::raw::RawTable;
use crate::atomic::sized;

/// One key's items, and the row that holds them on disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Held<'a> {
    pub row: u64,
    pub items: &'a [u8],
}

/// Any thread reads, without waiting; control writes. Shards keep each resize and each scan short.
pub struct RecordTable {
    raw: RawTable,
    hasher: FixedState,
    len: CachePadded<AtomicUsize>,
}

impl RecordTable {
    pub const SHARDS: usize = sized(1024, 2);

    /// `seed` must be secret: it decides which keys collide.
    pub fn new(seed: u64) -> Self {
        Self {
            raw: RawTable::new(Self::SHARDS),
            hasher: FixedState::with_seed(seed),
            len: CachePadded::default(),
        }
    }

    /// An empty table with the same secret.
    pub(crate) fn sibling(&self) -> Self {
        Self::new(self.hasher.hash_one("sibling"))
    }

    /// By the key's last bits, because a node's keys all share their first.
    pub fn shard_of(key: &Key) -> usize {
        usize::from(u16::from_be_bytes([key.0[30], key.0[31]])) % Self::SHARDS
    }

    pub fn len(&self) -> usize {
        self.len.load(Ordering::Relaxed)
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The first of two hints that `key` will be read.
    #[inline]
    pub fn prefetch_slot(&self, key: &Key) {
        self.raw.prefetch_slot(Self::shard_of(key), self.hash(key));
    }

    /// The second hint, once the first has had time to work.
    #[inline]
    pub fn prefetch_items(&self, key: &Key) {
        self.raw.prefetch_entry(Self::shard_of(key), self.hash(key));
    }

    #[inline]
    pub fn read<R>(&self, key: &Key, read: impl FnOnce(Held<'_>) -> R) -> Option<R> {
        self.raw.read(Self::shard_of(key), self.hash(key), key, read)
    }

    pub fn put(&self, key: Key, held: Held<'_>) {
        if !self.raw.replace(Self::shard_of(&key), &key, Some(held), |key| self.hash(key)) {
            self.len.fetch_add(1, Ordering::Relaxed);
        }
    }

    pub fn remove(&self, key: &Key) {
        if self.raw.replace(Self::shard_of(key), key, None, |key| self.hash(key)) {
            self.len.fetch_sub(1, Ordering::Relaxed);
        }
    }

    pub fn scan(&self, shard: usize, visit: impl FnMut(&Key, Held<'_>)) {
        self.raw.scan(shard, visit);
    }

    /// Seeded, since anyone can grind keys that agree in some of their bits.
    #[inline]
    fn hash(&self, key: &Key) -> usize {
        self.hasher.hash_one(key) as usize
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::sync::atomic::AtomicBool;

    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    /// All in one shard, so that it grows, fills with tombstones and is rebuilt.
    fn key(number: u16) -> Key {
        let mut key = Key::of(&number.to_be_bytes());
        key.0[30..].fill(0);
        key
    }

    #[test]
    fn it_agrees_with_an_ordinary_map() {
        let (table, mut model) = (RecordTable::new(1), BTreeMap::new());
        let mut rng = SmallRng::seed_from_u64(1);
        for row in 0..100_000 {
            let key = key(rng.random_range(0..2000));
            if rng.random_ratio(if row / 20_000 % 2 == 0 { 9 } else { 1 }, 10) {
                let items = vec![row as u8; rng.random_range(0..300)];
                table.put(key, Held { row, items: &items });
                model.insert(key, (row, items));
            } else {
                table.remove(&key);
                model.remove(&key);
            }
            let probe = self::key(rng.random_range(0..2000));
            table.prefetch_slot(&probe);
            table.prefetch_items(&probe);
            assert_eq!(
                table.read(&probe, |held| (held.row, held.items.to_vec())).as_ref(),
                model.get(&probe)
            );
            assert_eq!(table.len(), model.len());
        }
        let mut scanned = BTreeMap::new();
        table.scan(0, |key, held| _ = scanned.insert(*key, (held.row, held.items.to_vec())));
        assert_eq!(scanned, model);
    }

    #[test]
    fn a_reader_never_misses_a_key_or_sees_half_a_write() {
        let (table, is_done) = (RecordTable::new(1), AtomicBool::new(false));
        let put = |number, row| table.put(key(number), Held { row, items: &[row as u8; 100] });
        put(0, 0);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !is_done.load(Ordering::Relaxed) {
                    assert_eq!(
                        table.read(&key(0), |held| held.items == [held.row as u8; 100]),
                        Some(true)
                    );
                }
            });
            for row in 1..200_000 {
                put(0, row);
                put(row as u16 | 1, row);
                table.remove(&key((row as u16).wrapping_sub(100) | 1));
            }
            is_done.store(true, Ordering::Relaxed);
        });
    }
}
