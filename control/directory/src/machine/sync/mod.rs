//! Anti-entropy, which is also how a node catches up: it pulls from each peer what it lacks.
//!
//! Any number of peers are asked the first question at once. One at a time gets to go deeper, so
//! that a missing record is fetched once, and not from every replica.

mod digests;
mod pull;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use iacp_proto::call::{Answer, earliest};
use iacp_proto::wire::{Reply, Summary};
use iacp_proto::{Eid, Now};
use rand::RngExt;
use rand::rngs::StdRng;

pub(super) use self::digests::Digests;
pub(super) use self::pull::Asked;
use self::pull::Pull;
use super::intake::Intake;
use super::{Calls, Errand};

const TIMEOUT: Duration = Duration::from_secs(2);
const FIRST_RETRY: Duration = Duration::from_millis(100);
/// A node that cannot vouch tries again at least this often.
const CATCH_UP_RETRY: Duration = Duration::from_secs(5);
/// Then the others have their turn, so that a slow or lying peer holds nobody up. What has been
/// fetched stays, and a turn that runs out and has brought records makes the peer's next one longer.
const TURN: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, Default)]
struct Source {
    /// `None` while a pull is on.
    due: Option<Duration>,
    failures: u32,
    long_turns: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    /// This node now has all that the peer had. With it goes when the peer itself last caught up.
    Complete(Option<u32>),
    Silent,
    Failed,
}

pub(super) struct Pulled {
    pub peer: Eid,
    pub ending: Ending,
}

pub(super) struct Sync {
    interval: Duration,
    sources: BTreeMap<Eid, Source>,
    /// By a number that rises, which is the order in which they get their turn.
    pulls: BTreeMap<u32, Pull>,
    next_pull: u32,
    next_due: Duration,
    ended: Vec<Pulled>,
}

impl Sync {
    pub fn new(interval: Duration) -> Self {
        Self {
            interval,
            sources: BTreeMap::new(),
            pulls: BTreeMap::new(),
            next_pull: 0,
            next_due: Duration::MAX,
            ended: Vec::new(),
        }
    }

    pub fn set_sources(&mut self, now: Now, peers: &BTreeSet<Eid>) {
        self.sources.retain(|peer, _| peers.contains(peer));
        for &peer in peers {
            self.sources
                .entry(peer)
                .or_insert(Source { due: Some(now.uptime), ..Source::default() });
        }
        self.next_due = now.uptime;
    }

    /// Begins a pull from `peer` anew, so that it sees all that the peer holds now.
    pub fn hurry(&mut self, now: Now, peer: Eid) {
        self.pulls.retain(|_, pull| pull.peer != peer);
        self.ended.retain(|ended| ended.peer != peer);
        let source = self.sources.entry(peer).or_default();
        (source.due, source.failures, self.next_due) = (Some(now.uptime), 0, now.uptime);
    }

    /// Begins the pulls that are on anew, and with `all` the others too.
    pub fn restart(&mut self, now: Now, all: bool) {
        self.pulls.clear();
        self.ended.clear();
        for source in self.sources.values_mut().filter(|source| all || source.due.is_none()) {
            (source.due, source.failures) = (Some(now.uptime), 0);
        }
        self.next_due = now.uptime;
    }

    pub fn deadline(&self) -> Duration {
        earliest(self.pulls.values().map(|pull| pull.turn_ends))
            .map_or(self.next_due, |at| at.min(self.next_due))
    }

    /// `digests` must be ready. Gives the pulls that have ended.
    pub fn advance(
        &mut self,
        now: Now,
        is_catching_up: bool,
        digests: &mut Digests,
        calls: &mut Calls,
        rng: &mut StdRng,
    ) -> Vec<Pulled> {
        if self.next_due <= now.uptime {
            self.begin_due(now, digests, calls);
        }
        while let Some(id) = self.serve_turn(now, digests, calls) {
            self.end(id, Ending::Failed);
        }
        let finished: Vec<_> = self
            .pulls
            .iter()
            .filter(|(_, pull)| pull.is_finished())
            .map(|(&id, pull)| {
                (
                    id,
                    if pull.is_flawed {
                        Ending::Failed
                    } else {
                        Ending::Complete(pull.caught_up_at)
                    },
                )
            })
            .collect();
        finished.into_iter().for_each(|(id, ending)| self.end(id, ending));
        for Pulled { peer, ending } in &self.ended {
            let is_complete = matches!(ending, Ending::Complete(_));
            let Some(source) = self.sources.get_mut(peer) else { continue };
            // A node that is still catching up asks again: the peer may have caught up since.
            source.failures = if is_complete && !is_catching_up { 0 } else { source.failures + 1 };
            source.long_turns *= u32::from(!is_complete);
            let longest =
                if is_catching_up { self.interval.min(CATCH_UP_RETRY) } else { self.interval };
            let wait = source
                .failures
                .checked_sub(1)
                .map_or(longest, |failures| longest.min(FIRST_RETRY * (1 << failures.min(16))));
            let due = now.uptime + wait.mul_f64(rng.random_range(0.75..1.25));
            (source.due, self.next_due) = (Some(due), self.next_due.min(due));
        }
        std::mem::take(&mut self.ended)
    }

