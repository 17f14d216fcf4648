//! A node's work on names: deciding claims as a member of a quorum, and endorsing grants as a replica.

mod docket;
mod registrar;
mod surveys;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use iacp_planes::NameWork;
use iacp_proto::call::{Completion, OperationId, Task, earliest};
use iacp_proto::names::Message;
use iacp_proto::wire::{Items, Kind, Reader, Reply};
use iacp_proto::{Identity, Key, Now};

use self::docket::Docket;
use self::surveys::Surveys;
use super::Control;
use crate::{Note, QuorumConfig, Saved};

/// What one of the operations that are made here is for. The numbers are [`Docket::epoch`]s.
enum Purpose {
    Survey(u64, Task),
    Head(Key, u64),
    Decision(Key, u64),
    /// With the precommit that waits for it.
    Lock(Key, u64, Box<Message>),
}

pub(super) struct Names {
    identity: Identity,
    round_timeout: Duration,
    /// By the registry key of their first label.
    dockets: BTreeMap<Key, Docket>,
    /// Likewise, what is on disk or on its way there.
    spoken: BTreeMap<Key, Vec<Message>>,
    /// Those of `spoken` that are still on their way.
    unsaved: BTreeSet<Key>,
    next_epoch: u64,
    surveys: Surveys,
    operations: BTreeMap<OperationId, Purpose>,
}

impl Names {
    pub fn new(identity: Identity, config: &QuorumConfig, saved: &Saved) -> Self {
        let spoken = saved.notes.iter().filter_map(|(note, bytes)| {
            let Note::Votes(registry) = note else { return None };
            Some((*registry, decode_votes(bytes)))
        });
        Self {
            identity,
            round_timeout: config.round_timeout,
            dockets: BTreeMap::new(),
            spoken: spoken.collect(),
            unsaved: BTreeSet::new(),
            next_epoch: 0,
            surveys: Surveys::default(),
            operations: BTreeMap::new(),
        }
    }

    pub fn deadline(&self) -> Option<Duration> {
        earliest(self.dockets.values().map(|docket| Some(docket.deadline())))
    }
}

fn encode_votes(messages: &[Message]) -> Vec<u8> {
    let encoded: Vec<_> = messages.iter().map(Message::encode).collect();
    Items::encode(encoded.iter().map(|bytes| (Kind::Name, &bytes[..])))
}

fn decode_votes(bytes: &[u8]) -> Vec<Message> {
    let list = Items::read(&mut Reader::new(bytes)).unwrap_or(Items::EMPTY);
    list.of_kind(Kind::Name).flat_map(Message::parse).collect()
}

impl Control {
    pub(super) fn on_name_work(&mut self, now: Now, work: NameWork) {
        match work {
            NameWork::Claim(requester, claim) => {
                let reply = self.on_claim(now, claim).map_or_else(Into::into, |()| Reply::Accepted);
                self.fabric.reply(requester, reply);
            }
            NameWork::Endorse(request) => self.on_endorse_request(request),
            NameWork::Deliberate(message) => {
                if let Some(docket) = self.names.dockets.get_mut(&message.vote.registry) {
                    docket.receive(now, *message);
                }
            }
        }
    }

    /// Gives the completion back if it has nothing to do with names.
    pub(super) fn on_name_completion(
        &mut self,
        now: Now,
        id: OperationId,
        completion: Completion,
    ) -> Option<Completion> {
        let is_posted = matches!(completion, Completion::Posted(Ok(_)));
        match (self.names.operations.remove(&id), completion) {
            (None, completion) => return Some(completion),
            (Some(Purpose::Survey(survey, task)), completion) => {
                self.on_surveyed(now, survey, &task, completion)
            }
            (Some(Purpose::Head(registry, epoch)), Completion::Read(page)) => {
                self.on_head(now, registry, epoch, page.ok())
            }
            (Some(Purpose::Head(..)), _) => {}
            (Some(Purpose::Decision(registry, epoch)), _) => {
                self.on_decision_posted(now, registry, epoch, is_posted)
            }
            (Some(Purpose::Lock(registry, epoch, precommit)), _) => {
                if is_posted && self.docket(&registry, epoch).is_some() {
                    self.save_vote(*precommit);
                }
            }
        }
        None
    }

    pub(super) fn tend_names(&mut self, now: Now) {
        for registry in Vec::from_iter(self.names.dockets.keys().copied()) {
            self.advance_docket(now, registry);
        }
        self.begin_surveys();
    }

    fn begin_for_names(&mut self, task: Task, purpose: Purpose) {
        self.names.operations.insert(self.operations.begin(task), purpose);
    }
}
