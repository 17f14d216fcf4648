//! The kernel boundary. All of the crate's `unsafe` is below this module, and what it exports is
//! sound to call in any order.

pub(crate) mod bpf;
mod device;
mod mapping;
mod ring;
mod rx_frames;
mod tx_frames;
mod xsk;

use std::io;

pub(crate) use device::Device;
pub(crate) use rx_frames::{Lease, RxFrames};
pub(crate) use tx_frames::TxFrames;
pub(crate) use xsk::{CHUNK_BYTES, MAX_RX_FRAME_BYTES, Xsk, XskFd};

/// Turns a system call's negative result into its errno.
fn check<T: Default + PartialOrd>(result: T) -> io::Result<T> {
    if result < T::default() { Err(io::Error::last_os_error()) } else { Ok(result) }
}
