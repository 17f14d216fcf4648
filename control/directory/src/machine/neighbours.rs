//! Keeps the routing table: joins the overlay, vets newcomers and refreshes buckets.
//!
//! A node gets a place only by answering a ticketed ping at its address, as a member of the roster.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use iacp_proto::call::{Answer, OwnedRequest, Peer};
use iacp_proto::routing::{ContactIndex, Insertion, RoutingConfig, RoutingTable};
use iacp_proto::wire::{Contact, Reply, Request};
use iacp_proto::{Eid, Key, Now};
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};

use super::Calls;

const FIRST_JOIN_RETRY: Duration = Duration::from_millis(250);
const LAST_JOIN_RETRY: Duration = Duration::from_secs(30);
/// Each costs a handshake on the control thread.
const MAX_PROBES: usize = 128;

#[derive(Debug)]
pub(super) enum Errand {
    /// Asks a bootstrap address whose it is.
    Seed(SocketAddr),
    Probe(Eid, SocketAddr),
    OwnLookup,
    BucketLookup,
}

pub(super) struct Neighbours {
    own: Contact,
    config: RoutingConfig,
    table: RoutingTable,
    has_changed: bool,
    seeds: Vec<SocketAddr>,
    probes: BTreeSet<(Eid, SocketAddr)>,
    next_join: Duration,
    join_retry: Duration,
    /// Buckets still to refresh in this round, in random order.
    unrefreshed: Vec<usize>,
    next_refresh: Duration,
    rng: StdRng,
}

impl Neighbours {
    pub fn new(now: Now, own: Contact, config: RoutingConfig, rng: StdRng) -> Self {
        Self {
            own,
            config,
            table: RoutingTable::new(own.eid.key(), config),
            has_changed: false,
            seeds: Vec::new(),
            probes: BTreeSet::new(),
            next_join: now.uptime,
            join_retry: FIRST_JOIN_RETRY,
            unrefreshed: Vec::new(),
            next_refresh: now.uptime + config.refresh_interval / 2,
            rng,
        }
    }

    pub fn set_seeds(&mut self, now: Now, seeds: Vec<SocketAddr>) {
        if seeds != self.seeds {
            (self.seeds, self.next_join) = (seeds, now.uptime);
        }
    }

    pub fn deadline(&self) -> Duration {
        self.next_join.min(self.next_refresh)
    }

    /// The table in the form that workers read, if it has changed.
    pub fn take_changes(&mut self) -> Option<Arc<ContactIndex>> {
        std::mem::take(&mut self.has_changed).then(|| Arc::new(self.table.freeze()))
    }

    pub fn advance(&mut self, now: Now, calls: &mut Calls) {
        if self.next_join <= now.uptime {
            self.next_join =
                now.uptime + self.join_retry.mul_f64(self.rng.random_range(0.75..1.25));
            self.join_retry = (self.join_retry * 2).min(LAST_JOIN_RETRY);
            self.join(now, calls);
        }
        if self.next_refresh <= now.uptime {
            self.refresh_next_bucket(now, calls);
        }
    }

    /// The ping goes without a HELLO of our own, or two nodes with full buckets would greet for ever.
    pub fn on_hello(&mut self, now: Now, contact: Contact, calls: &mut Calls) {
        if self.table.get(&contact.eid).is_none_or(|entry| entry.contact != contact) {
            self.probe(now, contact, Request::Ping, calls);
        }
    }

    pub fn on_heard(&mut self, now: Now, contact: Contact, calls: &mut Calls) {
        let is_wanted = match self.table.get(&contact.eid) {
            Some(entry) => {
                entry.contact.address != contact.address
                    && entry.contact.generation < contact.generation
            }
            None => self.table.has_room_for(&contact.eid.key()),
        };
        if is_wanted {
            self.greet(now, contact, calls);
        }
    }

