//! Heartbeats to the nodes that share keys with this one, and the draft's failure detection.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use iacp_proto::wire::{Contact, Request};
use iacp_proto::{Eid, Now};
use rand::RngExt;
use rand::rngs::StdRng;

use super::{Calls, Errand};
use crate::RepairConfig;

#[derive(Clone, Copy, Debug)]
struct Watch {
    /// `None` while a ping is out.
    next_ping: Option<Duration>,
    misses: u32,
}

pub(super) struct Liveness {
    config: RepairConfig,
    ping_timeout: Duration,
    watches: BTreeMap<Eid, Watch>,
    /// Since when.
    failed: BTreeMap<Eid, Duration>,
    /// Those that have been down for so long that others hold their keys.
    replaced: BTreeSet<Eid>,
    next_look: Duration,
}

impl Liveness {
    pub fn new(config: RepairConfig, ping_timeout: Duration) -> Self {
        Self {
            config,
            ping_timeout,
            watches: BTreeMap::new(),
            failed: BTreeMap::new(),
            replaced: BTreeSet::new(),
            next_look: Duration::ZERO,
        }
    }

    pub fn watch(&mut self, now: Now, peers: &BTreeSet<Eid>, rng: &mut StdRng) {
        self.watches.retain(|eid, _| peers.contains(eid));
        self.failed.retain(|eid, _| peers.contains(eid));
        self.replaced.retain(|eid| peers.contains(eid));
        for &peer in peers {
            let next_ping = Some(now.uptime + self.config.heartbeat_interval.mul_f64(rng.random()));
            self.watches.entry(peer).or_insert(Watch { next_ping, misses: 0 });
        }
        self.next_look = now.uptime;
    }

    pub fn watches(&self, peer: &Eid) -> bool {
        self.watches.contains_key(peer)
    }

    pub fn has_failed(&self, peer: &Eid) -> bool {
        self.failed.contains_key(peer)
    }

    pub fn failures(&self) -> usize {
        self.failed.len()
    }

    pub fn replaced(&self) -> &BTreeSet<Eid> {
        &self.replaced
    }

    pub fn deadline(&self) -> Duration {
        self.next_look
    }

    pub fn advance(&mut self, now: Now, own: Contact, calls: &mut Calls) {
        if now.uptime < self.next_look {
            return;
        }
        for (&peer, watch) in &mut self.watches {
            if watch.next_ping.take_if(|at| *at <= now.uptime).is_some() {
                calls.ask(
                    now,
                    peer,
                    Request::Hello(own),
                    now.uptime + self.ping_timeout,
                    Errand::Heartbeat(peer),
                );
            }
            if self
                .failed
                .get(&peer)
                .is_some_and(|&at| at + self.config.stand_in_after <= now.uptime)
            {
                self.replaced.insert(peer);
            }
        }
        self.next_look = self
            .watches
            .values()
            .filter_map(|watch| watch.next_ping)
            .min()
            .unwrap_or(Duration::MAX);
    }

    /// Pings `peer` now instead of at its turn.
    pub fn check_on(&mut self, now: Now, peer: &Eid) {
        if !self.has_failed(peer)
            && let Some(Watch { next_ping: Some(at), .. }) = self.watches.get_mut(peer)
        {
            (*at, self.next_look) = (now.uptime, now.uptime);
        }
    }

    /// Takes the end of a heartbeat, and says whether the peer has failed with this one.
    pub fn on_heartbeat(&mut self, now: Now, peer: &Eid, was_answered: bool) -> bool {
        let Some(watch) = self.watches.get_mut(peer) else { return false };
        watch.misses = if was_answered { 0 } else { watch.misses.saturating_add(1) };
        let is_suspect = (1..self.config.ping_failures).contains(&watch.misses);
        let next_ping =
            now.uptime + if is_suspect { Duration::ZERO } else { self.config.heartbeat_interval };
        (watch.next_ping, self.next_look) = (Some(next_ping), self.next_look.min(next_ping));
        watch.misses >= self.config.ping_failures && self.fail(now, peer)
    }

    /// Says whether that is news.
    pub fn fail(&mut self, now: Now, peer: &Eid) -> bool {
        let is_news = self.watches(peer) && !self.has_failed(peer);
        self.failed.extend(is_news.then_some((*peer, now.uptime)));
        is_news
    }

    /// Says whether it had failed.
    pub fn revive(&mut self, peer: &Eid) -> bool {
        self.replaced.remove(peer);
        let Some(watch) = self.watches.get_mut(peer) else { return false };
        watch.misses = 0;
        self.failed.remove(peer).is_some()
    }
}
