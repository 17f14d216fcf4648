//! What a replica asks of a record's times and stamp, and how long it remembers one.

use std::time::Duration;

use super::{Record, stamp};
use crate::trust::{Dossier, Entry, Evidence, EvidenceKind, Offence};
use crate::wire::{Items, Kind, Reader, Reason, Refusal};

/// Shows a permanent entry without the cost of decoding it.
const OFFENCE: u8 = EvidenceKind::Offence as u8;

/// The `[records]` section of a node's config.
#[derive(Clone, Copy, Debug, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    /// The furthest that a record's expiry may lie ahead, at most 48 h. With less, publishers must
    /// give `--ttl`. The draft's T_expire.
    #[serde(with = "humantime_serde")]
    pub max_ttl: Duration,
    /// How long a key is remembered after its newest record has expired. Signers may look 48 h
    /// ahead whatever `max_ttl` is, so with less an older record can come back.
    #[serde(with = "humantime_serde")]
    pub remember: Duration,
    /// How far a signer's clock may be ahead. The draft's T_drift.
    #[serde(with = "humantime_serde")]
    pub clock_skew: Duration,
    /// The stamp that a record needs while the node is not busy, at most 32. The draft's D_base.
    pub work_bits: u8,
    /// The whole table is looked over once in this time. The draft's T_prune.
    #[serde(with = "humantime_serde")]
    pub prune_interval: Duration,
    /// Keys whose records the node holds. A full node refuses new ones, and serves and updates the
    /// rest.
    pub limit: usize,
    /// Keys, beside those, of which the node holds evidence and no record.
    pub stranger_limit: usize,
    /// KiB of [Meshline routes](meshline.md#room), beside those; a plain route takes one. One relay
    /// gets at most half.
    pub route_limit: usize,
    /// How long a key is kept after its last offence, at least 30 days. Revoked and slashed keys
    /// are kept for good. The draft's T_ledger.
    #[serde(with = "humantime_serde")]
    pub ledger_retention: Duration,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            max_ttl: Self::MAX_TTL,
            remember: Self::MAX_TTL,
            clock_skew: Duration::from_secs(5),
            work_bits: stamp::DEFAULT_BITS,
            prune_interval: Duration::from_secs(3600),
            limit: 16_000_000,
            stranger_limit: 1_000_000,
            route_limit: 4_000_000,
            ledger_retention: Offence::LIMITATION,
        }
    }
}

impl Policy {
    pub const MAX_TTL: Duration = Duration::from_secs(48 * 3600);

    /// For a record that its owner submits.
    pub fn check_new(&self, record: &Record, now_ms: u64) -> Result<(), Reason> {
        if record.expires_ms() <= now_ms {
            return Err(Reason::Expired);
        }
        self.check_times(record, now_ms, self.max_ttl)
    }

    /// Tells the submitter the limit that it has passed, where that helps.
    pub fn explain(&self, reason: Reason) -> Refusal {
        let minutes = (self.max_ttl.as_secs() / 60).try_into().unwrap_or(u16::MAX);
        if reason == Reason::ExpiryTooFar {
            Refusal { reason, detail: minutes }
        } else {
            reason.into()
        }
    }

    /// For a copy from another replica. An expired one still matters: it keeps older ones out.
    /// So does one that a replica with a longer `max_ttl` has acknowledged.
    pub fn check_copy(&self, record: &Record, now_ms: u64) -> Result<(), Reason> {
        self.check_times(record, now_ms, Self::MAX_TTL)
    }

    fn check_times(&self, record: &Record, now_ms: u64, max_ttl: Duration) -> Result<(), Reason> {
        if record.generation() > now_ms.saturating_add(millis(self.clock_skew)) {
            Err(Reason::FutureGeneration)
        } else if record.expires_ms()
            > now_ms.saturating_add(millis(max_ttl.saturating_add(self.clock_skew)))
        {
            Err(Reason::ExpiryTooFar)
        } else if self.has_lapsed(record.expires_ms(), now_ms) {
            Err(Reason::Expired)
        } else {
            Ok(())
        }
    }

    /// Whether the key can be forgotten: all that its records replaced must have expired too, and
    /// its ledger has only offences that are old, slash nothing and cannot be filed again.
    pub fn have_lapsed(&self, items: &[u8], now_ms: u64) -> bool {
        let Ok(list) = Items::read(&mut Reader::new(items)) else { return true };
        let mut expiries = list.of_kind(Kind::Locator).filter_map(Record::expiry_of);
        let is_old = |entry: &Entry| match &entry.evidence {
            Evidence::Offence(offence) => {
                offence.is_older_than(self.ledger_retention, entry.date_ms(), now_ms)
            }
            _ => false,
        };
        let is_spent = |Dossier { ledger, .. }| {
            ledger.entries().all(is_old) && !ledger.standing(u64::MAX).is_barred()
        };
        // Names and routes' revisions are permanent.
        !list.has(Kind::Name)
            && !list.has(Kind::Route)
            && expiries.all(|expires_ms| self.has_lapsed(expires_ms, now_ms))
            && list.of_kind(Kind::Evidence).all(|entry| entry.first() == Some(&OFFENCE))
            && (!list.has(Kind::Evidence) || Dossier::decode(items).is_ok_and(is_spent))
    }

    fn has_lapsed(&self, expires_ms: u64, now_ms: u64) -> bool {
        expires_ms.saturating_add(millis(self.remember.saturating_add(self.clock_skew))) < now_ms
    }
}

fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}
