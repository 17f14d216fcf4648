//! Joins the overlay, and goes on looking for the parts of it that the table lacks.

use std::time::Duration;

use iacp_planes::Tables;
use iacp_proto::call::Peer;
use iacp_proto::routing::Lookup;
use iacp_proto::wire::{Contact, Request};
use iacp_proto::{Key, Now};
use rand::RngExt;
use rand::seq::{IndexedRandom, IteratorRandom, SliceRandom};

use super::{Errand, FIRST_JOIN_RETRY, Neighbours};
use crate::machine::Calls;

const LAST_JOIN_RETRY: Duration = Duration::from_secs(30);
/// A joining node waits for the chain, but a peer that keeps naming new wallets cannot hold it up.
const MAX_DOUBTS: u8 = 8;

impl Neighbours {
    /// Whether the table can be taken to show this node's part of an open overlay.
    pub fn has_joined(&mut self, now: Now, has_had_a_store: bool) -> bool {
        self.has_joined |= self.has_looked_round && self.probes.len() == self.greeters.len();
        match self.table.depth() {
            0 if self.has_lost_peers.unwrap_or(has_had_a_store) => false,
            0 => self.solitude.is_some_and(|wait| {
                self.alone_since.is_none_or(|since| since + wait <= now.uptime)
            }),
            _ => self.has_joined,
        }
    }

    pub fn advance(&mut self, now: Now, calls: &mut Calls) {
        if self.next_join <= now.uptime {
            self.next_join =
                now.uptime + self.join_retry.mul_f64(self.rng.random_range(0.75..1.25));
            // With a full table this is only upkeep, and slows down with the rest of it.
            let is_full = self.table.entries().count() >= self.config.k;
            let upkeep = if is_full { self.config.refresh_interval / 10 } else { Duration::ZERO };
            self.join_retry = (self.join_retry * 2).min(LAST_JOIN_RETRY.max(upkeep));
            self.join(now, calls);
        }
        if self.next_refresh <= now.uptime {
            self.refresh_next_bucket(now, calls);
        }
    }

    /// Once the node knows its own neighbourhood, it makes itself known in every other part.
    pub fn on_lookup_done(&mut self, errand: &Errand, lookup: &Lookup, calls: &mut Calls) {
        if matches!(errand, Errand::OwnLookup) {
            self.doubts = if lookup.is_in_doubt { (self.doubts + 1) % MAX_DOUBTS } else { 0 };
            self.has_looked_round = self.table.depth() > 0 && self.doubts == 0;
            // The lookup has met every node in the buckets deeper than its farthest result.
            let farthest = lookup.closest().nth(self.config.k - 1);
            let unmet =
                farthest.map_or(0, |far| lookup.id_of(&far).shared_prefix(&lookup.target()) + 1);
            (0..unmet.min(self.table.depth())).for_each(|depth| self.explore(depth, calls));
        }
    }

    /// For as long as this is repeated, the node neither joins nor takes itself for a whole overlay.
    pub fn stay_out(&mut self, now: Now) {
        let until = now.uptime + Tables::HEARTBEAT * 2;
        (self.alone_since, self.next_join, self.join_retry) =
            (Some(until), until, FIRST_JOIN_RETRY);
    }

    pub(super) fn start_joining(&mut self, now: Now) {
        (self.next_join, self.join_retry) =
            (now.uptime + Duration::from_millis(1), FIRST_JOIN_RETRY);
    }

    /// Goes on for ever, ever more slowly. Even a full table may show only one side of a partition.
    fn join(&mut self, now: Now, calls: &mut Calls) {
        let roster = calls.membership().roster().cloned();
        let others = roster.as_ref().map_or(usize::MAX, |roster| roster.members().len() - 1);
        let is_short = self.table.entries().count() < self.config.k.min(others);
        let is_unsure = is_short || self.doubts > 0;
        if self.table.depth() > 0 && (is_unsure || self.join_retry <= FIRST_JOIN_RETRY * 16) {
            let look_up = if roster.is_some() { Calls::lookup } else { Calls::wary_lookup };
            look_up(calls, self.own_id(), Errand::OwnLookup.into());
        }
        let tries = if is_short { self.config.k } else { 1 };
        for &seed in self.seeds.sample(&mut self.rng, tries) {
            calls.call(
                now,
                Peer::open(seed),
                Request::Ping,
                self.config.ping_timeout,
                Errand::Seed(seed).into(),
            );
        }
        let mut strangers = self.remembered.iter().copied().sample(&mut self.rng, tries);
        if let Some(roster) = roster.filter(|_| is_short) {
            let listed = roster.members().iter().filter(|member| {
                !member.addresses.is_empty() && self.table.get(&member.eid).is_none()
            });
            for member in listed.sample(&mut self.rng, tries) {
                strangers.extend(member.addresses.iter().map(|&address| Contact {
                    eid: member.eid,
                    address,
                    generation: 0,
                }));
            }
        }
        strangers.into_iter().for_each(|contact| self.greet(now, contact, calls));
    }

    fn refresh_next_bucket(&mut self, now: Now, calls: &mut Calls) {
        let buckets = self.table.depth().max(1);
        if self.unrefreshed.is_empty() {
            self.unrefreshed = (0..buckets).collect();
            self.unrefreshed.shuffle(&mut self.rng);
        }
        self.next_refresh = now.uptime + self.config.refresh_interval / buckets as u32;
        let Some(depth) = self.unrefreshed.pop() else { return };
        if let Some(stalest) = self.table.bucket(depth).first() {
            self.greet(now, stalest.contact, calls);
        }
        self.explore(depth, calls);
    }

    fn explore(&mut self, depth: usize, calls: &mut Calls) {
        if self.table.bucket(depth).len() < self.config.k {
            let target = self.own_id().diverging_at(depth as u8, Key(self.rng.random()));
            calls.lookup(target, Errand::BucketLookup.into());
        }
    }
}