    fn begin_due(&mut self, now: Now, digests: &mut Digests, calls: &mut Calls) {
        for (&peer, source) in &mut self.sources {
            if source.due.take_if(|due| *due <= now.uptime).is_some() {
                self.next_pull = self.next_pull.wrapping_add(1);
                let mut pull = Pull::new(peer);
                send(now, self.next_pull, &mut pull, digests, calls);
                self.pulls.insert(self.next_pull, pull);
            }
        }
        self.next_due =
            earliest(self.sources.values().map(|source| source.due)).unwrap_or(Duration::MAX);
    }

    /// Gives the pull whose turn has run out, if there is one.
    fn serve_turn(&mut self, now: Now, digests: &mut Digests, calls: &mut Calls) -> Option<u32> {
        loop {
            let has_turn = |pull: &Pull| pull.turn_ends.is_some() && !pull.is_finished();
            let any_has_turn = self.pulls.values().any(has_turn);
            let (&id, pull) = self
                .pulls
                .iter_mut()
                .find(|(_, pull)| if any_has_turn { has_turn(pull) } else { pull.has_more() })?;
            let long_turns = self.sources.get_mut(&pull.peer).map(|source| &mut source.long_turns);
            let length = TURN * (1 + long_turns.as_deref().copied().unwrap_or(0));
            if *pull.turn_ends.get_or_insert(now.uptime + length) <= now.uptime {
                long_turns.into_iter().for_each(|count| {
                    *count = if pull.has_gained { (*count + 1).min(11) } else { 0 }
                });
                return Some(id);
            }
            send(now, id, pull, digests, calls);
            if !pull.is_finished() {
                return None;
            }
        }
    }

    fn end(&mut self, id: u32, ending: Ending) {
        self.ended.extend(self.pulls.remove(&id).map(|pull| Pulled { peer: pull.peer, ending }));
    }

    pub fn on_answer(
        &mut self,
        now: Now,
        (id, asked): (u32, Asked),
        answer: Answer,
        digests: &mut Digests,
        intake: &Intake,
        calls: &mut Calls,
    ) {
        let Some(pull) = self.pulls.get_mut(&id) else { return };
        match (asked, answer) {
            (Asked::Range(range), Ok(Reply::Summary(bytes)))
                if let Ok(summary) = Summary::parse(&bytes) =>
            {
                // Only under the same roster does the peer know which keys are this node's, and
                // acknowledge no more writes that leave this node out.
                if summary.roster_version != calls.membership().version() {
                    calls.hear_of_roster(now, pull.peer, summary.roster_version);
                    return self.end(id, Ending::Failed);
                }
                pull.queries -= 1;
                pull.absorb(range, summary, digests);
            }

            (Asked::Key(key), Ok(Reply::Value { items, .. })) => {
                pull.fetches -= 1;
                match intake.take(now, &key, &items, Some(id)) {
                    Some((offers, dossier)) => {
                        pull.fetches += offers;
                        // The evidence is taken now, and its date with the next pull.
                        if let Some(version) = calls.authority().missing_roster(&dossier) {
                            calls.fetch_roster(now, pull.peer, version);
                            pull.is_flawed = true;
                        }
                    }
                    None => pull.is_flawed = true,
                }
            }
            (_, Err(failure)) if failure.is_absence() => self.end(id, Ending::Silent),
            _ => self.end(id, Ending::Failed),
        }
    }

    /// A fetched offer is on disk, or never will be. Gives the peer that it came from.
    pub fn on_taken(&mut self, id: u32, is_held: bool) -> Option<Eid> {
        let pull = self.pulls.get_mut(&id)?;
        pull.fetches -= 1;
        pull.is_flawed |= !is_held;
        pull.has_gained |= is_held;
        Some(pull.peer)
    }
}

fn send(now: Now, id: u32, pull: &mut Pull, digests: &mut Digests, calls: &mut Calls) {
    while let Some((asked, request)) = pull.next_request(digests) {
        calls.ask(now, pull.peer, request, now.uptime + TIMEOUT, Errand::Pull(id, asked));
    }
}
