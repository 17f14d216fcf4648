//! Open addressing for many readers and one writer at a time.
//!
//! An entry never changes once a slot points to it. Entries and slot arrays that have been
//! unlinked are retired to the collector, which frees them when every earlier guard has gone.
//!
//! The memory comes from mimalloc, for its huge pages. The rest of the process does without them,
//! since they would triple the size of an idle node.
#![allow(unsafe_code)]

#[cfg(feature = "system-allocator")]
use std::alloc::System as MiMalloc;
use std::alloc::{GlobalAlloc, Layout, handle_alloc_error};
use std::sync::Mutex;
use std::{ptr, slice};

use iacp_proto::Key;
#[cfg(not(feature = "system-allocator"))]
use mimalloc::MiMalloc;
use seize::{Collector, Guard};

use super::Held;
use crate::atomic::{AtomicPtr, Ordering, sized};

/// Null if it was never used, [`TOMBSTONE`], or an entry with some hash bits in the low bits.
type Slot = AtomicPtr<Entry>;

const TOMBSTONE: *mut Entry = ptr::without_provenance_mut(1);
const TAG_MASK: usize = align_of::<Entry>() - 1;
/// A slot array's address has room below it for the logarithm of its length.
const ARRAY_ALIGN: usize = 64;
const LEAST_SLOTS: usize = sized(8, 4);
/// Each batch of retired entries costs the workers an interrupt, so batches are large.
const RETIRE_BATCH: usize = 1024;

/// The items follow it in the same allocation.
#[repr(C, align(16))]
struct Entry {
    key: Key,
    row: u64,
    items_bytes: usize,
}

impl Entry {
    fn layout(items_bytes: usize) -> Layout {
        Layout::from_size_align(size_of::<Self>() + items_bytes, align_of::<Self>())
            .expect("items are short")
    }

    fn create(key: Key, Held { row, items }: Held<'_>) -> *mut Self {
        let entry = allocate(Self::layout(items.len()), MiMalloc::alloc).cast::<Self>();
        // SAFETY: the allocation is new, aligned, and has room for the header and the items.
        unsafe {
            entry.write(Self { key, row, items_bytes: items.len() });
            ptr::copy_nonoverlapping(items.as_ptr(), entry.add(1).cast(), items.len());
        }
        entry
    }

    /// # Safety
    /// `entry` is from [`Entry::create`], and is not freed during `'a`.
    #[inline]
    unsafe fn view<'a>(entry: *const Self) -> (&'a Key, Held<'a>) {
        // SAFETY: `create` wrote the header and that many bytes behind it, and nothing changes them.
        unsafe {
            (
                &(*entry).key,
                Held {
                    row: (*entry).row,
                    items: slice::from_raw_parts(entry.add(1).cast(), (*entry).items_bytes),
                },
            )
        }
    }

    /// # Safety
    /// `entry` is from [`Entry::create`], and nothing will use it again.
    unsafe fn free(entry: *mut Self, _: &Collector) {
        // SAFETY: this is the layout that it was allocated with.
        unsafe { MiMalloc.dealloc(entry.cast(), Self::layout((*entry).items_bytes)) }
    }
}

/// The entry that a slot's value points to, if it is one.
#[inline]
fn untag(value: *mut Entry) -> Option<*mut Entry> {
    Some(value.map_addr(|address| address & !TAG_MASK)).filter(|entry| !entry.is_null())
}

/// From the top of the hash, since its bottom chooses the slot.
#[inline]
fn tag_of(hash: usize) -> usize {
    hash.rotate_left(TAG_MASK.count_ones()) & TAG_MASK
}

fn tagged(entry: *mut Entry, hash: usize) -> *mut Entry {
    entry.map_addr(|address| address | tag_of(hash))
}

/// A power of two of slots, of which some are always null.
#[derive(Clone, Copy)]
struct Array(*mut Slot);

impl Array {
    fn layout(len: usize) -> Layout {
        Layout::from_size_align(len * size_of::<Slot>(), ARRAY_ALIGN).expect("it fits in memory")
    }

    fn create(len: usize) -> Self {
        let start = allocate(Self::layout(len), MiMalloc::alloc_zeroed).cast::<Slot>();
        Self(start.map_addr(|address| address | len.ilog2() as usize))
    }

