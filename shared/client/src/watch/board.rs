//! Makes answers out of the latest confirmed reads, and tells subscribers when one differs.
//!
//! Answers share their reads: a thousand names under one root read its page and its curator once.

use std::collections::{BTreeMap, BTreeSet};

use iacp_proto::call::{Task, Unavailable};
use iacp_proto::names::{Page, Question, Role, Survey};

use super::{Callback, Query, Source, Update};
use crate::{Answer, Completion, Eid, Error, Name, NameResolution, Resolution, Subject, Trail};

/// The end of a read.
#[derive(Clone, Debug)]
pub(super) enum Reading {
    Agent(Box<Resolution>),
    Page(Page),
    Failed(Unavailable),
}

impl Reading {
    pub fn of(completion: Completion) -> Self {
        match completion {
            Completion::Resolved(Ok(resolution)) => Self::Agent(Box::new(resolution)),
            Completion::Read(Ok(page)) => Self::Page(page),
            Completion::Resolved(Err(shortfall)) | Completion::Read(Err(shortfall)) => {
                Self::Failed(shortfall)
            }
            other => unreachable!("a read ended in {other:?}"),
        }
    }

    /// When it next comes to mean something else though nobody writes, in Unix milliseconds.
    pub fn turns_at(&self, now_ms: u64) -> Option<u64> {
        let moments: Vec<_> = match self {
            Self::Agent(agent) => {
                let revocations = agent.ledger.revocations_in_force();
                let certificates = revocations.flat_map(|(_, entry)| &entry.certificate);
                let forwarding = certificates.map(|it| it.end_of(it.terms.forward_window));
                let expiry = agent.record.as_ref().map(|record| record.expires_ms());
                forwarding.chain(expiry).chain(agent.ledger.next_close(now_ms)).collect()
            }
            Self::Page(page) => {
                let grants = page.grants(Role::Delegation).chain(page.grants(Role::Binding));
                grants.flat_map(|it| [it.says().window.start, it.says().window.end]).collect()
            }
            Self::Failed(_) => Vec::new(),
        };
        moments.into_iter().filter(|at_ms| *at_ms >= now_ms).min()
    }
}

#[derive(Default)]
struct Posting {
    subscribers: BTreeMap<u64, Callback>,
    sources: BTreeSet<Source>,
    last: Option<Update>,
}

impl Posting {
    fn post(&mut self, update: Update) {
        let is_news = match (&self.last, &update) {
            (Some(Ok(last)), Ok(answer)) => !last.is_same_as(answer),
            (Some(Err(_)), Err(_)) => false,
            _ => true,
        };
        if is_news {
            self.subscribers.values_mut().for_each(|callback| callback(&update));
        }
        self.last = Some(update);
    }
}

#[derive(Default)]
struct Slot {
    reading: Option<Reading>,
    users: BTreeSet<Query>,
}

#[derive(Default)]
pub(super) struct Board {
    subscriptions: BTreeMap<u64, Query>,
    postings: BTreeMap<Query, Posting>,
    slots: BTreeMap<Source, Slot>,
    stale: BTreeSet<Query>,
    /// Sources that have come to be needed, or no longer are, in that order.
    needs: Vec<(Source, bool)>,
}

impl Board {
    pub fn is_empty(&self) -> bool {
        self.postings.is_empty()
    }

    pub fn subscribe(&mut self, id: u64, query: Query, mut callback: Callback) {
        let posting = self.postings.entry(query.clone()).or_default();
        match &posting.last {
            Some(update) => callback(update),
            None => _ = self.stale.insert(query.clone()),
        }
        posting.subscribers.insert(id, callback);
        self.subscriptions.insert(id, query);
    }

    pub fn unsubscribe(&mut self, id: u64) {
        let Some(query) = self.subscriptions.remove(&id) else { return };
        let Some(posting) = self.postings.get_mut(&query) else { return };
        posting.subscribers.remove(&id);
        if posting.subscribers.is_empty() {
            self.depend(&query, BTreeSet::new());
            self.postings.remove(&query);
            self.stale.remove(&query);
        }
    }

    pub fn absorb(&mut self, source: Source, reading: Reading) {
        if let Some(slot) = self.slots.get_mut(&source) {
            slot.reading = Some(reading);
            self.stale.extend(slot.users.iter().cloned());
        }
    }

    /// Tells everyone, and forgets what was read.
    pub fn fail(&mut self, error: &Error) {
        self.slots.clear();
        self.needs.clear();
        for (query, posting) in &mut self.postings {
            posting.sources.clear();
            posting.post(Err(error.clone()));
            self.stale.insert(query.clone());
        }
    }

