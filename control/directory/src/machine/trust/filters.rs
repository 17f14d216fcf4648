//! Spreads revocations to the nodes that missed the notice. A peer's filter only says what to fetch.

use std::time::Duration;

use iacp_planes::Filter;
use iacp_proto::call::{Answer, Failure};
use iacp_proto::wire::{FILTER_CHUNK_BYTES, Reply, Request};
use iacp_proto::{Eid, Now};
use rand::seq::IteratorRandom;

use crate::machine::{Control, Errand};

/// Contacts whose filters are fetched in each interval, one after the other.
const PEERS: u32 = 20;
/// The filter of a node that holds nothing but revocations, and as many as it may.
const MAX_FILTER_BYTES: usize = 64 << 20;
/// From one filter, so that one of all ones costs little.
const MAX_HITS: usize = 64;
const TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Filters {
    pace: Duration,
    next: Duration,
    is_downloading: bool,
}

#[derive(Debug)]
pub(in crate::machine) struct FilterDownload {
    peer: Eid,
    salt: Option<u64>,
    bytes: Vec<u8>,
}

impl Filters {
    pub fn new(now: Now, interval: Duration) -> Self {
        Self { pace: interval / PEERS, next: now.uptime + interval / PEERS, is_downloading: false }
    }

    pub fn deadline(&self) -> Duration {
        self.next
    }
}

impl Control {
    pub(super) fn advance_filters(&mut self, now: Now) {
        if now.uptime < self.trust.filters.next {
            return;
        }
        self.trust.filters.next = now.uptime + self.trust.filters.pace;
        // Only a fresh look shows a reversal whose notice was lost.
        let elsewhere = &self.trust.bars.elsewhere;
        let share = elsewhere.len().div_ceil(PEERS as usize).min(MAX_HITS);
        for &eid in elsewhere.iter().sample(&mut self.rng, share) {
            self.trust.inquiries.push(eid, false);
        }
        // Where every node holds every key, no filter has anything to tell.
        let placement = self.digests.holders();
        if placement.nodes().len() > placement.replica_count()
            && !self.trust.filters.is_downloading
            && let Some((_, peer)) = self.neighbours.nodes().choose(&mut self.rng)
        {
            self.download_filter(now, FilterDownload { peer, salt: None, bytes: Vec::new() });
        }
    }

    pub(in crate::machine) fn on_filter_chunk(
        &mut self,
        now: Now,
        mut download: FilterDownload,
        answer: Answer,
    ) {
        self.trust.filters.is_downloading = false;
        if answer.as_ref().is_err_and(Failure::is_absence) {
            self.neighbours.check_on(now, &download.peer, &mut self.calls);
        }
        let Ok(Reply::Filter { salt, total_bytes, chunk }) = answer else { return };
        download.bytes.extend(&chunk);
        if *download.salt.get_or_insert(salt) != salt || total_bytes as usize > MAX_FILTER_BYTES {
            return;
        }
        if download.bytes.len() >= total_bytes as usize {
            Filter::from_bytes(salt, &download.bytes).into_iter().for_each(|it| self.sift(&it));
        } else if chunk.len() == FILTER_CHUNK_BYTES {
            self.download_filter(now, download);
        }
    }

    fn download_filter(&mut self, now: Now, download: FilterDownload) {
        let (peer, offset) = (download.peer, download.bytes.len() as u32);
        self.trust.filters.is_downloading = true;
        let errand = Errand::Filter(Box::new(download));
        self.calls.ask(now, peer, Request::GetFilter { offset }, now.uptime + TIMEOUT, errand);
    }

    /// Asks the replicas about the keys that matter here and that `filter` has.
    fn sift(&mut self, filter: &Filter) {
        let membership = &self.charter.view().membership;
        let watched = self.neighbours.nodes().map(|(_, eid)| eid);
        let members = membership.roster().into_iter().flat_map(|it| it.placement().nodes());
        let listed = members.chain(membership.publishers()).chain(&self.trust.bars.recent_holders);
        let hits = watched.chain(listed.copied()).filter(|eid| {
            filter.may_contain(eid)
                && !self.tables.barred.contains(eid)
                && !self.digests.is_holder(&eid.key())
        });
        for eid in hits.sample(&mut self.rng, MAX_HITS) {
            self.trust.inquiries.push(eid, false);
        }
    }
}

#[cfg(test)]
mod tests {
    use iacp_rig::samples::{START, identity};

    use super::*;
    use crate::machine::samples::member_of;

    #[test]
    fn the_largest_filter_is_fetched_and_a_larger_one_is_not() {
        let mut control = member_of(2);
        let goes_on = |total_bytes| {
            let download =
                FilterDownload { peer: identity(1).eid(), salt: None, bytes: Vec::new() };
            let first = Reply::Filter { salt: 1, total_bytes, chunk: vec![0; FILTER_CHUNK_BYTES] };
            control.on_filter_chunk(START, download, Ok(first));
            control.trust.filters.is_downloading
        };
        assert_eq!([64 << 20, (64 << 20) + 1].map(goes_on), [true, false]);
    }
}
