//! The wire between generator and server, and how many datagrams it can carry.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

/// Preamble and start delimiter 8, header 14, checksum 4, and the gap between frames 12.
const ETHERNET_OVERHEAD_BYTES: u64 = 38;
const ETHERNET_MIN_PAYLOAD_BYTES: u64 = 46;
const UDP_HEADER_BYTES: u64 = 8;

/// A full-duplex Ethernet link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    pub megabits_per_s: u64,
    pub ipv6: bool,
}

impl Link {
    /// The link of a local interface. Loopback and many virtual ones state no speed.
    fn of_interface(interface: &str, server: SocketAddr) -> Option<Self> {
        let speed = std::fs::read_to_string(format!("/sys/class/net/{interface}/speed")).ok()?;
        let megabits_per_s = speed.trim().parse().ok().filter(|speed| *speed > 0)?;
        Some(Self { megabits_per_s, ipv6: server.is_ipv6() })
    }

    /// The link of the interface whose address this host would use to reach `server`.
    pub fn toward(server: SocketAddr) -> Option<Self> {
        Self::of_interface(&interface_toward(server)?, server)
    }

    /// The exchanges a second that fill the busier direction, given the UDP payload sizes.
    pub fn line_rate_per_s(&self, request_bytes: u64, reply_bytes: u64) -> f64 {
        let ip_header_bytes = if self.ipv6 { 40 } else { 20 };
        let packet_bytes = ip_header_bytes + UDP_HEADER_BYTES + request_bytes.max(reply_bytes);
        let wire_bytes = packet_bytes.max(ETHERNET_MIN_PAYLOAD_BYTES) + ETHERNET_OVERHEAD_BYTES;
        self.megabits_per_s as f64 * 1e6 / (8 * wire_bytes) as f64
    }
}

#[cfg(target_os = "linux")]
fn interface_toward(server: SocketAddr) -> Option<String> {
    // Connecting a UDP socket picks a route and sends nothing.
    let socket = crate::transport::bind_for(server).ok()?;
    socket.connect(server).ok()?;
    let local = socket.local_addr().ok()?.ip();
    let owner = nix::ifaddrs::getifaddrs().ok()?.find(|interface| {
        interface.address.is_some_and(|address| {
            address.as_sockaddr_in().is_some_and(|v4| v4.ip() == local)
                || address.as_sockaddr_in6().is_some_and(|v6| v6.ip() == local)
        })
    })?;
    Some(owner.interface_name)
}

#[cfg(not(target_os = "linux"))]
fn interface_toward(_server: SocketAddr) -> Option<String> {
    None
}
