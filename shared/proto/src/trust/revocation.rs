//! The certificate that ends a key, and the one with which its successor takes that back.

use std::sync::Arc;

use crate::record::stamp::Challenge;
use crate::signature::{Claim, Signature};
use crate::wire::{Malformed, Reader};
use crate::{Eid, Identity, Key, Network};

const PURPOSE: &str = "revocation";
const SUCCESSOR_PURPOSE: &str = "revocation successor";
const STAMP_PURPOSE: &str = "revocation stamp";
const REVERSAL_PURPOSE: &str = "reversal";

/// The only reason that the draft gives for a reversal.
const ISSUED_IN_ERROR: u32 = 1;

/// The draft's revocation reasons.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    serde::Serialize,
    strum::Display,
    strum::EnumString,
    strum::FromRepr,
    strum::VariantNames,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
#[repr(u32)]
pub enum Cause {
    KeyCompromise = 1,
    CuratorDecapitation = 2,
    Administrative = 3,
    ReputationFailure = 4,
    OperationalRotation = 5,
    KeyLeakDetected = 6,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RevocationError {
    #[error("a key cannot be its own successor")]
    OwnSuccessor,
    #[error("the revocation names no successor, so it is final")]
    Final,
    #[error("only the successor {0} can reverse this revocation")]
    OtherSuccessor(Eid),
}

/// A well-formed revocation certificate. It never expires, so it can be signed in advance.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Revocation(Arc<Fields>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Fields {
    eid: Eid,
    successor: Option<Eid>,
    signed_ms: u64,
    cause: Cause,
    sequence: u64,
    signature: Signature,
    /// All zero without a successor.
    countersignature: Signature,
    nonce: u64,
}

impl Fields {
    fn signed(&self) -> Vec<u8> {
        [
            &self.eid.0[..],
            &self.successor.unwrap_or(Eid::NOBODY).0,
            &self.signed_ms.to_be_bytes(),
            &(self.cause as u32).to_be_bytes(),
            &self.sequence.to_be_bytes(),
        ]
        .concat()
    }
}

impl Revocation {
    pub(super) const BYTES: usize = 32 + 32 + 8 + 4 + 8 + 64 + 64 + 8;

    /// It has no work stamp yet. After a reversal, only another `sequence` makes a new certificate.
    pub fn sign(
        network: &Network,
        agent: &Identity,
        cause: Cause,
        successor: Option<&Identity>,
        sequence: u64,
        signed_ms: u64,
    ) -> Result<Self, RevocationError> {
        if successor.is_some_and(|successor| successor.eid() == agent.eid()) {
            return Err(RevocationError::OwnSuccessor);
        }
        let mut fields = Fields {
            eid: agent.eid(),
            successor: successor.map(Identity::eid),
            signed_ms,
            cause,
            sequence,
            signature: [0; 64],
            countersignature: [0; 64],
            nonce: 0,
        };
        let signed = fields.signed();
        fields.signature = agent.sign(&network.bind(PURPOSE, &signed));
        if let Some(successor) = successor {
            fields.countersignature = successor.sign(&network.bind(SUCCESSOR_PURPOSE, &signed));
        }
        Ok(Self(Arc::new(fields)))
    }

    pub fn eid(&self) -> Eid {
        self.0.eid
    }

    /// It has countersigned. A thief can name a successor too, so this is a claim.
    pub fn successor(&self) -> Option<Eid> {
        self.0.successor
    }

    pub fn cause(&self) -> Cause {
        self.0.cause
    }

    /// By the signer's word, in Unix milliseconds.
    pub fn signed_ms(&self) -> u64 {
        self.0.signed_ms
    }

    /// Of all that is signed but the time, so that a retry does not make a second certificate.
    pub fn id(&self) -> Key {
        Key::of(&Fields { signed_ms: 0, ..*self.0 }.signed())
    }

    /// This certificate with a stamp of at least `bits`, which lies outside the signatures.
    #[must_use]
    pub fn stamped(self, network: &Network, bits: u8) -> Self {
        if self.work(network) >= bits.into() {
            return self;
        }
        Self(Arc::new(Fields { nonce: self.challenge(network).solve(bits), ..*self.0 }))
    }

