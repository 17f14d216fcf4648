//! Ownership of the transmit frames.
//!
//! A frame is either on the free list, and ours, or on its way from the transmit ring through the
//! kernel to the completion ring.

#![allow(unsafe_code)]

use std::ops::Range;
use std::slice;
use std::sync::Arc;

use super::ring::{Consumer, Producer};
use super::{CHUNK_BYTES, Xsk};
use crate::frame::SendError;

pub(crate) struct TxFrames {
    xsk: Arc<Xsk>,
    queued: Producer<libc::xdp_desc>,
    completed: Consumer<u64>,
    /// UMEM offsets. A stack, so that the next frame is the likeliest to be in cache.
    free: Vec<u64>,
}

impl TxFrames {
    /// # Safety
    ///
    /// The rings must be unused, belong to `xsk`, and each have room for all of `chunks`, which
    /// nothing else may use.
    pub(super) unsafe fn new(
        xsk: Arc<Xsk>,
        queued: Producer<libc::xdp_desc>,
        completed: Consumer<u64>,
        chunks: Range<u32>,
    ) -> Self {
        let free = chunks.map(|chunk| u64::from(chunk) * CHUNK_BYTES as u64).collect();
        Self { xsk, queued, completed, free }
    }

    pub(crate) fn xsk(&self) -> &Xsk {
        &self.xsk
    }

    /// Lends a free frame to `write`, and queues as many bytes of it as that returns.
    #[inline]
    pub(crate) fn queue(
        &mut self,
        write: impl FnOnce(&mut [u8]) -> Result<usize, SendError>,
    ) -> Result<(), SendError> {
        if self.free.is_empty() {
            self.reclaim();
        }
        let &addr = self.free.last().ok_or(SendError::Full)?;
        let start = self.xsk.umem.array_at(addr as usize, CHUNK_BYTES);
        // SAFETY: the chunk is within the UMEM and free, and the slice cannot outlive the call.
        let length = write(unsafe { slice::from_raw_parts_mut(start, CHUNK_BYTES) })?;
        assert!(length <= CHUNK_BYTES);
        self.free.pop();
        // SAFETY: the frame was ours, and has just left the free list.
        unsafe { self.queued.push(libc::xdp_desc { addr, len: length as u32, options: 0 }) };
        Ok(())
    }

    /// Takes back the frames that the kernel has finished with, and returns how many are free.
    pub(crate) fn reclaim(&mut self) -> usize {
        let count = self.completed.refresh();
        if count > 0 {
            self.free.extend((0..count).map(|position| self.completed.peek(position)));
            self.completed.release(count);
        }
        self.free.len()
    }

    pub(crate) fn publish(&mut self) {
        self.queued.publish();
    }

    #[inline]
    pub(crate) fn backlog(&self) -> u32 {
        self.queued.backlog()
    }

    pub(crate) fn needs_wakeup(&self) -> bool {
        self.queued.needs_wakeup()
    }
}
