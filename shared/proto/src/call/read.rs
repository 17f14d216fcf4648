//! One read: counts the replicas' answers, takes the best, and finds who is behind.

use super::{Answer, Failure, Unavailable, most_common};
use crate::record::{Record, Versions};
use crate::routes::Routes;
use crate::trust::{Authority, Dossier, Ledger, Standing, Terms};
use crate::wire::Reply;
use crate::{Eid, Key};

/// What enough replicas have confirmed about an agent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resolution {
    pub eid: Eid,
    pub standing: Standing,
    /// Where the agent is. `None` if it was never published, is unpublished, has expired, or is not
    /// to be trusted.
    pub record: Option<Record>,
    /// The records of the highest generation, whether live or not.
    pub versions: Versions,
    /// The evidence about it, all of which has been checked.
    pub ledger: Ledger,
    /// What its revocation claims; see [`Ledger::successor`].
    pub successor: Option<Eid>,
    pub answered: usize,
    pub needed: usize,
}

/// What enough replicas hold for a Meshline account. Its signatures have been checked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RouteReading {
    pub routes: Routes,
    pub answered: usize,
    pub needed: usize,
}

/// The best of enough answers.
pub(super) struct Confirmed {
    pub dossier: Dossier,
    answered: usize,
    needed: usize,
}

impl Confirmed {
    pub fn routes(self) -> RouteReading {
        RouteReading { routes: self.dossier.routes, answered: self.answered, needed: self.needed }
    }

    pub fn resolution(self, eid: Eid, now_ms: u64) -> Resolution {
        let Self { dossier, answered, needed } = self;
        Resolution {
            eid,
            standing: dossier.standing(now_ms),
            record: dossier.record(now_ms).cloned(),
            successor: dossier.ledger.successor(now_ms),
            versions: dossier.versions,
            ledger: dossier.ledger,
            answered,
            needed,
        }
    }
}

/// Replicas that sent the same bytes, which then need checking only once.
#[derive(Debug)]
struct Group {
    items: Vec<u8>,
    dossier: Dossier,
    is_authentic: Option<bool>,
    size: usize,
    unrepaired: Vec<Eid>,
}

#[derive(Debug)]
pub(super) struct Read {
    key: Key,
    pub pending: usize,
    needed: usize,
    /// In an open overlay any node can sign a certificate, so its terms count only if more replicas
    /// show them than can be liars.
    is_open: bool,
    groups: Vec<Group>,
    failures: Vec<Failure>,
    pub is_reported: bool,
}

impl Read {
    pub fn new(key: Key, asked: usize, needed: usize, is_open: bool) -> Self {
        Self {
            key,
            is_open,
            pending: asked,
            needed,
            groups: Vec::new(),
            failures: Vec::new(),
            is_reported: false,
        }
    }

    pub fn absorb(&mut self, now_ms: u64, replica: Eid, answer: Answer) {
        self.pending -= 1;
        match answer {
            Ok(Reply::Value { items, .. }) => self.absorb_items(now_ms, replica, items),
            other => self.failures.push(other.err().unwrap_or(Failure::Invalid)),
        }
    }

    fn absorb_items(&mut self, now_ms: u64, replica: Eid, items: Vec<u8>) {
        if let Some(group) = self.groups.iter_mut().find(|group| group.items == items) {
            group.size += 1;
            return group.unrepaired.push(replica);
        }
        match Dossier::decode(&items) {
            Ok(dossier)
                if dossier.key().is_none_or(|key| key == self.key)
                    && !dossier.routes.are_from_the_future(now_ms) =>
            {
                let unrepaired = vec![replica];
                self.groups.push(Group { items, dossier, is_authentic: None, size: 1, unrepaired });
            }
            _ => self.failures.push(Failure::Invalid),
        }
    }

    /// Whether enough has come in for signature checks to be worth their cost.
    pub fn is_ripe(&self) -> bool {
        self.pending == 0
            || self.groups.iter().map(|group| group.size).sum::<usize>() >= self.needed
    }

    /// Checks all that awaits a verdict, and all but the ledgers in one batch.
    pub fn authenticate<'a>(reads: impl Iterator<Item = &'a mut Self>, authority: Authority<'_>) {
        let unchecked: Vec<_> = reads
            .flat_map(|read| &mut read.groups)
            .filter(|group| group.is_authentic.is_none())
            .collect();
        let verdicts = authority.check_signed(unchecked.iter().map(|group| &group.dossier));
        for (group, holds) in unchecked.into_iter().zip(verdicts) {
            let ledger = &mut group.dossier.ledger;
            let checked = holds.then(|| authority.check_ledger(ledger)).flatten();
            group.is_authentic = Some(checked.is_some());
            *ledger = checked.unwrap_or_default();
        }
    }

    /// The result, once and as soon as it is certain.
    pub fn report(&mut self) -> Option<Result<Confirmed, Unavailable>> {
        let (answered, needed) = (self.authentic().map(|group| group.size).sum(), self.needed);
        if self.is_reported || (answered < needed && self.pending > 0) {
            return None;
        }
        self.is_reported = true;
        if answered < needed {
            let cause = most_common(&self.failures).unwrap_or(
                if self.groups.len() > self.authentic().count() {
                    Failure::Invalid
                } else {
                    Failure::Silent
                },
            );
            return Some(Err(Unavailable { answered, needed, cause }));
        }
        Some(Ok(Confirmed { dossier: self.best(), answered, needed }))
    }

    /// Replicas that lack something that another has shown. Each is named once.
    pub fn take_stale(&mut self) -> Vec<Eid> {
        if self.groups.len() < 2 {
            return Vec::new();
        }
        let best = self.best();
        let is_stale = |group: &&mut Group| {
            group.is_authentic == Some(true) && group.dossier.clone().merge_all(&best)
        };
        self.groups
            .iter_mut()
            .filter(is_stale)
            .flat_map(|group| group.unrepaired.drain(..))
            .collect()
    }

    /// Like [`Read::take_stale`], but their answers no longer count, and each owes another.
    pub fn recall_stale(&mut self) -> Vec<Eid> {
        let stale = self.take_stale();
        if !stale.is_empty() {
            // Of two rivals, no one replica may have shown both.
            let dossier = self.best();
            let (items, unrepaired) = (dossier.encode(), Vec::new());
            self.groups.retain(|group| !group.unrepaired.is_empty());
            self.groups.push(Group {
                items,
                dossier,
                is_authentic: Some(true),
                size: 0,
                unrepaired,
            });
        }
        self.pending += stale.len();
        stale
    }

    fn authentic(&self) -> impl Iterator<Item = &Group> {
        self.groups.iter().filter(|group| group.is_authentic == Some(true))
    }

    fn are_vouched_for(&self, terms: &Terms) -> bool {
        let shows = |group: &&Group| {
            let mut certificates = group.dossier.ledger.entries().flat_map(|it| &it.certificate);
            certificates.any(|certificate| certificate.terms == *terms)
        };
        2 * self.authentic().filter(shows).map(|group| group.size).sum::<usize>() >= self.needed
    }

    fn best(&self) -> Dossier {
        let mut best = Dossier::default();
        for Group { dossier, .. } in self.authentic() {
            if self.is_open && !dossier.ledger.is_empty() {
                let ledger = dossier.ledger.under_terms(|terms| self.are_vouched_for(terms));
                best.merge_all(&Dossier { ledger, ..dossier.clone() });
            } else {
                best.merge_all(dossier);
            }
        }
        best
    }
}
