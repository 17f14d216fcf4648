//! 256 buckets of proven contacts, each with a replacement cache.
//!
//! A bucket for every prefix length holds exactly what the draft's splitting would.

use std::time::Duration;

use super::scope::subnet_of;
use super::{ContactIndex, RoutingConfig};
use crate::wire::Contact;
use crate::{Eid, Key};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub id: Key,
    pub contact: Contact,
    pub last_seen: Duration,
}

/// Both lists run from the least to the most recently seen.
#[derive(Debug, Default)]
struct Bucket {
    live: Vec<Entry>,
    waiting: Vec<Entry>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Insertion {
    /// The set of contacts has changed.
    Changed,
    Unchanged,
    /// The bucket is full and the newcomer waits. Ping `oldest`, and remove it if it is silent.
    Waiting {
        oldest: Contact,
    },
}

#[derive(Debug)]
pub struct RoutingTable {
    own_id: Key,
    config: RoutingConfig,
    /// By shared prefix length, and only as deep as any contact has been.
    buckets: Vec<Bucket>,
}

impl RoutingTable {
    pub fn new(own_id: Key, config: RoutingConfig) -> Self {
        Self { own_id, config, buckets: Vec::new() }
    }

    /// Notes a contact that has just proved its key at its address.
    pub fn insert(&mut self, now: Duration, contact: Contact) -> Insertion {
        let entry = Entry { id: self.config.ids.of(&contact.eid), contact, last_seen: now };
        let depth = self.own_id.shared_prefix(&entry.id);
        if depth == Key::BITS || !self.subnet_has_room(&contact, depth) {
            return Insertion::Unchanged;
        }
        if self.buckets.len() <= depth {
            self.buckets.resize_with(depth + 1, Bucket::default);
        }
        let bucket = &mut self.buckets[depth];
        let known = take(&mut bucket.live, &entry.id);
        take(&mut bucket.waiting, &entry.id);
        if bucket.live.len() < self.config.k {
            bucket.live.push(entry);
            let same = known.is_some_and(|known| known.contact == contact);
            return if same { Insertion::Unchanged } else { Insertion::Changed };
        }
        bucket.waiting.push(entry);
        if bucket.waiting.len() > self.config.replacements {
            bucket.waiting.remove(0);
        }
        Insertion::Waiting { oldest: bucket.live[0].contact }
    }

    /// Drops a node, gives its place to the freshest one waiting, and says whether it had a place.
    pub fn remove(&mut self, now: Duration, eid: &Eid) -> bool {
        let id = self.config.ids.of(eid);
        let Some(bucket) = self.buckets.get_mut(self.own_id.shared_prefix(&id)) else {
            return false;
        };
        bucket.waiting.retain(|e| e.id != id && now <= e.last_seen + self.config.replacement_ttl);
        if take(&mut bucket.live, &id).is_none() {
            return false;
        }
        let depth = self.own_id.shared_prefix(&id);
        let fits = |entry: &Entry| self.subnet_has_room(&entry.contact, depth);
        if let Some(freshest) = self.buckets[depth].waiting.iter().rposition(fits) {
            let bucket = &mut self.buckets[depth];
            let promoted = bucket.waiting.remove(freshest);
            let at = bucket.live.partition_point(|entry| entry.last_seen <= promoted.last_seen);
            bucket.live.insert(at, promoted);
        }
        true
    }

    pub fn get(&self, eid: &Eid) -> Option<&Entry> {
        let id = self.config.ids.of(eid);
        self.bucket(self.own_id.shared_prefix(&id)).iter().find(|entry| entry.id == id)
    }

    /// Whether this contact, once proven, would get a place without waiting.
    pub fn has_room_for(&self, contact: &Contact) -> bool {
        let depth = self.own_id.shared_prefix(&self.config.ids.of(&contact.eid));
        self.bucket(depth).len() < self.config.k && self.subnet_has_room(contact, depth)
    }

    fn subnet_has_room(&self, contact: &Contact, depth: usize) -> bool {
        let Some(subnet) = subnet_of(contact.address.ip()) else { return true };
        let is_beside = |entry: &&Entry| {
            entry.contact.eid != contact.eid
                && subnet_of(entry.contact.address.ip()) == Some(subnet)
        };
        self.bucket(depth).iter().filter(is_beside).count() < self.config.subnet_per_bucket
            && self.entries().filter(is_beside).count() < self.config.subnet_per_table
    }

