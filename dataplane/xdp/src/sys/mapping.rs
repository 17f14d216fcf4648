//! Memory shared with the kernel, unmapped on drop.

#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::{io, ptr};

/// What both sides access atomically. `tests/loom` compiles the rings over loom's instead.
pub(super) type Word = std::sync::atomic::AtomicU32;

pub(super) struct Mapping {
    start: *mut u8,
    bytes: usize,
}

// SAFETY: a mapping belongs to no thread, and only hands out raw pointers.
unsafe impl Send for Mapping {}
// SAFETY: as above; whoever dereferences those pointers answers for exclusive access.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Zeroed private memory, on huge pages if the kernel has some to spare.
    pub(super) fn anonymous(bytes: usize) -> io::Result<Self> {
        let mapping = Self::new(bytes, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1, 0)?;
        // SAFETY: the range is ours, and this advice leaves its contents alone.
        unsafe { libc::madvise(mapping.start.cast(), bytes, libc::MADV_HUGEPAGE) };
        Ok(mapping)
    }

    pub(super) fn shared(fd: BorrowedFd<'_>, offset: u64, bytes: usize) -> io::Result<Self> {
        let offset =
            offset.try_into().map_err(|_| io::Error::from_raw_os_error(libc::EOVERFLOW))?;
        Self::new(bytes, libc::MAP_SHARED | libc::MAP_POPULATE, fd.as_raw_fd(), offset)
    }

    fn new(bytes: usize, flags: i32, fd: RawFd, offset: libc::off_t) -> io::Result<Self> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the kernel picks the address, so no existing memory is replaced.
        let start = unsafe { libc::mmap(ptr::null_mut(), bytes, access, flags, fd, offset) };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        Ok(Self { start: start.cast(), bytes })
    }

    /// Points at `count` values of `T`. Panics unless they are aligned and within the mapping.
    #[inline]
    pub(super) fn array_at<T>(&self, offset: usize, count: usize) -> *mut T {
        assert!(offset <= self.bytes && count <= (self.bytes - offset) / size_of::<T>());
        assert!(offset.is_multiple_of(align_of::<T>()));
        self.start.wrapping_add(offset).cast()
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range came from `mmap`, and every user of its pointers keeps `self` alive.
        unsafe { libc::munmap(self.start.cast(), self.bytes) };
    }
}
