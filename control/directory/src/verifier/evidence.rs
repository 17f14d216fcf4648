//! The first of a quorum's phases: all that can be said of evidence without its ledger.

use iacp_planes::{
    ClockState, EvidenceJob, EvidenceStep, Offer, Origin, Verified, View, VoteRequest,
};
use iacp_proto::trust::{Authority, Certificate, Entry, Evidence, Filing, Jury, Ledger};
use iacp_proto::wire::Reason;
use iacp_proto::{Key, Now};

use super::Verifier;

impl Verifier {
    pub(super) fn examine(&self, now: Now, job: &EvidenceJob) {
        let view = self.tables.view();
        let examined = match job.step {
            EvidenceStep::Submit => self.validate(now, &view, &job.bytes),
            step => self.check_entry(now, &view, step, &job.bytes),
        };
        let origin = Origin::Submitted(job.requester);
        let queued = examined.and_then(|(key, offer)| {
            let verified = Verified { key, offer, origin, owes_work: job.owes_work };
            self.fabric.verified_evidence.push(verified).then_some(()).ok_or(Reason::Busy)
        });
        match queued {
            Ok(()) => _ = self.fabric.control_bell.ring(),
            Err(reason) => self.fabric.reply(job.requester, reason.into()),
        }
    }

    pub(super) fn check_fetched_ledger(&self, now: Now, ledger: &Ledger) -> Result<Ledger, Reason> {
        if ledger.entries().any(|entry| is_premature(now, &entry.evidence)) {
            return Err(Reason::OutOfTime);
        }
        let view = self.tables.view();
        // In an open overlay any node can sign a certificate, and must not get to choose the terms.
        let ledger =
            ledger.under_terms(|terms| !view.membership.is_open() || *terms == self.quorum.terms());
        self.authority(&view).check_ledger(&ledger).ok_or(Reason::BadSignature)
    }

    /// A node with a bad clock cannot judge a date. It keeps the evidence all the same.
    fn validate(&self, now: Now, view: &View, bytes: &[u8]) -> Result<(Key, Offer), Reason> {
        let filing = Filing::parse(bytes).map_err(|_| Reason::Malformed)?;
        let (key, date_ms) = (filing.evidence.eid().key(), filing.submission.date_ms);
        if view.duty.placement.closest(&key, Jury::CANDIDATES).all(|node| *node != self.eid) {
            return Err(Reason::NotReplica);
        }
        // A store that was restored may hold the offences, and lack what has rebutted them.
        if matches!(filing.evidence, Evidence::Slash(_)) && view.duty.earlier.is_none() {
            return Err(Reason::Unavailable);
        }
        let may_vote = self.tables.clock() == ClockState::Sound;
        if may_vote && !self.is_fresh(now, date_ms) {
            return Err(Reason::StaleFiling);
        }
        if is_premature(now, &filing.evidence)
            || matches!(&filing.evidence, Evidence::Offence(offence) if !offence.is_timely(date_ms))
        {
            return Err(Reason::OutOfTime);
        }
        if !filing.is_authentic(&self.network) {
            return Err(Reason::BadSignature);
        }
        let (roster_version, terms) = (view.membership.version(), self.quorum.terms());
        let ballot = may_vote.then(|| {
            filing.vote(&self.network, &self.identity, roster_version, terms, now.unix_ms)
        });
        Ok((key, Offer::Vote(Box::new(VoteRequest { filing, roster_version, ballot }))))
    }

    fn check_entry(
        &self,
        now: Now,
        view: &View,
        step: EvidenceStep,
        bytes: &[u8],
    ) -> Result<(Key, Offer), Reason> {
        let entry = Entry::parse(bytes).map_err(|_| Reason::Malformed)?;
        let key = entry.evidence.eid().key();
        self.check_duty(view, &key)?;
        if is_premature(now, &entry.evidence) {
            return Err(Reason::OutOfTime);
        }
        let version = entry.certificate.as_ref().map_or(0, |it| it.roster_version);
        if version > 0 && view.roster_from(version).is_some_and(|held| held.version() != version) {
            return Err(Reason::Unavailable);
        }
        let mut entry = self.authority(view).check(&entry).ok_or(Reason::BadSignature)?;
        if step == EvidenceStep::Commit && entry.certificate.is_none() {
            return Err(Reason::BadCertificate);
        }
        if view.membership.is_open() {
            entry.certificate.take_if(|it| !self.is_by_neighbours(now, view, &key, it));
        }
        Ok(match step {
            EvidenceStep::Commit => (key, Offer::Commit(Box::new(entry))),
            _ => (key, Offer::Ledger(Ledger::from_iter([entry]))),
        })
    }

    /// In an open overlay anyone has keys to vote with. So a stranger's certificate counts only if
    /// it is new and its voters are near the key; older ones come from the other replicas.
    fn is_by_neighbours(
        &self,
        now: Now,
        view: &View,
        key: &Key,
        certificate: &Certificate,
    ) -> bool {
        let near: Vec<_> = view.duty.placement.closest(key, Jury::CANDIDATES).collect();
        let has_voted = |node: &&&_| {
            let key = view.membership.key_of(node);
            certificate.votes.iter().any(|vote| Some(vote.voter) == key)
        };
        // A node that files is not among those that it finds.
        let majority = (near.len() - 1).min(Jury::SIZE) / 2 + 1;
        near.iter().filter(has_voted).count() >= majority
            && certificate.terms == self.quorum.terms()
            && self.is_fresh(now, certificate.date_ms())
    }

    fn is_fresh(&self, now: Now, date_ms: u64) -> bool {
        let tolerance = self.quorum.freshness + self.policy.clock_skew;
        u128::from(date_ms.abs_diff(now.unix_ms)) <= tolerance.as_millis()
    }

    pub(super) fn authority<'a>(&'a self, view: &'a View) -> Authority<'a> {
        let View { membership, rosters, .. } = view;
        Authority { network: &self.network, membership, rosters, memo: Some(&self.memo) }
    }
}

/// Or an offender could fill its ledger with generations that no later offence can displace.
fn is_premature(now: Now, evidence: &Evidence) -> bool {
    matches!(evidence, Evidence::Offence(offence) if offence.is_premature(now.unix_ms))
}
