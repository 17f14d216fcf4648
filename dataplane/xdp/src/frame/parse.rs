//! From a received frame to a validated datagram.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use super::layout::{ethernet, ipv4, ipv6, udp};
use crate::checksum::Sum;
use crate::route::{MacAddr, Route, VlanTag};

/// A received datagram whose lengths, addresses and checksums have been checked.
#[derive(Debug, PartialEq, Eq)]
pub struct Datagram<'frame> {
    /// A link-local address carries no scope id: `route` says where the peer is.
    pub peer: SocketAddr,
    /// The address that the peer wrote to, and so expects replies from.
    pub local: SocketAddr,
    pub route: Route,
    /// Mutable, so that it can be decrypted in place.
    pub payload: &'frame mut [u8],
}

/// Why a received frame was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum FrameError {
    #[error("the frame is shorter than its headers claim")]
    Truncated,
    #[error("not plain UDP: another protocol, a fragment, IP options or a third VLAN tag")]
    Unsupported,
    #[error("wrong IPv4 header checksum")]
    IpChecksum,
    #[error("wrong UDP checksum")]
    UdpChecksum,
    /// The kernel would drop or never answer these, and callers may trust loopback peers.
    #[error("a loopback, unspecified, mapped or group address, or source port zero")]
    Martian,
}

/// How to treat a UDP checksum that covers only the pseudo-header, as left by a sender that
/// counts on checksum offload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PartialChecksums {
    Refuse,
    /// For virtual links, where no wire can have damaged the payload.
    Accept,
}

/// Validates an Ethernet frame and borrows its UDP payload.
#[inline]
pub fn parse(frame: &mut [u8], partial: PartialChecksums) -> Result<Datagram<'_>, FrameError> {
    let (route, ether_type, packet) = parse_ethernet(frame)?;
    let packet = match ether_type {
        ethernet::IPV4 => parse_ipv4(packet)?,
        ethernet::IPV6 => parse_ipv6(packet)?,
        _ => return Err(FrameError::Unsupported),
    };

    let (header, rest) = take::<{ udp::HEADER_BYTES }>(packet.body)?;
    let length = word(header, udp::LENGTH);
    let payload = body(rest, length, udp::HEADER_BYTES)?;
    let pseudo_header = udp::pseudo_header(packet.addresses, length);
    let is_intact = match word(header, udp::CHECKSUM) {
        // Zero means "not computed", which only IPv4 allows.
        0 => packet.source.is_ipv4(),
        sum if partial == PartialChecksums::Accept && sum == pseudo_header.fold() => true,
        _ => (pseudo_header + Sum::of_short(header) + Sum::of(payload)).verifies(),
    };
    if !is_intact {
        return Err(FrameError::UdpChecksum);
    }

    let peer = SocketAddr::new(packet.source, word(header, udp::SOURCE_PORT));
    let local = SocketAddr::new(packet.destination, word(header, udp::DESTINATION_PORT));
    let is_unanswerable = route.peer_mac.is_group() || peer.port() == 0;
    if is_unanswerable || is_martian(peer.ip()) || is_martian(local.ip()) {
        return Err(FrameError::Martian);
    }
    Ok(Datagram { peer, local, route, payload })
}

struct IpPacket<'frame> {
    source: IpAddr,
    destination: IpAddr,
    addresses: Sum,
    body: &'frame mut [u8],
}

#[inline]
fn parse_ethernet(frame: &mut [u8]) -> Result<(Route, u16, &mut [u8]), FrameError> {
    let (header, mut rest) = take::<{ ethernet::HEADER_BYTES }>(frame)?;
    let mut route = Route::untagged(
        MacAddr(field(header, ethernet::DESTINATION)),
        MacAddr(field(header, ethernet::SOURCE)),
    );
    let mut ether_type = word(header, ethernet::ETHER_TYPE);
    for slot in &mut route.vlan_tags {
        let tag = match ether_type {
            ethernet::CUSTOMER_TAG => VlanTag::Customer,
            ethernet::SERVICE_TAG => VlanTag::Service,
            _ => break,
        };
        let (control_and_type, after) = take::<{ ethernet::TAG_BYTES }>(rest)?;
        *slot = Some(tag(word(control_and_type, 0)));
        ether_type = word(control_and_type, 2);
        rest = after;
    }
    Ok((route, ether_type, rest))
}

#[inline]
fn parse_ipv4(packet: &mut [u8]) -> Result<IpPacket<'_>, FrameError> {
    let (header, rest) = take::<{ ipv4::HEADER_BYTES }>(packet)?;
    if header[0] != ipv4::VERSION_AND_LENGTH
        || header[ipv4::PROTOCOL] != udp::PROTOCOL
        || word(header, ipv4::FRAGMENTATION) & ipv4::FRAGMENT_MASK != 0
    {
        return Err(FrameError::Unsupported);
    }
    if !Sum::of_short(header).verifies() {
        return Err(FrameError::IpChecksum);
    }
    Ok(IpPacket {
        source: Ipv4Addr::from_octets(field(header, ipv4::SOURCE)).into(),
        destination: Ipv4Addr::from_octets(field(header, ipv4::DESTINATION)).into(),
        addresses: Sum::of_short(&header[ipv4::SOURCE..]),
        body: body(rest, word(header, ipv4::TOTAL_LENGTH), ipv4::HEADER_BYTES)?,
    })
}

#[inline]
fn parse_ipv6(packet: &mut [u8]) -> Result<IpPacket<'_>, FrameError> {
    let (header, rest) = take::<{ ipv6::HEADER_BYTES }>(packet)?;
    if header[0] >> 4 != ipv6::VERSION || header[ipv6::NEXT_HEADER] != udp::PROTOCOL {
        return Err(FrameError::Unsupported);
    }
    Ok(IpPacket {
        source: Ipv6Addr::from_octets(field(header, ipv6::SOURCE)).into(),
        destination: Ipv6Addr::from_octets(field(header, ipv6::DESTINATION)).into(),
        addresses: Sum::of_short(&header[ipv6::SOURCE..]),
        body: body(rest, word(header, ipv6::PAYLOAD_LENGTH), 0)?,
    })
}

#[inline]
fn is_martian(address: IpAddr) -> bool {
    let is_special = match address {
        IpAddr::V4(address) => address.is_broadcast(),
        IpAddr::V6(address) => address.to_ipv4_mapped().is_some(),
    };
    is_special || address.is_unspecified() || address.is_loopback() || address.is_multicast()
}

#[inline]
fn take<const N: usize>(bytes: &mut [u8]) -> Result<(&[u8; N], &mut [u8]), FrameError> {
    let (header, rest) = bytes.split_first_chunk_mut().ok_or(FrameError::Truncated)?;
    Ok((header, rest))
}

/// Cuts what follows a header to the length that it declares, which drops Ethernet padding.
#[inline]
fn body(rest: &mut [u8], declared: u16, counted_header: usize) -> Result<&mut [u8], FrameError> {
    let length = usize::from(declared).checked_sub(counted_header);
    length.and_then(|length| rest.get_mut(..length)).ok_or(FrameError::Truncated)
}

#[inline]
fn field<const N: usize>(header: &[u8], offset: usize) -> [u8; N] {
    *header[offset..].first_chunk().expect("a field lies within its fixed-size header")
}

#[inline]
fn word(header: &[u8], offset: usize) -> u16 {
    u16::from_be_bytes(field(header, offset))
}