    /// The contacts that share exactly `depth` leading bits with this node, stalest first.
    pub fn bucket(&self, depth: usize) -> &[Entry] {
        self.buckets.get(depth).map_or(&[], |bucket| &bucket.live)
    }

    /// One more than the deepest bucket in use.
    pub fn depth(&self) -> usize {
        self.buckets.iter().rposition(|bucket| !bucket.live.is_empty()).map_or(0, |at| at + 1)
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.buckets.iter().flat_map(|bucket| &bucket.live)
    }

    pub fn freeze(&self) -> ContactIndex {
        ContactIndex::new(self.entries().map(|entry| (entry.id, entry.contact)))
    }
}

fn take(entries: &mut Vec<Entry>, id: &Key) -> Option<Entry> {
    entries.iter().position(|entry| entry.id == *id).map(|at| entries.remove(at))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A table with k = 2 and two waiting places, and contacts that all fall in its first bucket.
    fn crowded() -> (RoutingTable, Vec<Contact>) {
        let config = RoutingConfig { k: 2, replacements: 2, ..RoutingConfig::default() };
        let address = "10.0.0.1:1".parse().unwrap();
        let contacts = (0..=u8::MAX).map(|n| Contact { eid: Eid([n; 32]), address, generation: 1 });
        let contacts = contacts.filter(|contact| contact.eid.key().bit(0)).collect();
        (RoutingTable::new(Key::default(), config), contacts)
    }

    fn live(table: &RoutingTable) -> Vec<Contact> {
        table.entries().map(|entry| entry.contact).collect()
    }

    fn at(seconds: u64) -> Duration {
        Duration::from_secs(seconds)
    }

    #[test]
    fn a_full_bucket_keeps_old_nodes_and_names_the_stalest() {
        let (mut table, c) = crowded();
        assert_eq!(table.insert(at(0), c[0]), Insertion::Changed);
        assert_eq!(table.insert(at(1), c[1]), Insertion::Changed);
        assert_eq!(table.insert(at(2), c[2]), Insertion::Waiting { oldest: c[0] });
        assert_eq!(table.insert(at(3), c[0]), Insertion::Unchanged);
        assert_eq!(table.insert(at(4), c[3]), Insertion::Waiting { oldest: c[1] });
        assert_eq!(live(&table), [c[1], c[0]]);
    }

    #[test]
    fn the_freshest_replacement_is_promoted_and_the_cache_is_bounded() {
        let (mut table, c) = crowded();
        for (second, contact) in (0..5).zip(&c) {
            table.insert(at(second), *contact);
        }
        assert!(table.remove(at(5), &c[0].eid));
        assert_eq!(live(&table), [c[1], c[4]]);
        table.remove(at(5), &c[1].eid);
        table.remove(at(5), &c[4].eid);
        assert_eq!(live(&table), [c[3]]);
    }

    #[test]
    fn one_subnet_gets_few_places_in_a_bucket_and_in_the_table() {
        for subnet in ["203.0.113.N:1", "[2001:db8:1:N::1]:1"] {
            let config = RoutingConfig { subnet_per_table: 5, ..RoutingConfig::default() };
            let mut table = RoutingTable::new(Key::default(), config);
            for n in 0..=u8::MAX {
                let address = subnet.replace('N', &n.to_string()).parse().unwrap();
                table.insert(at(0), Contact { eid: Eid([n; 32]), address, generation: 1 });
            }
            assert_eq!(table.entries().count(), 5);
            assert_eq!((0..table.depth()).map(|depth| table.bucket(depth).len()).max(), Some(2));
            assert!(table.has_room_for(&Contact {
                address: "198.51.100.1:1".parse().unwrap(),
                ..crowded().1[0]
            }));
        }
    }

    #[test]
    fn a_stale_replacement_is_not_promoted() {
        let (mut table, c) = crowded();
        c[..3].iter().for_each(|contact| _ = table.insert(at(0), *contact));
        table.remove(at(3601), &c[0].eid);
        assert_eq!(live(&table), [c[1]]);
    }

    #[test]
    fn a_node_that_moved_keeps_its_one_place() {
        let (mut table, c) = crowded();
        c[..2].iter().for_each(|contact| _ = table.insert(at(0), *contact));
        let moved = Contact { address: "192.0.2.2:1".parse().unwrap(), generation: 2, ..c[0] };
        assert_eq!(table.insert(at(1), moved), Insertion::Changed);
        assert_eq!(live(&table), [c[1], moved]);
    }
}
