//! Which datagrams the program diverts.

use std::net::SocketAddr;
use std::ops::RangeInclusive;

/// The program compares addresses one by one, for every UDP packet on the interface.
const MAX_LISTEN_ADDRESSES: usize = 64;

/// Selects among the plain, unicast UDP datagrams sent to the interface's own MAC address.
///
/// Fragments, IP options, extension headers and frames of more than 1,792 bytes never match.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Filter {
    /// Datagrams to any of these addresses.
    ///
    /// A wildcard covers its own IP version only, so list `0.0.0.0` and `[::]` to get both. It
    /// matches every destination, so a host that forwards packets should name its addresses.
    Listen(Vec<SocketAddr>),
    /// Datagrams between any addresses whose ports are both in range.
    Ports { source: RangeInclusive<u16>, destination: RangeInclusive<u16> },
}

impl Filter {
    /// All UDP from one port, such as a server's replies to a load generator.
    pub fn from_port(port: u16) -> Self {
        Self::Ports { source: port..=port, destination: 0..=u16::MAX }
    }

    pub(super) fn validate(&self) -> Result<(), &'static str> {
        match self {
            Self::Listen(addresses) if !(1..=MAX_LISTEN_ADDRESSES).contains(&addresses.len()) => {
                Err("there must be 1 to 64 listen addresses")
            }
            Self::Listen(addresses) if addresses.iter().any(|address| address.port() == 0) => {
                Err("a listen address has port zero")
            }
            Self::Ports { source, destination } if source.is_empty() || destination.is_empty() => {
                Err("a port range is empty")
            }
            _ => Ok(()),
        }
    }
}
