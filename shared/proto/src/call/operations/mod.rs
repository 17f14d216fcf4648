//! Reads, writes and filings: each goes to all of a key's replicas and needs q of them.
//!
//! An operation starts over when the roster changes under it, and in an open overlay when the
//! nodes that it found let it down. Only answers to one attempt ever count together.

mod concluding;
mod placing;
mod task;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

pub use self::task::{Completion, Filed, Posted, Task};
use super::canvass::Canvass;
use super::endorsing::Endorsing;
use super::opinions::Opinions;
use super::poll::Poll;
use super::read::Read;
use super::regions::Regions;
use super::write::Write;
use super::{Answer, Failure, Overlay, OwnedRequest, Peer, earliest};
use crate::trust::{Dossier, Entry, Ledger};
use crate::wire::{Items, Kind, Reader, Reason, Reply};
use crate::{Eid, Key, Now};

/// The wait before a replica that is behind, or under another roster version, is asked again.
const VERSION_RETRY: Duration = Duration::from_millis(50);
/// In an open overlay, how long one set of replicas gets before they are looked up again.
const OPEN_ATTEMPT: Duration = Duration::from_millis(1500);
const OPEN_RETRY: Duration = Duration::from_millis(100);
const MAX_LOOKUPS: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OperationId(u64);

/// What one of the calls or lookups that [`Operations`] makes is for.
#[derive(Clone, Copy, Debug)]
pub struct Step(Purpose);

#[derive(Clone, Copy, Debug)]
enum Purpose {
    Replica { id: OperationId, attempt: u32, replica: Eid },
    Lookup(OperationId),
    Repair,
}

enum Tally {
    /// Its replicas are not known yet.
    Unplaced,
    Read(Read),
    Write(Write),
    Poll(Box<Poll>),
    Opinions(Opinions),
    Canvass(Canvass),
    Endorsing(Box<Endorsing>),
}

struct Operation {
    task: Task,
    key: Key,
    timeout: Duration,
    /// Set when its turn comes, so that waiting behind other lookups does not count.
    deadline: Option<Duration>,
    attempt: u32,
    /// Where a lookup found the replicas. A roster's are reached by their EIDs.
    found: Vec<Peer>,
    replicas: Vec<Eid>,
    needed: usize,
    /// Its evidence had been certified before.
    is_replay: bool,
    tally: Tally,
}

impl Operation {
    /// For an open overlay: the nodes that let it down may have been impostors.
    fn is_wary(&self) -> bool {
        self.attempt > 0
    }

    fn request(&self) -> OwnedRequest {
        self.task.request(self.key)
    }

    fn ask<T: From<Step>>(
        &self,
        now: Now,
        replica: Eid,
        request: OwnedRequest,
        purpose: Purpose,
        overlay: &mut Overlay<T>,
    ) {
        let (deadline, tag) = (self.deadline.unwrap_or_default(), Step(purpose).into());
        match self.found.iter().find(|peer| peer.eid == Some(replica)) {
            Some(&peer) => overlay.call(now, peer, request, OPEN_ATTEMPT, tag),
            None => overlay.ask(now, replica, request, deadline, tag),
        }
    }
}

/// Any number may be in flight. Each ends in one [`Completion`].
pub struct Operations {
    timeout: Duration,
    next_id: u64,
    /// A read stays after it is reported, so that late answers still lead to repairs.
    open: BTreeMap<OperationId, Operation>,
    roster_version: u32,
    /// Reads that have heard something new.
    stirred: Vec<OperationId>,
    /// These three are each in the order of their times.
    graces: VecDeque<(Duration, OperationId)>,
    reasks: VecDeque<(Duration, Purpose)>,
    restarts: VecDeque<(Duration, OperationId)>,
    unplaced: VecDeque<OperationId>,
    lookups: usize,
    regions: Regions,
    repairs: usize,
    completions: VecDeque<(OperationId, Completion)>,
    /// The replicas that each traced operation last went to.
    traces: BTreeMap<OperationId, Vec<Eid>>,
}

