//! How an overlay's nodes are, and which of them it can do without.

use std::collections::{BTreeMap, BTreeSet};

use iacp_proto::trust::Jury;
use iacp_proto::wire::{Health, Reply, Request};
use iacp_proto::{Placement, needed_of};

use crate::{Client, Eid, Error};

impl Client {
    /// Has no entry for a node that is silent or refuses. Nodes tell this only to one another, so
    /// [`Config::identity`](crate::Config::identity) must be a node's.
    pub fn health_of(&mut self, nodes: &[Eid]) -> Result<BTreeMap<Eid, Health>, Error> {
        let answers = self.ask_members(nodes, &Request::GetHealth)?.into_iter();
        let health = |(eid, answer)| match answer {
            Ok(Reply::Health(health)) => Some((eid, health)),
            _ => None,
        };
        Ok(answers.filter_map(health).collect())
    }
}

/// Whether, without `node` and the `unready`, each key that `node` has a say on still has enough
/// replicas for a read or a write, and enough of its quorum to decide a claim.
pub fn can_spare(placement: &Placement, node: &Eid, unready: &BTreeSet<Eid>) -> bool {
    let tolerates = |candidates: usize, seats: usize| {
        let seats = seats.min(placement.nodes().len());
        let allowed = seats - needed_of(seats);
        let missing = |group: &Vec<Eid>| group.iter().filter(|it| unready.contains(it)).count();
        // The groups are costly to find, and matter only if enough nodes are unready at all.
        unready.iter().filter(|other| *other != node).count() < allowed
            || (allowed > 0
                && placement.groups(node, candidates).iter().all(|it| missing(it) < allowed))
    };
    let replicas = placement.replica_count();
    // Any of the candidates may have a seat.
    tolerates(replicas, replicas) && tolerates(Jury::CANDIDATES, Jury::SIZE)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn placement(size: u8, replicas: u8) -> Placement {
        Placement::new((0..size).map(|n| Eid([n; 32])).map(|eid| (eid.key(), eid)), replicas)
    }

    /// How many nodes can be stopped one after the other.
    fn stoppable(placement: &Placement) -> usize {
        let mut stopped = BTreeSet::new();
        for node in placement.nodes() {
            if can_spare(placement, node, &stopped) {
                stopped.insert(*node);
            }
        }
        stopped.len()
    }

    #[test]
    fn a_small_overlay_spares_as_many_as_may_be_down() {
        let spared = [1, 2, 3, 4, 5, 6, 7, 8, 20].map(|size| stoppable(&placement(size, 7)));
        assert_eq!(spared, [0, 0, 1, 1, 1, 2, 2, 2, 2]);
        assert_eq!([1, 3].map(|replicas| stoppable(&placement(3, replicas))), [0, 1]);
    }

    #[test]
    fn a_node_that_is_down_already_may_be_stopped_if_the_rest_suffice() {
        let seven = placement(7, 7);
        let down = |count| BTreeSet::from_iter(seven.nodes()[..count].iter().copied());
        assert!(can_spare(&seven, &seven.nodes()[0], &down(2)));
        assert!(!can_spare(&seven, &seven.nodes()[0], &down(3)));
    }

    #[test]
    fn in_a_large_overlay_only_neighbours_count() {
        let large = placement(200, 7);
        let nodes = large.nodes();
        assert!(can_spare(&large, &nodes[0], &nodes[190..].iter().copied().collect()));
        assert!(!can_spare(&large, &nodes[0], &nodes[1..3].iter().copied().collect()));
    }
}
