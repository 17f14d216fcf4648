//! What control has lately said about keys, and what it has been asked.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use iacp_planes::{Fabric, Tables, Verdict};
use iacp_proto::Eid;

const MAX_KNOWN: usize = 16_384;
const MAX_ASKED: usize = 128;
/// A verdict serves for this long at most. A bar that this node learns overrides it at once.
const FRESHNESS: Duration = Duration::from_secs(5);
/// So that "unknown" is soon tried again.
const UNKNOWN_FRESHNESS: Duration = Duration::from_millis(200);
/// After this long a question counts as lost.
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Standings {
    fabric: Arc<Fabric>,
    tables: Arc<Tables>,
    freshness: Duration,
    /// With the time at which each goes stale.
    known: HashMap<Eid, (Verdict, Duration)>,
    oldest_first: VecDeque<Eid>,
    asked: HashMap<Eid, Duration>,
}

impl Standings {
    pub fn new(fabric: Arc<Fabric>, tables: Arc<Tables>, recheck: Duration) -> Self {
        let (known, oldest_first, asked) = Default::default();
        Self { fabric, tables, freshness: FRESHNESS.min(recheck), known, oldest_first, asked }
    }

    /// Without a fresh verdict it asks for one, if there is room.
    pub fn of(&mut self, now: Duration, eid: Eid) -> Option<Verdict> {
        if let Some(&(verdict, stale_at)) = self.known.get(&eid)
            && now < stale_at
            && !(verdict == Verdict::Good && self.tables.barred.contains(&eid))
        {
            return Some(verdict);
        }
        if self.asked.len() < MAX_ASKED
            && !self.asked.contains_key(&eid)
            && self.fabric.screenings.push(eid)
        {
            self.asked.insert(eid, now);
            self.fabric.control_bell.ring();
        }
        None
    }

    /// Says whether any verdict has come.
    pub fn listen(&mut self, now: Duration) -> bool {
        let mut has_news = false;
        for (eid, verdict) in self.fabric.verdicts.drain(MAX_ASKED) {
            has_news = true;
            self.asked.remove(&eid);
            let freshness =
                if verdict == Verdict::Unknown { UNKNOWN_FRESHNESS } else { self.freshness };
            if self.known.insert(eid, (verdict, now + freshness)).is_none() {
                self.oldest_first.push_back(eid);
            }
            if let Some(oldest) = self.oldest_first.pop_front_if(|_| self.known.len() > MAX_KNOWN) {
                self.known.remove(&oldest);
            }
        }
        has_news
    }

    pub fn forget_lost_questions(&mut self, now: Duration) {
        self.asked.retain(|_, at| now < *at + PATIENCE);
    }
}
