//! Publishes and resolves: each goes to all of a key's replicas and needs q of them.
//!
//! An operation starts over when the roster changes under it, and in an open overlay when the
//! nodes that it found let it down. Only answers to one attempt ever count together.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::read::Read;
use super::regions::{Region, Regions};
use super::write::Write;
use super::{
    Answer, Failure, Overlay, OwnedRequest, Peer, Published, Resolution, Unavailable, WriteError,
    earliest,
};
use crate::record::Record;
use crate::routing::Lookup;
use crate::wire::{Kind, Reason, Reply, Request};
use crate::{Eid, Key, Now, needed_of};

/// The wait before a replica under another roster version is asked again.
const VERSION_RETRY: Duration = Duration::from_millis(50);
/// In an open overlay, how long one set of replicas gets before they are looked up again.
const OPEN_ATTEMPT: Duration = Duration::from_millis(1500);
const OPEN_RETRY: Duration = Duration::from_millis(100);
const MAX_LOOKUPS: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OperationId(u64);

#[derive(Debug)]
pub enum Completion {
    Resolved(Result<Resolution, Unavailable>),
    Stored(Result<Published, WriteError>),
    Found(Lookup),
}

#[derive(Clone, Debug)]
pub enum Task {
    Resolve(Eid),
    Store(Record),
    /// For a node that holds a record and is no replica of it.
    HandOver(Record),
    FindNodes(Key),
}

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
}

struct Operation {
    task: Task,
    key: Key,
    /// Set when its turn comes, so that waiting behind other lookups does not count.
    deadline: Option<Duration>,
    attempt: u32,
    /// Where a lookup found the replicas. A roster's are reached by their EIDs.
    found: Vec<Peer>,
    tally: Tally,
}

impl Operation {
    /// For an open overlay: the nodes that let it down may have been impostors.
    fn is_wary(&self) -> bool {
        self.attempt > 0
    }

