//! The evidence about one key. Ledgers merge by union, and always fit one message.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::{Certificate, Entry, Evidence, Offence, Reversal, Revocation, Slash, Slot, Terms};
use crate::record::Record;
use crate::wire::MAX_MESSAGE_BYTES;
use crate::{Eid, Key};

/// An item's kind and length, the evidence's kind, and a certificate.
const ENTRY_OVERHEAD: usize = 3 + 1 + Certificate::MAX_BYTES;
const LARGEST_OFFENCE: usize = ENTRY_OVERHEAD + Offence::MAX_BYTES;
/// What a VALUE has left beside two records, a slash, and the revocations with their reversals.
const OFFENCE_ROOM: usize = MAX_MESSAGE_BYTES
    - (4 + 1)
    - 2 * (3 + Record::MAX_BYTES)
    - (ENTRY_OVERHEAD + Slash::MAX_BYTES)
    - Ledger::MAX_REVERSIBLE * (2 * ENTRY_OVERHEAD + Revocation::BYTES + Reversal::BYTES);
const _: () = assert!(OFFENCE_ROOM >= Ledger::LEAST_OFFENCES * LARGEST_OFFENCE);

/// Ledgers are equal if they have the same evidence with the same dates, whoever voted.
#[derive(Clone, Debug, Default)]
pub struct Ledger(BTreeMap<Slot, Entry>);

/// A certified offence.
pub(super) type Dated<'a> = (&'a Offence, &'a Certificate);

impl Ledger {
    /// One certificate more revokes a key for good, whatever is reversed. So a thief who fills the
    /// ledger with revocations and reversals cannot push the owner's out.
    pub const MAX_REVERSIBLE: usize = 3;
    /// This many always fit, however large.
    pub(super) const LEAST_OFFENCES: usize = 3;

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn eid(&self) -> Option<Eid> {
        self.entries().next().map(|entry| entry.evidence.eid())
    }

    /// In the order of their slots.
    pub fn entries(&self) -> impl DoubleEndedIterator<Item = &Entry> + Clone {
        self.0.values()
    }

    pub fn get(&self, slot: &Slot) -> Option<&Entry> {
        self.0.get(slot)
    }

    /// Takes in checked entries about the same key, and says whether that changed anything.
    pub fn merge<'a>(&mut self, entries: impl IntoIterator<Item = &'a Entry>) -> bool {
        let news: Vec<_> = entries.into_iter().filter(|entry| self.lacks(entry)).collect();
        if news.is_empty() {
            return false;
        }
        let before = self.clone();
        news.into_iter().for_each(|entry| self.insert(entry.clone()));
        self.trim();
        *self != before
    }

    /// The same evidence, with only the certificates whose terms are `accepted`.
    #[must_use]
    pub fn under_terms(&self, accepted: impl Fn(&Terms) -> bool) -> Self {
        let strip = |mut entry: Entry| {
            entry.certificate.take_if(|certificate| !accepted(&certificate.terms));
            entry
        };
        self.entries().cloned().map(strip).collect()
    }

    /// The root of the Merkle tree over the entries. Equal ledgers have equal roots.
    pub fn root(&self) -> [u8; 32] {
        fn subtree(leaves: &[blake3::Hash]) -> blake3::Hash {
            if let [only] = leaves {
                return *only;
            }
            let (left, right) = leaves.split_at(leaves.len().next_power_of_two() / 2);
            let mut node = blake3::Hasher::new();
            node.update(&[1]).update(subtree(left).as_bytes()).update(subtree(right).as_bytes());
            node.finalize()
        }
        let leaves: Vec<_> = self.0.iter().map(|(slot, entry)| leaf(slot, entry)).collect();
        if leaves.is_empty() { [0; 32] } else { subtree(&leaves).into() }
    }

    pub(super) fn revocations(&self) -> impl Iterator<Item = (&Revocation, &Entry)> + Clone {
        self.entries().filter_map(|entry| match &entry.evidence {
            Evidence::Revocation(revocation) => Some((revocation, entry)),
            _ => None,
        })
    }

    pub(super) fn is_overrun(&self) -> bool {
        self.revocations().count() > Self::MAX_REVERSIBLE
    }

    /// Earliest first.
    pub(super) fn dated_offences(&self) -> Vec<Dated<'_>> {
        let mut dated: Vec<_> = self
            .entries()
            .filter_map(|entry| match entry {
                Entry { evidence: Evidence::Offence(offence), certificate } => {
                    Some((offence, certificate.as_ref()?))
                }
                _ => None,
            })
            .collect();
        dated.sort_by_key(|(_, certificate)| certificate.date_ms());
        dated
    }

    /// The generations that the slash names.
    pub(super) fn slashed_for(&self) -> Option<&[u64]> {
        match &self.get(&Slot::Slash)?.evidence {
            Evidence::Slash(slash) => Some(&slash.generations),
            _ => None,
        }
    }

    fn lacks(&self, entry: &Entry) -> bool {
        self.get(&entry.evidence.slot()).is_none_or(|held| precedes(entry, held))
    }

    fn insert(&mut self, entry: Entry) {
        match &entry.evidence {
            Evidence::Slash(_) if entry.certificate.is_none() => return,
            Evidence::Reversal(reversal) => {
                self.insert(Evidence::Revocation(reversal.revocation().clone()).into());
            }
            _ => {}
        }
        if self.lacks(&entry) {
            self.0.insert(entry.evidence.slot(), entry);
        }
    }

    /// Offences go by generation, which no accuser can choose: one that has lost its place can
    /// never come back with a new date. Those that a slash rests on, or will, always stay.
    fn trim(&mut self) {
        if self.is_overrun() {
            let mut places = 0..=Self::MAX_REVERSIBLE;
            self.0.retain(|slot, _| match slot {
                Slot::Revocation(_) => places.next().is_some(),
                other => !matches!(other, Slot::Reversal(_)),
            });
        }
        let pinned = self.slashed_for().map(<[u64]>::to_vec);
        let pinned = pinned.or_else(|| first_run(&self.dated_offences())).unwrap_or_default();
        let mut offences: Vec<_> = self
            .entries()
            .rev()
            .filter_map(|entry| match &entry.evidence {
                Evidence::Offence(offence) => Some((offence.generation(), room_for(offence))),
                _ => None,
            })
            .collect();
        offences.sort_by_key(|(generation, _)| !pinned.contains(generation));
        let mut used = 0;
        for (generation, bytes) in offences {
            used += bytes;
            if used > OFFENCE_ROOM {
                self.0.remove(&Slot::Offence(generation));
            }
        }
    }
}

