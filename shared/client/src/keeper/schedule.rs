//! When a kept record is looked at, and what its audit calls for.

use std::time::Duration;

use iacp_proto::record::{Verdict, Versions};

use crate::{Error, Record, WriteError, expiry_after};

const MIN_TTL: Duration = Duration::from_secs(1);
const AUDIT_INTERVAL: Duration = Duration::from_secs(300);
const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug)]
pub(super) struct Schedule {
    pub ttl: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Finding {
    Sound,
    /// The draft's T_republish: 24 hours of 48.
    HalfSpent,
    /// Missing, or within the draft's T_expire_alert: 6 hours of 48. The draft has the replica ask
    /// for a refresh then, but a replica cannot safely reach a publisher.
    Lost,
}

impl Schedule {
    pub fn new(ttl: Duration) -> Result<Self, Error> {
        expiry_after(ttl)?;
        if ttl < MIN_TTL { Err(Error::TtlTooShortToKeep(ttl)) } else { Ok(Self { ttl }) }
    }

    /// Compares the keeper's `own` record with what the replicas hold.
    pub fn judge(self, now_ms: u64, own: &Record, held: &Versions) -> Result<Finding, WriteError> {
        let mut merged = held.clone();
        merged.merge(own);
        let highest = merged.generation().unwrap_or_default();
        let is_good = |record: &Record| {
            record.generation() == highest && life_left(now_ms, record) >= self.ttl / 8
        };
        match merged.verdict(own.generation()) {
            Verdict::Superseded => Err(WriteError::Superseded(highest)),
            Verdict::Conflict => Err(WriteError::Conflict(highest)),
            Verdict::Stored if !held.records().iter().any(is_good) => Ok(Finding::Lost),
            Verdict::Stored if self.until_refresh(now_ms, own).is_zero() => Ok(Finding::HalfSpent),
            Verdict::Stored => Ok(Finding::Sound),
        }
    }

    /// The time until the next audit of a sound record.
    pub fn rest(self, now_ms: u64, own: &Record) -> Duration {
        self.until_refresh(now_ms, own).min(self.audit_interval())
    }

    /// `jitter`, from 0 to 1, keeps the publishers that one outage hit from returning together.
    pub fn backoff(self, earlier_failures: u32, jitter: f64) -> Duration {
        let doubled = FIRST_BACKOFF.saturating_mul(2u32.saturating_pow(earlier_failures));
        doubled.min(LONGEST_BACKOFF).min(self.audit_interval()).mul_f64(1.0 - jitter / 2.0)
    }

    fn audit_interval(self) -> Duration {
        AUDIT_INTERVAL.min(self.ttl / 8)
    }

    /// By the wall clock, as the expiry is, so that time spent asleep counts.
    fn until_refresh(self, now_ms: u64, own: &Record) -> Duration {
        life_left(now_ms, own).saturating_sub(self.ttl / 2)
    }
}

fn life_left(now_ms: u64, record: &Record) -> Duration {
    Duration::from_millis(record.expires_ms().saturating_sub(now_ms))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Content, DEFAULT_TTL, Identity, Network};

    const HOUR_MS: u64 = 3_600_000;
    const SCHEDULE: Schedule = Schedule { ttl: DEFAULT_TTL };

    fn record(generation: u64, expiry_hour: u64, port: u16) -> Record {
        let (agent, content) =
            (Identity::from_seed([1; 32]), Content::at(([192, 0, 2, 1], port).into()));
        Record::sign(&Network::default(), &agent, generation, expiry_hour * HOUR_MS, &content)
            .unwrap()
    }

    #[test]
    fn an_audit_follows_the_drafts_thresholds() {
        let own = record(5, 48, 1);
        let cases = [
            (24 * HOUR_MS - 1, Some(own.clone()), Ok(Finding::Sound)),
            (24 * HOUR_MS, Some(own.clone()), Ok(Finding::HalfSpent)),
            (HOUR_MS, Some(record(5, 7, 1)), Ok(Finding::Sound)),
            (HOUR_MS + 1, Some(record(5, 7, 1)), Ok(Finding::Lost)),
            (0, None, Ok(Finding::Lost)),
            (0, Some(record(4, 48, 2)), Ok(Finding::Lost)),
            (0, Some(record(5, 48, 2)), Err(WriteError::Conflict(5))),
            (2 * HOUR_MS, Some(record(6, 1, 1)), Err(WriteError::Superseded(6))),
        ];
        for (now_ms, record, expected) in cases {
            let mut held = Versions::default();
            record.iter().for_each(|record| _ = held.merge(record));
            assert_eq!(SCHEDULE.judge(now_ms, &own, &held), expected, "{now_ms} {held:?}");
        }
    }

    #[test]
    fn waits_are_bounded_and_shorter_for_a_short_ttl() {
        let (own, short) = (record(5, 48, 1), Schedule { ttl: Duration::from_secs(8) });
        assert_eq!(SCHEDULE.rest(0, &own), AUDIT_INTERVAL);
        assert_eq!(SCHEDULE.rest(24 * HOUR_MS - 7, &own), Duration::from_millis(7));
        assert_eq!(short.rest(0, &own), Duration::from_secs(1));
        let waits = [0, 1, 2, u32::MAX].map(|failures| SCHEDULE.backoff(failures, 0.0).as_millis());
        assert_eq!(waits, [500, 1000, 2000, 30_000]);
        assert_eq!(short.backoff(9, 1.0), Duration::from_millis(500));
    }
}
