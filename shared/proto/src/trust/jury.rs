//! The draft's Global Directory Quorum: which nodes date the evidence about a key.

use super::EvidenceKind;
use crate::{Eid, Key, Placement, faulty_of};

/// The candidates for one key, in the order in which they serve.
#[derive(Clone, Debug)]
pub struct Jury(Vec<Eid>);

impl Jury {
    pub const CANDIDATES: usize = 20;
    pub const SIZE: usize = 7;
    pub const MAX_VOTES: usize = Self::SIZE / 2 + 1;

    /// Takes nodes near `key`, closest first if there are more than [`Jury::CANDIDATES`]. Each has
    /// a rank of its own, so that one join or departure changes one seat at most.
    pub fn pick(key: &Key, candidates: impl IntoIterator<Item = Eid>) -> Self {
        let seed = Key::of(&[&key.0[..], b"IACP_QUORUM_SALT"].concat());
        let mut ranked: Vec<_> = candidates.into_iter().take(Self::CANDIDATES).collect();
        ranked.sort_by_cached_key(|eid| Key::of([seed.0, eid.key().0].as_flattened()));
        Self(ranked)
    }

    /// Under a roster. Only replicas hold the ledger, so only they can vote on a slash.
    pub fn of(placement: &Placement, key: &Key, kind: EvidenceKind) -> Self {
        let count = Self::candidates_for(kind, placement.replica_count());
        Self::pick(key, placement.closest(key, count).copied())
    }

    /// How many of the closest nodes are candidates.
    pub fn candidates_for(kind: EvidenceKind, replicas: usize) -> usize {
        if kind == EvidenceKind::Slash { replicas } else { Self::CANDIDATES }
    }

    pub fn members(&self) -> &[Eid] {
        &self.0[..self.0.len().min(Self::SIZE)]
    }

    /// In the order in which they replace failed members.
    pub fn stand_ins(&self) -> &[Eid] {
        &self.0[self.members().len()..]
    }

    /// The draft's f.
    pub fn faulty(&self) -> usize {
        faulty_of(self.members().len())
    }

    /// The draft's m.
    pub fn majority(&self) -> usize {
        self.members().len() / 2 + 1
    }

    /// A majority of distinct candidates, with more members among them than can be liars. Nobody
    /// can check later who was down, so stand-ins alone must never suffice.
    pub fn is_majority(&self, voters: impl Iterator<Item = Eid> + Clone) -> bool {
        let count = |among: &[Eid]| {
            among.iter().filter(|eid| voters.clone().any(|voter| voter == **eid)).count()
        };

        count(&self.0) >= self.majority() && count(self.members()) > self.faulty()
    }
}
