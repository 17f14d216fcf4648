//! LEAVE, from both sides. A peer accepts it only when it has pulled all that it lacks.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use iacp_proto::call::{Answer, Failure};
use iacp_proto::wire::{Reason, Request};
use iacp_proto::{Eid, Now};

use super::{Calls, Errand};

/// A peer that is silent for this long is not waited for.
const PATIENCE: Duration = Duration::from_secs(1);
/// How long a peer's LEAVE is remembered after its last word.
const MEMORY: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct Departures {
    /// This node's own: when it gives up, and who has yet to accept.
    own: Option<(Duration, BTreeSet<Eid>)>,
    /// Peers that are leaving: when they last said so, and whether all was pulled from them.
    others: BTreeMap<Eid, (Duration, bool)>,
}

pub(super) enum Farewell {
    /// Pull from the peer now.
    Begun,
    Pulling,
    Done,
}

impl Departures {
    pub fn begin(&mut self, now: Now, timeout: Duration, peers: BTreeSet<Eid>, calls: &mut Calls) {
        peers.iter().for_each(|&peer| tell(now, peer, calls));
        self.own = Some((now.uptime + timeout, peers));
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.own.as_ref().map(|(deadline, _)| *deadline)
    }

    /// A peer that has itself been let go may be gone already.
    pub fn has_left(&self, now: Now) -> bool {
        let is_gone = |peer| self.others.get(peer).is_some_and(|(_, is_done)| *is_done);
        self.own.as_ref().is_some_and(|(deadline, awaited)| {
            *deadline <= now.uptime || awaited.iter().all(is_gone)
        })
    }

    pub fn on_answer(&mut self, now: Now, peer: Eid, answer: &Answer, calls: &mut Calls) {
        match (answer, &mut self.own) {
            (Err(Failure::Refused(refusal)), _) if refusal.reason == Reason::Busy => {
                tell(now, peer, calls)
            }
            (_, Some((_, awaited))) => _ = awaited.remove(&peer),
            (_, None) => {}
        }
    }

    pub fn on_leave(&mut self, now: Now, peer: Eid) -> Farewell {
        self.others.retain(|_, (heard, _)| now.uptime < *heard + MEMORY);
        let is_done = self.others.get(&peer).map(|(_, is_done)| *is_done);
        self.others.insert(peer, (now.uptime, is_done == Some(true)));
        match is_done {
            None => Farewell::Begun,
            Some(false) => Farewell::Pulling,
            Some(true) => Farewell::Done,
        }
    }

    /// Says whether `peer` was waiting for this.
    pub fn on_pulled(&mut self, now: Now, peer: &Eid) -> bool {
        let leaving = self.others.get_mut(peer).filter(|(heard, _)| now.uptime < *heard + MEMORY);
        leaving.map(|(_, is_done)| *is_done = true).is_some()
    }

    /// What a peer still sends after its LEAVE was accepted does not bring it back.
    pub fn has_just_left(&self, now: Now, peer: &Eid) -> bool {
        self.others
            .get(peer)
            .is_some_and(|(heard, is_done)| *is_done && now.uptime < *heard + MEMORY)
    }

    /// It has started again.
    pub fn on_hello(&mut self, peer: &Eid) {
        self.others.remove(peer);
    }
}

fn tell(now: Now, peer: Eid, calls: &mut Calls) {
    calls.ask(now, peer, Request::Leave, now.uptime + PATIENCE, Errand::Leave(peer));
}
