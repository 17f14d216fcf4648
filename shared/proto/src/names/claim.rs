//! The draft's root namespace record: a name, its curator's key, and the work that pays for it.

use super::Name;
use crate::record::stamp::Challenge;
use crate::signature::{Claim, Signature};
use crate::wire::{Malformed, Reader};
use crate::{Eid, Identity, Key, Network};

pub(super) const TAG: u8 = 0xA0;
const PURPOSE: &str = "root claim";
const STAMP_PURPOSE: &str = "root claim stamp";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RootClaim {
    name: Name,
    curator: Eid,
    signature: Signature,
    nonce: u64,
}

impl RootClaim {
    /// Some seconds of one machine.
    pub const DEFAULT_BITS: u8 = 26;

    /// It has no work stamp yet.
    pub fn sign(network: &Network, curator: &Identity, name: Name) -> Self {
        let unsigned = Self { name, curator: curator.eid(), signature: [0; 64], nonce: 0 };
        Self { signature: curator.sign(&unsigned.claim(network).message), ..unsigned }
    }

    pub fn name(&self) -> &Name {
        &self.name
    }

    pub fn curator(&self) -> Eid {
        self.curator
    }

    /// What a quorum votes on.
    pub fn id(&self) -> Key {
        Key::of(&self.signed())
    }

    pub fn is_authentic(&self, network: &Network) -> bool {
        self.claim(network).holds()
    }

    /// The stamp lies outside the signature, so any machine can do the work.
    pub fn challenge(&self, network: &Network) -> Challenge {
        Challenge::new(network, STAMP_PURPOSE, &self.signed())
    }

    #[must_use]
    pub fn with_nonce(self, nonce: u64) -> Self {
        Self { nonce, ..self }
    }

    /// The draft's Escrow Allocation Index: the hash of the stamp.
    pub fn escrow_index(&self, network: &Network) -> Key {
        self.challenge(network).hash(self.nonce)
    }

    pub fn work(&self, network: &Network) -> usize {
        self.escrow_index(network).leading_zeros()
    }

    pub(super) fn claim(&self, network: &Network) -> Claim {
        let message = network.bind(PURPOSE, &self.signed());
        Claim { signer: self.curator, message, signature: self.signature }
    }

    pub(super) fn write(&self, out: &mut Vec<u8>) {
        out.extend(self.signed());
        out.extend(self.signature);
        out.extend(self.nonce.to_be_bytes());
    }

    pub(super) fn read(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        (reader.u8()? == TAG).then_some(()).ok_or(Malformed)?;
        let (name, curator) = (Name::read(reader)?, reader.eid()?);
        Ok(Self { name, curator, signature: reader.array()?, nonce: reader.u64()? })
    }

    fn signed(&self) -> Vec<u8> {
        let mut bytes = vec![TAG];
        self.name.write(&mut bytes);
        bytes.extend(self.curator.0);
        bytes
    }
}
