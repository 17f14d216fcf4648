//! Who shares keys with this node, what follows when that changes, and when the node has caught up.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use iacp_proto::{DEFAULT_REPLICAS, Eid, Now, Placement};

use super::Control;
use super::sync::{Ending, Pulled};

/// Beyond a key's replicas, this many more nodes watch them, ready to take a place.
const RESERVES: usize = 2;
/// Under a roster, the nodes that may still hold keys from earlier versions are among this many.
const FORMER_HOLDERS: usize = 32;

#[derive(Default)]
pub(super) struct Circle {
    /// The inputs from which the rest was last worked out.
    roster_version: u32,
    replaced: BTreeSet<Eid>,
    pub watched: BTreeSet<Eid>,
    /// For each set of replicas that this node is in, the others.
    groups: BTreeSet<Vec<Eid>>,
    /// If these have all been pulled from, there is nothing more to learn.
    near: BTreeSet<Eid>,
    /// Who has been pulled from since the placement changed, and when each had caught up.
    pulled: BTreeMap<Eid, Option<u32>>,
    /// Who has not answered a pull since then.
    silent: BTreeSet<Eid>,
    /// An open overlay's node pulls from nobody while its table fills: its peers change all the
    /// time, and most of them would refuse.
    is_joining: bool,
    /// In an open overlay, until when each has used up its share of SYNC requests.
    pub sync_debts: BTreeMap<Eid, std::time::Duration>,
}

impl Control {
    /// Follows the roster, the members that are long down, or an open overlay's routing table.
    pub(super) fn follow_placement(&mut self, now: Now, has_table_changed: bool) {
        let own = self.own.eid;
        let Some(roster) = self.charter.view().membership.roster().cloned() else {
            if has_table_changed {
                self.follow_table(now);
            }
            return;
        };
        let is_new = roster.version() != self.circle.roster_version;
        if !is_new && *self.liveness.replaced() == self.circle.replaced {
            return;
        }
        let (replicas, replaced) = (roster.placement(), self.liveness.replaced().clone());
        let count = replicas.replica_count();
        let holders = if replaced.is_empty() || replicas.nodes().len() == count {
            replicas.clone()
        } else {
            let live = replicas.nodes().iter().filter(|eid| !replaced.contains(eid));
            Arc::new(Placement::new(live.map(|eid| (eid.key(), *eid)), count as u8))
        };
        let mut watched = replicas.peers(&own, count + RESERVES);
        watched.extend(holders.peers(&own, count));
        // Or it would count as alive again, only for being forgotten.
        watched.extend(replaced.iter().filter(|eid| roster.member(eid).is_some()));
        (self.circle.roster_version, self.circle.replaced) = (roster.version(), replaced);
        if is_new {
            self.neighbours.retain(now, |eid| roster.member(eid).is_some());
        }
        self.regroup(now, holders, watched, is_new);
    }

    fn follow_table(&mut self, now: Now) {
        let own = self.own.eid;
        let placement = Arc::new(Placement::new(
            self.neighbours.nodes().chain([(self.routing.ids.of(&own), own)]),
            DEFAULT_REPLICAS,
        ));
        let watched = placement.peers(&own, usize::from(DEFAULT_REPLICAS) + RESERVES);
        if watched == self.circle.watched {
            return;
        }
        let has_lost_a_node =
            self.circle.groups.iter().flatten().any(|peer| placement.position(peer).is_none());
        self.calls.retain_members(|eid| watched.contains(eid));
        self.charter.place(placement.clone(), has_lost_a_node);
        self.regroup(now, placement, watched, true);
    }

    fn regroup(
        &mut self,
        now: Now,
        holders: Arc<Placement>,
        watched: BTreeSet<Eid>,
        has_duty_changed: bool,
    ) {
        let (own, replicas) = (self.own.eid, self.charter.duty().placement.clone());
        self.liveness.watch(now, &watched, &mut self.rng);
        self.circle.sync_debts.retain(|_, until| now.uptime < *until);
        self.circle.watched = watched;
        if !Arc::ptr_eq(&holders, self.digests.holders()) {
            self.digests.set_holders(holders);
            self.strays.put_off(now);
        }
        if has_duty_changed {
            self.circle.groups = replicas.groups(&own, replicas.replica_count());
            self.circle.near = self.circle.groups.iter().flatten().copied().collect();
            if !self.charter.view().membership.is_open() && !self.circle.groups.is_empty() {
                self.circle.near.extend(
                    replicas.closest(&own.key(), FORMER_HOLDERS).filter(|eid| **eid != own),
                );
            }
            self.circle.pulled.clear();
            self.circle.silent.clear();
            self.is_view_stale = true;
        }
        self.choose_sources(now);
        // A pull that is on has compared under the old placement.
        self.sync.restart(now, !self.charter.duty().is_caught_up());
    }

