//! One filing: collects votes until a majority of the key's quorum agree on the terms.

use super::{Answer, Failure, Unavailable, WriteError, most_common};
use crate::Eid;
use crate::signature::check_batch;
use crate::trust::{Authority, Ballot, Entry, Filing, Jury, Terms, Vote};
use crate::wire::{Reason, Refusal, Reply};

/// How a poll has ended.
pub(super) enum Outcome {
    Certified(Entry),
    /// A replay: it had been certified before.
    Known(Entry),
    Failed(WriteError),
}

#[derive(Debug)]
pub(super) struct Poll {
    filing: Filing,
    jury: Jury,
    pending: usize,
    /// Each with the node that it came from.
    ballots: Vec<(Eid, Ballot)>,
    /// Of the earlier certificates that have been shown.
    shown_terms: Vec<Terms>,
    refusals: Vec<(Eid, Refusal)>,
    failures: Vec<Failure>,
}

impl Poll {
    pub fn new(filing: Filing, jury: Jury, asked: usize) -> Self {
        let (ballots, shown_terms, refusals, failures) = Default::default();
        Self { filing, jury, pending: asked, ballots, shown_terms, refusals, failures }
    }

    pub fn absorb(
        &mut self,
        voter: Eid,
        answer: Answer,
        authority: Authority<'_>,
    ) -> Option<Outcome> {
        self.pending -= 1;
        match answer {
            Ok(Reply::Ballot { ballot, .. })
                if let Ok(ballot) = Ballot::parse(&ballot)
                    && Some(ballot.vote.voter) == authority.membership.key_of(&voter)
                    && self.ballots.iter().all(|(_, it)| it.vote.voter != ballot.vote.voter) =>
            {
                self.ballots.push((voter, ballot));
                if let Some(entry) = self.certify(ballot.terms, authority) {
                    return Some(Outcome::Certified(entry));
                }
            }
            Ok(Reply::Certified { entry, .. })
                if let Some(entry) = self.earlier_entry(&entry, authority) =>
            {
                // In an open overlay any node can sign a certificate, so liars alone must not suffice.
                let liars = if authority.membership.is_open() { self.jury.faulty() } else { 0 };
                let terms = entry.certificate.as_ref().map(|certificate| certificate.terms);
                self.shown_terms.extend(terms);
                if self.shown_terms.iter().filter(|shown| Some(**shown) == terms).count() > liars {
                    return Some(Outcome::Known(entry));
                }
            }
            // A node with a bad clock has kept the evidence, and says nothing against it.
            Err(failure)
                if let Some(refusal) = failure.verdict()
                    && refusal.reason != Reason::ClockUnsynchronised =>
            {
                self.refusals.push((voter, refusal));
            }
            other => self.failures.push(other.err().unwrap_or(Failure::Invalid)),
        }
        self.failure().map(Outcome::Failed)
    }

    /// Once no majority can come about.
    pub fn failure(&self) -> Option<WriteError> {
        let (members, needed) = (self.jury.members(), self.jury.majority());
        let by_members = self.refusals.iter().filter(|(voter, _)| members.contains(voter));
        let by_members: Vec<_> = by_members.map(|(_, refusal)| *refusal).collect();
        if by_members.len() > members.len().saturating_sub(needed) {
            return most_common(&by_members).map(WriteError::Refused);
        }
        (self.pending == 0).then(|| {
            let refusals = self.refusals.iter().map(|(_, refusal)| Failure::Refused(*refusal));
            let causes: Vec<_> = refusals.chain(self.failures.iter().copied()).collect();
            let agreeing = self.ballots.iter().map(|(_, ballot)| self.votes(ballot.terms).len());
            WriteError::Unavailable(Unavailable {
                answered: agreeing.max().unwrap_or(0).min(needed - 1),
                needed,
                cause: most_common(&causes).unwrap_or(Failure::OtherTerms),
            })
        })
    }

    fn earlier_entry(&self, bytes: &[u8], authority: Authority<'_>) -> Option<Entry> {
        let (mut entry, filed) = (Entry::parse(bytes).ok()?, &self.filing.evidence);
        let is_same = (entry.evidence.eid(), entry.evidence.slot()) == (filed.eid(), filed.slot());
        // This copy may have the stronger stamp.
        if entry.evidence.hash() == filed.hash() {
            entry.evidence = filed.clone();
        }
        is_same.then(|| authority.check(&entry))?.filter(|entry| entry.certificate.is_some())
    }

    /// Members before stand-ins, and no more than a certificate needs.
    fn votes(&self, terms: Terms) -> Vec<(Eid, Vote)> {
        let vote_of = |voter: &Eid| {
            let is_theirs =
                |(node, ballot): &&(Eid, Ballot)| (*node, ballot.terms) == (*voter, terms);
            self.ballots.iter().find(is_theirs).map(|(node, ballot)| (*node, ballot.vote))
        };
        let voters = self.jury.members().iter().chain(self.jury.stand_ins());
        voters.filter_map(vote_of).take(self.jury.majority()).collect()
    }

    /// No signature is checked before there are enough of them.
    fn certify(&mut self, terms: Terms, authority: Authority<'_>) -> Option<Entry> {
        loop {
            let (voters, votes): (Vec<_>, Vec<_>) = self.votes(terms).into_iter().unzip();
            if !self.jury.is_majority(voters.iter().copied()) {
                return None;
            }
            let (version, evidence) = (authority.membership.version(), &self.filing.evidence);
            let certificate = self.filing.certified_by(version, terms, votes);
            let verdicts = check_batch(&certificate.vote_claims(authority.network, evidence));
            let Some(forged) = verdicts.iter().position(|holds| !holds) else {
                return Some(Entry { evidence: evidence.clone(), certificate: Some(certificate) });
            };
            self.ballots.retain(|(_, ballot)| ballot.vote != certificate.votes[forged]);
            self.failures.push(Failure::Invalid);
        }
    }
}
