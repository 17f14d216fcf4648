//! The Proof of Malfeasance: two records that one key should never both have signed.

use std::time::Duration;

use crate::record::{Policy, Record};
use crate::wire::{Malformed, Reader, put_counted};
use crate::{Eid, Network};

/// Covers the distance between a filing's date and the signer's clock.
const SLACK_MS: u64 = 15 * 60 * 1000;

/// Two records of one key and generation whose contents differ.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Offence([Record; 2]);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoOffence {
    #[error("no offence: the records belong to two agents, {0} and {1}")]
    Agents(Eid, Eid),
    #[error("no offence: generations {0} and {1} differ, and an agent may move")]
    Generations(u64, u64),
    #[error("no offence: the records have the same locator, endpoints and application digest")]
    SameContent,
}

impl Offence {
    /// The draft's T_ledger. A ticket may be filed for this long after its records have expired,
    /// and is kept at least until then, so that it cannot be filed a second time.
    pub const LIMITATION: Duration = Duration::from_secs(30 * 24 * 3600);
    pub(super) const MAX_BYTES: usize = 2 * (2 + Record::MAX_BYTES);

    /// Compares the semantic fields. Signatures are not checked here.
    pub fn new(a: Record, b: Record) -> Result<Self, NoOffence> {
        if a.eid() != b.eid() {
            return Err(NoOffence::Agents(a.eid(), b.eid()));
        }
        if a.generation() != b.generation() {
            return Err(NoOffence::Generations(a.generation(), b.generation()));
        }
        match a.content_bytes().cmp(b.content_bytes()) {
            std::cmp::Ordering::Less => Ok(Self([a, b])),
            std::cmp::Ordering::Greater => Ok(Self([b, a])),
            std::cmp::Ordering::Equal => Err(NoOffence::SameContent),
        }
    }

    pub fn records(&self) -> &[Record; 2] {
        &self.0
    }

    pub fn eid(&self) -> Eid {
        self.0[0].eid()
    }

    pub fn generation(&self) -> u64 {
        self.0[0].generation()
    }

    /// The later of the records' expiries.
    pub fn expires_ms(&self) -> u64 {
        self.0[0].expires_ms().max(self.0[1].expires_ms())
    }

    /// Whether no replica would have taken these records yet at `at_ms`.
    pub fn is_premature(&self, at_ms: u64) -> bool {
        let latest_ms = at_ms.saturating_add(SLACK_MS);
        self.generation() > latest_ms
            || self.expires_ms() > latest_ms.saturating_add(Policy::MAX_TTL.as_millis() as u64)
    }

    /// Whether a ticket may bear the date `at_ms`.
    pub fn is_timely(&self, at_ms: u64) -> bool {
        let expired_ms = self.0[0].expires_ms().min(self.0[1].expires_ms());
        !self.is_premature(at_ms)
            && at_ms <= expired_ms.saturating_add(Self::LIMITATION.as_millis() as u64)
    }

    #[must_use]
    pub(super) fn stamped(self, network: &Network, bits: u8) -> Self {
        Self(self.0.map(|record| record.stamped(network, bits)))
    }

    pub(super) fn encoded_bytes(&self) -> usize {
        self.0.iter().map(|record| 2 + record.as_bytes().len()).sum()
    }

    pub(super) fn write(&self, out: &mut Vec<u8>) {
        self.0.iter().for_each(|record| put_counted(out, record.as_bytes()));
    }

    pub(super) fn read(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let mut record = || Record::parse(reader.counted()?).map_err(|_| Malformed);
        Self::new(record()?, record()?).map_err(|_| Malformed)
    }
}
