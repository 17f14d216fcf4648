//! One item on a page. Each proves itself, and says under which key it belongs.

use super::{Attestation, Grant, Ruling, Step};
use crate::signature::{Claim, Signature};
use crate::trust::Authority;
use crate::wire::{Malformed, Reader};
use crate::{Identity, Key, Network, faulty_of};

const ENDORSEMENT_PURPOSE: &str = "endorsement";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Line {
    /// A decision, under its name's key.
    Root(Ruling),
    /// A decision, under the registry key of this many of its labels.
    Registered(u8, Ruling),
    /// Under the registry key of its first label.
    Lock(Ruling),
    /// More replicas than can be liars have found its signer entitled, and in good standing.
    Grant(Grant, Attestation),
}

impl Line {
    /// All the lines that publish a decision.
    pub fn of_decision(decision: &Ruling) -> Vec<Self> {
        let depths = 1..=decision.name().depth() as u8;
        let registered = depths.map(|depth| Self::Registered(depth, decision.clone()));
        registered.chain([Self::Root(decision.clone())]).collect()
    }

    pub fn key(&self) -> Key {
        match self {
            Self::Root(decision) => decision.name().key(),
            Self::Registered(depth, decision) => {
                let mut prefixes = decision.name().prefixes();
                prefixes.nth(usize::from(*depth) - 1).expect("parse checked it").registry_key()
            }
            Self::Lock(lock) => lock.name().first_label().registry_key(),
            Self::Grant(grant, _) => grant.name().key(),
        }
    }

    pub fn roster_version(&self) -> u32 {
        match self {
            Self::Root(it) | Self::Registered(_, it) | Self::Lock(it) => {
                it.attestation.roster_version
            }
            Self::Grant(_, attestation) => attestation.roster_version,
        }
    }

    /// f + 1 of a name's replicas. No roster has so many that this is more than seven.
    pub fn endorsements_needed(replicas: usize) -> usize {
        faulty_of(replicas) + 1
    }

    pub fn endorse(
        network: &Network,
        replica: &Identity,
        grant: &Grant,
        roster_version: u32,
    ) -> Signature {
        replica.sign(&Self::endorsed(network, grant, roster_version))
    }

    /// What an endorser signs.
    pub(crate) fn endorsed(network: &Network, grant: &Grant, roster_version: u32) -> Vec<u8> {
        network.bind(
            ENDORSEMENT_PURPOSE,
            &[&roster_version.to_be_bytes()[..], &grant.signed()].concat(),
        )
    }

    /// `None` if its signers were too few, or not in office.
    pub(crate) fn claims(&self, authority: Authority<'_>) -> Option<Vec<Claim>> {
        match self {
            Self::Root(it) | Self::Registered(_, it) => it.claims(Step::Precommit, authority),
            Self::Lock(it) => it.claims(Step::Prevote, authority),
            Self::Grant(grant, attestation) => {
                let (network, version) = (authority.network, attestation.roster_version);
                let placement = authority.roster(version)?.placement();
                let replicas: Vec<_> = placement.replicas(&grant.name().key()).copied().collect();
                let endorsements = attestation.claims(Self::endorsed(network, grant, version));
                (attestation.count_among(&replicas) >= Self::endorsements_needed(replicas.len()))
                    .then(|| endorsements.chain([grant.claim(network)]).collect())
            }
        }
    }

    /// Lines that agree on this are the same to a replica, whoever has attested them.
    pub(super) fn essence(&self) -> Vec<u8> {
        let of = |ruling: &Ruling| {
            [&[self.tag()][..], &ruling.claim.id().0, &ruling.height.to_be_bytes()].concat()
        };
        match self {
            Self::Root(it) | Self::Registered(_, it) => of(it),
            Self::Lock(it) => {
                [&of(it)[..], &self.roster_version().to_be_bytes(), &it.round.to_be_bytes()]
                    .concat()
            }
            Self::Grant(grant, _) => grant.signed(),
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut out = vec![self.tag()];
        match self {
            Self::Root(ruling) | Self::Lock(ruling) => ruling.write(&mut out),
            Self::Registered(depth, ruling) => {
                out.push(*depth);
                ruling.write(&mut out);
            }
            Self::Grant(grant, attestation) => {
                grant.write(&mut out);
                attestation.write(&mut out);
            }
        }
        out
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut reader = Reader::new(bytes);
        let line = match reader.u8()? {
            1 => Self::Root(Ruling::read(&mut reader)?),
            2 => Self::Registered(reader.u8()?, Ruling::read(&mut reader)?),
            3 => Self::Lock(Ruling::read(&mut reader)?),
            4 => Self::Grant(Grant::read(&mut reader)?, Attestation::read(&mut reader)?),
            _ => return Err(Malformed),
        };
        if matches!(&line, Self::Registered(depth, it) if !(1..=it.name().depth()).contains(&usize::from(*depth)))
        {
            return Err(Malformed);
        }
        reader.finish().map(|()| line)
    }

    fn tag(&self) -> u8 {
        match self {
            Self::Root(_) => 1,
            Self::Registered(..) => 2,
            Self::Lock(_) => 3,
            Self::Grant(..) => 4,
        }
    }
}
