//! The system calls of an AF_XDP socket.

#![allow(unsafe_code)]

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::Arc;
use std::{io, mem, ptr};

use super::mapping::Mapping;
use super::ring::{Consumer, Producer, Ring};
use super::{RxFrames, TxFrames, check};

/// The memory that each frame gets: the least that the kernel allows.
pub(crate) const CHUNK_BYTES: usize = 2048;
/// The kernel keeps `XDP_PACKET_HEADROOM` at the start of each receive chunk.
pub(crate) const MAX_RX_FRAME_BYTES: usize = CHUNK_BYTES - 256;

/// Since Linux 6.17.
const XDP_MAX_TX_SKB_BUDGET: i32 = 9;

/// A socket that has no memory yet.
pub(crate) struct XskFd(OwnedFd);

impl XskFd {
    pub(crate) fn open() -> io::Result<Self> {
        let kind = libc::SOCK_RAW | libc::SOCK_CLOEXEC;
        // SAFETY: the call takes no pointer.
        let fd = check(unsafe { libc::socket(libc::AF_XDP, kind, 0) })?;
        // SAFETY: the descriptor is new, so nothing else owns it.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(fd) }))
    }

    /// Registers a UMEM and creates the rings. The two directions get disjoint chunks, so a flood
    /// of requests cannot starve replies, and each ring can hold every frame of its direction.
    pub(crate) fn into_frames(
        self,
        rx_frames: u32,
        tx_frames: u32,
    ) -> io::Result<(Arc<Xsk>, RxFrames, TxFrames)> {
        let bytes = (rx_frames as usize + tx_frames as usize) * CHUNK_BYTES;
        let xsk = Arc::new(Xsk { fd: self.0, umem: Mapping::anonymous(bytes)? });
        let umem = libc::xdp_umem_reg {
            addr: xsk.umem.array_at::<u8>(0, bytes).expose_provenance() as u64,
            len: bytes as u64,
            chunk_size: CHUNK_BYTES as u32,
            headroom: 0,
            flags: 0,
            tx_metadata_len: 0,
        };
        xsk.set(libc::SOL_XDP, libc::XDP_UMEM_REG, umem)?;
        xsk.set(libc::SOL_XDP, libc::XDP_UMEM_FILL_RING, rx_frames)?;
        xsk.set(libc::SOL_XDP, libc::XDP_RX_RING, rx_frames)?;
        xsk.set(libc::SOL_XDP, libc::XDP_TX_RING, tx_frames)?;
        xsk.set(libc::SOL_XDP, libc::XDP_UMEM_COMPLETION_RING, tx_frames)?;

        // SAFETY: the structure holds only integers.
        let layout: libc::xdp_mmap_offsets = unsafe { xsk.get(libc::XDP_MMAP_OFFSETS)? };
        let fd = xsk.as_fd();
        let fill = Ring::map(fd, libc::XDP_UMEM_PGOFF_FILL_RING, &layout.fr, rx_frames)?;
        let received = Ring::map(fd, libc::XDP_PGOFF_RX_RING as u64, &layout.rx, rx_frames)?;
        let queued = Ring::map(fd, libc::XDP_PGOFF_TX_RING as u64, &layout.tx, tx_frames)?;
        let done = Ring::map(fd, libc::XDP_UMEM_PGOFF_COMPLETION_RING, &layout.cr, tx_frames)?;

        let (rx_chunks, tx_chunks) = (0..rx_frames, rx_frames..rx_frames + tx_frames);
        // SAFETY: the rings are new and belong to `xsk`; the two ranges are disjoint, and each is
        // as long as its rings.
        let (rx, tx) = unsafe {
            (
                RxFrames::new(xsk.clone(), Producer::new(fill), Consumer::new(received), rx_chunks),
                TxFrames::new(xsk.clone(), Producer::new(queued), Consumer::new(done), tx_chunks),
            )
        };
        Ok((xsk, rx, tx))
    }
}

/// A socket and its UMEM.
pub(crate) struct Xsk {
    fd: OwnedFd,
    pub(super) umem: Mapping,
}

impl Xsk {
    pub(crate) fn bind(&self, interface_index: u32, queue: u32, flags: u16) -> io::Result<()> {
        let address = libc::sockaddr_xdp {
            sxdp_family: libc::AF_XDP as u16,
            sxdp_flags: flags,
            sxdp_ifindex: interface_index,
            sxdp_queue_id: queue,
            sxdp_shared_umem_fd: 0,
        };
        let length = size_of_val(&address) as libc::socklen_t;
        // SAFETY: the pointer and length describe `address`.
        check(unsafe { libc::bind(self.fd.as_raw_fd(), (&raw const address).cast(), length) })?;
        Ok(())
    }

    pub(crate) fn is_zero_copy(&self) -> io::Result<bool> {
        // SAFETY: the structure holds only integers.
        let options: libc::xdp_options = unsafe { self.get(libc::XDP_OPTIONS)? };
        Ok(options.flags & libc::XDP_OPTIONS_ZEROCOPY != 0)
    }

    pub(crate) fn statistics(&self) -> io::Result<libc::xdp_statistics> {
        // SAFETY: the structure holds only integers.
        unsafe { self.get(libc::XDP_STATISTICS) }
    }

    /// Sets how many frames one `wake_tx` may send in copy mode.
    pub(crate) fn set_tx_budget(&self, frames: u32) -> io::Result<()> {
        self.set(libc::SOL_XDP, XDP_MAX_TX_SKB_BUDGET, frames)
    }

    /// Goes past `net.core.wmem_max` if the process may.
    pub(crate) fn set_send_buffer(&self, bytes: u32) -> io::Result<()> {
        self.set(libc::SOL_SOCKET, libc::SO_SNDBUFFORCE, bytes)
            .or_else(|_| self.set(libc::SOL_SOCKET, libc::SO_SNDBUF, bytes))
    }

    pub(crate) fn wake_tx(&self) -> io::Result<()> {
        // SAFETY: the buffer is empty, so the kernel reads nothing through the pointer.
        check(unsafe { libc::send(self.fd.as_raw_fd(), ptr::null(), 0, libc::MSG_DONTWAIT) })?;
        Ok(())
    }

    pub(crate) fn wake_rx(&self) -> io::Result<()> {
        // SAFETY: the buffer is empty, so the kernel writes nothing through the pointer.
        check(unsafe { libc::recv(self.fd.as_raw_fd(), ptr::null_mut(), 0, libc::MSG_DONTWAIT) })?;
        Ok(())
    }

    fn set<T>(&self, level: i32, option: i32, value: T) -> io::Result<()> {
        let (fd, length) = (self.fd.as_raw_fd(), size_of::<T>() as libc::socklen_t);
        // SAFETY: the pointer and length describe `value`. The only address passed this way is
        // that of `self.umem`, whose pages the kernel pins for as long as it uses them.
        check(unsafe { libc::setsockopt(fd, level, option, (&raw const value).cast(), length) })?;
        Ok(())
    }

    /// # Safety
    ///
    /// Every bit pattern must be a valid `T`.
    unsafe fn get<T>(&self, option: i32) -> io::Result<T> {
        let (fd, mut length) = (self.fd.as_raw_fd(), size_of::<T>() as libc::socklen_t);
        // SAFETY: any bits make a `T`, and the kernel writes at most `length` bytes of `value`.
        unsafe {
            let mut value: T = mem::zeroed();
            let target = (&raw mut value).cast();
            check(libc::getsockopt(fd, libc::SOL_XDP, option, target, &mut length))?;
            Ok(value)
        }
    }
}

impl AsFd for Xsk {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
