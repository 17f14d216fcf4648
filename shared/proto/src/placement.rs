//! Which nodes hold a key: the closest few of some set of nodes.

use std::collections::BTreeSet;

use crate::routing::XorIndex;
use crate::{Eid, Key, NodeIds};

/// The draft's replication factor.
pub const DEFAULT_REPLICAS: u8 = 7;

/// f for n `replicas`: how many of them may lie.
pub fn faulty_of(replicas: usize) -> usize {
    replicas.saturating_sub(1) / 3
}

/// q for n `replicas`: any two sets of this many share an honest one.
pub fn needed_of(replicas: usize) -> usize {
    (replicas + faulty_of(replicas)) / 2 + 1
}

#[derive(Debug)]
pub struct Placement {
    /// In the order of their ids, which is the order of `index`.
    nodes: Vec<Eid>,
    index: XorIndex,
    replicas: usize,
}

impl Placement {
    /// Takes each node with its id.
    pub fn new(nodes: impl IntoIterator<Item = (Key, Eid)>, replicas: u8) -> Self {
        let mut nodes: Vec<_> = nodes.into_iter().collect();
        nodes.sort_unstable();
        nodes.dedup();
        let (ids, nodes): (_, Vec<_>) = nodes.into_iter().unzip();
        Self { replicas: nodes.len().min(replicas.into()), nodes, index: XorIndex::new(ids) }
    }

    pub fn nodes(&self) -> &[Eid] {
        &self.nodes
    }

    pub fn position(&self, node: &Eid) -> Option<usize> {
        // Its id is one of these, whichever way the overlay derives them.
        [NodeIds::Hashed, NodeIds::Direct].into_iter().find_map(|ids| {
            self.index.position(&ids.of(node)).filter(|&at| self.nodes[at] == *node)
        })
    }

    /// n: how many nodes hold each key.
    pub fn replica_count(&self) -> usize {
        self.replicas
    }

    pub fn needed(&self) -> usize {
        needed_of(self.replicas)
    }

    /// The `count` nodes closest to `key`, in no particular order.
    #[inline]
    pub fn closest(&self, key: &Key, count: usize) -> impl Iterator<Item = &Eid> + use<'_> {
        self.index.closest(*key, count).flat_map(|run| &self.nodes[run])
    }

    #[inline]
    pub fn replicas(&self, key: &Key) -> impl Iterator<Item = &Eid> + use<'_> {
        self.closest(key, self.replicas)
    }

    #[inline]
    pub fn is_replica(&self, node: &Eid, key: &Key) -> bool {
        self.replicas(key).any(|replica| replica == node)
    }

    /// For every key that `node` is among the `count` closest to, the others among them.
    pub fn groups(&self, node: &Eid, count: usize) -> BTreeSet<Vec<Eid>> {
        let Some(own) = self.position(node) else { return BTreeSet::new() };
        let others = |group: Vec<usize>| {
            group.into_iter().filter(|&at| at != own).map(|at| self.nodes[at]).collect()
        };
        self.index.groups_with(own, count).into_iter().map(others).collect()
    }

    /// All the nodes in [`Placement::groups`].
    pub fn peers(&self, node: &Eid, count: usize) -> BTreeSet<Eid> {
        self.groups(node, count).into_iter().flatten().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_are_exactly_the_replica_sets_that_keys_have() {
        for size in [1u8, 2, 7, 8, 12, 40] {
            // Ids that differ in one byte, so that 256 keys meet every case.
            let id = |n: u8| {
                Key(std::array::from_fn(|i| if i == 0 { n.wrapping_mul(151) ^ size } else { 0 }))
            };
            let placement = Placement::new((0..size).map(|n| (id(n), Eid([n; 32]))), 7);
            let sets = (0..=u8::MAX).map(|byte| {
                let mut set: Vec<_> =
                    placement.index.closest(Key([byte; 32]), 7).flatten().collect();
                set.sort_unstable();
                set
            });
            let sets: BTreeSet<_> = sets.collect();
            for own in 0..size.into() {
                let expected = sets.iter().filter(|set| set.contains(&own)).cloned().collect();
                assert_eq!(placement.index.groups_with(own, 7), expected, "{own} of {size}");
            }
        }
    }
}
