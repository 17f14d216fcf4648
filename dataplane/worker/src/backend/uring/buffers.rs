//! The buffers that the kernel receives into. Each belongs either to the kernel or to one [`Filled`].
#![allow(unsafe_code)]

use std::io;

use io_uring::IoUring;
use io_uring::types::BufRingEntry;
use memmap2::{MmapOptions, MmapRaw};

use super::framing::PAYLOAD_AT;

pub const GROUP: u16 = 0;
pub const COUNT: u16 = 128;
/// With UDP_GRO one receive can be as long as an IP packet. Untouched pages cost no memory.
const BUFFER_BYTES: usize = PAYLOAD_AT + (1 << 16);
/// An odd number of cache lines, so that the buffers' starts do not compete for one cache set.
const STRIDE: usize = BUFFER_BYTES.next_multiple_of(128) + 64;

/// A buffer that the kernel has handed over. It cannot be copied, so it cannot be returned twice.
#[derive(Debug)]
pub struct Filled {
    pub socket: u8,
    id: u16,
    bytes: usize,
}

impl Filled {
    /// # Safety
    /// `id` and `bytes` must come from a completion for this thread's pool, and only once.
    pub unsafe fn new(socket: u8, id: u16, bytes: usize) -> Self {
        assert!(id < COUNT && bytes <= BUFFER_BYTES);
        Self { socket, id, bytes }
    }
}

pub struct BufferPool {
    entries: MmapRaw,
    memory: MmapRaw,
    tail: u16,
}

impl BufferPool {
    /// # Safety
    /// No receive on `ring` may be pending when the pool is dropped.
    pub unsafe fn register(ring: &IoUring) -> io::Result<Self> {
        let map = |bytes| MmapOptions::new().len(bytes).map_anon().map(MmapRaw::from);
        let count = usize::from(COUNT);
        let mut pool = Self {
            entries: map(count * size_of::<BufRingEntry>())?,
            memory: map(count * STRIDE)?,
            tail: 0,
        };
        // A huge page would make every buffer resident for the sake of its first few bytes.
        _ = pool.memory.advise(memmap2::Advice::NoHugePage);
        (0..COUNT).for_each(|id| pool.offer(id));
        // SAFETY: the mapping is page-aligned, holds COUNT entries and outlives every receive.
        unsafe {
            ring.submitter().register_buf_ring_with_flags(
                pool.entries.as_ptr() as u64,
                COUNT,
                GROUP,
                0,
            )?
        };
        Ok(pool)
    }

    #[inline]
    pub fn bytes(&mut self, filled: &Filled) -> &mut [u8] {
        // SAFETY: the range lies within the mapping, the kernel leaves a buffer alone until it is
        // offered again, and that takes both `filled` and the pool, which is borrowed.
        unsafe { std::slice::from_raw_parts_mut(self.start_of(filled.id), filled.bytes) }
    }

    #[inline]
    pub fn recycle(&mut self, filled: Filled) {
        self.offer(filled.id);
    }

    fn start_of(&self, id: u16) -> *mut u8 {
        self.memory.as_mut_ptr().wrapping_add(usize::from(id) * STRIDE)
    }

    fn offer(&mut self, id: u16) {
        let entries = self.entries.as_mut_ptr().cast::<BufRingEntry>();
        // SAFETY: the index is below COUNT. There are as many entries as buffers and this buffer is
        // ours, so the kernel has consumed this entry. It reads the ring only while this thread is
        // inside io_uring_enter.
        let entry = unsafe { &mut *entries.add(usize::from(self.tail % COUNT)) };
        entry.set_addr(self.start_of(id) as u64);
        entry.set_len(BUFFER_BYTES as u32);
        entry.set_bid(id);
        self.tail = self.tail.wrapping_add(1);
        // SAFETY: `entries` is the first entry of the ring.
        unsafe { BufRingEntry::publish_tail(entries, self.tail) };
    }
}
