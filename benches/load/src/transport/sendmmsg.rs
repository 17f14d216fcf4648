//! `sendmmsg` with a source address for each datagram. The safe wrappers in `nix` share one set
//! of control messages across a whole batch.
#![allow(unsafe_code)]

use std::io::{self, IoSlice};
use std::mem;
use std::net::{Ipv4Addr, SocketAddrV4, UdpSocket};
use std::os::fd::AsRawFd;

use socket2::SockAddr;

use super::BATCH;

/// An `IP_PKTINFO` control message.
#[repr(C)]
struct SourceAddress {
    header: libc::cmsghdr,
    info: libc::in_pktinfo,
}

// SAFETY: `CMSG_LEN` only does arithmetic.
const DATA_OFFSET: usize = unsafe { libc::CMSG_LEN(0) } as usize;
const _: () = assert!(mem::offset_of!(SourceAddress, info) == DATA_OFFSET);

/// Sends up to [`BATCH`] of the datagrams, each from its own address, and returns how many went.
pub(super) fn send_from<'a>(
    socket: &UdpSocket,
    destination: SocketAddrV4,
    datagrams: impl Iterator<Item = (Ipv4Addr, &'a [u8])>,
) -> io::Result<usize> {
    let destination = SockAddr::from(destination);
    let mut payloads = [IoSlice::new(&[]); BATCH];
    // SAFETY: these C structs hold only integers and raw pointers, for which zero is valid.
    let (mut headers, mut controls): ([libc::mmsghdr; BATCH], [SourceAddress; BATCH]) =
        unsafe { mem::zeroed() };

    let mut count = 0;
    let slots = headers.iter_mut().zip(&mut controls).zip(&mut payloads);
    for (((header, control), payload), (source, bytes)) in slots.zip(datagrams) {
        *payload = IoSlice::new(bytes);
        control.header.cmsg_len = (DATA_OFFSET + size_of::<libc::in_pktinfo>()) as _;
        control.header.cmsg_level = libc::IPPROTO_IP;
        control.header.cmsg_type = libc::IP_PKTINFO;
        control.info.ipi_spec_dst.s_addr = source.to_bits().to_be();
        let message = &mut header.msg_hdr;
        message.msg_name = destination.as_ptr().cast_mut().cast();
        message.msg_namelen = destination.len();
        message.msg_iov = std::ptr::from_mut(payload).cast();
        message.msg_iovlen = 1;
        message.msg_control = std::ptr::from_mut(control).cast();
        message.msg_controllen = size_of::<SourceAddress>() as _;
        count += 1;
    }

    // SAFETY: the first `count` headers point at `destination`, `payloads` (`IoSlice` has the
    // layout of `iovec`) and `controls`, with their true lengths, and all outlive the call. The
    // kernel writes only to `msg_len` in `headers`.
    let sent = unsafe { libc::sendmmsg(socket.as_raw_fd(), headers.as_mut_ptr(), count, 0) };
    usize::try_from(sent).map_err(|_| io::Error::last_os_error())
}
