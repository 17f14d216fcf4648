//! A super-node's own upkeep: evicting lapsed members, the eviction ping, and routing records.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use iacp_planes::Origin;
use iacp_proto::call::{Answer, Peer};
use iacp_proto::lagrix::{RoutingRecord, SuperNodes};
use iacp_proto::wire::{Contact, Items, Kind, Reply, Request};
use iacp_proto::{Eid, Identity, Key, Now};

use super::{Control, neighbours};
use crate::{Commit, Note, Saved};

/// Control steps at least once in each heartbeat of the tables, so this needs no deadline.
const TICK: Duration = Duration::from_millis(250);
const RENEWAL: Duration = Duration::from_secs(RoutingRecord::TTL.as_secs() / 4);
const RETRY: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(super) enum Errand {
    EvictionPing(Contact),
    /// Asks a peer which address this node has.
    Reflect,
    Store(Eid),
}

pub(super) struct Lagrix {
    book: Arc<SuperNodes>,
    identity: Identity,
    next_tick: Duration,
    /// The book's epoch and the count of bars, when the table was last swept.
    swept_at: (u64, u64),
    pinged: BTreeSet<Eid>,
    /// For a node that listens on every address and advertises none.
    observed: Option<IpAddr>,
    next_reflection: Duration,
    /// When it next renews the copy of its record that it holds itself.
    own_renewal: Duration,
    /// Each holder's generation, and when it is next sent the record.
    holders: BTreeMap<Eid, (u64, Duration)>,
    /// Other nodes' records, as on disk. The book serves each while its node is a member.
    saved: BTreeMap<Eid, RoutingRecord>,
}

impl Lagrix {
    pub fn new(book: &Arc<SuperNodes>, identity: &Identity, saved: &Saved) -> Self {
        let records = saved.notes.iter().filter_map(|(note, bytes)| record_in(note, bytes));
        let saved = BTreeMap::from_iter(records.map(|it| (it.credential.node_id(), it)));
        // A crash may have come before its node was saved as a member.
        saved.values().for_each(|it| _ = book.judge(&it.credential, it.address.ip()));
        Self {
            saved,
            book: book.clone(),
            identity: identity.clone(),
            next_tick: Duration::ZERO,
            swept_at: (0, 0),
            pinged: BTreeSet::new(),
            observed: None,
            next_reflection: Duration::ZERO,
            own_renewal: Duration::ZERO,
            holders: BTreeMap::new(),
        }
    }

    pub fn serve_committed(&self, commit: &Commit) {
        let records = commit.notes.iter().filter_map(|(note, it)| record_in(note, it.as_ref()?));
        records.for_each(|record| self.book.keep_record(record));
    }

    /// Of the nodes that have become members since.
    fn serve_saved(&self, now: Now) {
        for (node, record) in &self.saved {
            if self.book.credential_of(node) == Some(record.credential)
                && self.book.read_record(node, now.unix_ms, |it| it == Items::EMPTY.as_bytes())
            {
                self.book.keep_record(*record);
            }
        }
    }
}

fn record_in(note: &Note, bytes: &[u8]) -> Option<RoutingRecord> {
    matches!(note, Note::RoutingRecord(_)).then(|| RoutingRecord::parse(bytes).ok())?
}

impl Control {
    pub(super) fn save_routing_record(&mut self, origin: Origin, record: RoutingRecord) {
        let Some(lagrix) = &mut self.lagrix else { return };
        let node = record.credential.node_id();
        let latest = lagrix.saved.entry(node).or_insert(record);
        *latest = std::cmp::max_by_key(*latest, record, RoutingRecord::rank);
        self.records.note_for(origin, Note::RoutingRecord(node), latest.encode());
    }

    /// Runs before the table is published, so that workers never name a lapsed member anew.
    pub(super) fn tend_lagrix(&mut self, now: Now) {
        let Some(mut lagrix) = self.lagrix.take() else { return };
        let state = (lagrix.book.epoch(), self.tables.barred.additions());
        if std::mem::replace(&mut lagrix.swept_at, state) != state || self.neighbours.has_changed()
        {
            self.sweep(now, &lagrix.book);
            lagrix.serve_saved(now);
        }
        // It misses writes from now on, and its clients must not take it for an overlay of one.
        if lagrix.book.has_lapsed() {
            self.neighbours.stay_out(now);
            self.is_view_stale |= self.charter.fall_behind();
        }
        for oldest in std::mem::take(&mut self.neighbours.challenged) {
            if lagrix.pinged.insert(oldest.eid) {
                let peer = Peer::ticketed(oldest.eid, oldest.address);
                let errand = super::Errand::Lagrix(Errand::EvictionPing(oldest));
                self.calls.call(now, peer, Request::Ping, self.routing.eviction_ping, errand);
            }
        }
        if lagrix.next_tick <= now.uptime && !self.charter.view().is_leaving {
            lagrix.next_tick = now.uptime + TICK;
            self.neighbours.nodes().for_each(|(_, peer)| lagrix.book.note_use(&peer));
            self.spread_routing_record(now, &mut lagrix);
            for (node, _) in lagrix.saved.extract_if(.., |_, it| it.expires_ms <= now.unix_ms) {
                self.records.note(Note::RoutingRecord(node), None);
            }
        }
        self.lagrix = Some(lagrix);
    }

