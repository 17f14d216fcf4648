//! The Proof of Malfeasance: two messages that one key should never both have signed.

use std::time::Duration;

use crate::names::{Deed, Grant};
use crate::record::{Policy, Record};
use crate::signature::Claim;
use crate::wire::{Malformed, Reader, put_counted};
use crate::{Eid, Key, Network};

/// Covers the distance between a filing's date and the signer's clock.
const SLACK_MS: u64 = 15 * 60 * 1000;

/// Two records, or two grants for one name, of one key and generation whose contents differ.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Offence(Pair);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Pair {
    Records([Record; 2]),
    Grants([Grant; 2]),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoOffence {
    #[error("no offence: two different keys have signed them, {0} and {1}")]
    Agents(Eid, Eid),
    #[error("no offence: generations {0} and {1} differ, and an agent may move")]
    Generations(u64, u64),
    #[error("no offence: they say the same, and differ at most in their times")]
    SameContent,
    #[error("no offence: they are not about the same thing")]
    Subjects,
}

/// Puts two messages in their one order, if they contradict each other.
fn contradiction<T, M: Ord>(pair: [T; 2], said: [(Eid, u64, M); 2]) -> Result<[T; 2], NoOffence> {
    let ([a, b], [one, other]) = (pair, said);
    match one.2.cmp(&other.2) {
        _ if one.0 != other.0 => Err(NoOffence::Agents(one.0, other.0)),
        _ if one.1 != other.1 => Err(NoOffence::Generations(one.1, other.1)),
        std::cmp::Ordering::Less => Ok([a, b]),
        std::cmp::Ordering::Greater => Ok([b, a]),
        std::cmp::Ordering::Equal => Err(NoOffence::SameContent),
    }
}

impl Offence {
    /// The draft's T_ledger. A ticket may be filed for this long after its records have expired,
    /// and is kept at least until then, so that it cannot be filed a second time.
    pub const LIMITATION: Duration = Duration::from_secs(30 * 24 * 3600);
    pub(super) const MAX_BYTES: usize = 2 * (2 + Record::MAX_BYTES);

    /// Compares the semantic fields. Signatures are not checked here.
    pub fn new(a: Record, b: Record) -> Result<Self, NoOffence> {
        let said = [&a, &b].map(|it| (it.eid(), it.generation(), it.content_bytes()));
        contradiction([a.clone(), b.clone()], said).map(|pair| Self(Pair::Records(pair)))
    }

    /// The same, for two bindings or two delegations.
    pub fn of_grants(a: Grant, b: Grant) -> Result<Self, NoOffence> {
        if (a.role(), a.name()) != (b.role(), b.name()) {
            return Err(NoOffence::Subjects);
        }
        let said = [&a, &b].map(|it| (it.signer(), it.generation(), it.meaning()));
        contradiction([a, b], said).map(|pair| Self(Pair::Grants(pair)))
    }

    /// Two, or none if it is about a name.
    pub fn records(&self) -> &[Record] {
        if let Pair::Records(records) = &self.0 { records } else { &[] }
    }

    /// Two, or none if it is about a locator.
    pub fn grants(&self) -> &[Grant] {
        if let Pair::Grants(grants) = &self.0 { grants } else { &[] }
    }

    pub fn eid(&self) -> Eid {
        match &self.0 {
            Pair::Records([record, _]) => record.eid(),
            Pair::Grants([grant, _]) => grant.signer(),
        }
    }

    pub fn generation(&self) -> u64 {
        match &self.0 {
            Pair::Records([record, _]) => record.generation(),
            Pair::Grants([grant, _]) => grant.generation(),
        }
    }

    /// Whether it is older than `retention`, counted from its date and from its records' expiry.
    /// Grants never expire, so an offence about a name never is.
    pub fn is_older_than(&self, retention: Duration, date_ms: Option<u64>, now_ms: u64) -> bool {
        let last_ms = self.expiries_ms().max().map(|expiry| expiry.max(date_ms.unwrap_or(0)));
        last_ms.is_some_and(|at_ms| retention < Duration::from_millis(now_ms.saturating_sub(at_ms)))
    }

    /// Whether no replica would have taken these messages yet at `at_ms`.
    pub fn is_premature(&self, at_ms: u64) -> bool {
        let latest_ms = at_ms.saturating_add(SLACK_MS);
        let furthest_ms = latest_ms.saturating_add(Policy::MAX_TTL.as_millis() as u64);
        self.generation() > latest_ms || self.expiries_ms().any(|expiry| expiry > furthest_ms)
    }

    /// Whether a ticket may bear the date `at_ms`.
    pub fn is_timely(&self, at_ms: u64) -> bool {
        !self.is_premature(at_ms) && at_ms <= self.last_date_ms()
    }

    pub(super) fn last_date_ms(&self) -> u64 {
        let expired_ms = self.expiries_ms().min().unwrap_or(u64::MAX);
        expired_ms.saturating_add(Self::LIMITATION.as_millis() as u64)
    }

    fn expiries_ms(&self) -> impl Iterator<Item = u64> {
        self.records().iter().map(Record::expires_ms)
    }

    /// The draft's Digest_A and Digest_B.
    pub(super) fn digests(&self) -> [Key; 2] {
        match &self.0 {
            Pair::Records(pair) => pair.each_ref().map(|record| Key::of(record.signed())),
            Pair::Grants(pair) => pair.each_ref().map(|grant| Key::of(&grant.signed())),
        }
    }

    pub(super) fn claims(&self, network: &Network) -> Vec<Claim> {
        let records = self.records().iter().flat_map(|record| record.claims(network));
        records.chain(self.grants().iter().map(|grant| grant.claim(network))).collect()
    }

    pub(super) fn work(&self, network: &Network) -> usize {
        let records = self.records().iter().map(|record| record.work(network));
        records.chain(self.grants().iter().map(|grant| grant.work(network))).min().unwrap_or(0)
    }

    #[must_use]
    pub(super) fn stamped(self, network: &Network, bits: u8) -> Self {
        Self(match self.0 {
            Pair::Records(pair) => Pair::Records(pair.map(|it| it.stamped(network, bits))),
            Pair::Grants(pair) => Pair::Grants(pair.map(|it| it.stamped(network, bits))),
        })
    }

    pub(super) fn encoded_bytes(&self) -> usize {
        let mut out = Vec::new();
        self.write(&mut out);
        out.len()
    }

    pub(super) fn write(&self, out: &mut Vec<u8>) {
        self.records().iter().for_each(|record| put_counted(out, record.as_bytes()));
        self.grants()
            .iter()
            .for_each(|grant| put_counted(out, &Deed::Grant(grant.clone()).encode()));
    }

    /// The first byte tells a grant from a record.
    pub(super) fn read(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let pair = [reader.counted()?, reader.counted()?];
        match (pair.map(Record::parse), pair.map(Deed::parse)) {
            ([Ok(a), Ok(b)], _) => Self::new(a, b),
            (_, [Ok(Deed::Grant(a)), Ok(Deed::Grant(b))]) => Self::of_grants(a, b),
            _ => Err(NoOffence::Subjects),
        }
        .map_err(|_| Malformed)
    }
}