    pub(super) fn work(&self, network: &Network) -> usize {
        self.challenge(network).strength(self.0.nonce)
    }

    pub(super) fn claims(&self, network: &Network) -> impl Iterator<Item = Claim> + use<> {
        let Fields { eid, successor, signature, countersignature, .. } = *self.0;
        let signed = self.0.signed();
        let claim = |signer, purpose, signature| Claim {
            signer,
            message: network.bind(purpose, &signed),
            signature,
        };
        let consent = successor.map(|heir| claim(heir, SUCCESSOR_PURPOSE, countersignature));
        [claim(eid, PURPOSE, signature)].into_iter().chain(consent)
    }

    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        out.extend(self.0.signed());
        out.extend(self.0.signature);
        out.extend(self.0.countersignature);
        out.extend(self.0.nonce.to_be_bytes());
    }

    pub(crate) fn read(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let fields = Fields {
            eid: reader.eid()?,
            successor: Some(reader.eid()?).filter(|eid| *eid != Eid::NOBODY),
            signed_ms: reader.u64()?,
            cause: Cause::from_repr(reader.u32()?).ok_or(Malformed)?,
            sequence: reader.u64()?,
            signature: reader.array()?,
            countersignature: reader.array()?,
            nonce: reader.u64()?,
        };
        let is_sound = match fields.successor {
            Some(successor) => successor != fields.eid,
            None => fields.countersignature == [0; 64],
        };
        is_sound.then(|| Self(Arc::new(fields))).ok_or(Malformed)
    }

    fn challenge(&self, network: &Network) -> Challenge {
        Challenge::new(network, STAMP_PURPOSE, &self.0.signed())
    }
}

/// It carries the one certificate that it cancels, which is what shows its signer's right.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reversal {
    revocation: Revocation,
    signed_ms: u64,
    reason: u32,
    signature: Signature,
}

impl Reversal {
    pub(super) const BYTES: usize = Revocation::BYTES + 8 + 4 + 64;

    pub fn sign(
        network: &Network,
        successor: &Identity,
        revocation: Revocation,
        signed_ms: u64,
    ) -> Result<Self, RevocationError> {
        let named = revocation.successor().ok_or(RevocationError::Final)?;
        if named != successor.eid() {
            return Err(RevocationError::OtherSuccessor(named));
        }
        let unsigned = Self { revocation, signed_ms, reason: ISSUED_IN_ERROR, signature: [0; 64] };
        let signature = successor.sign(&network.bind(REVERSAL_PURPOSE, &unsigned.signed()));
        Ok(Self { signature, ..unsigned })
    }

    pub fn revocation(&self) -> &Revocation {
        &self.revocation
    }

    pub(super) fn signed(&self) -> Vec<u8> {
        let (signed_ms, reason) = (self.signed_ms.to_be_bytes(), self.reason.to_be_bytes());
        [&self.revocation.0.signed()[..], &signed_ms, &reason].concat()
    }

    #[must_use]
    pub(super) fn stamped(self, network: &Network, bits: u8) -> Self {
        Self { revocation: self.revocation.stamped(network, bits), ..self }
    }

    pub(super) fn claims(&self, network: &Network) -> impl Iterator<Item = Claim> + use<> {
        self.revocation.claims(network).chain([Claim {
            signer: self.revocation.successor().unwrap_or(Eid::NOBODY),
            message: network.bind(REVERSAL_PURPOSE, &self.signed()),
            signature: self.signature,
        }])
    }

    pub(super) fn write(&self, out: &mut Vec<u8>) {
        self.revocation.write(out);
        out.extend(self.signed_ms.to_be_bytes());
        out.extend(self.reason.to_be_bytes());
        out.extend(self.signature);
    }

    pub(super) fn read(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let revocation = Revocation::read(reader)?;
        revocation.successor().ok_or(Malformed)?;
        let (signed_ms, reason) = (reader.u64()?, reader.u32()?);
        Ok(Self { revocation, signed_ms, reason, signature: reader.array()? })
    }
}
