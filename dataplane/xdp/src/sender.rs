//! The sending half of a socket.

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{Ordering, fence};

use crate::frame::{self, SendError};
use crate::route::Route;
use crate::sys::{CHUNK_BYTES, TxFrames};

/// How many frames one system call sends in copy mode, unless the kernel lets us raise it.
const DEFAULT_TX_BUDGET: u32 = 32;

/// Queues datagrams and hands them to the kernel in batches.
pub struct Sender {
    frames: TxFrames,
    mtu: u16,
    frames_per_wakeup: u32,
}

/// What a flush left undone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flushed {
    /// Frames that the kernel has yet to take. Flush again soon; do not sleep for long on them.
    pub pending: u32,
    /// Frames that the device discarded, because its queue was full or it had no carrier.
    pub dropped: u32,
}

impl Sender {
    pub(crate) fn new(frames: TxFrames, frame_count: u32, mtu: u32) -> Self {
        // Both settings only let copy mode send more per system call, so failure is harmless.
        let is_budget_raised = frames.xsk().set_tx_budget(frame_count).is_ok();
        let _ = frames.xsk().set_send_buffer(frame_count * CHUNK_BYTES as u32);
        let frames_per_wakeup = if is_budget_raised { frame_count } else { DEFAULT_TX_BUDGET };
        Self { frames, mtu: mtu.try_into().unwrap_or(u16::MAX), frames_per_wakeup }
    }

    /// Copies `payload` into a frame from `local` to `peer`, which leaves at the next
    /// [`flush`](Self::flush). It never blocks and makes no system call.
    #[inline]
    pub fn send(
        &mut self,
        route: &Route,
        local: SocketAddr,
        peer: SocketAddr,
        payload: &[u8],
    ) -> Result<(), SendError> {
        self.frames.queue(|buffer| frame::emit(buffer, self.mtu, route, local, peer, payload))
    }

    /// How many datagrams can be queued right now.
    pub fn free_frames(&mut self) -> usize {
        self.frames.reclaim()
    }

    /// Starts sending what is queued; with nothing queued it costs one load.
    ///
    /// It fails if the interface is down (`ENETDOWN`; the frames stay queued) or gone (`ENXIO`).
    pub fn flush(&mut self) -> io::Result<Flushed> {
        let backlog = self.frames.backlog();
        if backlog == 0 {
            return Ok(Flushed::default());
        }
        self.frames.publish();
        // A driver going to sleep must see the new frames, or else we must see its flag.
        fence(Ordering::SeqCst);
        let dropped = if self.frames.needs_wakeup() { self.wake(backlog)? } else { 0 };
        self.frames.reclaim();
        Ok(Flushed { pending: self.frames.backlog(), dropped })
    }

    /// Returns how many frames the device dropped.
    fn wake(&self, backlog: u32) -> io::Result<u32> {
        let mut budgets_left = backlog.div_ceil(self.frames_per_wakeup);
        let mut dropped = 0;
        while budgets_left > 0 && dropped < backlog {
            let Err(error) = self.frames.xsk().wake_tx() else { break };
            match error.raw_os_error() {
                // A spent budget looks like a congested device, so the retries must be counted.
                Some(libc::EAGAIN) => budgets_left -= 1,
                // Copy mode stops at each frame that the device discards.
                Some(libc::EBUSY) => dropped += 1,
                Some(libc::ENOBUFS | libc::ENOMEM | libc::EINTR) => break,
                _ => return Err(error),
            }
        }
        Ok(dropped)
    }
}
