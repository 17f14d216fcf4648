//! One grant: collects the endorsements of more replicas than can be liars.

use super::{Answer, Failure, Unavailable, WriteError, most_common};
use crate::Eid;
use crate::names::{Attestation, Grant, Line};
use crate::signature::Signature;
use crate::trust::Authority;
use crate::wire::{Refusal, Reply};

#[derive(Debug)]
pub(super) struct Endorsing {
    grant: Grant,
    pending: usize,
    needed: usize,
    signatures: Vec<(Eid, Signature)>,
    refusals: Vec<Refusal>,
    failures: Vec<Failure>,
}

impl Endorsing {
    pub fn new(grant: Grant, asked: usize, needed: usize) -> Self {
        let (signatures, refusals, failures) = Default::default();
        Self { grant, pending: asked, needed, signatures, refusals, failures }
    }

    /// Gives the line as soon as it has enough endorsements.
    pub fn absorb(
        &mut self,
        replica: Eid,
        answer: Answer,
        authority: Authority<'_>,
    ) -> Option<Line> {
        self.pending -= 1;
        match answer {
            Ok(Reply::Endorsement { signature, .. }) => self.signatures.push((replica, signature)),
            Err(failure) if let Some(refusal) = failure.verdict() => self.refusals.push(refusal),
            other => self.failures.push(other.err().unwrap_or(Failure::Invalid)),
        }
        Some(Line::Grant(self.grant.clone(), self.attest(authority)?))
    }

    pub fn failure(&self) -> Option<WriteError> {
        // As many refusals as endorsements are needed cannot all be lies either.
        let refusal = most_common(&self.refusals).filter(|_| self.refusals.len() >= self.needed);
        let cause = most_common(&self.failures).unwrap_or(Failure::Silent);
        let shortfall = Unavailable { answered: self.signatures.len(), needed: self.needed, cause };
        let error = refusal.map(WriteError::Refused);
        error.or((self.pending == 0).then_some(shortfall.into()))
    }

    /// No signature is checked before there are enough of them.
    fn attest(&mut self, authority: Authority<'_>) -> Option<Attestation> {
        (self.signatures.len() >= self.needed).then_some(())?;
        let roster_version = authority.membership.version();
        let message = Line::endorsed(authority.network, &self.grant, roster_version);
        let shown = Attestation { roster_version, signatures: self.signatures.clone() };
        let mut verdicts =
            authority.check_claims(&Vec::from_iter(shown.claims(message))).into_iter();
        self.signatures.retain(|_| verdicts.next() == Some(true));
        (self.signatures.len() >= self.needed)
            .then(|| Attestation { roster_version, signatures: self.signatures.clone() })
    }
}