impl Operations {
    pub fn new(timeout: Duration) -> Self {
        let (open, stirred, graces, reasks, restarts, unplaced, regions, completions) =
            Default::default();
        Self {
            timeout,
            next_id: 0,
            open,
            roster_version: 0,
            stirred,
            graces,
            reasks,
            restarts,
            unplaced,
            lookups: 0,
            regions,
            repairs: 0,
            traces: BTreeMap::new(),
            completions,
        }
    }

    /// Nothing is sent before the next [`Operations::advance`].
    pub fn begin(&mut self, task: Task) -> OperationId {
        self.begin_within(task, self.timeout)
    }

    /// For a caller that follows its end with [`Operations::take_replicas`].
    pub fn begin_traced(&mut self, task: Task) -> OperationId {
        let id = self.begin(task);
        self.traces.insert(id, Vec::new());
        id
    }

    pub fn take_replicas(&mut self, id: OperationId) -> Vec<Eid> {
        self.traces.remove(&id).unwrap_or_default()
    }

    /// With a timeout of its own.
    pub fn begin_within(&mut self, task: Task, timeout: Duration) -> OperationId {
        self.next_id += 1;
        let (id, key) = (OperationId(self.next_id), task.key());
        self.open.insert(
            id,
            Operation {
                task,
                key,
                deadline: None,
                attempt: 0,
                found: Vec::new(),
                timeout,
                replicas: Vec::new(),
                needed: 0,
                is_replay: false,
                tally: Tally::Unplaced,
            },
        );
        self.unplaced.push_back(id);
        id
    }

    pub fn poll(&mut self) -> Option<(OperationId, Completion)> {
        self.completions.pop_front()
    }

    pub fn has_completions(&self) -> bool {
        !self.completions.is_empty()
    }

    /// Whether no late answer is awaited and no repair is on its way.
    pub fn is_settled(&self) -> bool {
        self.open.is_empty() && self.repairs == 0
    }

    pub fn deadline(&self) -> Option<Duration> {
        let has_work =
            !self.stirred.is_empty() || (!self.unplaced.is_empty() && self.lookups < MAX_LOOKUPS);
        earliest([
            has_work.then_some(Duration::ZERO),
            self.graces.front().map(|&(at, _)| at),
            self.reasks.front().map(|&(at, _)| at),
            self.restarts.front().map(|&(at, _)| at),
        ])
    }

    pub fn on_answer<T: From<Step>>(
        &mut self,
        now: Now,
        Step(purpose): Step,
        answer: Answer,
        overlay: &mut Overlay<T>,
    ) {
        let Purpose::Replica { id, attempt, replica } = purpose else {
            self.repairs -= 1;
            return;
        };
        let Some(operation) =
            self.open.get_mut(&id).filter(|operation| operation.attempt == attempt)
        else {
            return;
        };
        if answer.as_ref().is_err_and(Failure::is_absence)
            && let Some(at) = operation
                .found
                .windows(2)
                .position(|pair| pair.iter().all(|peer| peer.eid == Some(replica)))
        {
            operation.found.remove(at);
            return operation.ask(now, replica, operation.request(), purpose, overlay);
        }
        let answer = match answer.as_ref().ok().and_then(Reply::roster_version) {
            Some(version) if version != self.roster_version => {
                overlay.hear_of_roster(now, replica, version);
                Err(Failure::OtherRoster)
            }
            Some(_) if let Some(past) = roster_to_check(&answer, overlay) => {
                overlay.fetch_roster(now, replica, past);
                Err(Failure::OtherRoster)
            }
            // That may be so under a roster that is still news here.
            None if matches!(answer, Ok(Reply::Nodes(_)))
                || answer == Err(Failure::Refused(Reason::NotReplica.into())) =>
            {
                overlay.hear_of_roster(now, replica, self.roster_version.saturating_add(1));
                Err(Failure::OtherRoster)
            }
            _ => answer,
        };
        let has_time = Some(now.uptime + VERSION_RETRY) < operation.deadline;
        match &mut operation.tally {
            _ if answer == Err(Failure::OtherRoster) && has_time && operation.found.is_empty() => {
                return self.reasks.push_back((now.uptime + VERSION_RETRY, purpose));
            }
            Tally::Read(read) => read.absorb(now.unix_ms, replica, answer),
            Tally::Write(write) => {
                let was_uncertain = write.grace_ends.is_none();
                write.absorb(now.uptime, replica, answer);
                self.graces.extend(write.grace_ends.filter(|_| was_uncertain).map(|at| (at, id)));
            }
            Tally::Poll(poll) => {
                let outcome = poll.absorb(replica, answer, overlay.authority());
                return outcome.into_iter().for_each(|it| self.conclude_poll(now, id, it, overlay));
            }
            Tally::Endorsing(endorsing) => {
                if let Some(line) = endorsing.absorb(replica, answer, overlay.authority()) {
                    return self.go_on(now, id, Task::Post(Box::new(line)), overlay);
                }
            }
            Tally::Opinions(opinions) => opinions.absorb(answer),
            Tally::Canvass(canvass) => canvass.absorb(answer),
            Tally::Unplaced => {}
        }
        self.conclude(now, id, overlay);
    }

