//! How evidence gets its date: a submitter signs one, and a quorum's majority votes for it.

use std::time::Duration;

use super::{Evidence, Jury, Offence};
use crate::signature::{Claim, Signature, check_batch};
use crate::wire::{Malformed, Reader};
use crate::{Eid, Identity, Network};

const FILING_PURPOSE: &str = "filing";
const VOTE_PURPOSE: &str = "vote";

/// The voters' settings. They are signed with the date, so that a client needs no config and a
/// later change of config alters no past case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Terms {
    pub challenge_window: Duration,
    pub count_window: Duration,
    pub reversal_window: Duration,
    pub forward_window: Duration,
    pub slash_after: u8,
}

impl Terms {
    pub const MAX_SLASH_AFTER: u8 = 8;
    /// Windows travel as 32 bits of milliseconds.
    pub const MAX_WINDOW: Duration = Duration::from_secs(45 * 24 * 3600);
    const BYTES: usize = 17;

    fn write(&self, out: &mut Vec<u8>) {
        let windows =
            [self.challenge_window, self.count_window, self.reversal_window, self.forward_window];
        out.extend(windows.iter().flat_map(|window| (window.as_millis() as u32).to_be_bytes()));
        out.push(self.slash_after);
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let mut window = || reader.u32().map(|ms| Duration::from_millis(ms.into()));
        let terms = Self {
            challenge_window: window()?,
            count_window: window()?,
            reversal_window: window()?,
            forward_window: window()?,
            slash_after: reader.u8()?,
        };
        (1..=Self::MAX_SLASH_AFTER).contains(&terms.slash_after).then_some(terms).ok_or(Malformed)
    }
}

/// Who has submitted evidence, and when by its own word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Submission {
    pub submitter: Eid,
    pub date_ms: u64,
    signature: Signature,
}

impl Submission {
    const BYTES: usize = 32 + 8 + 64;

    fn signed(&self, evidence: &Evidence) -> Vec<u8> {
        [&evidence.hash().0[..], &self.submitter.0, &self.date_ms.to_be_bytes()].concat()
    }

    fn claim(&self, network: &Network, evidence: &Evidence) -> Claim {
        let message = network.bind(FILING_PURPOSE, &self.signed(evidence));
        Claim { signer: self.submitter, message, signature: self.signature }
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.extend(self.submitter.0);
        out.extend(self.date_ms.to_be_bytes());
        out.extend(self.signature);
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        Ok(Self { submitter: reader.eid()?, date_ms: reader.u64()?, signature: reader.array()? })
    }
}

/// Evidence that asks for votes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Filing {
    pub evidence: Evidence,
    pub submission: Submission,
}

impl Filing {
    pub fn sign(network: &Network, submitter: &Identity, evidence: Evidence, date_ms: u64) -> Self {
        let mut submission = Submission { submitter: submitter.eid(), date_ms, signature: [0; 64] };
        submission.signature = submitter.sign(&submission.claim(network, &evidence).message);
        Self { evidence, submission }
    }

    pub fn is_authentic(&self, network: &Network) -> bool {
        let mut claims = self.evidence.claims(network);
        claims.push(self.submission.claim(network, &self.evidence));
        !check_batch(&claims).contains(&false)
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        self.evidence.write(&mut out);
        self.submission.write(&mut out);
        out
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut reader = Reader::new(bytes);
        let (evidence, submission) = (Evidence::read(&mut reader)?, Submission::read(&mut reader)?);
        reader.finish().map(|()| Self { evidence, submission })
    }

    /// The vote of `voter`, who has validated this filing.
    pub fn vote(
        &self,
        network: &Network,
        voter: &Identity,
        roster_version: u32,
        terms: Terms,
        voted_ms: u64,
    ) -> Ballot {
        let mut vote = Vote { voter: voter.eid(), voted_ms, signature: [0; 64] };
        let docket = self.certified_by(roster_version, terms, Vec::new()).docket(&self.evidence);
        vote.signature = voter.sign(&vote.claim(network, &docket).message);
        Ballot { terms, vote }
    }

    /// Whether the votes are valid or enough is for an [`Authority`](super::Authority) to say.
    pub fn certified_by(&self, roster_version: u32, terms: Terms, votes: Vec<Vote>) -> Certificate {
        Certificate { submission: self.submission, roster_version, terms, votes }
    }
}