    #[inline]
    fn parts(self) -> (*mut Slot, usize) {
        (
            self.0.map_addr(|address| address & !(ARRAY_ALIGN - 1)),
            1 << (self.0.addr() % ARRAY_ALIGN),
        )
    }

    /// # Safety
    /// The array is null, or is from [`Array::create`] and is not freed during `'a`.
    #[inline]
    unsafe fn slots<'a>(self) -> &'a [Slot] {
        let (start, len) = self.parts();
        // SAFETY: `create` allocated that many, and zeroed bytes are null pointers.
        if start.is_null() { &[] } else { unsafe { slice::from_raw_parts(start, len) } }
    }

    /// # Safety
    /// `array` is from [`Array::create`], and nothing will use it again.
    unsafe fn free(array: *mut Slot, _: &Collector) {
        let (start, len) = Self(array).parts();
        // SAFETY: this is the layout that it was allocated with.
        unsafe { MiMalloc.dealloc(start.cast(), Self::layout(len)) }
    }
}

fn allocate(layout: Layout, allocator: unsafe fn(&MiMalloc, Layout) -> *mut u8) -> *mut u8 {
    // SAFETY: neither an entry nor an array is ever empty.
    let start = unsafe { allocator(&MiMalloc, layout) };
    if start.is_null() { handle_alloc_error(layout) } else { start }
}

/// Every slot once, from the one that `hash` chooses.
#[inline]
fn probe(slots: &[Slot], hash: usize) -> impl Iterator<Item = &Slot> {
    (0..slots.len()).map(move |step| &slots[hash.wrapping_add(step) & (slots.len() - 1)])
}

/// The entries that may have the key with this `hash`, each with its slot.
#[inline]
fn candidates<'a>(
    slots: &'a [Slot],
    hash: usize,
    guard: &'a impl Guard,
) -> impl Iterator<Item = (&'a Slot, *mut Entry)> {
    probe(slots, hash)
        .map(|slot| (slot, guard.protect(slot, Ordering::Acquire)))
        .take_while(|(_, value)| !value.is_null())
        .filter(move |(_, value)| value.addr() & TAG_MASK == tag_of(hash))
        .filter_map(|(slot, value)| Some((slot, untag(value)?)))
}

#[derive(Clone, Copy, Default)]
struct Load {
    entries: usize,
    /// Entries and tombstones.
    used_slots: usize,
}

pub struct RawTable {
    shards: Box<[AtomicPtr<Slot>]>,
    collector: Collector,
    /// Only writers take it, and it lies apart from what readers load.
    loads: Box<crossbeam::utils::CachePadded<Mutex<Vec<Load>>>>,
}

impl RawTable {
    pub fn new(shards: usize) -> Self {
        Self {
            shards: (0..shards).map(|_| AtomicPtr::default()).collect(),
            collector: Collector::new().batch_size(RETIRE_BATCH),
            loads: Box::new(Mutex::new(vec![Load::default(); shards]).into()),
        }
    }

    #[inline]
    fn slots<'a>(&'a self, shard: usize, guard: &'a impl Guard) -> &'a [Slot] {
        // SAFETY: an array is retired only once it is unlinked, so this guard keeps it alive.
        unsafe { Array(guard.protect(&self.shards[shard], Ordering::Acquire)).slots() }
    }

    #[inline]
    pub fn prefetch_slot(&self, shard: usize, hash: usize) {
        let (start, len) = Array(self.shards[shard].load(Ordering::Relaxed)).parts();
        prefetch(start.wrapping_add(hash & (len - 1)).cast());
    }

    #[inline]
    pub fn prefetch_entry(&self, shard: usize, hash: usize) {
        /// What an entry with a typical record spans.
        const LINES: usize = 4;
        let guard = self.collector.enter();
        for (_, entry) in candidates(self.slots(shard, &guard), hash, &guard).take(2) {
            (0..LINES).for_each(|line| prefetch(entry.cast::<u8>().wrapping_add(64 * line)));
        }
    }

