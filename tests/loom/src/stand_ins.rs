//! What the product's files get in place of `std`'s atomics, their allocator, their collector, the
//! kernel's memory and the protocol's keys.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::Mutex;

use loom::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};

pub mod atomic {
    pub use loom::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, Ordering, fence};

    pub const fn sized(_real: usize, in_a_model: usize) -> usize {
        in_a_model
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key(pub [u8; 32]);

pub struct Eid(pub [u8; 32]);

pub mod wire {
    pub struct Hint(pub u32);

    impl Hint {
        pub const PER_PAGE: usize = 2;

        pub fn of(key: &super::Key) -> Self {
            Self(key.0[0].into())
        }
    }
}

pub struct MiMalloc;

// SAFETY: all memory is the system allocator's. The table asks for zeroes only to get null slots.
unsafe impl GlobalAlloc for MiMalloc {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    /// Loom must see each slot made, and then reports any load that is not ordered after that.
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as in `alloc`, and each slot lies within the new memory.
        unsafe {
            let slots = System.alloc(layout).cast::<AtomicPtr<u8>>();
            for at in 0..layout.size() / size_of::<AtomicPtr<u8>>() {
                slots.add(at).write(AtomicPtr::default());
            }
            slots.cast()
        }
    }

    /// Spoils the memory, so that a reader who still has it sees nonsense.
    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: the caller gives up this whole allocation.
        unsafe {
            (0..layout.size()).for_each(|at| start.add(at).write_volatile(0xdd));
            System.dealloc(start, layout);
        }
    }
}

type Retired = Box<dyn FnOnce(&Collector)>;

/// Frees what has been retired as soon as no guard is left.
pub struct Collector {
    guards: AtomicUsize,
    retired: Mutex<Vec<Retired>>,
}

pub struct LocalGuard<'a>(&'a Collector);

pub trait Guard {
    fn protect<T>(&self, pointer: &AtomicPtr<T>, order: Ordering) -> *mut T {
        pointer.load(order)
    }

    fn flush(&self) {}

    /// # Safety
    /// No later guard can reach `pointer`, and `free` suits it.
    unsafe fn defer_retire<T: 'static>(&self, pointer: *mut T, free: unsafe fn(*mut T, &Collector));
}

impl Collector {
    pub(crate) fn new() -> Self {
        Self { guards: AtomicUsize::new(0), retired: Mutex::default() }
    }

    pub fn batch_size(self, _: usize) -> Self {
        self
    }

    pub fn enter(&self) -> LocalGuard<'_> {
        self.guards.fetch_add(1, Ordering::Acquire);
        LocalGuard(self)
    }
}

impl Guard for LocalGuard<'_> {
    unsafe fn defer_retire<T: 'static>(
        &self,
        pointer: *mut T,
        free: unsafe fn(*mut T, &Collector),
    ) {
        // SAFETY: it runs once, when every guard that could reach the pointer has gone.
        let retired = Box::new(move |collector: &Collector| unsafe { free(pointer, collector) });
        self.0.retired.lock().unwrap().push(retired);
    }
}

impl Drop for LocalGuard<'_> {
    fn drop(&mut self) {
        if !std::thread::panicking() && self.0.guards.fetch_sub(1, Ordering::AcqRel) == 1 {
            self.0.retired.lock().unwrap().drain(..).for_each(|free| free(self.0));
        }
    }
}

pub mod mapping {
    use std::os::fd::BorrowedFd;
    use std::{io, ptr};

    pub use loom::sync::atomic::AtomicU32 as Word;

    pub struct Mapping(*mut u8);

    impl Mapping {
        /// Two mappings share memory by giving its address as their offset.
        pub fn shared(_: BorrowedFd<'_>, offset: u64, _bytes: usize) -> io::Result<Self> {
            Ok(Self(ptr::with_exposed_provenance_mut(offset as usize)))
        }

        pub fn array_at<T>(&self, offset: usize, _count: usize) -> *mut T {
            self.0.wrapping_add(offset).cast()
        }
    }
}