    /// Follow it with the overlay's own `advance`, which sends.
    pub fn advance<T: From<Step>>(&mut self, now: Now, overlay: &mut Overlay<T>) {
        self.conclude_reads(now, overlay);
        while let Some((_, id)) =
            self.graces.pop_front_if(|(at, id)| *at <= now.uptime || !self.open.contains_key(id))
        {
            self.conclude(now, id, overlay);
        }
        if self.roster_version != overlay.membership().version() {
            self.roster_version = overlay.membership().version();
            self.start_all_over();
        }
        while let Some((_, purpose)) = self.reasks.pop_front_if(|(at, _)| *at <= now.uptime) {
            if let Purpose::Replica { id, attempt, replica } = purpose
                && let Some(operation) =
                    self.open.get(&id).filter(|operation| operation.attempt == attempt)
            {
                operation.ask(now, replica, operation.request(), purpose, overlay);
            }
        }
        while let Some((_, id)) = self.restarts.pop_front_if(|(at, _)| *at <= now.uptime) {
            self.unplaced.push_front(id);
        }
        while let Some(id) = self.unplaced.pop_front_if(|_| self.lookups < MAX_LOOKUPS) {
            self.place(now, id, overlay);
        }
    }

    fn start_all_over(&mut self) {
        self.open.retain(
            |_, operation| !matches!(&operation.tally, Tally::Read(read) if read.is_reported),
        );
        for (&id, operation) in &mut self.open {
            if !matches!(std::mem::replace(&mut operation.tally, Tally::Unplaced), Tally::Unplaced)
            {
                operation.attempt += 1;
                self.unplaced.push_back(id);
            }
        }
    }
}

/// An earlier roster that the certificates in `answer` name, and that is not at hand.
fn roster_to_check<T>(answer: &Answer, overlay: &Overlay<T>) -> Option<u32> {
    let is_attested = |items| {
        let list = Items::read(&mut Reader::new(items));
        list.is_ok_and(|list| list.has(Kind::Evidence) || list.has(Kind::Name))
    };
    // The first roster has no past.
    let dossier = match answer.as_ref().ok().filter(|_| overlay.membership().version() > 1)? {
        Reply::Value { items, .. } if is_attested(items) => Dossier::decode(items).ok()?,
        Reply::Certified { entry, .. } => {
            Dossier { ledger: Ledger::from_iter([Entry::parse(entry).ok()?]), ..Dossier::default() }
        }
        _ => return None,
    };
    overlay.authority().missing_roster(&dossier)
}