    #[inline]
    pub fn read<R>(
        &self,
        shard: usize,
        hash: usize,
        key: &Key,
        read: impl FnOnce(Held<'_>) -> R,
    ) -> Option<R> {
        let guard = self.collector.enter();
        // SAFETY: the entry was linked after the guard was taken, and the view ends before it does.
        let mut views = candidates(self.slots(shard, &guard), hash, &guard)
            .map(|(_, entry)| unsafe { Entry::view(entry) });
        views.find(|(found, _)| *found == key).map(|(_, held)| read(held))
    }

    pub fn scan(&self, shard: usize, mut visit: impl FnMut(&Key, Held<'_>)) {
        let guard = self.collector.enter();
        for entry in self
            .slots(shard, &guard)
            .iter()
            .filter_map(|slot| untag(guard.protect(slot, Ordering::Acquire)))
        {
            // SAFETY: as in `read`.
            let (key, held) = unsafe { Entry::view(entry) };
            visit(key, held);
        }
    }

    /// Sets or removes `key`, and says whether it was there.
    pub fn replace(
        &self,
        shard: usize,
        key: &Key,
        held: Option<Held<'_>>,
        hash_of: impl Fn(&Key) -> usize,
    ) -> bool {
        let mut loads = self.loads.lock().expect("no writer panics");
        let (load, hash, guard) = (&mut loads[shard], hash_of(key), self.collector.enter());
        let new = held.map(|held| tagged(Entry::create(*key, held), hash));
        let mut slots = self.slots(shard, &guard);
        // SAFETY: as in `read`.
        let has_key = |entry| unsafe { Entry::view(entry) }.0 == key;
        if let Some((slot, old)) =
            candidates(slots, hash, &guard).find(|(_, entry)| has_key(*entry))
        {
            slot.store(new.unwrap_or(TOMBSTONE), Ordering::Release);
            load.entries -= usize::from(new.is_none());
            // SAFETY: its one slot in the current array no longer points to it. Older arrays were
            // unlinked before, so only guards that exist now can still reach it.
            unsafe { guard.defer_retire(old, Entry::free) };
            return true;
        }
        if let Some(new) = new {
            if (load.used_slots + 1) * 4 > slots.len() * 3 {
                self.rebuild(shard, load, hash_of, &guard);
                slots = self.slots(shard, &guard);
            }
            load.used_slots += usize::from(insert(slots, hash, new).is_null());
            load.entries += 1;
        }
        false
    }

    /// Moves the entries to an array that they fill at most half of. The caller holds the lock.
    fn rebuild(
        &self,
        shard: usize,
        load: &mut Load,
        hash_of: impl Fn(&Key) -> usize,
        guard: &impl Guard,
    ) {
        let array = Array::create((2 * load.entries).next_power_of_two().max(LEAST_SLOTS));
        for entry in
            self.slots(shard, guard).iter().filter_map(|slot| untag(slot.load(Ordering::Relaxed)))
        {
            // SAFETY: the lock keeps every linked entry alive, and the array is new.
            let (hash, slots) = unsafe { (hash_of(Entry::view(entry).0), array.slots()) };
            insert(slots, hash, tagged(entry, hash));
        }
        load.used_slots = load.entries;
        let old = self.shards[shard].swap(array.0, Ordering::Release);
        if !old.is_null() {
            // SAFETY: it has just been unlinked.
            unsafe { guard.defer_retire(old, Array::free) };
        }
        // A batch of large arrays would hold much memory.
        if load.entries > RETIRE_BATCH {
            guard.flush();
        }
    }
}

/// Gives what the slot held.
fn insert(slots: &[Slot], hash: usize, value: *mut Entry) -> *mut Entry {
    let slot = probe(slots, hash).find(|slot| untag(slot.load(Ordering::Relaxed)).is_none());
    slot.expect("some slots are always null").swap(value, Ordering::Release)
}

impl Drop for RawTable {
    fn drop(&mut self) {
        let arrays = self.shards.iter().map(|shard| shard.load(Ordering::Relaxed));
        for array in arrays.filter(|array| !array.is_null()) {
            // SAFETY: nobody else has the table, and what is still linked was never retired.
            unsafe {
                let entries = Array(array)
                    .slots()
                    .iter()
                    .filter_map(|slot| untag(slot.load(Ordering::Relaxed)));
                entries.for_each(|entry| Entry::free(entry, &self.collector));
                Array::free(array, &self.collector);
            }
        }
    }
}

#[inline]
fn prefetch(address: *const u8) {
    // SAFETY: a prefetch has no effect that a program can see, and never faults.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    _ = address;
}
