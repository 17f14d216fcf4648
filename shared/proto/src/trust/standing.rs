//! What a ledger means at a given time. Nothing else has a say.

use super::ledger::{Dated, first_run};
use super::{Cause, Certificate, Entry, Evidence, Ledger, Offence, Revocation, Slash, Slot};
use crate::Eid;

/// Whether an agent can be trusted, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Standing {
    Nominal,
    /// An offence is certified, and its challenge is still open.
    Challenged,
    /// Its key has signed two different contents for its highest generation.
    Conflict,
    Slashed,
    Revoked,
}

impl Standing {
    /// Whether the key has lost its rights in the overlay.
    pub fn is_barred(self) -> bool {
        self >= Self::Slashed
    }
}

/// Where one entry stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Status {
    /// It waits for its certificate, and has no effect yet.
    Pending,
    /// An offence that can still be rebutted.
    Challenged,
    /// An offence whose challenge has closed.
    Counted,
    Rebutted,
    InForce,
    Reversed,
    /// A reversal that came too late, or a slash without its offences.
    Void,
}

impl Ledger {
    /// A conflict shows in the records, so that is for the [`Dossier`](super::Dossier) to add.
    pub fn standing(&self, now_ms: u64) -> Standing {
        if self.is_empty() {
            Standing::Nominal
        } else if self.revocations_in_force().next().is_some() {
            Standing::Revoked
        } else if self.has_slash() || self.slash_due(now_ms).is_some() {
            Standing::Slashed
        } else if self.next_close(now_ms).is_some() {
            Standing::Challenged
        } else {
            Standing::Nominal
        }
    }

    /// They take effect on sight, certified or not.
    pub fn revocations_in_force(&self) -> impl Iterator<Item = (&Revocation, &Entry)> + Clone {
        self.revocations().filter(|(revocation, _)| !self.is_reversed(revocation))
    }

    /// The key that all revocations in force name, while one of them still forwards to it.
    pub fn successor(&self, now_ms: u64) -> Option<Eid> {
        let mut in_force = self.revocations_in_force();
        let named = in_force.clone().next()?.0.successor()?;
        let is_undisputed = in_force.clone().all(|(other, _)| other.successor() == Some(named));
        let forwards = |it: &Certificate| now_ms < it.end_of(it.terms.forward_window);
        (is_undisputed
            && !self.is_overrun()
            && in_force.any(|(_, entry)| entry.certificate.as_ref().is_none_or(forwards)))
        .then_some(named)
    }

    /// The certified offences that are not rebutted, earliest first.
    pub fn offences(&self) -> Vec<(&Offence, &Certificate)> {
        let mut dated = self.dated_offences();
        dated.retain(|(_, certificate)| !self.is_rebutted(certificate));
        dated
    }

    /// The slash that the counted offences call for, whether or not it has been committed.
    pub fn slash_due(&self, now_ms: u64) -> Option<Slash> {
        let mut counted: Vec<Dated<'_>> = self.offences();
        counted.retain(|(_, certificate)| closes_ms(certificate) <= now_ms);
        Some(Slash { generations: first_run(&counted)?, eid: self.eid()? })
    }

    /// When the next open challenge closes.
    pub fn next_close(&self, now_ms: u64) -> Option<u64> {
        let closings = self.offences().into_iter().map(|(_, certificate)| closes_ms(certificate));
        closings.filter(|at_ms| now_ms < *at_ms).min()
    }

    /// The most pressing thing that a quorum has yet to vote on.
    pub fn next_to_file(&self, now_ms: u64) -> Option<Evidence> {
        let due = self.slash_due(now_ms);
        let is_slashed = self.has_slash() || due.is_some();
        let slash = due.filter(|_| self.get(&Slot::Slash).is_none());
        let is_worth_it = |entry: &&Entry| match &entry.evidence {
            _ if entry.certificate.is_some() => false,
            Evidence::Revocation(revocation) => !self.is_reversed(revocation),
            Evidence::Reversal(reversal) => self.may_reverse(reversal.revocation(), now_ms),
            Evidence::Offence(offence) => !is_slashed && offence.is_timely(now_ms),
            Evidence::Slash(_) => false,
        };
        let waiting = self.entries().find(is_worth_it).map(|entry| entry.evidence.clone());
        waiting.or(slash.map(Evidence::Slash))
    }

    /// Whether a reversal dated `at_ms` would cancel `revocation`.
    pub fn may_reverse(&self, revocation: &Revocation, at_ms: u64) -> bool {
        let held = self.get(&Slot::Revocation(revocation.id()));
        let certificate = held.and_then(|entry| entry.certificate.as_ref());
        !self.is_overrun()
            && certificate.is_none_or(|it| at_ms <= it.end_of(it.terms.reversal_window))
    }

    pub fn status(&self, entry: &Entry, now_ms: u64) -> Status {
        let either = |holds, yes, no| if holds { yes } else { no };
        match (&entry.evidence, &entry.certificate) {
            (Evidence::Revocation(revocation), _) => {
                either(self.is_reversed(revocation), Status::Reversed, Status::InForce)
            }
            (Evidence::Reversal(reversal), certificate) => {
                let date_ms = entry.date_ms().unwrap_or(now_ms);
                let timely = either(certificate.is_some(), Status::InForce, Status::Pending);
                either(self.may_reverse(reversal.revocation(), date_ms), timely, Status::Void)
            }
            (_, None) => Status::Pending,
            (Evidence::Slash(_), _) => either(self.has_slash(), Status::InForce, Status::Void),
            (_, Some(certificate)) if self.is_rebutted(certificate) => Status::Rebutted,
            (_, Some(certificate)) => {
                either(now_ms < closes_ms(certificate), Status::Challenged, Status::Counted)
            }
        }
    }

    fn has_slash(&self) -> bool {
        let is_held = |generation: &u64| self.get(&Slot::Offence(*generation)).is_some();
        let certificate = self.get(&Slot::Slash).and_then(|entry| entry.certificate.as_ref());
        let fewest =
            certificate.map_or(0, |it| usize::from(it.terms.slash_after).min(Self::LEAST_OFFENCES));
        self.slashed_for().is_some_and(|named| named.len() >= fewest && named.iter().all(is_held))
    }

    fn is_reversed(&self, revocation: &Revocation) -> bool {
        let reversal = self.get(&Slot::Reversal(revocation.id()));
        reversal.and_then(Entry::date_ms).is_some_and(|at_ms| self.may_reverse(revocation, at_ms))
    }

    /// The counter-proof: the owner has given the key up as stolen before the challenge closed.
    fn is_rebutted(&self, offence: &Certificate) -> bool {
        self.revocations_in_force().any(|(revocation, entry)| {
            revocation.cause() == Cause::KeyCompromise
                && entry.date_ms().is_some_and(|at_ms| at_ms < closes_ms(offence))
        })
    }
}

fn closes_ms(offence: &Certificate) -> u64 {
    offence.end_of(offence.terms.challenge_window)
}
