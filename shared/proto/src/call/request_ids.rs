//! Request ids that only the peer that was asked can know.

use std::net::SocketAddr;

use crate::wire::encode_address;

/// The high half of an id is a keyed hash of the peer's address. Nobody off the path can forge a
/// reply, and a worker can drop unsolicited ones without knowing what is in flight.
#[derive(Clone)]
pub struct RequestIds {
    secret: [u8; 32],
}

impl RequestIds {
    pub fn new(secret: [u8; 32]) -> Self {
        Self { secret }
    }

    /// The id of sequence number zero at `peer`.
    pub(super) fn base(&self, peer: SocketAddr) -> u64 {
        let hash = blake3::keyed_hash(&self.secret, &encode_address(peer));
        u64::from(u32::from_be_bytes(std::array::from_fn(|i| hash.as_bytes()[i]))) << 32
    }

    pub fn was_sent_to(&self, peer: SocketAddr, request_id: u64) -> bool {
        request_id >> 32 == self.base(peer) >> 32
    }
}
