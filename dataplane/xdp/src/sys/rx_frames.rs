//! Ownership of the receive frames.
//!
//! Each frame circles from the fill ring through the kernel to the receive ring. It is ours only
//! while its descriptor sits there, and only a [`Lease`] reaches its bytes.

#![allow(unsafe_code)]

use std::ops::Range;
use std::slice;
use std::sync::Arc;

use super::ring::{Consumer, Producer};
use super::{CHUNK_BYTES, Xsk};

pub(crate) struct RxFrames {
    xsk: Arc<Xsk>,
    fill: Producer<u64>,
    received: Consumer<libc::xdp_desc>,
}

impl RxFrames {
    /// # Safety
    ///
    /// The rings must be unused, belong to `xsk`, and each have room for all of `chunks`, which
    /// nothing else may use.
    pub(super) unsafe fn new(
        xsk: Arc<Xsk>,
        mut fill: Producer<u64>,
        received: Consumer<libc::xdp_desc>,
        chunks: Range<u32>,
    ) -> Self {
        for chunk in chunks {
            // SAFETY: the caller gave us the chunk, and it is pushed once.
            unsafe { fill.push(u64::from(chunk) * CHUNK_BYTES as u64) };
        }
        fill.publish();
        Self { xsk, fill, received }
    }

    pub(crate) fn xsk(&self) -> &Xsk {
        &self.xsk
    }

    #[inline]
    pub(crate) fn lease(&mut self, limit: u32) -> Lease<'_> {
        let ready = self.received.refresh();
        if ready == 0 && self.fill.needs_wakeup() {
            // This fails only if the link is down or gone, and then there is nothing to receive.
            let _ = self.xsk.wake_rx();
        }
        Lease { owner: self, count: ready.min(limit) }
    }
}

/// The oldest received frames. Dropping the lease returns them to the kernel.
pub(crate) struct Lease<'rx> {
    owner: &'rx mut RxFrames,
    count: u32,
}

impl Lease<'_> {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.count as usize
    }

    #[inline]
    pub(crate) fn frames(&mut self) -> impl ExactSizeIterator<Item = &mut [u8]> {
        let owner = &*self.owner;
        (0..self.count).map(move |position| {
            let descriptor = owner.received.peek(position);
            let length = descriptor.len as usize;
            let start = owner.xsk.umem.array_at(descriptor.addr as usize, length);
            // SAFETY: the range is within the UMEM. Each descriptor names a different chunk, which
            // the kernel leaves alone until `drop`; the slices borrow `self` mutably till then.
            unsafe { slice::from_raw_parts_mut(start, length) }
        })
    }
}

impl Drop for Lease<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.count == 0 {
            return;
        }
        let RxFrames { fill, received, .. } = self.owner;
        for position in 0..self.count {
            let chunk_start = received.peek(position).addr & !(CHUNK_BYTES as u64 - 1);
            // SAFETY: the frame is ours, no slice of it outlives the lease, and releasing its
            // descriptor below keeps it from being returned twice.
            unsafe { fill.push(chunk_start) };
        }
        received.release(self.count);
        fill.publish();
    }
}
