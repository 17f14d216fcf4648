//! Buckets and breakers by where a request comes from.

use std::net::{IpAddr, SocketAddr};

use iacp_planes::Outcome;
use rand::rngs::StdRng;

use super::breaker::{Breaker, Thresholds};
use super::bucket::{Bucket, Nanos, Rate};
use super::table::Table;
use super::{Denial, LimitsConfig};

/// Several times what a routing table holds.
const MOST_CONTACT_SLOTS: usize = 4096;

#[derive(Clone, Copy, Default)]
struct Prefix {
    bucket: Bucket,
    /// Counts what is refused.
    breaker: Breaker,
}

pub struct Sources {
    prefixes: Table<Prefix>,
    thresholds: Thresholds,
    contacts: Table<Bucket>,
    contact_rate: Rate,
}

impl Sources {
    pub fn new(limits: &LimitsConfig, rng: &mut StdRng) -> Self {
        Self {
            prefixes: Table::new(limits.table_slots, rng),
            thresholds: Thresholds::new(limits.prefix_rate, limits),
            contacts: Table::new(limits.table_slots.min(MOST_CONTACT_SLOTS), rng),
            contact_rate: Rate::new(limits.contact_rate.into(), limits.burst),
        }
    }

    pub fn set_limits(&mut self, limits: &LimitsConfig) {
        self.prefixes.clear();
        self.contacts.clear();
        self.thresholds = Thresholds::new(limits.prefix_rate, limits);
        self.contact_rate = Rate::new(limits.contact_rate.into(), limits.burst);
    }

    #[inline]
    pub fn charge_open(&mut self, now: Nanos, peer: SocketAddr, cost: u32) -> Result<(), Denial> {
        let Prefix { bucket, breaker } = self.prefixes.slot(prefix_of(peer));
        let denial = if breaker.is_tripped(now) {
            Denial::silent(Outcome::PrefixTripped)
        } else {
            let Err(wait) = bucket.take(now, cost, self.thresholds.normal) else { return Ok(()) };
            Denial::busy(Outcome::PrefixLimited, wait)
        };
        breaker.count(now, cost, &self.thresholds);
        Err(denial)
    }

    /// The breaker neither stops nor counts a ticketed request.
    pub fn charge_ticketed(
        &mut self,
        now: Nanos,
        peer: SocketAddr,
        cost: u32,
    ) -> Result<(), Denial> {
        let bucket = &mut self.prefixes.slot(prefix_of(peer)).bucket;
        bucket
            .take(now, cost, self.thresholds.normal)
            .map_err(|wait| Denial::busy(Outcome::PrefixLimited, wait))
    }

    /// For an address in the routing table.
    pub fn charge_contact(&mut self, now: Nanos, peer: SocketAddr, cost: u32) -> bool {
        self.contacts.slot(peer).take(now, cost, self.contact_rate).is_ok()
    }
}

/// A /24, or a /56 with the top bit set.
#[inline]
fn prefix_of(peer: SocketAddr) -> u64 {
    match peer.ip().to_canonical() {
        IpAddr::V4(ip) => (ip.to_bits() >> 8).into(),
        IpAddr::V6(ip) => (ip.to_bits() >> 72) as u64 | 1 << 63,
    }
}
