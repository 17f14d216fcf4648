//! From a payload and its addresses to a frame.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use super::layout::{ethernet, ipv4, ipv6, udp};
use crate::checksum::Sum;
use crate::route::{Route, VlanTag};

const HOP_LIMIT: u8 = 64;

/// Why a datagram was not queued.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum SendError {
    #[error("every transmit frame is in flight")]
    Full,
    #[error("the datagram exceeds the MTU or the frame")]
    TooLarge,
    #[error("the local and peer addresses are of different IP versions")]
    MixedFamilies,
}

/// Writes a frame from `local` to `peer` at the start of `buffer`, and returns its length.
#[inline]
pub fn emit(
    buffer: &mut [u8],
    mtu: u16,
    route: &Route,
    local: SocketAddr,
    peer: SocketAddr,
    payload: &[u8],
) -> Result<usize, SendError> {
    let (source, destination) = (local.ip().to_canonical(), peer.ip().to_canonical());
    let (ether_type, ip_header_bytes) = match source {
        IpAddr::V4(_) => (ethernet::IPV4, ipv4::HEADER_BYTES),
        IpAddr::V6(_) => (ethernet::IPV6, ipv6::HEADER_BYTES),
    };
    let tags = route.vlan_tags.iter().flatten().count();
    let link_bytes = ethernet::HEADER_BYTES + tags * ethernet::TAG_BYTES;
    let packet_bytes = ip_header_bytes + udp::HEADER_BYTES + payload.len();
    if packet_bytes > usize::from(mtu) {
        return Err(SendError::TooLarge);
    }
    let frame = buffer.get_mut(..link_bytes + packet_bytes).ok_or(SendError::TooLarge)?;
    let (link_header, packet) = frame.split_at_mut(link_bytes);
    let (ip_header, datagram) = packet.split_at_mut(ip_header_bytes);
    // It is below the MTU, so it fits.
    let udp_length = datagram.len() as u16;

    emit_ethernet(link_header, route, ether_type);
    let addresses = match (source, destination) {
        (IpAddr::V4(from), IpAddr::V4(to)) => emit_ipv4(ip_header, from, to, udp_length),
        (IpAddr::V6(from), IpAddr::V6(to)) => emit_ipv6(ip_header, from, to, udp_length),
        _ => return Err(SendError::MixedFamilies),
    };

    let (header, body) = datagram.split_at_mut(udp::HEADER_BYTES);
    // Two passes over cached bytes take half as long as the compiler's code for a fused one.
    body.copy_from_slice(payload);
    let sum = udp::pseudo_header(addresses, udp_length)
        + Sum::of_word(local.port())
        + Sum::of_word(peer.port())
        + Sum::of_word(udp_length)
        + Sum::of(payload);
    // Zero would mean "not computed"; all ones is the same number in one's complement.
    let checksum = match !sum.fold() {
        0 => u16::MAX,
        checksum => checksum,
    };
    put_word(header, udp::SOURCE_PORT, local.port());
    put_word(header, udp::DESTINATION_PORT, peer.port());
    put_word(header, udp::LENGTH, udp_length);
    put_word(header, udp::CHECKSUM, checksum);
    Ok(link_bytes + packet_bytes)
}

#[inline]
fn emit_ethernet(header: &mut [u8], route: &Route, ether_type: u16) {
    put(header, ethernet::DESTINATION, route.peer_mac.0);
    put(header, ethernet::SOURCE, route.local_mac.0);
    let mut offset = ethernet::ETHER_TYPE;
    for tag in route.vlan_tags.iter().flatten() {
        let (tag_type, control) = match *tag {
            VlanTag::Customer(control) => (ethernet::CUSTOMER_TAG, control),
            VlanTag::Service(control) => (ethernet::SERVICE_TAG, control),
        };
        put_word(header, offset, tag_type);
        put_word(header, offset + 2, control);
        offset += ethernet::TAG_BYTES;
    }
    put_word(header, offset, ether_type);
}

/// Returns the sum of the two addresses.
#[inline]
fn emit_ipv4(target: &mut [u8], source: Ipv4Addr, destination: Ipv4Addr, udp_length: u16) -> Sum {
    let mut header = [0; ipv4::HEADER_BYTES];
    header[0] = ipv4::VERSION_AND_LENGTH;
    put_word(&mut header, ipv4::TOTAL_LENGTH, ipv4::HEADER_BYTES as u16 + udp_length);
    // A packet that cannot be fragmented needs no identification (RFC 6864).
    put_word(&mut header, ipv4::FRAGMENTATION, ipv4::DONT_FRAGMENT);
    header[ipv4::TIME_TO_LIVE] = HOP_LIMIT;
    header[ipv4::PROTOCOL] = udp::PROTOCOL;
    put(&mut header, ipv4::SOURCE, source.octets());
    put(&mut header, ipv4::DESTINATION, destination.octets());
    put(target, 0, header);
    put_word(target, ipv4::CHECKSUM, !Sum::of_short(&header).fold());
    Sum::of_short(&header[ipv4::SOURCE..])
}

/// Returns the sum of the two addresses.
#[inline]
fn emit_ipv6(target: &mut [u8], source: Ipv6Addr, destination: Ipv6Addr, udp_length: u16) -> Sum {
    let mut header = [0; ipv6::HEADER_BYTES];
    header[0] = ipv6::VERSION << 4;
    put_word(&mut header, ipv6::PAYLOAD_LENGTH, udp_length);
    header[ipv6::NEXT_HEADER] = udp::PROTOCOL;
    header[ipv6::HOP_LIMIT] = HOP_LIMIT;
    put(&mut header, ipv6::SOURCE, source.octets());
    put(&mut header, ipv6::DESTINATION, destination.octets());
    put(target, 0, header);
    Sum::of_short(&header[ipv6::SOURCE..])
}

#[inline]
fn put<const N: usize>(header: &mut [u8], offset: usize, bytes: [u8; N]) {
    header[offset..offset + N].copy_from_slice(&bytes);
}

#[inline]
fn put_word(header: &mut [u8], offset: usize, word: u16) {
    put(header, offset, word.to_be_bytes());
}
