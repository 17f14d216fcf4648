//! What lookups have just shown of an open overlay, so that keys side by side share one lookup.

use std::collections::VecDeque;
use std::time::Duration;

use crate::routing::Lookup;
use crate::wire::Contact;
use crate::{DEFAULT_REPLICAS, Key};

const LIFETIME: Duration = Duration::from_secs(10);
const MAX_REGIONS: usize = 1024;
pub(super) const REPLICAS: usize = DEFAULT_REPLICAS as usize;

/// The live nodes near a key.
#[derive(Debug)]
pub(super) struct Region {
    target: Key,
    /// No node that shares this many leading bits with the target is missing from `nodes`.
    complete_from: usize,
    nodes: Vec<(Key, Contact)>,
    /// Each of them has proved its key.
    is_proven: bool,
    /// n. Nodes that were named and were silent count, so that an outage does not shrink it.
    pub replicas: usize,
}

impl Region {
    pub fn of(lookup: &Lookup, is_proven: bool) -> Self {
        let nodes: Vec<_> =
            lookup.closest().map(|contact| (lookup.id_of(&contact), contact)).collect();
        let complete_from = match nodes.last() {
            Some(_) if lookup.has_met_everyone() => 0,
            Some((farthest, _)) => farthest.shared_prefix(&lookup.target()) + 1,
            None => Key::BITS + 1,
        };
        Self {
            target: lookup.target(),
            complete_from,
            nodes,
            is_proven,
            replicas: lookup.nodes_named().clamp(1, REPLICAS),
        }
    }

    /// A liar may answer for a node at a false address, so each comes with all of its addresses.
    pub fn closest(&self, key: &Key, count: usize) -> Vec<Contact> {
        let mut nodes = self.nodes.clone();
        nodes.sort_by_key(|(id, _)| id.distance(key));
        nodes
            .chunk_by(|a, b| a.0 == b.0)
            .take(count)
            .flatten()
            .map(|(_, contact)| *contact)
            .collect()
    }

    /// Whether the `count` nodes closest to `key` are all here.
    fn covers(&self, key: &Key, count: usize) -> bool {
        let is_inside = |key: &Key| key.shared_prefix(&self.target) >= self.complete_from;
        is_inside(key)
            && (self.complete_from == 0
                || self
                    .nodes
                    .chunk_by(|a, b| a.0 == b.0)
                    .filter(|node| is_inside(&node[0].0))
                    .count()
                    >= count)
    }
}

#[derive(Debug, Default)]
pub(super) struct Regions(VecDeque<(Duration, Region)>);

impl Regions {
    pub fn find(
        &mut self,
        now: Duration,
        key: &Key,
        count: usize,
        needs_proof: bool,
    ) -> Option<&Region> {
        while self.0.pop_front_if(|(learned, _)| *learned + LIFETIME < now).is_some() {}
        let mut regions = self.0.iter().rev().map(|(_, region)| region);
        regions.find(|region| (region.is_proven || !needs_proof) && region.covers(key, count))
    }

    pub fn add(&mut self, now: Duration, region: Region) {
        if self.0.len() == MAX_REGIONS {
            self.0.pop_front();
        }
        self.0.push_back((now, region));
    }

    pub fn forget(&mut self, key: &Key) {
        self.0.retain(|(_, region)| !region.covers(key, REPLICAS));
    }
}
