//! What a ledger can hold about a key.

use super::{Offence, Reversal, Revocation, Terms};
use crate::signature::{Claim, check_batch};
use crate::wire::{Malformed, Reader};
use crate::{Eid, Key, Network};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Evidence {
    Offence(Offence),
    Revocation(Revocation),
    Reversal(Reversal),
    Slash(Slash),
}

/// The first byte of evidence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, strum::Display, strum::FromRepr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[repr(u8)]
pub enum EvidenceKind {
    Offence = 1,
    Revocation = 2,
    Reversal = 3,
    Slash = 4,
}

/// A ledger has one entry for each. That is why no offence counts twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Slot {
    /// First, because it keeps the offences that it names in the ledger.
    Slash,
    /// With [`Revocation::id`].
    Revocation(Key),
    Reversal(Key),
    /// With the generation.
    Offence(u64),
}

/// The draft's SLASH_COMMIT. It means nothing without the offences that it names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slash {
    pub eid: Eid,
    /// Ascending.
    pub generations: Vec<u64>,
}

impl Slash {
    pub(super) const MAX_BYTES: usize = 32 + 1 + 8 * Terms::MAX_SLASH_AFTER as usize;

    fn write(&self, out: &mut Vec<u8>) {
        out.extend(self.eid.0);
        out.push(self.generations.len() as u8);
        out.extend(self.generations.iter().flat_map(|generation| generation.to_be_bytes()));
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let (eid, count) = (reader.eid()?, reader.u8()?);
        let generations: Vec<_> = (0..count).map(|_| reader.u64()).collect::<Result<_, _>>()?;
        ((1..=Terms::MAX_SLASH_AFTER).contains(&count) && generations.is_sorted_by(|a, b| a < b))
            .then_some(Self { eid, generations })
            .ok_or(Malformed)
    }
}

impl Evidence {
    pub fn kind(&self) -> EvidenceKind {
        match self {
            Self::Offence(_) => EvidenceKind::Offence,
            Self::Revocation(_) => EvidenceKind::Revocation,
            Self::Reversal(_) => EvidenceKind::Reversal,
            Self::Slash(_) => EvidenceKind::Slash,
        }
    }

    /// Whom it is about.
    pub fn eid(&self) -> Eid {
        match self {
            Self::Offence(offence) => offence.eid(),
            Self::Revocation(revocation) => revocation.eid(),
            Self::Reversal(reversal) => reversal.revocation().eid(),
            Self::Slash(slash) => slash.eid,
        }
    }

    pub fn slot(&self) -> Slot {
        match self {
            Self::Offence(offence) => Slot::Offence(offence.generation()),
            Self::Revocation(revocation) => Slot::Revocation(revocation.id()),
            Self::Reversal(reversal) => Slot::Reversal(reversal.revocation().id()),
            Self::Slash(_) => Slot::Slash,
        }
    }

    /// The draft's Ticket_Hash. It covers what was signed, and no signature or stamp.
    pub fn hash(&self) -> Key {
        let mut bytes = vec![self.kind() as u8];
        match self {
            Self::Offence(offence) => {
                bytes.extend(offence.digests().iter().flat_map(|digest| digest.0))
            }
            Self::Revocation(revocation) => bytes.extend(revocation.id().0),
            Self::Reversal(reversal) => bytes.extend(Key::of(&reversal.signed()).0),
            Self::Slash(slash) => slash.write(&mut bytes),
        }
        Key::of(&bytes)
    }

    pub fn is_authentic(&self, network: &Network) -> bool {
        !check_batch(&self.claims(network)).contains(&false)
    }

    /// In bits. Evidence about a key that a node does not know must bring work.
    pub fn work(&self, network: &Network) -> usize {
        match self {
            Self::Offence(offence) => offence.work(network),
            Self::Revocation(revocation) => revocation.work(network),
            Self::Reversal(reversal) => reversal.revocation().work(network),
            Self::Slash(_) => 0,
        }
    }

    #[must_use]
    pub fn stamped(self, network: &Network, bits: u8) -> Self {
        match self {
            Self::Offence(offence) => Self::Offence(offence.stamped(network, bits)),
            Self::Revocation(revocation) => Self::Revocation(revocation.stamped(network, bits)),
            Self::Reversal(reversal) => Self::Reversal(reversal.stamped(network, bits)),
            Self::Slash(_) => self,
        }
    }

    pub(super) fn claims(&self, network: &Network) -> Vec<Claim> {
        match self {
            Self::Offence(offence) => offence.claims(network),
            Self::Revocation(revocation) => revocation.claims(network).collect(),
            Self::Reversal(reversal) => reversal.claims(network).collect(),
            Self::Slash(_) => Vec::new(),
        }
    }

    pub(super) fn write(&self, out: &mut Vec<u8>) {
        out.push(self.kind() as u8);
        match self {
            Self::Offence(offence) => offence.write(out),
            Self::Revocation(revocation) => revocation.write(out),
            Self::Reversal(reversal) => reversal.write(out),
            Self::Slash(slash) => slash.write(out),
        }
    }

    pub(super) fn read(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        match EvidenceKind::from_repr(reader.u8()?).ok_or(Malformed)? {
            EvidenceKind::Offence => Offence::read(reader).map(Self::Offence),
            EvidenceKind::Revocation => Revocation::read(reader).map(Self::Revocation),
            EvidenceKind::Reversal => Reversal::read(reader).map(Self::Reversal),
            EvidenceKind::Slash => Slash::read(reader).map(Self::Slash),
        }
    }
}