    pub fn on_answer(&mut self, now: Now, errand: Errand, answer: Answer, calls: &mut Calls) {
        match (errand, answer) {
            (Errand::Seed(address), Ok(Reply::Pong(pong))) => {
                self.greet(
                    now,
                    Contact { eid: pong.eid, address, generation: pong.generation },
                    calls,
                );
            }
            (Errand::Probe(eid, address), answer) => {
                self.probes.remove(&(eid, address));
                match answer {
                    Ok(Reply::Pong(pong)) => self.admit(
                        now,
                        Contact { eid, address, generation: pong.generation },
                        calls,
                    ),
                    Err(failure) if failure.is_absence() => self.evict(now, &eid, address),
                    _ => {}
                }
            }
            _ => {}
        }
    }

    /// Once the node knows its own neighbourhood, it makes itself known in every other part.
    pub fn on_lookup_done(&mut self, errand: &Errand, calls: &mut Calls) {
        if matches!(errand, Errand::OwnLookup) {
            (0..self.table.depth()).for_each(|depth| self.explore(depth, calls));
        }
    }

    /// Goes on, ever more slowly, for as long as the table is short of what the roster allows.
    fn join(&mut self, now: Now, calls: &mut Calls) {
        let roster = calls.roster().clone();
        let is_settled = self.join_retry == LAST_JOIN_RETRY;
        let is_short = self.table.entries().count() < self.config.k.min(roster.members().len() - 1);
        if self.table.depth() > 0 && (is_short || !is_settled) {
            calls.lookup(self.own.eid.key(), super::Errand::Neighbour(Errand::OwnLookup));
        }
        if !is_short {
            return;
        }
        for &seed in &self.seeds {
            let errand = super::Errand::Neighbour(Errand::Seed(seed));
            calls.call(now, Peer::open(seed), Request::Ping, self.config.ping_timeout, errand);
        }
        let strangers = roster
            .members()
            .iter()
            .filter(|m| !m.addresses.is_empty() && self.table.get(&m.eid).is_none());
        let strangers: Vec<_> = strangers.collect();
        for member in strangers.sample(&mut self.rng, self.config.k) {
            for &address in &member.addresses {
                self.greet(now, Contact { eid: member.eid, address, generation: 0 }, calls);
            }
        }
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
            let target = self.own.eid.key().diverging_at(depth as u8, Key(self.rng.random()));
            calls.lookup(target, super::Errand::Neighbour(Errand::BucketLookup));
        }
    }

    fn greet(&mut self, now: Now, contact: Contact, calls: &mut Calls) {
        self.probe(now, contact, Request::Hello(self.own), calls);
    }

    fn probe(&mut self, now: Now, contact: Contact, request: OwnedRequest, calls: &mut Calls) {
        let Contact { eid, address, .. } = contact;
        let is_admitted =
            eid != self.own.eid && contact.is_unicast() && calls.roster().member(&eid).is_some();
        if is_admitted && self.probes.len() < MAX_PROBES && self.probes.insert((eid, address)) {
            let errand = super::Errand::Neighbour(Errand::Probe(eid, address));
            calls.call(
                now,
                Peer::ticketed(eid, address),
                request,
                self.config.ping_timeout,
                errand,
            );
        }
    }

    fn admit(&mut self, now: Now, contact: Contact, calls: &mut Calls) {
        if self.table.depth() == 0 {
            // The first contact is the way in: look round at once.
            (self.next_join, self.join_retry) =
                (now.uptime + Duration::from_millis(1), FIRST_JOIN_RETRY);
        }
        match self.table.insert(now.uptime, contact) {
            Insertion::Changed => self.has_changed = true,
            Insertion::Unchanged => {}
            Insertion::Waiting { oldest } => self.probe(now, oldest, Request::Ping, calls),
        }
    }

    /// Silence at some other address, which anyone may have claimed for it, says nothing.
    fn evict(&mut self, now: Now, eid: &Eid, address: SocketAddr) {
        if self.table.get(eid).is_some_and(|entry| entry.contact.address == address) {
            self.has_changed |= self.table.remove(now.uptime, eid);
        }
    }
}
