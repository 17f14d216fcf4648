//! The draft's entry in a node list.

use std::net::SocketAddr;

use super::{Malformed, Reader, encode_address};
use crate::Eid;

/// Where a node can be reached. Unsigned: a handshake at that address is the only proof.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Contact {
    pub eid: Eid,
    pub address: SocketAddr,
    /// Rises each time the node starts, and so each time it may have moved.
    pub generation: u64,
}

impl Contact {
    pub const BYTES: usize = 58;

    pub fn read(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        Ok(Self { eid: reader.eid()?, address: reader.address()?, generation: reader.u64()? })
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        out.extend(self.eid.0);
        out.extend(encode_address(self.address));
        out.extend(self.generation.to_be_bytes());
    }

    /// The contacts of a [`Reply::Nodes`](super::Reply::Nodes).
    pub fn list(bytes: &[u8]) -> impl Iterator<Item = Self> {
        let mut reader = Reader::new(bytes);
        std::iter::from_fn(move || Self::read(&mut reader).ok())
    }

    /// Whether a datagram to this address could reach exactly one host.
    pub fn is_unicast(&self) -> bool {
        is_unicast(&self.address)
    }
}

/// Whether it names one port of one host.
pub fn is_unicast(address: &SocketAddr) -> bool {
    let ip = address.ip();
    let broadcast = ip == std::net::Ipv4Addr::BROADCAST;
    address.port() != 0 && !ip.is_unspecified() && !ip.is_multicast() && !broadcast
}
