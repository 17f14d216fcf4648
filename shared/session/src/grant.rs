//! An agent's word that a node speaks for it, so that no node needs an agent's private key.

use std::time::Duration;

use iacp_proto::signature::{Claim, Signature};
use iacp_proto::wire::{Malformed, Reader};
use iacp_proto::{Eid, Identity, Network};

use crate::stream::Field;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grant {
    pub agent: Eid,
    pub node: Eid,
    pub expires_ms: u64,
    signature: Signature,
}

impl Grant {
    pub const MAX_LIFETIME: Duration = Duration::from_secs(48 * 3600);

    pub fn sign(network: &Network, agent: &Identity, node: Eid, expires_ms: u64) -> Self {
        let unsigned = Self { agent: agent.eid(), node, expires_ms, signature: [0; 64] };
        Self { signature: agent.sign(&unsigned.message(network)), ..unsigned }
    }

    pub fn is_valid(&self, network: &Network, now_ms: u64) -> bool {
        let left = Duration::from_millis(self.expires_ms.saturating_sub(now_ms));
        !left.is_zero()
            && left <= Self::MAX_LIFETIME
            && Claim {
                signer: self.agent,
                message: self.message(network),
                signature: self.signature,
            }
            .holds()
    }

    fn message(&self, network: &Network) -> Vec<u8> {
        network.bind(
            "hosting",
            &[&self.agent.0[..], &self.node.0, &self.expires_ms.to_be_bytes()].concat(),
        )
    }
}

impl Field<'_> for Grant {
    fn put(&self, out: &mut Vec<u8>) {
        self.agent.put(out);
        self.node.put(out);
        self.expires_ms.put(out);
        out.extend_from_slice(&self.signature);
    }

    fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        Ok(Self {
            agent: reader.eid()?,
            node: reader.eid()?,
            expires_ms: reader.u64()?,
            signature: reader.array()?,
        })
    }
}
