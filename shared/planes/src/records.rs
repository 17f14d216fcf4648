//! The records that are on disk, in the form in which FIND_VALUE returns them.

use std::sync::atomic::{AtomicUsize, Ordering};

use crossbeam::utils::CachePadded;
use foldhash::fast::RandomState;
use iacp_proto::Key;

/// One key's items, and the row that holds them on disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Held<'a> {
    pub row: u64,
    pub items: &'a [u8],
}

impl<'a> Held<'a> {
    fn unpack(packed: &'a [u8]) -> Self {
        let (row, items) = packed.split_first_chunk().expect("put wrote the row first");
        Self { row: u64::from_ne_bytes(*row), items }
    }
}

type Shard = papaya::HashMap<Key, Box<[u8]>, RandomState>;

/// Any thread reads; only control writes. Shards keep each resize and each scan short.
pub struct RecordTable {
    shards: Box<[Shard]>,
    len: CachePadded<AtomicUsize>,
}

impl Default for RecordTable {
    fn default() -> Self {
        // Each batch of replaced records costs the workers an interrupt, so batches are large.
        let collector = std::sync::Arc::new(seize::Collector::new().batch_size(1024));
        let shard = |_| {
            papaya::HashMap::builder()
                .hasher(RandomState::default())
                .shared_collector(collector.clone())
                .build()
        };
        Self { shards: (0..Self::SHARDS).map(shard).collect(), len: CachePadded::default() }
    }
}

impl RecordTable {
    pub const SHARDS: usize = 1024;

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

    #[inline]
    pub fn read<R>(&self, key: &Key, read: impl FnOnce(Held<'_>) -> R) -> Option<R> {
        self.shards[Self::shard_of(key)].pin().get(key).map(|packed| read(Held::unpack(packed)))
    }

    pub fn put(&self, key: Key, held: Held<'_>) {
        let packed = [&held.row.to_ne_bytes(), held.items].concat().into_boxed_slice();
        if self.shards[Self::shard_of(&key)].pin().insert(key, packed).is_none() {
            self.len.fetch_add(1, Ordering::Relaxed);
        }
    }

    pub fn remove(&self, key: &Key) {
        if self.shards[Self::shard_of(key)].pin().remove(key).is_some() {
            self.len.fetch_sub(1, Ordering::Relaxed);
        }
    }

    pub fn scan(&self, shard: usize, mut visit: impl FnMut(&Key, Held<'_>)) {
        self.shards[shard].pin().iter().for_each(|(key, packed)| visit(key, Held::unpack(packed)));
    }
}
