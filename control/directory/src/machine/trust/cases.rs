//! Evidence that waits for something: a certificate, or the end of its challenge.
//!
//! A replica files what it holds uncertified just as a client would, until it succeeds.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use iacp_planes::{ClockState, Offer, Origin, Verified};
use iacp_proto::call::{Filed, OperationId, Task, WriteError};
use iacp_proto::trust::{Evidence, Filing, Offence};
use iacp_proto::{Eid, Now};
use rand::RngExt;

use crate::machine::Control;

/// Each costs the control thread a signature, and four checks.
const MAX_FILINGS: usize = 16;
const MAX_PER_STEP: usize = 256;

#[derive(Clone, Copy, Debug, Default)]
struct Case {
    /// `None` while it is being filed or looked at.
    due: Option<Duration>,
    is_to_be_filed: bool,
    failures: u32,
}

#[derive(Default)]
pub(super) struct Cases {
    cases: BTreeMap<Eid, Case>,
    agenda: BTreeSet<(Duration, Eid)>,
    filings: BTreeMap<OperationId, Eid>,
    /// Offences of keys that may be held elsewhere, each with the end of its filing.
    reports: Vec<(Duration, Eid, u64)>,
}

impl Cases {
    pub fn deadline(&self) -> Option<Duration> {
        self.agenda.first().map(|(at, _)| *at).filter(|_| self.filings.len() < MAX_FILINGS)
    }

    /// Leaves alone a case that is being filed, or waits to be.
    pub fn file_at(&mut self, eid: Eid, at: Duration) {
        let case = self.cases.get(&eid).copied().unwrap_or_default();
        if !case.is_to_be_filed {
            self.set(eid, Case { due: Some(at), is_to_be_filed: true, failures: 0 });
        }
    }

    pub fn look_again(&mut self, eid: Eid, at: Duration) {
        self.set(eid, Case { due: Some(at), ..Case::default() });
    }

    pub fn close(&mut self, eid: &Eid) {
        if let Some(Case { due: Some(at), .. }) = self.cases.remove(eid) {
            self.agenda.remove(&(at, *eid));
        }
    }

    fn set(&mut self, eid: Eid, case: Case) {
        self.close(&eid);
        self.agenda.extend(case.due.map(|at| (at, eid)));
        self.cases.insert(eid, case);
    }

    fn take_due(&mut self, now: Now) -> Option<(Eid, Case)> {
        self.deadline().filter(|at| *at <= now.uptime)?;
        let (_, eid) = self.agenda.pop_first()?;
        self.cases.remove(&eid).map(|case| (eid, Case { due: None, ..case }))
    }
}

impl Control {
    pub(super) fn advance_cases(&mut self, now: Now) {
        for _ in 0..MAX_PER_STEP {
            let Some((eid, case)) = self.trust.cases.take_due(now) else { return };
            let dossier = self.dossier_of(&eid);
            // A challenge may have closed while something else waited for votes.
            self.review(now, eid, &dossier);
            let is_due = case.is_to_be_filed && self.digests.is_holder(&eid.key());
            let Some(evidence) = dossier.ledger.next_to_file(now.unix_ms).filter(|_| is_due) else {
                continue;
            };
            self.trust.cases.set(eid, case);
            if !self.trust.partition.may_file(now) || self.tables.clock() != ClockState::Sound {
                self.put_off(now, eid);
                continue;
            }
            let filing =
                Filing::sign(self.calls.network(), &self.trust.identity, evidence, now.unix_ms);
            let timeout = self.trust.config.consensus_timeout;
            let id = self.operations.begin_within(Task::File(Box::new(filing)), timeout);
            self.trust.cases.filings.insert(id, eid);
        }
    }

    /// Files an offence that has shown on a name's page. Its signer's replicas take it from there.
    pub(in crate::machine) fn report(&mut self, now: Now, offence: Offence) {
        let (reports, timeout) =
            (&mut self.trust.cases.reports, self.trust.config.consensus_timeout);
        let (eid, generation) = (offence.eid(), offence.generation());
        reports.retain(|(until, ..)| now.uptime < *until);
        if reports.len() < MAX_FILINGS && reports.iter().all(|it| (it.1, it.2) != (eid, generation))
        {
            reports.push((now.uptime + timeout, eid, generation));
            let (network, evidence) = (self.calls.network(), Evidence::Offence(offence));
            let filing = Filing::sign(network, &self.trust.identity, evidence, now.unix_ms);
            self.operations.begin_within(Task::File(Box::new(filing)), timeout);
        }
    }

    pub(in crate::machine) fn on_filed(
        &mut self,
        now: Now,
        id: OperationId,
        result: Result<Box<Filed>, WriteError>,
    ) {
        let Some(eid) = self.trust.cases.filings.remove(&id) else { return };
        // A node that is cut off in an open overlay may have found none but liars.
        let is_open = self.charter.view().membership.is_open();
        let is_believed = |filed: &Filed| {
            let terms = filed.entry.certificate.as_ref().map(|certificate| certificate.terms);
            !is_open || terms == Some(self.trust.config.terms())
        };
        let Some(filed) = result.ok().filter(|filed| is_believed(filed)) else {
            return self.put_off(now, eid);
        };
        // In an open overlay a node is not among the replicas that it finds.
        let (offer, origin) = (Offer::Commit(Box::new(filed.entry)), Origin::Fetched(None));
        self.offer(now, Verified { key: eid.key(), offer, origin, owes_work: false });
        self.trust.cases.look_again(eid, now.uptime + super::STAGGER);
    }

    fn put_off(&mut self, now: Now, eid: Eid) {
        let case = self.trust.cases.cases.get(&eid).copied();
        let Some(case @ Case { due: None, failures, .. }) = case else { return };
        if failures == 0 {
            self.log_uncertified(now, eid);
        }
        let config = &self.trust.config;
        let wait = config.first_retry.saturating_mul(1 << failures.min(16)).min(config.last_retry);
        let due = Some(now.uptime + wait.mul_f64(self.rng.random_range(0.75..1.0)));
        self.trust.cases.set(eid, Case { due, failures: failures.saturating_add(1), ..case });
    }
}
