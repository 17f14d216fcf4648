//! What is known about relays, and what is to be asked next. It does no I/O and reads no clock.
//!
//! Anyone can name any relay. So a relay that the registry has shown is asked about once in a refresh
//! interval at most, and all others together share a small budget.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use iacp_meshline::RelayId;
use iacp_proto::routes::{Relay, Unusable};
use iacp_rpc::Url;

use crate::registry::MAX_RELAYS;
use crate::{Config, Descriptor, Entry};

/// So that a relay that has just registered need not wait for a whole refresh interval.
const ABSENCE_TTL: Duration = Duration::from_secs(10);
const MAX_WAITING_STRANGERS: usize = 64;
const FIRST_FETCH_RETRY: Duration = Duration::from_secs(1);

/// Why a fetch has brought no descriptor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Miss {
    Unreachable,
    Invalid,
}

#[derive(Default)]
struct Fetching {
    descriptor: Option<Descriptor>,
    is_under_way: bool,
    miss: Option<Miss>,
    misses: u32,
    not_before: Duration,
}

struct Known {
    entry: Entry,
    confirmed: Duration,
    is_queued: bool,
    fetching: Fetching,
}

pub struct Book {
    refresh: Duration,
    grace: Duration,
    lookup_cost: Duration,
    /// The budget for strangers is spent up to this time, which may be a second ahead.
    spent_until: Duration,
    known: HashMap<RelayId, Known>,
    /// Until when each is taken as not registered. The budget bounds their number.
    absent: HashMap<RelayId, Duration>,
    stale: VecDeque<RelayId>,
    strangers: VecDeque<RelayId>,
    fetches: VecDeque<(RelayId, Url)>,
    /// After a miss. They go last, since each may hold a thread for a whole timeout.
    refetches: VecDeque<(RelayId, Url)>,
    /// The last attempt to read the registry has failed.
    pub is_failing: bool,
}

impl Book {
    pub fn new(config: &Config) -> Self {
        let (known, absent, stale, strangers, fetches, refetches) = Default::default();
        Self {
            refresh: config.refresh,
            grace: config.grace,
            lookup_cost: Duration::from_secs(1) / config.lookup_rate,
            spent_until: Duration::ZERO,
            known,
            absent,
            stale,
            strangers,
            fetches,
            refetches,
            is_failing: false,
        }
    }

    pub fn is_registered(&mut self, now: Duration, relay: RelayId) -> Option<bool> {
        if self.known.contains_key(&relay) {
            return Some(true);
        }
        if self.absent.get(&relay).is_some_and(|until| now < *until) {
            return Some(false);
        }
        let spent_until = self.spent_until.max(now) + self.lookup_cost;
        if spent_until <= now + Duration::from_secs(1)
            && self.strangers.len() < MAX_WAITING_STRANGERS
            && !self.strangers.contains(&relay)
        {
            self.spent_until = spent_until;
            self.strangers.push_back(relay);
        }
        None
    }

    pub fn look_up(&mut self, now: Duration, now_s: u64, relay: RelayId) -> Option<Relay> {
        if !self.is_registered(now, relay)? {
            return Some(Err(Unusable::Unknown));
        }
        let Known { entry, confirmed, is_queued, fetching } = self.known.get_mut(&relay)?;
        let age = now.saturating_sub(*confirmed);
        if age > self.refresh && !std::mem::replace(is_queued, true) {
            self.stale.push_back(relay);
        }
        // The second interval is the time that the next answer has to arrive.
        if age > self.refresh * 2 && !(self.is_failing && age <= self.grace) {
            return None;
        }
        if !entry.is_active {
            return Some(Err(Unusable::Inactive));
        }
        let Some(url) = &entry.descriptor_url else { return Some(Err(Unusable::NoDescriptor)) };
        let current_at = |at_s| fetching.descriptor.as_ref().filter(|it| it.is_current(at_s));
        let key = current_at(now_s).map(|descriptor| descriptor.key.clone());
        if current_at(now_s + self.refresh.as_secs()).is_none()
            && fetching.not_before <= now
            && !std::mem::replace(&mut fetching.is_under_way, true)
        {
            let queue = if fetching.misses == 0 { &mut self.fetches } else { &mut self.refetches };
            queue.push_back((relay, url.clone()));
        }
        let is_void = fetching.miss == Some(Miss::Invalid) && !fetching.is_under_way;
        key.map(Ok).or(is_void.then_some(Err(Unusable::NoDescriptor)))
    }

    /// It stays in its queue until it is answered.
    pub fn next_question(&self) -> Option<RelayId> {
        self.stale.front().or(self.strangers.front()).copied()
    }

    /// Whoever still cares will ask again.
    pub fn drop_question(&mut self, relay: RelayId) {
        self.strangers.retain(|queued| *queued != relay);
        if self.known.get_mut(&relay).is_some_and(|known| std::mem::take(&mut known.is_queued)) {
            self.stale.retain(|queued| *queued != relay);
        }
    }

    pub fn note_entry(&mut self, now: Duration, entry: Entry) {
        let (relay, has_room) = (entry.relay, self.known.len() < MAX_RELAYS);
        self.drop_question(relay);
        if let Some(known) = self.known.get_mut(&relay) {
            if known.entry.descriptor_url != entry.descriptor_url {
                let is_under_way = known.fetching.is_under_way;
                known.fetching = Fetching { is_under_way, ..Fetching::default() };
            }
            (known.entry, known.confirmed) = (entry, now);
        } else if has_room {
            let fetching = Fetching::default();
            self.known.insert(relay, Known { entry, confirmed: now, is_queued: false, fetching });
        }
    }

    pub fn note_absence(&mut self, now: Duration, relay: RelayId) {
        self.drop_question(relay);
        self.known.remove(&relay);
        self.absent.retain(|_, until| now < *until);
        self.absent.insert(relay, now + ABSENCE_TTL.min(self.refresh));
    }

    pub fn has_fetches(&self) -> bool {
        !(self.fetches.is_empty() && self.refetches.is_empty())
    }

    pub fn take_fetch(&mut self) -> Option<(RelayId, Url)> {
        self.fetches.pop_front().or_else(|| self.refetches.pop_front())
    }

    /// A descriptor that is held stays until it expires. Says whether this is the first miss in a row.
    pub fn note_fetch(
        &mut self,
        now: Duration,
        (relay, url): (RelayId, Url),
        fetched: Result<Descriptor, Miss>,
    ) -> bool {
        let Some(Known { entry, fetching, .. }) = self.known.get_mut(&relay) else { return false };
        fetching.is_under_way = false;
        if entry.descriptor_url != Some(url) {
            return false;
        }
        fetching.miss = fetched.as_ref().err().copied();
        fetching.misses = fetching.miss.map_or(0, |_| fetching.misses.saturating_add(1));
        fetching.not_before =
            now + (FIRST_FETCH_RETRY * (1 << fetching.misses.min(16))).min(self.refresh);
        fetching.descriptor = fetched.ok().or(fetching.descriptor.take());
        fetching.misses == 1
    }
}

#[cfg(test)]
mod tests;
