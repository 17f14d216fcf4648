//! A client's view of an overlay: its operations, the roster as it changes, and ways back in.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use super::{
    Answer, Completion, Event, Machine, OperationId, Operations, Overlay, OwnedRequest, Step, Task,
    earliest,
};
use crate::routing::{ContactIndex, Lookup};
use crate::signature::BatchCheck;
use crate::wire::{Contact, Outbox};
use crate::{Eid, Key, Membership, Network, Now, Roster};

/// Nodes that are remembered, so that the client outlives the ones that it entered through.
const MAX_MET: usize = 128;

pub(super) enum Tag {
    Step(Step),
    Question(Eid),
}

impl From<Step> for Tag {
    fn from(step: Step) -> Self {
        Self::Step(step)
    }
}

pub struct Directory {
    overlay: Overlay<Tag>,
    operations: Operations,
    work_bits: u8,
    entrances: Vec<(Key, Contact)>,
    met: VecDeque<(Key, Contact)>,
    answers: VecDeque<(Eid, Answer)>,
}

impl Directory {
    pub(super) fn new(
        overlay: Overlay<Tag>,
        entrances: &[Contact],
        timeout: Duration,
        work_bits: u8,
    ) -> Self {
        let ids = overlay.membership().ids();
        let entrances = entrances.iter().map(|contact| (ids.of(&contact.eid), *contact)).collect();
        let (met, answers) = Default::default();
        let mut directory = Self {
            overlay,
            operations: Operations::new(timeout),
            work_bits,
            entrances,
            met,
            answers,
        };
        directory.renew_seeds();
        directory
    }

    pub fn network(&self) -> &Network {
        self.overlay.network()
    }

    pub fn membership(&self) -> &Membership {
        self.overlay.membership()
    }

    /// How the signatures in answers are checked from now on.
    pub fn check_with(&mut self, check: BatchCheck) {
        self.overlay.check_with(check);
    }

    /// How many signatures its reads have had to check.
    pub fn signatures_checked(&self) -> u64 {
        self.overlay.authority().memo.map_or(0, |memo| memo.checked())
    }

    /// Takes a newer roster that the caller has checked.
    pub fn set_roster(&mut self, roster: Arc<Roster>) {
        self.overlay.set_roster(roster);
    }

    /// The stamp that this caller's records need while the nodes are not busy.
    pub fn work_bits(&self) -> u8 {
        if self.membership().publishers().is_empty() { self.work_bits } else { 0 }
    }

    pub fn begin(&mut self, task: Task) -> OperationId {
        self.operations.begin(task)
    }

    /// For a caller that follows its end with [`Directory::take_replicas`].
    pub fn begin_traced(&mut self, task: Task) -> OperationId {
        self.operations.begin_traced(task)
    }

    /// The nodes that the operation last went to.
    pub fn take_replicas(&mut self, id: OperationId) -> Vec<Eid> {
        self.operations.take_replicas(id)
    }

    pub fn poll(&mut self) -> Option<(OperationId, Completion)> {
        self.operations.poll()
    }

    pub fn has_completions(&self) -> bool {
        self.operations.has_completions()
    }

    /// Whether no late answer is awaited and no repair is on its way.
    pub fn is_settled(&self) -> bool {
        self.operations.is_settled()
    }

    /// Asks one member alone. Its answer comes from [`Directory::take_answers`].
    pub fn ask(&mut self, now: Now, member: Eid, request: OwnedRequest, timeout: Duration) {
        self.overlay.ask(now, member, request, now.uptime + timeout, Tag::Question(member));
    }

    pub fn answers(&self) -> usize {
        self.answers.len()
    }

    pub fn take_answers(&mut self) -> Vec<(Eid, Answer)> {
        self.answers.drain(..).collect()
    }

    fn remember(&mut self, lookup: &Lookup) {
        for contact in lookup.closest() {
            self.met.retain(|(_, known)| known.eid != contact.eid);
            self.met.push_front((lookup.id_of(&contact), contact));
        }
        self.met.truncate(MAX_MET);
        self.renew_seeds();
    }

    fn renew_seeds(&mut self) {
        self.overlay.set_seeds(Arc::new(ContactIndex::new(
            self.met.iter().chain(&self.entrances).copied(),
        )));
    }
}

impl Machine for Directory {
    fn receive(&mut self, now: Now, from: SocketAddr, datagram: &mut [u8]) {
        self.overlay.receive(now, from, datagram);
    }

    fn advance(&mut self, now: Now, outbox: &mut Outbox) {
        // New operations leave before any signature is checked, and repairs before the program,
        // which may never call again, has its result.
        self.operations.advance(now, &mut self.overlay);
        self.overlay.advance(now, outbox);
        while let Some(event) = self.overlay.poll() {
            match event {
                Event::Answer(Tag::Step(step), answer) => {
                    self.operations.on_answer(now, step, answer, &mut self.overlay)
                }
                Event::Answer(Tag::Question(member), answer) => {
                    self.answers.push_back((member, answer))
                }
                Event::LookupDone(Tag::Step(step), lookup) => {
                    self.remember(&lookup);
                    self.operations.on_lookup(now, step, lookup, &mut self.overlay);
                }
                Event::NewerRoster(roster) => self.overlay.set_roster(roster),
                Event::LookupDone(Tag::Question(_), _)
                | Event::Heard(_)
                | Event::Silent(_)
                | Event::PastRoster(_)
                | Event::Misled(_) => {}
            }
        }
        self.operations.advance(now, &mut self.overlay);
        self.overlay.advance(now, outbox);
    }

    fn deadline(&self) -> Option<Duration> {
        earliest([self.overlay.deadline(), self.operations.deadline()])
    }
}