    fn sweep(&mut self, now: Now, book: &SuperNodes) {
        // A new key counts as a departure, so the hold-down limits the recounts that a wallet causes.
        self.digests.take_rekeyed().iter().for_each(|peer| self.neighbours.evict(now, peer));
        let tables = self.tables.clone();
        // A node that has lapsed lets go of all, so that it catches up if it is ever let back in.
        let is_out = |peer: &Eid| {
            book.has_lapsed()
                || book.credential_of(peer).is_none_or(|it| tables.barred.contains(&it.node_key))
        };
        // One at a time: a newcomer that takes a freed place may have lapsed while it waited.
        loop {
            let Some((_, peer)) = self.neighbours.nodes().find(|(_, peer)| is_out(peer)) else {
                break;
            };
            self.neighbours.evict(now, &peer);
        }
    }

    /// The closest nodes to its own id are all in a node's table, so this takes no lookup.
    fn spread_routing_record(&mut self, now: Now, lagrix: &mut Lagrix) {
        let contacts = self.tables.view().contacts.clone();
        let closest: Vec<_> =
            contacts.closest(Key(self.own.eid.0), RoutingRecord::HOLDERS).collect();
        let timeout = self.routing.ping_timeout;
        let mut address = self.own.address;
        if address.ip().is_unspecified() {
            if let Some(peer) = closest.first().filter(|_| lagrix.next_reflection <= now.uptime) {
                lagrix.next_reflection = now.uptime + RETRY;
                let peer = Peer::ticketed(peer.eid, peer.address);
                let errand = super::Errand::Lagrix(Errand::Reflect);
                self.calls.call(now, peer, Request::Ping, timeout, errand);
            }
            let Some(ip) = lagrix.observed else { return };
            address = SocketAddr::new(ip, address.port());
        }
        lagrix.holders.retain(|eid, (generation, due)| {
            now.uptime < *due
                && closest.iter().any(|it| (it.eid, it.generation) == (*eid, *generation))
        });
        let due = closest.iter().filter(|it| !lagrix.holders.contains_key(&it.eid));
        let due: Vec<_> = due.collect();
        let own = lagrix.book.own().filter(|_| !lagrix.book.has_lapsed());
        let is_due = !due.is_empty() || lagrix.own_renewal <= now.uptime;
        let Some(&credential) = own.filter(|_| is_due) else { return };
        lagrix.own_renewal = now.uptime + RENEWAL;
        let network = self.calls.network();
        let record =
            RoutingRecord::sign(network, &lagrix.identity, credential, address, now.unix_ms);
        lagrix.book.keep_record(record);
        let request = Request::Store(Kind::SuperNode, record.encode().into());
        for holder in due {
            lagrix.holders.insert(holder.eid, (holder.generation, now.uptime + timeout + RETRY));
            let peer = Peer::ticketed(holder.eid, holder.address);
            let errand = super::Errand::Lagrix(Errand::Store(holder.eid));
            self.calls.call(now, peer, request.clone(), timeout, errand);
        }
    }

    pub(super) fn on_lagrix_answer(&mut self, now: Now, errand: Errand, answer: Answer) {
        let Some(lagrix) = &mut self.lagrix else { return };
        match (errand, answer) {
            (Errand::EvictionPing(oldest), answer) => {
                lagrix.pinged.remove(&oldest.eid);
                let probe = neighbours::Errand::Probe(oldest.eid, oldest.address);
                let silent = self.neighbours.on_answer(now, probe, answer, &mut self.calls);
                silent.into_iter().for_each(|it| self.neighbours.evict(now, &it));
            }
            (Errand::Reflect, Ok(Reply::Pong(pong))) => {
                lagrix.observed = Some(pong.observed.ip());
                lagrix.next_reflection = now.uptime + RENEWAL;
            }
            (Errand::Store(holder), Ok(Reply::Accepted)) => {
                lagrix.holders.entry(holder).and_modify(|(_, due)| *due = now.uptime + RENEWAL);
            }
            (Errand::Reflect | Errand::Store(_), _) => {}
        }
    }
}
