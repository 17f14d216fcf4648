//! What a quorum says while it decides a claim, and the proofs that come of it.

use super::{Attestation, Name, RootClaim};
use crate::signature::{Claim, Signature};
use crate::trust::{Authority, Jury};
use crate::wire::{Malformed, Reader};
use crate::{Eid, Identity, Key, Network, Roster, needed_of};

const PURPOSE: &str = "claim vote";

/// The steps of one of Tendermint's rounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::FromRepr)]
#[repr(u8)]
pub enum Step {
    Propose = 1,
    Prevote = 2,
    Precommit = 3,
}

/// All that a member signs in one step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClaimVote {
    pub step: Step,
    /// The [`Name::registry_key`] of the first label.
    pub registry: Key,
    pub roster_version: u32,
    /// Counts the claims under that label, from 1.
    pub height: u64,
    pub round: u32,
    /// A [`RootClaim::id`], or Tendermint's nil.
    pub value: Option<Key>,
}

impl ClaimVote {
    /// The members that decide the claims under a first label.
    pub fn quorum(roster: &Roster, registry: &Key) -> Vec<Eid> {
        let candidates = roster.placement().closest(registry, Jury::CANDIDATES);
        Jury::pick(registry, candidates.copied()).members().to_vec()
    }

    fn encode(&self) -> Vec<u8> {
        [
            &[self.step as u8][..],
            &self.registry.0,
            &self.roster_version.to_be_bytes(),
            &self.height.to_be_bytes(),
            &self.round.to_be_bytes(),
            &self.value.unwrap_or_default().0,
        ]
        .concat()
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        Ok(Self {
            step: Step::from_repr(reader.u8()?).ok_or(Malformed)?,
            registry: reader.key()?,
            roster_version: reader.u32()?,
            height: reader.u64()?,
            round: reader.u32()?,
            value: Some(reader.key()?).filter(|id| *id != Key::default()),
        })
    }
}

/// A claim with q votes of one step: a lock if they are prevotes, and a decision if precommits.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ruling {
    pub claim: RootClaim,
    pub height: u64,
    pub round: u32,
    pub attestation: Attestation,
}

impl Ruling {
    pub fn name(&self) -> &Name {
        self.claim.name()
    }

    /// Rounds go on across roster versions.
    pub fn progress(&self) -> (u64, u32, u32) {
        (self.height, self.attestation.roster_version, self.round)
    }

    /// `None` if its signers were too few, or not the quorum.
    pub(super) fn claims(&self, step: Step, authority: Authority<'_>) -> Option<Vec<Claim>> {
        let Self { claim, height, round, attestation } = self;
        let (registry, roster_version) =
            (claim.name().first_label().registry_key(), attestation.roster_version);
        let quorum = ClaimVote::quorum(authority.roster(roster_version)?, &registry);
        let vote = ClaimVote {
            step,
            registry,
            roster_version,
            height: *height,
            round: *round,
            value: Some(claim.id()),
        };
        let votes = attestation.claims(authority.network.bind(PURPOSE, &vote.encode()));
        (attestation.count_among(&quorum) >= needed_of(quorum.len()))
            .then(|| votes.chain([claim.claim(authority.network)]).collect())
    }

    pub(super) fn write(&self, out: &mut Vec<u8>) {
        self.claim.write(out);
        out.extend(self.height.to_be_bytes());
        out.extend(self.round.to_be_bytes());
        self.attestation.write(out);
    }

    pub(super) fn read(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let (claim, height, round) = (RootClaim::read(reader)?, reader.u64()?, reader.u32()?);
        Ok(Self { claim, height, round, attestation: Attestation::read(reader)? })
    }
}

/// A signed step, as it goes to the rest of the quorum.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    pub vote: ClaimVote,
    pub voter: Eid,
    pub signature: Signature,
    /// Only a proposal has one.
    pub claim: Option<RootClaim>,
    /// With a proposal, the lock that justifies it.
    pub lock: Option<Ruling>,
}

impl Message {
    /// Above a proposal of the longest name with a lock of seven votes.
    pub const MAX_BYTES: usize = 1600;

    pub fn sign(network: &Network, voter: &Identity, vote: ClaimVote) -> Self {
        let signature = voter.sign(&network.bind(PURPOSE, &vote.encode()));
        Self { vote, voter: voter.eid(), signature, claim: None, lock: None }
    }

    /// Whether a member of the quorum has signed it, and all that it carries is true.
    pub fn is_authentic(&self, authority: Authority<'_>) -> bool {
        let Self { vote, voter, signature, claim, lock } = self;
        let message = authority.network.bind(PURPOSE, &vote.encode());
        let mut claims = vec![Claim { signer: *voter, message, signature: *signature }];
        claims.extend(claim.iter().map(|claim| claim.claim(authority.network)));
        match lock.as_ref().map(|lock| lock.claims(Step::Prevote, authority)) {
            Some(None) => return false,
            votes => claims.extend(votes.flatten().into_iter().flatten()),
        }
        let roster = authority.roster(vote.roster_version);
        roster.is_some_and(|roster| ClaimVote::quorum(roster, &vote.registry).contains(voter))
            && !authority.check_claims(&claims).contains(&false)
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut out = [&self.vote.encode()[..], &self.voter.0, &self.signature].concat();
        self.claim.iter().for_each(|claim| claim.write(&mut out));
        self.lock.iter().for_each(|lock| lock.write(&mut out));
        out
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut reader = Reader::new(bytes);
        let (vote, voter, signature) =
            (ClaimVote::read(&mut reader)?, reader.eid()?, reader.array()?);
        let claim =
            (vote.step == Step::Propose).then(|| RootClaim::read(&mut reader)).transpose()?;
        let has_lock = claim.is_some() && !reader.rest().is_empty();
        let lock = has_lock.then(|| Ruling::read(&mut reader)).transpose()?;
        let is_proposed = |claim: &RootClaim| {
            vote.value == Some(claim.id())
                && vote.registry == claim.name().first_label().registry_key()
        };
        let justifies = |lock: &Ruling| {
            is_proposed(&lock.claim)
                && lock.height == vote.height
                && lock.progress() < (vote.height, vote.roster_version, vote.round)
        };
        reader.finish()?;
        (claim.iter().all(is_proposed) && lock.iter().all(justifies))
            .then_some(Self { vote, voter, signature, claim, lock })
            .ok_or(Malformed)
    }
}
