//! The lines that count under one key. Merging gives the same result in any order.

use std::cmp::Reverse;

use super::{Grant, Line, Role, Ruling};
use crate::trust::Offence;
use crate::{Eid, Key};

/// Pages are equal if their lines say the same, whoever has attested them.
#[derive(Clone, Debug, Default)]
pub struct Page(Vec<Line>);

impl Page {
    pub fn lines(&self) -> &[Line] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn key(&self) -> Option<Key> {
        self.0.first().map(Line::key)
    }

    /// Takes in checked lines of the same key, and says whether that changed anything.
    pub fn merge(&mut self, lines: &[Line]) -> bool {
        if lines.is_empty() {
            return false;
        }
        let merged = Self::from_iter(self.0.iter().chain(lines).cloned());
        let has_changed = merged != *self;
        if has_changed {
            *self = merged;
        }
        has_changed
    }

    pub fn digest(&self) -> [u8; 32] {
        let mut hasher = blake3::Hasher::new();
        self.0.iter().for_each(|line| _ = hasher.update(&line.essence()));
        hasher.finalize().into()
    }

    /// One, unless a quorum has had more liars than it can bear.
    pub fn roots(&self) -> impl Iterator<Item = &Ruling> {
        self.0.iter().filter_map(|line| if let Line::Root(it) = line { Some(it) } else { None })
    }

    /// The latest decision at or below the name, and the latest for any other owner.
    pub fn registered(&self) -> impl Iterator<Item = &Ruling> {
        self.0
            .iter()
            .filter_map(|line| if let Line::Registered(_, it) = line { Some(it) } else { None })
    }

    /// The latest lock on the height that is still open.
    pub fn lock(&self) -> Option<&Ruling> {
        self.0.iter().find_map(|line| if let Line::Lock(it) = line { Some(it) } else { None })
    }

    /// Those of the highest generation: one, or two that prove a conflict.
    pub fn grants(&self, role: Role) -> impl Iterator<Item = &Grant> {
        self.0.iter().filter_map(move |line| match line {
            Line::Grant(grant, _) if grant.role() == role => Some(grant),
            _ => None,
        })
    }

    /// Whether a grant that is held would outrank `grant`.
    pub fn supersedes(&self, grant: &Grant) -> bool {
        self.grants(grant.role()).any(|held| rank(held) > rank(grant))
    }

    /// If two grants that are held contradict each other.
    pub fn offence(&self) -> Option<Offence> {
        let mut grants = self.grants(Role::Delegation).chain(self.grants(Role::Binding));
        grants.find_map(|grant| self.offence_with(grant))
    }

    /// The offence, if `grant` contradicts one that is held.
    pub fn offence_with(&self, grant: &Grant) -> Option<Offence> {
        self.grants(grant.role())
            .find_map(|held| Offence::of_grants(held.clone(), grant.clone()).ok())
    }
}

/// Only an entitled key gets a grant endorsed, so the latest counts whoever has signed it.
fn rank(grant: &Grant) -> (u64, Eid) {
    (grant.generation(), grant.signer())
}

/// The first of `lines` and the first that `differs` from it.
fn two<T>(lines: Vec<(T, &Line)>, differs: impl Fn(&T, &T) -> bool) -> impl Iterator<Item = &Line> {
    let first = lines.first();
    let second = first.and_then(|(first, _)| lines.iter().find(|(other, _)| differs(first, other)));
    [first, second].map(|found| found.map(|(_, line)| *line)).into_iter().flatten()
}

impl FromIterator<Line> for Page {
    /// The sorts are stable, so of two lines that say the same the earlier stays.
    fn from_iter<I: IntoIterator<Item = Line>>(lines: I) -> Self {
        let all: Vec<_> = lines.into_iter().collect();
        if all.len() <= 1 {
            return Self(all);
        }
        let (mut roots, mut registered, mut locks, mut delegations, mut bindings) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for line in &all {
            match line {
                Line::Root(it) => roots.push((it, line)),
                Line::Registered(_, it) => registered.push((it, line)),
                Line::Lock(it) => locks.push((it, line)),
                Line::Grant(it, _) if it.role() == Role::Delegation => delegations.push((it, line)),
                Line::Grant(it, _) => bindings.push((it, line)),
            }
        }
        roots.sort_by_cached_key(|(it, _)| (it.height, it.claim.id()));
        registered.sort_by_cached_key(|(it, _)| Reverse((it.height, it.claim.id())));
        locks.sort_by_cached_key(|(it, _)| Reverse((it.progress(), it.claim.id())));
        let decided = registered.first().map(|(it, _)| it.height);
        let lock = locks.first().filter(|(it, _)| Some(it.height) > decided).map(|(_, line)| *line);
        let is_another_owner = |a: &&Ruling, b: &&Ruling| a.claim.curator() != b.claim.curator();
        let grants = [delegations, bindings].into_iter().flat_map(|mut grants| {
            grants.sort_by_key(|(it, _)| (Reverse(rank(it)), it.meaning(), it.signed_ms()));
            two(grants, |a, b| rank(a) == rank(b) && a.meaning() != b.meaning())
        });
        let rulings = two(roots, is_another_owner).chain(two(registered, is_another_owner));
        Self(rulings.chain(lock).chain(grants).cloned().collect())
    }
}

impl PartialEq for Page {
    fn eq(&self, other: &Self) -> bool {
        self.0.iter().map(Line::essence).eq(other.0.iter().map(Line::essence))
    }
}

impl Eq for Page {}
