//! The callers that gateways have shut out. Nothing here leaves the node or touches a ledger.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use iacp_planes::{Barred, BarredWriter};
use iacp_proto::Eid;

/// Past it, the deny that would end soonest ends now.
const MAX_DENIED: usize = 262_144;

#[derive(Default)]
pub struct DenyList {
    writer: BarredWriter,
    until: HashMap<Eid, Duration>,
    by_end: BTreeSet<(Duration, Eid)>,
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
