//! Finds agents by capability, type and origin, at a cost that follows the answer's size.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};

use serde::{Deserialize, Serialize};

use super::{Directory, Entry, Slot};
use crate::agent::Listing;
use crate::record::Record;

const MAX_PAGE_AGENTS: usize = 1000;

/// An agent must meet every condition.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Query {
    pub capabilities: Vec<String>,
    pub kind: Option<String>,
    pub origin: Option<String>,
    /// The `next` of the page before.
    pub from: Slot,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Page {
    pub agents: Vec<Listing>,
    pub next: Option<Slot>,
    /// Look-ups in the index that this page took.
    pub steps: usize,
}

#[derive(Clone, Copy, Hash, PartialEq)]
enum Term<'a> {
    Capability(&'a str),
    Kind(&'a str),
    Origin(&'a str),
}

fn terms(record: &Record) -> impl Iterator<Item = Term<'_>> {
    let capabilities = record.capabilities().map(Term::Capability);
    capabilities.chain([Term::Kind(record.kind()), Term::Origin(record.origin())])
}

/// Each term's slots are one sorted run.
#[derive(Default)]
pub(super) struct Index {
    hasher: RandomState,
    postings: BTreeSet<(u64, Slot)>,
}

impl Index {
    pub fn set(&mut self, slot: Slot, entry: &Entry, is_present: bool) {
        for term in entry.record.iter().filter(|_| entry.is_listed()).flat_map(terms) {
            let posting = (self.hasher.hash_one(term), slot);
            if is_present {
                self.postings.insert(posting)
            } else {
                self.postings.remove(&posting)
            };
        }
    }

    /// The first slot from `slot` on that has every term. Each run leaps to where the others are.
    fn seek(&self, terms: &[Term<'_>], mut slot: Slot, steps: &mut usize) -> Option<Slot> {
        loop {
            let candidate = slot;
            for term in terms.iter().map(|term| self.hasher.hash_one(term)) {
                *steps += 1;
                slot = self.postings.range((term, slot)..=(term, Slot::MAX)).next()?.1;
            }
            if slot == candidate {
                return Some(slot);
            }
        }
    }
}

impl Directory {
    pub fn search(&self, now: u64, query: &Query) -> Page {
        let mut wanted = Vec::from_iter(query.capabilities.iter().map(|it| Term::Capability(it)));
        wanted.extend(query.kind.as_deref().map(Term::Kind));
        wanted.extend(query.origin.as_deref().map(Term::Origin));
        let (mut page, mut from) = (Page::default(), query.from);
        while let Some(slot) = self.index.seek(&wanted, from, &mut page.steps)
            && let Some(entry) = self.entries.get(slot as usize)
        {
            if page.agents.len() == MAX_PAGE_AGENTS {
                page.next = Some(slot);
                break;
            }
            // The index holds only hashes of terms.
            if let Some(entry) = entry
                && let Some(record) = entry.announced(now)
                && wanted.iter().all(|wanted| terms(record).any(|term| term == *wanted))
            {
                page.agents.push(record.listing(entry.due_at));
            }
            from = slot + 1;
        }
        page
    }
}