    /// Works out each answer that may have changed. Gives the sources to begin or to stop reading.
    pub fn update(&mut self, now_ms: u64, has_names: bool) -> Vec<(Source, bool)> {
        for query in std::mem::take(&mut self.stale) {
            let mut inquiry = Inquiry { slots: &self.slots, used: BTreeSet::new() };
            let outcome = match &query.subject {
                Subject::Name(_) if !has_names => Err(Halt::Failed(Error::NamesNeedRoster)),
                _ => inquiry.answer(&query, now_ms),
            };
            let mut used = inquiry.used;
            let Some(posting) = self.postings.get_mut(&query) else { continue };
            match outcome {
                Ok(answer) => posting.post(Ok(answer)),
                Err(Halt::Failed(error)) => posting.post(Err(error)),
                // What it has needed so far, it may well need again.
                Err(Halt::Unread) => used.extend(&posting.sources),
            }
            self.depend(&query, used);
        }
        std::mem::take(&mut self.needs)
    }

    fn depend(&mut self, query: &Query, sources: BTreeSet<Source>) {
        let Some(posting) = self.postings.get_mut(query) else { return };
        for &source in sources.difference(&posting.sources) {
            let slot = self.slots.entry(source).or_default();
            self.needs.extend(slot.users.is_empty().then_some((source, true)));
            slot.users.insert(query.clone());
        }
        for source in posting.sources.difference(&sources) {
            let Some(slot) = self.slots.get_mut(source) else { continue };
            slot.users.remove(query);
            if slot.users.is_empty() {
                self.slots.remove(source);
                self.needs.push((*source, false));
            }
        }
        posting.sources = sources;
    }
}

enum Halt {
    /// It needs a source whose first read has not ended.
    Unread,
    Failed(Error),
}

/// Answers one query as a [`Client`](crate::Client) would, and notes the sources that it uses.
struct Inquiry<'a> {
    slots: &'a BTreeMap<Source, Slot>,
    used: BTreeSet<Source>,
}

impl Inquiry<'_> {
    fn answer(&mut self, Query { subject, follow }: &Query, now_ms: u64) -> Result<Answer, Halt> {
        match subject {
            Subject::Agent(eid) => {
                let trail = Trail::of(self.agent(*eid)?, *follow, |next| self.agent(next))?;
                Ok(Answer::Agent(Box::new(trail), None))
            }
            Subject::Name(name) => Answer::of_name(self.name(name, now_ms)?, |agent| {
                Trail::of(agent, *follow, |next| self.agent(next))
            }),
        }
    }

    fn read(&mut self, source: Source) -> Option<Reading> {
        self.used.insert(source);
        self.slots.get(&source)?.reading.clone()
    }

    fn agent(&mut self, eid: Eid) -> Result<Resolution, Halt> {
        match self.read(Source::Agent(eid)) {
            Some(Reading::Agent(resolution)) => Ok(*resolution),
            Some(Reading::Failed(shortfall)) => Err(Halt::Failed(shortfall.into())),
            _ => Err(Halt::Unread),
        }
    }

    fn name(&mut self, name: &Name, now_ms: u64) -> Result<NameResolution, Halt> {
        let (mut survey, mut tasks) = Survey::begin(vec![Question::Resolve(name.clone())]);
        while !tasks.is_empty() {
            // All are noted before any is missed, so that they are read side by side.
            let ends: Vec<_> = tasks.iter().map(|task| self.complete(task)).collect();
            for (task, end) in tasks.iter().zip(ends) {
                survey.absorb(task, end.ok_or(Halt::Unread)?);
            }
            tasks = survey.next_tasks(now_ms);
        }
        NameResolution::of(&survey, name).map_err(Halt::Failed)
    }

    fn complete(&mut self, task: &Task) -> Option<Completion> {
        let source = match *task {
            Task::Resolve(eid) => Source::Agent(eid),
            Task::Read(key) => Source::Page(key),
            _ => unreachable!("a survey only reads"),
        };
        Some(match (self.read(source)?, source) {
            (Reading::Agent(resolution), _) => Completion::Resolved(Ok(*resolution)),
            (Reading::Page(page), _) => Completion::Read(Ok(page)),
            (Reading::Failed(shortfall), Source::Agent(_)) => Completion::Resolved(Err(shortfall)),
            (Reading::Failed(shortfall), Source::Page(_)) => Completion::Read(Err(shortfall)),
        })
    }
}
