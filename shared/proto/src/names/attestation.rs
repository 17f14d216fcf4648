//! The signatures of several members on one message.

use crate::Eid;
use crate::signature::{Claim, Signature};
use crate::trust::Jury;
use crate::wire::{Malformed, Reader};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attestation {
    /// Under which the signers held their office.
    pub roster_version: u32,
    pub signatures: Vec<(Eid, Signature)>,
}

impl Attestation {
    /// How many of `members` have signed.
    pub(super) fn count_among(&self, members: &[Eid]) -> usize {
        members
            .iter()
            .filter(|eid| self.signatures.iter().any(|(signer, _)| signer == *eid))
            .count()
    }

    pub(crate) fn claims(&self, message: Vec<u8>) -> impl Iterator<Item = Claim> {
        let claim =
            move |&(signer, signature)| Claim { signer, message: message.clone(), signature };
        self.signatures.iter().map(claim)
    }

    pub(super) fn write(&self, out: &mut Vec<u8>) {
        out.extend(self.roster_version.to_be_bytes());
        out.push(self.signatures.len() as u8);
        for (signer, signature) in &self.signatures {
            out.extend(signer.0);
            out.extend(signature);
        }
    }

    pub(super) fn read(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let (roster_version, count) = (reader.u32()?, reader.u8()?);
        if usize::from(count) > Jury::SIZE {
            return Err(Malformed);
        }
        let signatures = (0..count).map(|_| Ok((reader.eid()?, reader.array()?)));
        Ok(Self { roster_version, signatures: signatures.collect::<Result<_, _>>()? })
    }
}
