//! Keeps the routing table: vets newcomers, and remembers those that have gone.
//!
//! A node gets a place only by answering a ticketed ping at its address, with a key that is admitted.

mod joining;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use iacp_planes::Tables;
use iacp_proto::call::{Answer, OwnedRequest, Peer};
use iacp_proto::routing::{ContactIndex, Entry, Insertion, RoutingConfig, RoutingTable};
use iacp_proto::wire::{Contact, Reply, Request};
use iacp_proto::{Eid, Key, Now};
use rand::rngs::StdRng;

use super::Calls;
use super::hold_down::HoldDown;

const FIRST_JOIN_RETRY: Duration = Duration::from_millis(250);
/// Each costs a handshake on the control thread.
const MAX_PROBES: usize = 128;
/// Contacts that are kept for the next start, and again those kept after they fell silent.
const MAX_REMEMBERED: usize = 64;
const SAVE_INTERVAL: Duration = Duration::from_secs(60);

/// What a node knows at its start about where it belongs.
pub(super) struct Origins<'a> {
    /// `None` if it cannot tell whether it has ever had any.
    pub saved_peers: Option<&'a [u8]>,
    /// How long it waits alone before it takes itself for an open overlay. `None` is for ever.
    pub solitude: Option<Duration>,
    pub is_open: bool,
}

#[derive(Debug)]
pub(super) enum Errand {
    /// Asks a bootstrap address whose it is.
    Seed(SocketAddr),
    Probe(Eid, SocketAddr),
    OwnLookup,
    BucketLookup,
}

impl From<Errand> for super::Errand {
    fn from(errand: Errand) -> Self {
        Self::Neighbour(errand)
    }
}

pub(super) struct Neighbours {
    own: Contact,
    config: RoutingConfig,
    table: RoutingTable,
    tables: Arc<Tables>,
    has_changed: bool,
    pub solitude: Option<Duration>,
    hold_down: Option<HoldDown>,
    seeds: Vec<SocketAddr>,
    /// From the last run, or lost since. They are the way back after an outage or a partition.
    remembered: VecDeque<Contact>,
    /// When the table was last emptied. `None` if the node has never known a peer.
    alone_since: Option<Duration>,
    /// They have not said that they left, so with an empty table it is cut off, however long that
    /// lasts. `None` if no note says.
    has_lost_peers: Option<bool>,
    /// Its own lookup has ended since it was last alone.
    has_looked_round: bool,
    /// Its own lookups in a row that have ended in doubt.
    doubts: u8,
    has_joined: bool,
    is_unsaved: bool,
    next_save: Duration,
    probes: BTreeSet<(Eid, SocketAddr)>,
    /// Those of `probes` that a HELLO has caused. Anyone can cause these, so they have a share.
    greeters: BTreeMap<Eid, SocketAddr>,
    /// Under `evm`, those that must answer an eviction ping because a newcomer waits.
    pub challenged: Vec<Contact>,
    next_join: Duration,
    join_retry: Duration,
    /// Buckets still to refresh in this round, in random order.
    unrefreshed: Vec<usize>,
    next_refresh: Duration,
    rng: StdRng,
}