/// The draft's POM_VALIDATION_ACCEPT, REVOCATION_ACCEPT and SLASH_VOTE.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Vote {
    pub voter: Eid,
    pub voted_ms: u64,
    signature: Signature,
}

impl Vote {
    const BYTES: usize = 32 + 8 + 64;

    fn claim(&self, network: &Network, docket: &[u8]) -> Claim {
        let signed = [docket, &self.voter.0, &self.voted_ms.to_be_bytes()].concat();
        let message = network.bind(VOTE_PURPOSE, &signed);
        Claim { signer: self.voter, message, signature: self.signature }
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.extend(self.voter.0);
        out.extend(self.voted_ms.to_be_bytes());
        out.extend(self.signature);
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        Ok(Self { voter: reader.eid()?, voted_ms: reader.u64()?, signature: reader.array()? })
    }
}

/// A vote, with the terms under which it was cast.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ballot {
    pub terms: Terms,
    pub vote: Vote,
}

impl Ballot {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        self.terms.write(&mut out);
        self.vote.write(&mut out);
        out
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut reader = Reader::new(bytes);
        let (terms, vote) = (Terms::read(&mut reader)?, Vote::read(&mut reader)?);
        reader.finish().map(|()| Self { terms, vote })
    }
}

/// The draft's Consensus_Proof.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Certificate {
    pub submission: Submission,
    /// Under which the voters were the quorum. Zero in an open overlay.
    pub roster_version: u32,
    pub terms: Terms,
    pub votes: Vec<Vote>,
}

impl Certificate {
    pub(super) const MAX_BYTES: usize =
        Submission::BYTES + 4 + Terms::BYTES + 1 + Jury::MAX_VOTES * Vote::BYTES;

    pub fn date_ms(&self) -> u64 {
        self.submission.date_ms
    }

    /// In Unix milliseconds, when `window` has passed since the date.
    pub fn end_of(&self, window: Duration) -> u64 {
        self.date_ms().saturating_add(window.as_millis() as u64)
    }

    /// What all the voters have signed. Certificates that agree on it are the same to a replica.
    pub(super) fn docket(&self, evidence: &Evidence) -> Vec<u8> {
        let mut docket = self.submission.signed(evidence);
        docket.extend(self.roster_version.to_be_bytes());
        self.terms.write(&mut docket);
        docket
    }

    /// One for each vote, in their order.
    pub(crate) fn vote_claims(&self, network: &Network, evidence: &Evidence) -> Vec<Claim> {
        let docket = self.docket(evidence);
        self.votes.iter().map(|vote| vote.claim(network, &docket)).collect()
    }

    pub(super) fn claims(&self, network: &Network, evidence: &Evidence) -> Vec<Claim> {
        let mut claims = self.vote_claims(network, evidence);
        claims.push(self.submission.claim(network, evidence));
        claims
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let (submission, roster_version) = (Submission::read(reader)?, reader.u32()?);
        let (terms, count) = (Terms::read(reader)?, reader.u8()?);
        if !(1..=Jury::MAX_VOTES).contains(&count.into()) {
            return Err(Malformed);
        }
        let votes = (0..count).map(|_| Vote::read(reader)).collect::<Result<_, _>>()?;
        Ok(Self { submission, roster_version, terms, votes })
    }
}

/// Evidence, with its certificate once it has one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub evidence: Evidence,
    pub certificate: Option<Certificate>,
}

impl Entry {
    /// No filing is longer either.
    pub const MAX_BYTES: usize = 1 + Offence::MAX_BYTES + Certificate::MAX_BYTES;

    pub fn date_ms(&self) -> Option<u64> {
        self.certificate.as_ref().map(Certificate::date_ms)
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        self.evidence.write(&mut out);
        if let Some(Certificate { submission, roster_version, terms, votes }) = &self.certificate {
            submission.write(&mut out);
            out.extend(roster_version.to_be_bytes());
            terms.write(&mut out);
            out.push(votes.len() as u8);
            votes.iter().for_each(|vote| vote.write(&mut out));
        }
        out
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut reader = Reader::new(bytes);
        let evidence = Evidence::read(&mut reader)?;
        let is_certified = !reader.rest().is_empty();
        let certificate = is_certified.then(|| Certificate::read(&mut reader)).transpose()?;
        reader.finish().map(|()| Self { evidence, certificate })
    }
}

impl From<Evidence> for Entry {
    fn from(evidence: Evidence) -> Self {
        Self { evidence, certificate: None }
    }
}
