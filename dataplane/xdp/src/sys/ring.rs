//! The single-producer, single-consumer rings that an AF_XDP socket shares with the kernel.
//!
//! Indices run freely and wrap. A release store of an index hands entries, and the frames that
//! they name, to the other side; an acquire load takes them over.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::atomic::Ordering;

use super::mapping::{Mapping, Word};

/// `T` is a descriptor made of plain integers.
pub(super) struct Ring<T> {
    producer: *const Word,
    consumer: *const Word,
    flags: *const Word,
    entries: *mut T,
    capacity: u32,
    _mapping: Mapping,
}

// SAFETY: the pointers lead into the mapping, which moves with the ring.
unsafe impl<T: Send> Send for Ring<T> {}

impl<T> Ring<T> {
    pub(super) fn map(
        socket: BorrowedFd<'_>,
        page_offset: u64,
        layout: &libc::xdp_ring_offset,
        capacity: u32,
    ) -> io::Result<Self> {
        assert!(capacity.is_power_of_two());
        let bytes = layout.desc as usize + capacity as usize * size_of::<T>();
        let mapping = Mapping::shared(socket, page_offset, bytes)?;
        Ok(Self {
            producer: mapping.array_at(layout.producer as usize, 1),
            consumer: mapping.array_at(layout.consumer as usize, 1),
            flags: mapping.array_at(layout.flags as usize, 1),
            entries: mapping.array_at(layout.desc as usize, capacity as usize),
            capacity,
            _mapping: mapping,
        })
    }

    fn producer(&self) -> &Word {
        // SAFETY: `map` checked the pointer, and both sides access the word atomically.
        unsafe { &*self.producer }
    }

    fn consumer(&self) -> &Word {
        // SAFETY: as in `producer`.
        unsafe { &*self.consumer }
    }

    fn flags(&self) -> &Word {
        // SAFETY: as in `producer`.
        unsafe { &*self.flags }
    }

    fn entry(&self, index: u32) -> *mut T {
        self.entries.wrapping_add((index & (self.capacity - 1)) as usize)
    }
}

/// A ring that we write: fill or transmit.
pub(super) struct Producer<T> {
    ring: Ring<T>,
    head: u32,
}

impl<T> Producer<T> {
    pub(super) fn new(ring: Ring<T>) -> Self {
        Self { ring, head: 0 }
    }

    /// # Safety
    ///
    /// The entry must name a frame that is ours and unreferenced, out of a set of frames no
    /// larger than the ring. The kernel has then finished with the slot that is overwritten.
    pub(super) unsafe fn push(&mut self, entry: T) {
        // SAFETY: the slot is within the mapping, and the caller vouches that it is free.
        unsafe { self.ring.entry(self.head).write(entry) };
        self.head = self.head.wrapping_add(1);
    }

    pub(super) fn publish(&mut self) {
        self.ring.producer().store(self.head, Ordering::Release);
    }

    /// Entries, published or not, that the kernel has yet to take.
    pub(super) fn backlog(&self) -> u32 {
        self.head.wrapping_sub(self.ring.consumer().load(Ordering::Acquire))
    }

    pub(super) fn needs_wakeup(&self) -> bool {
        self.ring.flags().load(Ordering::Relaxed) & libc::XDP_RING_NEED_WAKEUP != 0
    }
}

/// A ring that we read: receive or completion.
pub(super) struct Consumer<T> {
    ring: Ring<T>,
    tail: u32,
    /// Entries from `tail` on that the kernel is known to have published.
    ready: u32,
}

impl<T: Copy> Consumer<T> {
    pub(super) fn new(ring: Ring<T>) -> Self {
        Self { ring, tail: 0, ready: 0 }
    }

    /// Returns how many entries can be read.
    pub(super) fn refresh(&mut self) -> u32 {
        self.ready = self.ring.producer().load(Ordering::Acquire).wrapping_sub(self.tail);
        self.ready
    }

    pub(super) fn peek(&self, position: u32) -> T {
        assert!(position < self.ready);
        // SAFETY: the kernel has published this slot, and leaves it alone until it is released.
        unsafe { self.ring.entry(self.tail.wrapping_add(position)).read() }
    }

    pub(super) fn release(&mut self, count: u32) {
        assert!(count <= self.ready);
        self.ready -= count;
        self.tail = self.tail.wrapping_add(count);
        self.ring.consumer().store(self.tail, Ordering::Release);
    }
}
