//! Checks evidence and certificates that come from elsewhere. Nodes and clients do it alike.

use std::sync::Arc;

use super::{Certificate, Entry, Evidence, Jury, Ledger};
use crate::signature::check_batch;
use crate::{Membership, Network, Roster};

/// What a checker knows about who could vote, now and in the past.
#[derive(Clone, Copy)]
pub struct Authority<'a> {
    pub network: &'a Network,
    pub membership: &'a Membership,
    /// The versions at hand, the current one among them.
    pub rosters: &'a [Arc<Roster>],
}

impl Authority<'_> {
    /// An earlier roster version that is not at hand, and without which `ledger` cannot be checked.
    pub fn missing_roster(&self, ledger: &Ledger) -> Option<u32> {
        let certificates = ledger.entries().filter_map(|entry| entry.certificate.as_ref());
        certificates.map(|certificate| certificate.roster_version).find(|version| {
            (1..self.membership.version()).contains(version) && self.roster(*version).is_none()
        })
    }

    /// `None` if the evidence is forged. A certificate that does not hold is taken off, since the
    /// evidence is true without it.
    pub fn check(&self, entry: &Entry) -> Option<Entry> {
        let Entry { evidence, certificate } = entry;
        let certificate = certificate.as_ref().filter(|it| self.is_in_order(evidence, it));
        let mut claims = evidence.claims(self.network);
        let own = claims.len();
        claims.extend(certificate.into_iter().flat_map(|it| it.claims(self.network, evidence)));
        let verdicts = check_batch(&claims);
        let certificate = certificate.filter(|_| !verdicts[own..].contains(&false)).cloned();
        (!verdicts[..own].contains(&false))
            .then(|| Entry { evidence: evidence.clone(), certificate })
    }

    /// [`Authority::check`] for each entry.
    pub fn check_ledger(&self, ledger: &Ledger) -> Option<Ledger> {
        ledger.entries().map(|entry| self.check(entry)).collect()
    }

    fn is_in_order(&self, evidence: &Evidence, certificate: &Certificate) -> bool {
        if matches!(evidence, Evidence::Offence(offence) if !offence.is_timely(certificate.date_ms()))
        {
            return false;
        }
        let mut voters = certificate.votes.iter().map(|vote| vote.voter);
        // Nobody can say afterwards which nodes an open overlay had.
        if self.membership.is_open() {
            return certificate.roster_version == 0
                && voters.all(|voter| self.membership.admits(&voter));
        }
        self.roster(certificate.roster_version).is_some_and(|roster| {
            Jury::of(roster.placement(), &evidence.eid().key(), evidence.kind()).is_majority(voters)
        })
    }

    fn roster(&self, version: u32) -> Option<&Arc<Roster>> {
        self.rosters.iter().rfind(|roster| roster.version() == version)
    }
}
