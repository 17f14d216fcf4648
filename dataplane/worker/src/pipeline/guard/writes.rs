//! What a write from an unlisted publisher must pass: its work stamp, and its zone's breaker.

use iacp_planes::{Lane, Outcome, StoreJob};
use iacp_proto::Network;
use iacp_proto::record::Record;
use iacp_proto::record::stamp::{self, Stamp};
use iacp_proto::wire::Reason;
use rand::rngs::StdRng;

use super::breaker::{Breaker, Thresholds};
use super::bucket::Nanos;
use super::table::Table;
use super::{Denial, LimitsConfig, NodeFacts};

const ZONES: usize = 64;

pub struct Writes {
    network: Network,
    pub base_bits: u8,
    gamma: u8,
    zones: [Breaker; ZONES],
    thresholds: Thresholds,
    /// The fingerprints of recent stamps. One stamp, sent over and over, must not trip a zone.
    counted: Table<u64>,
}

impl Writes {
    pub fn new(node: &NodeFacts, rng: &mut StdRng) -> Self {
        Self {
            network: node.network.clone(),
            base_bits: node.work_bits,
            gamma: node.limits.work_gamma,
            zones: [Breaker::default(); ZONES],
            thresholds: Thresholds::new(node.limits.zone_rate, &node.limits),
            counted: Table::new(node.limits.table_slots, rng),
        }
    }

    pub fn set_limits(&mut self, limits: &LimitsConfig) {
        (self.gamma, self.zones) = (limits.work_gamma, [Breaker::default(); ZONES]);
        self.thresholds = Thresholds::new(limits.zone_rate, limits);
    }

    pub fn check_stamp(&self, record: &[u8], queue: &Lane<StoreJob>) -> Result<Stamp, Denial> {
        let stamp = Record::stamp_of(record, &self.network)
            .ok_or(Denial::new(Outcome::Malformed, Reason::Malformed))?;
        let bits = stamp::difficulty(self.base_bits, self.gamma, queue.len(), queue.capacity());
        stamp.check(bits).map_err(|refusal| Denial::new(Outcome::WeakStamp, refusal))?;
        Ok(stamp)
    }

    /// A replica's keys share their first bits, so zones go by the last.
    pub fn check_zone(&mut self, now: Nanos, stamp: &Stamp) -> Result<(), Denial> {
        let [.., last] = stamp.agent.key().0;
        let (zone, fingerprint) = (&mut self.zones[usize::from(last) % ZONES], stamp.fingerprint());
        if std::mem::replace(self.counted.slot(fingerprint), fingerprint) != fingerprint {
            zone.count(now, 1, &self.thresholds);
        }
        match zone.remaining(now) {
            0 => Ok(()),
            wait => Err(Denial::busy(Outcome::ZoneTripped, wait)),
        }
    }
}