    fn request(&self) -> OwnedRequest {
        match &self.task {
            Task::Resolve(_) | Task::FindNodes(_) => Request::FindValue(Kind::Locator, self.key),
            Task::Store(record) => Request::Store(Kind::Locator, record.shared()),
            Task::HandOver(record) => Request::Copy(Kind::Locator, record.shared()),
        }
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
            completions,
        }
    }

    /// Nothing is sent before the next [`Operations::advance`].
    pub fn begin(&mut self, task: Task) -> OperationId {
        self.next_id += 1;
        let key = match &task {
            Task::Resolve(eid) => eid.key(),
            Task::Store(record) | Task::HandOver(record) => record.eid().key(),
            Task::FindNodes(target) => *target,
        };
        let id = OperationId(self.next_id);
        self.open.insert(
            id,
            Operation {
                task,
                key,
                deadline: None,
                attempt: 0,
                found: Vec::new(),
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
        let answer = match version_of(&answer) {
            Some(version) if version != self.roster_version => {
                overlay.hear_of_roster(now, replica, version);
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
                self.reasks.push_back((now.uptime + VERSION_RETRY, purpose));
            }
            Tally::Read(read) => {
                read.absorb(replica, answer);
                self.stirred.push(id);
            }
            Tally::Write(write) => {
                let was_uncertain = write.grace_ends.is_none();
                write.absorb(now.uptime, replica, answer);
                self.graces.extend(write.grace_ends.filter(|_| was_uncertain).map(|at| (at, id)));
                self.conclude_write(now, id, overlay);
            }
            Tally::Unplaced => {}
        }
    }

    pub fn on_lookup<T: From<Step>>(
        &mut self,
        now: Now,
        Step(purpose): Step,
        lookup: Lookup,
        overlay: &mut Overlay<T>,
    ) {
        let Purpose::Lookup(id) = purpose else { return };
        self.lookups -= 1;
        let Some(operation) = self.open.get_mut(&id) else { return };
        if matches!(operation.task, Task::FindNodes(_)) {
            return self.complete(id, Completion::Found(lookup));
        }
        let region = Region::of(&lookup, operation.is_wary());
        self.ask_region(now, id, region.replicas_of(&lookup.target()), region.replicas, overlay);
        self.regions.add(now.uptime, region);
    }

    /// Follow it with the overlay's own `advance`, which sends.
    pub fn advance<T: From<Step>>(&mut self, now: Now, overlay: &mut Overlay<T>) {
        self.conclude_reads(now, overlay);
        while let Some((_, id)) =
            self.graces.pop_front_if(|(at, id)| *at <= now.uptime || !self.open.contains_key(id))
        {
            self.conclude_write(now, id, overlay);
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

    fn place<T: From<Step>>(&mut self, now: Now, id: OperationId, overlay: &mut Overlay<T>) {
        let Some(operation) = self.open.get_mut(&id) else { return };
        operation.deadline.get_or_insert(now.uptime + self.timeout);
        let (key, needs_replicas) = (operation.key, !matches!(operation.task, Task::FindNodes(_)));
        if let Some(roster) = overlay.membership().roster().filter(|_| needs_replicas) {
            let (replicas, needed) =
                (roster.placement().replicas(&key).copied().collect(), roster.needed());
            self.ask_all(now, id, replicas, needed, overlay);
        } else if let Some(region) =
            self.regions.find(now.uptime, &key, operation.is_wary()).filter(|_| needs_replicas)
        {
            let (found, replicas) = (region.replicas_of(&key), region.replicas);
            self.ask_region(now, id, found, replicas, overlay);
        } else {
            self.lookups += 1;
            let look_up = if operation.is_wary() { Overlay::wary_lookup } else { Overlay::lookup };
            look_up(overlay, key, Step(Purpose::Lookup(id)).into());
        }
    }

    fn ask_region<T: From<Step>>(
        &mut self,
        now: Now,
        id: OperationId,
        found: Vec<crate::wire::Contact>,
        replicas: usize,
        overlay: &mut Overlay<T>,
    ) {
        let Some(operation) = self.open.get_mut(&id) else { return };
        operation.found =
            found.iter().map(|contact| Peer::ticketed(contact.eid, contact.address)).collect();
        let mut eids: Vec<_> = found.iter().map(|contact| contact.eid).collect();
        eids.dedup();
        self.ask_all(now, id, eids, needed_of(replicas), overlay);
    }

    fn ask_all<T: From<Step>>(
        &mut self,
        now: Now,
        id: OperationId,
        replicas: Vec<Eid>,
        needed: usize,
        overlay: &mut Overlay<T>,
    ) {
        let Some(operation) = self.open.get_mut(&id) else { return };
        let request = operation.request();
        for &replica in &replicas {
            operation.ask(
                now,
                replica,
                request.clone(),
                Purpose::Replica { id, attempt: operation.attempt, replica },
                overlay,
            );
        }
        match &operation.task {
            Task::Resolve(eid) => {
                self.stirred.extend(replicas.is_empty().then_some(id));
                operation.tally = Tally::Read(Read::new(*eid, replicas.len(), needed));
            }
            Task::Store(record) | Task::HandOver(record) => {
                let is_copy = matches!(operation.task, Task::HandOver(_));
                operation.tally =
                    Tally::Write(Write::new(record.clone(), is_copy, replicas, needed));
                self.conclude_write(now, id, overlay);
            }
            Task::FindNodes(_) => {}
        }
    }

    fn complete(&mut self, id: OperationId, completion: Completion) {
        self.open.remove(&id);
        self.completions.push_back((id, completion));
    }

    /// In an open overlay other nodes may be the closest by now. Says whether it will look again.
    fn tries_again(&mut self, now: Now, id: OperationId, is_open: bool) -> bool {
        let has_time = |operation: &&mut Operation| {
            is_open && Some(now.uptime + OPEN_RETRY) < operation.deadline
        };
        let Some(operation) = self.open.get_mut(&id).filter(has_time) else { return false };
        (operation.attempt, operation.tally) = (operation.attempt + 1, Tally::Unplaced);
        self.regions.forget(&operation.key);
        self.restarts.push_back((now.uptime + OPEN_RETRY, id));
        true
    }

    fn conclude_write<T>(&mut self, now: Now, id: OperationId, overlay: &Overlay<T>) {
        let Some(Operation { tally: Tally::Write(write), .. }) = self.open.get(&id) else { return };
        if write.is_finished(now.uptime, |eid| overlay.is_missing(eid)) {
            let result = write.result();
            if !(matches!(result, Err(WriteError::Unavailable(_)))
                && self.tries_again(now, id, overlay.membership().is_open()))
            {
                self.complete(id, Completion::Stored(result));
            }
        }
    }

    /// The signatures of all reads that have heard enough are checked in one batch.
    fn conclude_reads<T: From<Step>>(&mut self, now: Now, overlay: &mut Overlay<T>) {
        let mut stirred = std::mem::take(&mut self.stirred);
        stirred.sort_unstable();
        stirred.dedup();
        let take_ripe = |id| {
            let tally = &mut self.open.get_mut(&id)?.tally;
            let is_ripe = matches!(tally, Tally::Read(read) if read.is_ripe());
            match is_ripe.then(|| std::mem::replace(tally, Tally::Unplaced))? {
                Tally::Read(read) => Some((id, read)),
                _ => None,
            }
        };
        let mut ripe: Vec<_> = stirred.into_iter().filter_map(take_ripe).collect();
        Read::authenticate(ripe.iter_mut().map(|(_, read)| read), overlay.network());
        for (id, mut read) in ripe {
            match read.report(now.unix_ms) {
                Some(Err(_)) if self.tries_again(now, id, overlay.membership().is_open()) => {
                    continue;
                }
                result => {
                    self.completions.extend(result.map(|result| (id, Completion::Resolved(result))))
                }
            }
            let Some(operation) = self.open.get_mut(&id) else { continue };
            for replica in read.take_stale() {
                operation.ask(
                    now,
                    replica,
                    Request::Repair(Kind::Locator, operation.key),
                    Purpose::Repair,
                    overlay,
                );
                self.repairs += 1;
            }
            if read.pending > 0 {
                operation.tally = Tally::Read(read);
            } else {
                self.open.remove(&id);
            }
        }
    }
}

fn version_of(answer: &Answer) -> Option<u32> {
    match answer {
        Ok(Reply::Value { roster_version, .. }) => Some(*roster_version),
        Ok(Reply::StoreAck(ack)) => Some(ack.roster_version),
        _ => None,
    }
}
