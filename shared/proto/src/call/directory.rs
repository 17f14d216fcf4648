//! Publishes and resolves: each goes to all of a key's replicas and needs q of them.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use super::read::Read;
use super::write::Write;
use super::{
    Event, Machine, Overlay, OwnedRequest, Published, Resolution, Unavailable, WriteError, earliest,
};
use crate::record::Record;
use crate::routing::Lookup;
use crate::wire::{Kind, Outbox, Request};
use crate::{Eid, Key, Network, Now, Roster};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OperationId(u64);

#[derive(Debug)]
pub enum Completion {
    Resolved(Result<Resolution, Unavailable>),
    Stored(Result<Published, WriteError>),
    Found(Lookup),
}

#[derive(Debug)]
pub(super) enum Tag {
    Replica(OperationId, Eid),
    Lookup(OperationId),
    Repair,
}

/// Any number of operations may be in flight. Each ends in one [`Completion`].
pub struct Directory {
    overlay: Overlay<Tag>,
    timeout: Duration,
    work_bits: u8,
    next_operation: u64,
    /// A read stays after it is reported, so that late answers still lead to repairs.
    reads: BTreeMap<OperationId, Read>,
    writes: BTreeMap<OperationId, Write>,
    /// Writes whose result is certain, in the order in which their grace ends.
    graces: VecDeque<(Duration, OperationId)>,
    repairs: usize,
    completions: VecDeque<(OperationId, Completion)>,
}

impl Directory {
    pub(super) fn new(overlay: Overlay<Tag>, timeout: Duration, work_bits: u8) -> Self {
        Self {
            overlay,
            timeout,
            work_bits,
            next_operation: 0,
            reads: BTreeMap::new(),
            writes: BTreeMap::new(),
            graces: VecDeque::new(),
            repairs: 0,
            completions: VecDeque::new(),
        }
    }

    pub fn network(&self) -> &Network {
        self.overlay.network()
    }

    pub fn roster(&self) -> &Arc<Roster> {
        self.overlay.roster()
    }

    /// The stamp that this caller's records need.
    pub fn work_bits(&self) -> u8 {
        self.work_bits
    }

    pub fn resolve(&mut self, now: Now, eid: Eid) -> OperationId {
        let (id, key) = (self.new_id(), eid.key());
        self.ask_replicas(now, id, &key, &Request::FindValue(Kind::Locator, key));
        self.reads.insert(id, Read::new(eid, self.overlay.roster()));
        id
    }

    pub fn store(&mut self, now: Now, record: Record) -> OperationId {
        let (id, request) = (self.new_id(), Request::Store(Kind::Locator, record.shared()));
        let replicas = self.ask_replicas(now, id, &record.eid().key(), &request);
        self.writes.insert(id, Write::new(record, replicas, self.overlay.roster()));
        id
    }

    pub fn find_nodes(&mut self, target: Key) -> OperationId {
        let id = self.new_id();
        self.overlay.lookup(target, Tag::Lookup(id));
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
        self.reads.is_empty() && self.writes.is_empty() && self.repairs == 0
    }

    fn new_id(&mut self) -> OperationId {
        self.next_operation += 1;
        OperationId(self.next_operation)
    }

    fn ask_replicas(
        &mut self,
        now: Now,
        id: OperationId,
        key: &Key,
        request: &OwnedRequest,
    ) -> Vec<Eid> {
        let replicas: Vec<_> =
            self.overlay.roster().replicas(key).map(|member| member.eid).collect();
        for &replica in &replicas {
            let deadline = now.uptime + self.timeout;
            self.overlay.ask(now, replica, request.clone(), deadline, Tag::Replica(id, replica));
        }
        replicas
    }

    /// Hands each answer to its operation, and names the reads that heard one.
    fn take_events(&mut self, now: Now) -> Vec<OperationId> {
        let mut stirred = Vec::new();
        while let Some(event) = self.overlay.poll() {
            match event {
                Event::Answer(Tag::Replica(id, replica), answer) => {
                    if let Some(read) = self.reads.get_mut(&id) {
                        read.absorb(replica, answer);
                        stirred.push(id);
                    } else if let Some(write) = self.writes.get_mut(&id) {
                        let was_uncertain = write.grace_ends.is_none();
                        write.absorb(now.uptime, replica, answer);
                        self.graces
                            .extend(write.grace_ends.filter(|_| was_uncertain).map(|at| (at, id)));
                        self.conclude_write(now, id);
                    }
                }
                Event::Answer(Tag::Repair, _) => self.repairs -= 1,
                Event::LookupDone(Tag::Lookup(id), lookup) => {
                    self.completions.push_back((id, Completion::Found(lookup)));
                }
                _ => {}
            }
        }
        stirred
    }

    fn conclude_write(&mut self, now: Now, id: OperationId) {
        let is_finished =
            |write: &Write| write.is_finished(now.uptime, |eid| self.overlay.is_missing(eid));
        if self.writes.get(&id).is_some_and(is_finished)
            && let Some(write) = self.writes.remove(&id)
        {
            self.completions.push_back((id, Completion::Stored(write.into_result())));
        }
    }

    /// The signatures of all `stirred` reads are checked in one batch.
    fn conclude_reads(&mut self, now: Now, mut stirred: Vec<OperationId>) {
        stirred.sort_unstable();
        stirred.dedup();
        stirred.retain(|id| self.reads[id].is_ripe());
        let mut ripe: Vec<_> =
            stirred.iter().filter_map(|id| self.reads.remove_entry(id)).collect();
        let unchecked: Vec<_> = ripe.iter_mut().flat_map(|(_, read)| read.unchecked()).collect();
        let records = unchecked.iter().flat_map(|(versions, _)| versions.records());
        let mut verdicts = Record::check_all(records, self.overlay.network()).into_iter();
        for (versions, is_authentic) in unchecked {
            let forged = verdicts.by_ref().take(versions.records().len()).filter(|holds| !holds);
            *is_authentic = Some(forged.count() == 0);
        }
        for (id, mut read) in ripe {
            self.completions
                .extend(read.report(now.unix_ms).map(|result| (id, Completion::Resolved(result))));
            for replica in read.take_stale() {
                let request = Request::Repair(Kind::Locator, read.eid.key());
                self.overlay.ask(now, replica, request, now.uptime + self.timeout, Tag::Repair);
                self.repairs += 1;
            }
            if read.pending > 0 {
                self.reads.insert(id, read);
            }
        }
    }
}

impl Machine for Directory {
    fn receive(&mut self, now: Now, from: SocketAddr, datagram: &mut [u8]) {
        self.overlay.receive(now, from, datagram);
    }

    fn advance(&mut self, now: Now, outbox: &mut Outbox) {
        self.overlay.advance(now, outbox);
        let stirred = self.take_events(now);
        let repairs = self.repairs;
        self.conclude_reads(now, stirred);
        // The program may never call again once it has its result.
        if self.repairs > repairs {
            self.overlay.advance(now, outbox);
        }
        while let Some((_, id)) =
            self.graces.pop_front_if(|(at, id)| *at <= now.uptime || !self.writes.contains_key(id))
        {
            self.conclude_write(now, id);
        }
    }

    fn deadline(&self) -> Option<Duration> {
        earliest([self.overlay.deadline(), self.graces.front().map(|&(at, _)| at)])
    }
}
