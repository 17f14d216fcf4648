//! The callers that gateways have shut out. Nothing here leaves the host or touches a ledger.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use iacp_planes::{Barred, BarredWriter};
use iacp_proto::{Eid, Now};

use crate::SessionsConfig;

/// Past it, the deny that would end soonest ends now.
const MAX_DENIED: usize = 262_144;
/// A saved denial: the caller, and its end in Unix milliseconds.
const ROW_BYTES: usize = 32 + 8;
pub const MAX_SAVED_BYTES: usize = MAX_DENIED * ROW_BYTES;

#[derive(Default)]
pub struct DenyList {
    writer: BarredWriter,
    until: HashMap<Eid, Duration>,
    by_end: BTreeSet<(Duration, Eid)>,
    is_unsaved: bool,
}

impl DenyList {
    pub fn len(&self) -> usize {
        self.until.len()
    }

    /// A short deny does not cut a longer one.
    pub fn add(&mut self, published: &Barred, eid: Eid, until: Duration) {
        let end = self.until.entry(eid).or_default();
        self.by_end.remove(&(*end, eid));
        *end = until.max(*end);
        self.by_end.insert((*end, eid));
        self.writer.set(published, &eid, true);
        self.is_unsaved = true;
        self.expire(published, Duration::ZERO);
    }

    pub fn expire(&mut self, published: &Barred, now: Duration) {
        while let Some(&(end, eid)) = self.by_end.first()
            && (end <= now || self.until.len() > MAX_DENIED)
        {
            self.by_end.pop_first();
            self.until.remove(&eid);
            self.writer.set(published, &eid, false);
        }
    }

    /// The whole list, if a caller has been denied since it was last taken.
    pub fn take_unsaved(&mut self, now: Now) -> Option<Vec<u8>> {
        std::mem::take(&mut self.is_unsaved).then(|| {
            let mut saved = Vec::with_capacity(self.len() * ROW_BYTES);
            for (end, eid) in &self.by_end {
                saved.extend(eid.0);
                saved.extend(now.after(end.saturating_sub(now.uptime)).unix_ms.to_be_bytes());
            }
            saved
        })
    }

    /// A clock that has gone back lengthens no denial beyond the longest there is.
    pub fn restore(&mut self, published: &Barred, now: Now, mut saved: &[u8]) {
        while let Some((eid, rest)) = saved.split_first_chunk()
            && let Some((end_ms, rest)) = rest.split_first_chunk()
        {
            let left =
                Duration::from_millis(u64::from_be_bytes(*end_ms).saturating_sub(now.unix_ms));
            self.add(
                published,
                Eid(*eid),
                now.uptime + left.min(*SessionsConfig::DENY_TIMES.end()),
            );
            saved = rest;
        }
        self.expire(published, now.uptime);
        self.is_unsaved = false;
    }

    /// One short step of the filter's upkeep.
    pub fn tend(&mut self, published: &Barred, salt: impl FnOnce() -> u64) {
        self.writer.work(published, salt);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_list_ends_the_deny_that_would_end_soonest() {
        let (mut list, tables) =
            (DenyList::default(), iacp_rig::Rig::default().node.facts.tables.clone());
        let published = &tables.barred;
        let eid = |number: u64| Eid(iacp_proto::Key::of(&number.to_be_bytes()).0);
        let mut deny = |number| list.add(published, eid(number), Duration::from_secs(number));
        (1..=262_144).for_each(&mut deny);
        assert!(published.contains(&eid(1)));
        deny(262_145);
        assert_eq!(
            [1, 2, 262_145].map(|number| published.contains(&eid(number))),
            [false, true, true]
        );
    }
}
