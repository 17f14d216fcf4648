//! The receiving half of a socket.

use std::os::fd::{AsFd, BorrowedFd};

use crate::frame::{self, Datagram, FrameError, PartialChecksums};
use crate::program::Program;
use crate::sys::{Lease, RxFrames};

/// Takes datagrams from one queue. Its descriptor polls readable while some are waiting.
///
/// When every receive frame is in use, the kernel drops new arrivals and counts them in
/// [`Socket::kernel_drops`](crate::Socket::kernel_drops).
pub struct Receiver {
    frames: RxFrames,
    partial_checksums: PartialChecksums,
    _keep_attached: Program,
}

impl Receiver {
    pub(crate) fn new(frames: RxFrames, program: &Program) -> Self {
        let partial_checksums = match program.interface().driver.as_str() {
            "veth" => PartialChecksums::Accept,
            _ => PartialChecksums::Refuse,
        };
        Self { frames, partial_checksums, _keep_attached: program.clone() }
    }

    /// Takes up to `limit` waiting frames, without blocking. It makes a system call only if there
    /// are none and the driver has asked to be woken.
    #[inline]
    pub fn receive(&mut self, limit: usize) -> Batch<'_> {
        let lease = self.frames.lease(limit.try_into().unwrap_or(u32::MAX));
        Batch { lease, partial_checksums: self.partial_checksums }
    }
}

impl AsFd for Receiver {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.frames.xsk().as_fd()
    }
}

/// Received frames. All of them, read or not, return to the kernel when the batch is dropped.
pub struct Batch<'rx> {
    lease: Lease<'rx>,
    partial_checksums: PartialChecksums,
}

impl Batch<'_> {
    #[inline]
    pub fn len(&self) -> usize {
        self.lease.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Validates the frames in order of arrival. The datagrams may all be held at once.
    #[inline]
    pub fn datagrams(&mut self) -> impl ExactSizeIterator<Item = Result<Datagram<'_>, FrameError>> {
        let partial_checksums = self.partial_checksums;
        self.lease.frames().map(move |bytes| frame::parse(bytes, partial_checksums))
    }
}
