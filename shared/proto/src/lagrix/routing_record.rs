//! Where a super-node is, in its own words. It lives on the nodes closest to its NodeID.

use std::net::SocketAddr;
use std::time::Duration;

use super::Credential;
use crate::signature::{Claim, Signature};
use crate::wire::{Malformed, Reader, encode_address};
use crate::{Identity, Network};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RoutingRecord {
    pub credential: Credential,
    pub address: SocketAddr,
    pub expires_ms: u64,
    signature: Signature,
}

impl RoutingRecord {
    pub const BYTES: usize = Credential::BYTES + 90;
    /// How many of the closest nodes hold it.
    pub const HOLDERS: usize = 20;
    pub const TTL: Duration = Duration::from_secs(3600);

    pub fn sign(
        network: &Network,
        node: &Identity,
        credential: Credential,
        address: SocketAddr,
        now_ms: u64,
    ) -> Self {
        let expires_ms = now_ms + Self::TTL.as_millis() as u64;
        let unsigned = Self { credential, address, expires_ms, signature: [0; 64] };
        Self { signature: node.sign(&unsigned.message(network)), ..unsigned }
    }

    /// No signature is checked here.
    pub fn parse(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut reader = Reader::new(bytes);
        let record = Self {
            credential: Credential::read(&mut reader)?,
            address: reader.address()?,
            expires_ms: reader.u64()?,
            signature: reader.array()?,
        };
        reader.finish().map(|()| record)
    }

    pub fn encode(&self) -> Vec<u8> {
        [&self.signed_part()[..], &self.signature].concat()
    }

    /// Of two records of one wallet, the greater counts.
    pub fn rank(&self) -> (u64, u64) {
        (self.credential.serial, self.expires_ms)
    }

    pub fn is_authentic(&self, network: &Network) -> bool {
        let (signer, message) = (self.credential.node_key, self.message(network));
        Claim { signer, message, signature: self.signature }.holds()
            && self.credential.is_authentic(network)
    }

    fn message(&self, network: &Network) -> Vec<u8> {
        network.bind("routing record", &self.signed_part())
    }

    fn signed_part(&self) -> Vec<u8> {
        let mut out = self.credential.encode();
        out.extend(encode_address(self.address));
        out.extend(self.expires_ms.to_be_bytes());
        out
    }
}
