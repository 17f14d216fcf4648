//! The kernel's layouts for addresses and control messages, read and written as plain bytes.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};
use std::ops::Range;

use iacp_proto::wire::canonical;
use iacp_udp::in_family_of;

/// A `sockaddr_in6`, rounded up so that the control messages behind it are aligned.
pub const NAME_BYTES: usize = 32;
/// One IPV6_PKTINFO, and one UDP_GRO or UDP_SEGMENT.
pub const CONTROL_BYTES: usize = 64;
/// An `io_uring_recvmsg_out`: the lengths of name, control and payload, then flags.
const PREAMBLE_BYTES: usize = 16;
pub const PAYLOAD_AT: usize = PREAMBLE_BYTES + NAME_BYTES + CONTROL_BYTES;

const WORD: usize = size_of::<usize>();
/// A `cmsghdr`: length, level and type.
const CMSG_HEADER_BYTES: usize = WORD + 8;

/// What a multishot `recvmsg` wrote into one buffer.
#[derive(Debug, PartialEq, Eq)]
pub struct Arrival {
    pub peer: SocketAddr,
    pub local_ip: Option<IpAddr>,
    payload_bytes: usize,
    segment_bytes: usize,
}

impl Arrival {
    #[inline]
    pub fn parse(buffer: &[u8]) -> Option<Self> {
        let (head, payload) = buffer.split_first_chunk::<PAYLOAD_AT>()?;
        let peer = read_name(&head[PREAMBLE_BYTES..])?;
        let mut arrival = Self {
            peer,
            local_ip: None,
            payload_bytes: payload.len(),
            segment_bytes: payload.len(),
        };
        let control_bytes = u32::from_ne_bytes(field(head, 4)?) as usize;
        let mut control = head[PREAMBLE_BYTES + NAME_BYTES..].get(..control_bytes)?;
        while let Some(length) = field(control, 0).map(usize::from_ne_bytes) {
            let number = |at| field(control, at).map(i32::from_ne_bytes);
            let data = control.get(CMSG_HEADER_BYTES..length)?;
            match (number(WORD)?, number(WORD + 4)?) {
                (libc::SOL_UDP, libc::UDP_GRO) => {
                    arrival.segment_bytes = u32::from_ne_bytes(field(data, 0)?) as usize
                }
                (libc::IPPROTO_IP, libc::IP_PKTINFO) => {
                    arrival.local_ip = Some(field::<4>(data, 8)?.into())
                }
                (libc::IPPROTO_IPV6, libc::IPV6_PKTINFO) => {
                    arrival.local_ip = Some(Ipv6Addr::from(field::<16>(data, 0)?).to_canonical());
                }
                _ => {}
            }
            control = control.get(length.next_multiple_of(WORD)..).unwrap_or_default();
        }
        Some(arrival)
    }

    /// Where each datagram lies in the buffer. An empty datagram is still one.
    #[inline]
    pub fn datagrams(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let (end, step) = (PAYLOAD_AT + self.payload_bytes, self.segment_bytes.max(1));
        let next = move |start: &usize| Some(start + step).filter(|next| *next < end);
        std::iter::successors(Some(PAYLOAD_AT), next).map(move |start| start..end.min(start + step))
    }
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

fn read_name(name: &[u8]) -> Option<SocketAddr> {
    let port = u16::from_be_bytes(field(name, 2)?);
    match u16::from_ne_bytes(field(name, 0)?).into() {
        libc::AF_INET => Some((Ipv4Addr::from(field::<4>(name, 4)?), port).into()),
        libc::AF_INET6 => {
            let scope = u32::from_ne_bytes(field(name, 24)?);
            Some(canonical(SocketAddrV6::new(field::<16>(name, 8)?.into(), port, 0, scope).into()))
        }
        _ => None,
    }
}

/// Writes `peer` as a socket bound to `local` names it, and gives the length.
#[inline]
pub fn write_name(name: &mut [u8; NAME_BYTES], local: SocketAddr, peer: SocketAddr) -> usize {
    *name = [0; NAME_BYTES];
    name[2..4].copy_from_slice(&peer.port().to_be_bytes());
    let (family, length) = match in_family_of(local, peer.ip()) {
        IpAddr::V4(ip) => {
            name[4..8].copy_from_slice(&ip.octets());
            (libc::AF_INET, size_of::<libc::sockaddr_in>())
        }
        IpAddr::V6(ip) => {
            name[8..24].copy_from_slice(&ip.octets());
            if let SocketAddr::V6(peer) = peer {
                name[24..28].copy_from_slice(&peer.scope_id().to_ne_bytes());
            }
            (libc::AF_INET6, size_of::<libc::sockaddr_in6>())
        }
    };
    name[..2].copy_from_slice(&(family as u16).to_ne_bytes());
    length
}

/// Writes the control messages of a send, and gives their length.
pub fn write_control(
    control: &mut [u8; CONTROL_BYTES],
    source: Option<IpAddr>,
    segment_bytes: Option<u16>,
) -> usize {
    *control = [0; CONTROL_BYTES];
    let mut length = 0;
    let mut put = |level: i32, kind: i32, data_bytes: usize, at: usize, value: &[u8]| {
        let message = &mut control[length..];
        message[..WORD].copy_from_slice(&(CMSG_HEADER_BYTES + data_bytes).to_ne_bytes());
        message[WORD..][..4].copy_from_slice(&level.to_ne_bytes());
        message[WORD + 4..][..4].copy_from_slice(&kind.to_ne_bytes());
        message[CMSG_HEADER_BYTES + at..][..value.len()].copy_from_slice(value);
        length += CMSG_HEADER_BYTES + data_bytes.next_multiple_of(WORD);
    };
    match source {
        Some(IpAddr::V4(ip)) => {
            put(libc::IPPROTO_IP, libc::IP_PKTINFO, size_of::<libc::in_pktinfo>(), 4, &ip.octets())
        }
        Some(IpAddr::V6(ip)) => put(
            libc::IPPROTO_IPV6,
            libc::IPV6_PKTINFO,
            size_of::<libc::in6_pktinfo>(),
            0,
            &ip.octets(),
        ),
        None => {}
    }
    if let Some(bytes) = segment_bytes {
        put(libc::SOL_UDP, libc::UDP_SEGMENT, size_of::<u16>(), 0, &bytes.to_ne_bytes());
    }
    length
}