impl Neighbours {
    pub fn new(
        now: Now,
        own: Contact,
        config: RoutingConfig,
        origins: Origins<'_>,
        tables: Arc<Tables>,
        rng: StdRng,
    ) -> Self {
        Self {
            solitude: origins.solitude,
            hold_down: origins.is_open.then(HoldDown::default),
            remembered: Contact::list(origins.saved_peers.unwrap_or_default()).collect(),
            alone_since: origins.saved_peers.is_none().then_some(now.uptime),
            has_lost_peers: origins.saved_peers.map(|it| !it.is_empty()),
            has_looked_round: false,
            doubts: 0,
            has_joined: false,
            is_unsaved: false,
            next_save: now.uptime,
            own,
            config,
            table: RoutingTable::new(config.ids.of(&own.eid), config),
            has_changed: false,
            tables,
            seeds: Vec::new(),
            probes: BTreeSet::new(),
            greeters: BTreeMap::new(),
            challenged: Vec::new(),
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

    pub fn nodes(&self) -> impl Iterator<Item = (Key, Eid)> {
        self.table.entries().map(|entry| (entry.id, entry.contact.eid))
    }

    fn own_id(&self) -> Key {
        self.config.ids.of(&self.own.eid)
    }

    /// Whether [`Neighbours::take_changes`] has something to give.
    pub fn has_changed(&self) -> bool {
        self.has_changed
    }

    pub fn has(&self, eid: &Eid) -> bool {
        self.table.get(eid).is_some()
    }

    /// The contacts to try at the next start, if they are due to be saved.
    pub fn take_unsaved(&mut self, now: Now) -> Option<Vec<u8>> {
        // When its own lookup ends, the nodes that it met are still being probed.
        let has_met_them = self.has_joined || (self.has_looked_round && self.probes.is_empty());
        if !self.is_unsaved || now.uptime < self.next_save || !has_met_them {
            return None;
        }
        (self.is_unsaved, self.next_save) = (false, now.uptime + SAVE_INTERVAL);
        let mut bytes = Vec::new();
        self.table
            .freeze()
            .closest(self.own_id(), MAX_REMEMBERED)
            .for_each(|contact| contact.write(&mut bytes));
        Some(bytes)
    }

    /// The table in the form that workers read, if it has changed.
    pub fn take_changes(&mut self) -> Option<Arc<ContactIndex>> {
        self.is_unsaved |= self.has_changed;
        std::mem::take(&mut self.has_changed).then(|| Arc::new(self.table.freeze()))
    }

    /// The ping goes without a HELLO of our own, or two nodes with full buckets would greet for ever.
    pub fn on_hello(&mut self, now: Now, contact: Contact, calls: &mut Calls) {
        let has_room =
            self.greeters.len() < MAX_PROBES / 2 && !self.greeters.contains_key(&contact.eid);
        let open_probes = self.probes.len();
        if has_room && self.table.get(&contact.eid).is_none_or(|entry| entry.contact != contact) {
            self.probe(now, contact, Request::Ping, calls);
        }
        if self.probes.len() > open_probes {
            self.greeters.insert(contact.eid, contact.address);
        }
    }

    pub fn on_heard(&mut self, now: Now, contact: Contact, calls: &mut Calls) {
        let is_wanted = match self.table.get(&contact.eid) {
            Some(entry) => {
                entry.contact.address != contact.address
                    && entry.contact.generation < contact.generation
            }
            None => self.table.has_room_for(&contact),
        };
        if is_wanted {
            self.greet(now, contact, calls);
        }
    }

    /// A lookup's unanswered question is a reason to ask, and no more.
    pub fn on_silence(&mut self, now: Now, contact: Contact, calls: &mut Calls) {
        if self
            .table
            .get(&contact.eid)
            .is_some_and(|entry| entry.contact.address == contact.address)
        {
            self.probe(now, contact, Request::Ping, calls);
        }
    }

    /// Likewise for any other request.
    pub fn check_on(&mut self, now: Now, eid: &Eid, calls: &mut Calls) {
        if let Some(&Entry { contact, .. }) = self.table.get(eid) {
            self.probe(now, contact, Request::Ping, calls);
        }
    }

    /// Gives a contact in the table that has not answered.
    pub fn on_answer(
        &mut self,
        now: Now,
        errand: Errand,
        answer: Answer,
        calls: &mut Calls,
    ) -> Option<Eid> {
        if let Errand::Probe(eid, address) = errand {
            self.probes.remove(&(eid, address));
            self.greeters.retain(|greeter, at| (*greeter, *at) != (eid, address));
        }
        match (errand, answer) {
            (Errand::Seed(address), Ok(Reply::Pong(pong))) => {
                let contact = Contact { eid: pong.eid, address, generation: pong.generation };
                if !self.has(&contact.eid) {
                    self.greet(now, contact, calls);
                }
            }
            (Errand::Probe(eid, address), Ok(Reply::Pong(pong))) => {
                // It may have been barred while the probe was out.
                let key = calls.membership().key_of(&eid);
                if key.is_some_and(|key| !self.tables.barred.contains(&key)) {
                    self.admit(now, Contact { eid, address, generation: pong.generation }, calls);
                }
                calls.hear_of_roster(now, eid, pong.roster_version);
            }
            // Silence at some other address, which anyone may have claimed for it, says nothing.
            (Errand::Probe(eid, address), Err(failure)) if failure.is_absence() => {
                return self
                    .table
                    .get(&eid)
                    .filter(|entry| entry.contact.address == address)
                    .map(|_| eid);
            }
            _ => {}
        }
        None
    }

    /// For a node that has gone silent, and may only be cut off.
    pub fn evict(&mut self, now: Now, eid: &Eid) {
        if let Some(entry) = self.table.get(eid) {
            self.remembered.retain(|contact| contact.eid != *eid);
            self.remembered.push_front(entry.contact);
            self.remembered.truncate(MAX_REMEMBERED);
            self.remove(now, eid);
            self.has_lost_peers = Some(true);
        }
    }

    pub fn remove(&mut self, now: Now, eid: &Eid) {
        if !self.table.remove(now.uptime, eid) {
            return;
        }
        self.has_changed = true;
        self.hold_down.iter_mut().for_each(|hold_down| hold_down.note_departure(now.uptime, *eid));
        if self.table.depth() == 0 {
            (self.has_lost_peers, self.has_looked_round, self.has_joined) =
                (Some(false), false, false);
            self.alone_since = Some(now.uptime);
            self.start_joining(now);
        }
    }

    pub fn retain(&mut self, now: Now, is_kept: impl Fn(&Eid) -> bool) {
        let dropped: Vec<_> =
            self.nodes().map(|(_, eid)| eid).filter(|eid| !is_kept(eid)).collect();
        dropped.iter().for_each(|eid| self.remove(now, eid));
    }

    fn greet(&mut self, now: Now, contact: Contact, calls: &mut Calls) {
        self.probe(now, contact, Request::Hello(self.own), calls);
    }

    fn probe(&mut self, now: Now, contact: Contact, request: OwnedRequest, calls: &mut Calls) {
        let Contact { eid, address, .. } = contact;
        let is_admitted = eid != self.own.eid
            && contact.is_unicast()
            && calls.membership().may_admit(&eid)
            && !self.tables.barred.contains(&eid);
        let is_held_down =
            self.hold_down.as_ref().is_some_and(|hold_down| hold_down.holds(now.uptime, &eid));
        if is_admitted
            && !is_held_down
            && self.probes.len() < MAX_PROBES
            && self.probes.insert((eid, address))
        {
            let errand = Errand::Probe(eid, address).into();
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
        let was_lost = self
            .remembered
            .iter()
            .position(|lost| lost.eid == contact.eid)
            .and_then(|at| self.remembered.remove(at))
            .is_some();
        // It is a way in, or to a part of the overlay that was cut off: look round at once.
        if self.table.depth() == 0 || was_lost {
            self.start_joining(now);
        }
        match self.table.insert(now.uptime, contact) {
            Insertion::Changed => self.has_changed = true,
            Insertion::Unchanged => {}
            Insertion::Waiting { oldest } if calls.membership().super_nodes().is_some() => {
                self.challenged.push(oldest)
            }
            Insertion::Waiting { oldest } => self.probe(now, oldest, Request::Ping, calls),
        }
    }
}
