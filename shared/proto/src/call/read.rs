//! One resolve: counts the replicas' answers, takes the best, and finds who is behind.

use super::{Answer, Failure, Unavailable, most_common};
use crate::record::{Record, Versions};
use crate::wire::Reply;
use crate::{Eid, Network};

/// Whether an agent can be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Standing {
    Nominal,
    /// Its key has signed two different contents for its highest generation.
    Conflict,
}

/// What enough replicas have confirmed about an agent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resolution {
    pub eid: Eid,
    pub standing: Standing,
    /// Where the agent is. `None` if it was never published, is unpublished, has expired, or is in
    /// conflict.
    pub record: Option<Record>,
    /// The records of the highest generation, whether live or not.
    pub versions: Versions,
    pub answered: usize,
    pub needed: usize,
}

/// Replicas that sent the same bytes, which then need checking only once.
#[derive(Debug)]
struct Group {
    items: Vec<u8>,
    versions: Versions,
    is_authentic: Option<bool>,
    size: usize,
    unrepaired: Vec<Eid>,
}

#[derive(Debug)]
pub(super) struct Read {
    eid: Eid,
    pub pending: usize,
    needed: usize,
    groups: Vec<Group>,
    failures: Vec<Failure>,
    pub is_reported: bool,
}

impl Read {
    pub fn new(eid: Eid, asked: usize, needed: usize) -> Self {
        Self {
            eid,
            pending: asked,
            needed,
            groups: Vec::new(),
            failures: Vec::new(),
            is_reported: false,
        }
    }

    pub fn absorb(&mut self, replica: Eid, answer: Answer) {
        self.pending -= 1;
        match answer {
            Ok(Reply::Value { items, .. }) => self.absorb_items(replica, items),
            other => self.failures.push(other.err().unwrap_or(Failure::Invalid)),
        }
    }

    fn absorb_items(&mut self, replica: Eid, items: Vec<u8>) {
        if let Some(group) = self.groups.iter_mut().find(|group| group.items == items) {
            group.size += 1;
            return group.unrepaired.push(replica);
        }
        match Versions::decode(&items) {
            Ok(versions) if versions.records().iter().all(|record| record.eid() == self.eid) => {
                let unrepaired = vec![replica];
                self.groups.push(Group {
                    items,
                    versions,
                    is_authentic: None,
                    size: 1,
                    unrepaired,
                });
            }
            _ => self.failures.push(Failure::Invalid),
        }
    }

    /// Whether enough has come in for signature checks to be worth their cost.
    pub fn is_ripe(&self) -> bool {
        self.pending == 0
            || self.groups.iter().map(|group| group.size).sum::<usize>() >= self.needed
    }

    /// Checks, in one batch, every signature that awaits a verdict.
    pub fn authenticate<'a>(reads: impl Iterator<Item = &'a mut Self>, network: &Network) {
        let unchecked: Vec<_> = reads
            .flat_map(|read| &mut read.groups)
            .filter(|group| group.is_authentic.is_none())
            .collect();
        let records = unchecked.iter().flat_map(|group| group.versions.records());
        let mut verdicts = Record::check_all(records, network).into_iter();
        for group in unchecked {
            let forged =
                verdicts.by_ref().take(group.versions.records().len()).filter(|holds| !holds);
            group.is_authentic = Some(forged.count() == 0);
        }
    }

    /// The result, once and as soon as it is certain.
    pub fn report(&mut self, now_ms: u64) -> Option<Result<Resolution, Unavailable>> {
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
        let versions = self.best();
        let is_live = |record: &Record| now_ms < record.expires_ms();
        let (standing, record) = match versions.records() {
            [only] if is_live(only) && only.is_reachable() => {
                (Standing::Nominal, Some(only.clone()))
            }
            [a, b] if is_live(a) || is_live(b) => (Standing::Conflict, None),
            _ => (Standing::Nominal, None),
        };
        Some(Ok(Resolution { eid: self.eid, standing, record, versions, answered, needed }))
    }

    /// Replicas that lack something that another has shown. Each is named once.
    pub fn take_stale(&mut self) -> Vec<Eid> {
        if self.groups.len() < 2 {
            return Vec::new();
        }
        let best = self.best();
        let is_stale = |group: &&mut Group| {
            group.is_authentic == Some(true) && group.versions.clone().merge_all(&best)
        };
        self.groups
            .iter_mut()
            .filter(is_stale)
            .flat_map(|group| group.unrepaired.drain(..))
            .collect()
    }

    fn authentic(&self) -> impl Iterator<Item = &Group> {
        self.groups.iter().filter(|group| group.is_authentic == Some(true))
    }

    fn best(&self) -> Versions {
        let mut best = Versions::default();
        self.authentic().for_each(|group| _ = best.merge_all(&group.versions));
        best
    }
}
