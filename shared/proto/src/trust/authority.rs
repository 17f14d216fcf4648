//! Checks evidence, certificates and names that come from elsewhere. Nodes and clients do it alike.

use std::sync::Arc;

use super::{Certificate, Dossier, Entry, Evidence, Jury, Ledger};
use crate::names::Line;
use crate::routes::Proven;
use crate::signature::{Claim, Memo, check_batch, check_groups};
use crate::{Membership, Network, Roster};

/// What a checker knows about who could vote, now and in the past.
#[derive(Clone, Copy)]
pub struct Authority<'a> {
    pub network: &'a Network,
    pub membership: &'a Membership,
    /// The versions at hand, the current one among them.
    pub rosters: &'a [Arc<Roster>],
    pub memo: Option<&'a Memo>,
}

impl Authority<'_> {
    /// An earlier roster version that is not at hand, and without which `dossier` cannot be checked.
    pub fn missing_roster(&self, Dossier { ledger, page, .. }: &Dossier) -> Option<u32> {
        let certificates = ledger.entries().filter_map(|entry| entry.certificate.as_ref());
        let versions = certificates.map(|certificate| certificate.roster_version);
        versions.chain(page.lines().iter().map(Line::roster_version)).find(|version| {
            (1..self.membership.version()).contains(version) && self.roster(*version).is_none()
        })
    }

    pub fn check_claims(&self, claims: &[Claim]) -> Vec<bool> {
        self.memo.map_or_else(|| check_batch(claims), |memo| memo.check_batch(claims))
    }

    /// For each dossier, in one batch, whether its records, its page and its routes are authentic.
    pub fn check_signed<'a>(&self, dossiers: impl Iterator<Item = &'a Dossier>) -> Vec<bool> {
        let claims_of = |Dossier { versions, page, routes, .. }: &Dossier| {
            routes.all().iter().all(Proven::is_authentic).then_some(())?;
            let records = versions.records().iter().flat_map(|record| record.claims(self.network));
            let lines: Option<Vec<_>> =
                page.lines().iter().map(|line| line.claims(*self)).collect();
            Some(Vec::from_iter(records.chain(lines?.into_iter().flatten())))
        };
        let groups: Vec<_> = dossiers.map(claims_of).collect();
        let are_in_order: Vec<_> = groups.iter().map(Option::is_some).collect();
        let groups = groups.into_iter().map(Option::unwrap_or_default);
        let verdicts = check_groups(groups, |claims| self.check_claims(claims));
        verdicts
            .into_iter()
            .zip(are_in_order)
            .map(|(hold, is_in_order)| hold && is_in_order)
            .collect()
    }

    /// `None` if the evidence is forged. A certificate that does not hold is taken off, since the
    /// evidence is true without it.
    pub fn check(&self, entry: &Entry) -> Option<Entry> {
        let Entry { evidence, certificate } = entry;
        let certificate = certificate.as_ref().filter(|it| self.is_in_order(evidence, it));
        let mut claims = evidence.claims(self.network);
        let own = claims.len();
        claims.extend(certificate.into_iter().flat_map(|it| it.claims(self.network, evidence)));
        let verdicts = self.check_claims(&claims);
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
            // Under `evm` a voter's key says nothing: a replica checks it when the vote is new.
            let is_evm = self.membership.super_nodes().is_some();
            return certificate.roster_version == 0
                && (is_evm || voters.all(|voter| self.membership.admits(&voter)));
        }
        self.roster(certificate.roster_version).is_some_and(|roster| {
            Jury::of(roster.placement(), &evidence.eid().key(), evidence.kind()).is_majority(voters)
        })
    }

    pub fn roster(&self, version: u32) -> Option<&Arc<Roster>> {
        self.rosters.iter().rfind(|roster| roster.version() == version)
    }
}
