//! The sessions that one worker owns.

use std::collections::HashMap;

use foldhash::fast::FixedState;
use iacp_planes::Barred;
use iacp_planes::sessions::Phase;
use iacp_proto::Eid;
use iacp_proto::wire::Path;
use iacp_session::Channel;
use iacp_session::gateway::Cause;

use crate::pipeline::guard::{Bucket, Nanos};

pub struct Session {
    pub channel: Channel,
    pub phase: Phase,
    /// The last that the caller has proven.
    pub path: Path,
    pub bucket: Bucket,
    pub expires_at: Nanos,
    /// The sum of both lists' additions when the keys were last found good.
    pub cleared_at: u64,
    pub agent: Eid,
    pub caller: Eid,
    pub addressed: Eid,
}

// With the indexes and the relay's entry, a session must stay under a kilobyte.
const _: () = assert!(size_of::<Option<Session>>() <= 448);

impl Session {
    /// Costs two loads, except for the first frame after a revocation or a deny.
    #[inline]
    pub fn objection(&mut self, barred: &Barred, denied: &Barred) -> Option<Cause> {
        let additions = barred.additions() + denied.additions();
        if self.cleared_at != additions {
            if denied.contains(&self.caller) {
                return Some(Cause::Denied);
            }
            if barred.contains(&self.caller) || barred.contains(&self.agent) {
                return Some(Cause::Barred);
            }
            self.cleared_at = additions;
        }
        None
    }
}

/// Found by hash and not by slot, since a session keeps its number when it moves between nodes.
pub struct SessionTable {
    index: HashMap<u64, u32, FixedState>,
    slots: Vec<Option<Session>>,
    free: Vec<u32>,
    limit: usize,
    hand: usize,
}

impl SessionTable {
    /// Reserves address space for `limit` sessions; memory follows the most ever held.
    pub fn new(limit: usize, seed: u64) -> Self {
        // A map that is at most half full clears its tombstones in place, and never grows.
        let index = HashMap::with_capacity_and_hasher(2 * limit + 2, FixedState::with_seed(seed));
        Self {
            index,
            slots: Vec::with_capacity(limit),
            free: Vec::with_capacity(limit),
            limit,
            hand: 0,
        }
    }

    pub fn slots(&self) -> usize {
        self.slots.len()
    }

    #[inline]
    pub fn get(&mut self, id: u64) -> Option<&mut Session> {
        self.slots[*self.index.get(&id)? as usize].as_mut()
    }

    /// The relay keeps to the limit. Past it the session is dropped.
    pub fn insert(&mut self, session: Session) {
        let id = session.channel.id.host;
        self.remove(id);
        if self.free.is_empty() && self.slots.len() < self.limit {
            self.free.push(self.slots.len() as u32);
            self.slots.push(None);
        }
        if let Some(slot) = self.free.pop() {
            self.index.insert(id, slot);
            self.slots[slot as usize] = Some(session);
        }
    }

    /// Erases its keys.
    pub fn remove(&mut self, id: u64) {
        if let Some(slot) = self.index.remove(&id) {
            self.slots[slot as usize] = None;
            self.free.push(slot);
        }
    }

    /// What is in the next slot, round and round.
    pub fn visit(&mut self) -> Option<&mut Session> {
        self.hand = (self.hand + 1).checked_rem(self.slots.len())?;
        self.slots[self.hand].as_mut()
    }
}