    fn choose_sources(&mut self, now: Now) {
        let holders = self.digests.holders();
        let mut sources = holders.peers(&self.own.eid, holders.replica_count());
        if !self.charter.duty().is_caught_up() {
            sources.extend(&self.circle.near);
        }
        if self.circle.is_joining {
            sources.clear();
        }
        self.sync.set_sources(now, &sources);
    }

    pub(super) fn on_pulled(&mut self, now: Now, Pulled { peer, ending }: Pulled) {
        if ending == Ending::Silent {
            self.circle.silent.insert(peer);
            self.liveness.check_on(now, &peer);
        }
        let Ending::Complete(caught_up_at) = ending else { return };
        self.circle.pulled.insert(peer, caught_up_at);
        if self.departures.on_pulled(now, &peer) {
            self.liveness.fail(now, &peer);
            self.neighbours.remove(now, &peer);
        }
    }

    pub(super) fn catch_up_if_possible(&mut self, now: Now) {
        if self.charter.duty().is_caught_up() {
            return;
        }
        let is_joining = self.charter.view().membership.is_open()
            && !self.neighbours.has_joined(now, self.charter.has_had_a_store);
        if std::mem::replace(&mut self.circle.is_joining, is_joining) != is_joining {
            self.choose_sources(now);
        }
        if is_joining {
            return;
        }
        let Circle { groups, near, pulled, .. } = &self.circle;
        if near.iter().all(|peer| pulled.contains_key(peer))
            || groups.iter().all(|group| self.has_quorum_in(group))
            || self.is_founding()
        {
            if self.may_be_a_founder() {
                self.charter.take_for_founder();
            }
            self.charter.catch_up();
            self.choose_sources(now);
            self.is_view_stale = true;
        }
    }

    /// A founder whose key is kept apart from its store looks just like a wiped node.
    fn may_be_a_founder(&self) -> bool {
        self.circle.roster_version == 1
            && self.tables.records.is_empty()
            && !self.charter.has_had_a_store
    }

    /// Of each key's replicas, q are as empty as this node is and the rest are away.
    fn is_founding(&self) -> bool {
        let Circle { groups, near, pulled, silent, .. } = &self.circle;
        let has_quorum = |group: &Vec<Eid>| {
            group.iter().filter(|peer| pulled.contains_key(peer)).count() + 1
                >= self.charter.duty().placement.needed().max(2)
        };
        self.may_be_a_founder()
            && near.iter().all(|peer| pulled.contains_key(peer) || silent.contains(peer))
            && groups.iter().all(has_quorum)
    }

    /// Whether, for each key of the group, enough of those that were pulled from vouched for it.
    fn has_quorum_in(&self, group: &[Eid]) -> bool {
        let placement = &self.charter.duty().placement;
        // n - q + 1 hold every write between them. The rest of q allows for liars, and a member
        // that is long down has used up one of those places.
        let down = group.iter().filter(|peer| self.circle.replaced.contains(peer)).count();
        let needed = placement
            .needed()
            .saturating_sub(down)
            .max(placement.replica_count() - placement.needed() + 1);
        let standings: Vec<_> =
            group.iter().filter_map(|peer| *self.circle.pulled.get(peer)?).collect();
        standings.iter().any(|&oldest| {
            // Each removal since then gave a key at most one new replica. Where this node gained
            // the key by one of them, that replica was this node.
            let unsure = self
                .charter
                .removals_since(oldest)
                .saturating_sub((self.charter.caught_up_at() >= Some(oldest)).into());
            standings.iter().filter(|standing| **standing >= oldest).count()
                >= needed.saturating_add(unsure)
        })
    }
}