/// The generations, ascending, of the earliest offences that slash together: enough of them within
/// one window, or so many that the ledger has no room for another.
pub(super) fn first_run(dated: &[Dated<'_>]) -> Option<Vec<u64>> {
    let runs = (1..=dated.len()).flat_map(|end| (0..end).rev().map(move |start| start..end));
    let run = runs.map(|range| &dated[range]).find(|run| {
        let (first, last) = (run[0].1, run[run.len() - 1].1);
        let bytes: usize = run.iter().map(|(offence, _)| room_for(offence)).sum();
        last.date_ms() < first.end_of(last.terms.count_window)
            && (run.len() >= last.terms.slash_after.into()
                || bytes + LARGEST_OFFENCE > OFFENCE_ROOM)
    })?;
    let mut generations: Vec<_> = run.iter().map(|(offence, _)| offence.generation()).collect();
    generations.sort_unstable();
    Some(generations)
}

fn room_for(offence: &Offence) -> usize {
    ENTRY_OVERHEAD + offence.encoded_bytes()
}

/// The earliest certified date wins. Tickets without one differ in the room that they take, so all
/// replicas must keep the same: the one that can be filed for longest.
fn precedes(entry: &Entry, held: &Entry) -> bool {
    if let (Some(new), Some(old)) = (undated_ticket(entry), undated_ticket(held)) {
        return new < old;
    }
    let rank = |Entry { evidence, certificate }: &Entry| {
        certificate.as_ref().map(|it| (it.date_ms(), it.docket(evidence)))
    };
    rank(entry).is_some_and(|new| rank(held).is_none_or(|old| new < old))
}

fn undated_ticket(entry: &Entry) -> Option<(Reverse<u64>, Key)> {
    match entry {
        Entry { evidence: evidence @ Evidence::Offence(offence), certificate: None } => {
            Some((Reverse(offence.last_date_ms()), evidence.hash()))
        }
        _ => None,
    }
}

fn leaf(slot: &Slot, entry @ Entry { evidence, certificate }: &Entry) -> blake3::Hash {
    let mut leaf = blake3::Hasher::new();
    leaf.update(&[0, evidence.kind() as u8]).update(&evidence.eid().0);
    match slot {
        Slot::Slash => &mut leaf,
        Slot::Revocation(id) | Slot::Reversal(id) => leaf.update(&id.0),
        Slot::Offence(generation) => leaf.update(&generation.to_be_bytes()),
    };
    certificate.iter().for_each(|it| _ = leaf.update(&it.docket(evidence)));
    undated_ticket(entry).iter().for_each(|(_, hash)| _ = leaf.update(&hash.0));
    leaf.finalize()
}

impl PartialEq for Ledger {
    fn eq(&self, other: &Self) -> bool {
        self.0.len() == other.0.len() && self.root() == other.root()
    }
}

impl Eq for Ledger {}

impl FromIterator<Entry> for Ledger {
    fn from_iter<I: IntoIterator<Item = Entry>>(entries: I) -> Self {
        let mut ledger = Self::default();
        entries.into_iter().for_each(|entry| ledger.insert(entry));
        if !ledger.is_empty() {
            ledger.trim();
        }
        ledger
    }
}
