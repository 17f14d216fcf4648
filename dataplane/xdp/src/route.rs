//! Link-layer addressing: what a reply needs in order to retrace its request.

use std::fmt;
use std::str::FromStr;

/// The link-layer path to a peer. It names its ends "local" and "peer", so that the route of a
/// request is also the route of its replies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    pub local_mac: MacAddr,
    /// The peer, or the router in front of it.
    pub peer_mac: MacAddr,
    /// Outermost first.
    pub vlan_tags: [Option<VlanTag>; 2],
}

impl Route {
    pub const fn untagged(local_mac: MacAddr, peer_mac: MacAddr) -> Self {
        Self { local_mac, peer_mac, vlan_tags: [None; 2] }
    }
}

/// A VLAN tag with its control field: priority, drop eligibility and VLAN id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VlanTag {
    /// 802.1Q.
    Customer(u16),
    /// 802.1ad.
    Service(u16),
}

/// An Ethernet address, written as `02:00:5e:10:00:01`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct MacAddr(pub [u8; 6]);

impl MacAddr {
    /// Whether this is a multicast or broadcast address.
    pub const fn is_group(self) -> bool {
        self.0[0] & 1 != 0
    }
}

impl fmt::Display for MacAddr {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [a, b, c, d, e, f] = self.0;
        write!(formatter, "{a:02x}:{b:02x}:{c:02x}:{d:02x}:{e:02x}:{f:02x}")
    }
}

impl fmt::Debug for MacAddr {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected a MAC address such as 02:00:5e:10:00:01")]
pub struct ParseMacError;

impl FromStr for MacAddr {
    type Err = ParseMacError;

    fn from_str(text: &str) -> Result<Self, ParseMacError> {
        let octet = |digits: &str| {
            let is_hex_pair = digits.len() == 2 && digits.bytes().all(|d| d.is_ascii_hexdigit());
            u8::from_str_radix(digits, 16).ok().filter(|_| is_hex_pair)
        };
        let octets: Option<Vec<u8>> = text.split(':').map(octet).collect();
        octets.and_then(|octets| octets.try_into().ok()).map(Self).ok_or(ParseMacError)
    }
}
