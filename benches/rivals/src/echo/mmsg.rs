//! The echo on `recvmmsg` and `sendmmsg`: two system calls a batch, and no copy of its own.
#![allow(unsafe_code)]

use std::net::UdpSocket;
use std::os::fd::AsRawFd;
use std::{io, mem, ptr};

use super::{BATCH, BODY_BYTE, REPLY_BYTES};

/// Spares the kernel from drawing an IP id for every reply.
pub(super) fn forbid_fragmentation(socket: &UdpSocket) -> io::Result<()> {
    let mode = libc::IP_PMTUDISC_DO;
    let (value, length) = (ptr::from_ref(&mode).cast(), size_of_val(&mode) as libc::socklen_t);
    // SAFETY: `value` points at `length` readable bytes for the whole call.
    let result = unsafe {
        libc::setsockopt(socket.as_raw_fd(), libc::IPPROTO_IP, libc::IP_MTU_DISCOVER, value, length)
    };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// The socket must be IPv4, so that the kernel leaves each address length as it is.
pub(super) fn serve(socket: &UdpSocket) -> io::Result<()> {
    let mut buffers = vec![[BODY_BYTE; REPLY_BYTES]; BATCH];
    // SAFETY: these C structs hold only integers and raw pointers, for which zero is valid.
    let (mut headers, mut slots): (
        [libc::mmsghdr; BATCH],
        [(libc::sockaddr_in, libc::iovec); BATCH],
    ) = unsafe { mem::zeroed() };
    for ((header, (address, slice)), buffer) in headers.iter_mut().zip(&mut slots).zip(&mut buffers)
    {
        *slice = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: REPLY_BYTES };
        header.msg_hdr.msg_name = ptr::from_mut(address).cast();
        header.msg_hdr.msg_namelen = size_of::<libc::sockaddr_in>() as _;
        header.msg_hdr.msg_iov = slice;
        header.msg_hdr.msg_iovlen = 1;
    }

    let (fd, headers) = (socket.as_raw_fd(), headers.as_mut_ptr());
    loop {
        // SAFETY: each of the `BATCH` headers points at its own address and buffer, with their
        // true lengths. Those live to the end of this function and nothing else touches them.
        let received = unsafe {
            libc::recvmmsg(fd, headers, BATCH as _, libc::MSG_WAITFORONE as _, ptr::null_mut())
        };
        // SAFETY: as above, and `received` is at most `BATCH`.
        if received < 0 || unsafe { libc::sendmmsg(fd, headers, received as _, 0) } < 0 {
            let error = io::Error::last_os_error();
            if error.kind() != io::ErrorKind::Interrupted {
                return Err(error);
            }
        }
    }
}
