//! What an operation is asked to do, and how it ends.

use std::sync::Arc;

use crate::call::{OwnedRequest, Published, Resolution, RouteReading, Unavailable, WriteError};
use crate::names::{Deed, Grant, Line, Page, RootClaim};
use crate::record::Record;
use crate::routes::{Question, Submission};
use crate::routing::Lookup;
use crate::trust::{Entry, Filing};
use crate::wire::{Kind, Request};
use crate::{Eid, Key};

#[derive(Clone, Debug)]
pub enum Task {
    Resolve(Eid),
    Store(Record),
    /// Has the quorum vote on evidence, and then commits the certified entry.
    File(Box<Filing>),
    Commit(Box<Entry>),
    Reputation(Eid),
    /// For a page about names.
    Read(Key),
    /// Hands a claim to its quorum. The decision shows on the name's page.
    Claim(Box<RootClaim>),
    /// Has a grant endorsed, and then posts it.
    Endorse(Grant),
    Post(Box<Line>),
    ReadRoutes(Key),
    SubmitRoute(Box<Submission>),
    /// Of the replicas of this key.
    AskMeshline(Key, Question),
    /// For a node that holds an item and is no replica of its key.
    HandOver(Key, Kind, Arc<[u8]>),
    /// Tells the replicas of a key to look at an agent.
    Notify(Key, Eid),
    FindNodes(Key),
}

#[derive(Debug)]
pub enum Completion {
    Resolved(Result<Resolution, Unavailable>),
    Stored(Result<Published, WriteError>),
    Filed(Result<Box<Filed>, WriteError>),
    Reputation(Result<f64, Unavailable>),
    Read(Result<Page, Unavailable>),
    Posted(Result<Posted, WriteError>),
    Routes(Result<RouteReading, Unavailable>),
    /// What most replicas have answered.
    Meshline(Result<Vec<u8>, WriteError>),
    /// Of a hand-over, a notice or a claim.
    Delivered(Result<(), WriteError>),
    Found(Lookup),
}

/// A line or a route that enough replicas have on disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Posted {
    pub replicas: usize,
    pub needed: usize,
}

/// Certified evidence that enough replicas have on disk.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Filed {
    pub entry: Entry,
    /// `false` for a replay, which changes neither the date nor the count.
    pub is_new: bool,
    pub replicas: usize,
    pub needed: usize,
}

impl Task {
    pub(super) fn key(&self) -> Key {
        match self {
            Self::Resolve(eid) | Self::Reputation(eid) => eid.key(),
            Self::Store(record) => record.eid().key(),
            Self::File(filing) => filing.evidence.eid().key(),
            Self::Commit(entry) => entry.evidence.eid().key(),
            Self::Claim(claim) => claim.name().first_label().registry_key(),
            Self::Endorse(grant) => grant.name().key(),
            Self::Post(line) => line.key(),
            Self::SubmitRoute(submission) => Key(submission.route.contents().key()),
            Self::Read(key)
            | Self::ReadRoutes(key)
            | Self::AskMeshline(key, _)
            | Self::HandOver(key, ..)
            | Self::Notify(key, _)
            | Self::FindNodes(key) => *key,
        }
    }

    pub(super) fn request(&self, key: Key) -> OwnedRequest {
        match self {
            Self::Resolve(_) | Self::FindNodes(_) => Request::FindValue(Kind::Locator, key),
            Self::Read(_) => Request::FindValue(Kind::Name, key),
            Self::ReadRoutes(_) => Request::FindValue(Kind::Route, key),
            Self::SubmitRoute(submission) => {
                Request::Store(Kind::Route, submission.encode().into())
            }
            Self::AskMeshline(_, question) => Request::AskMeshline(question.encode().into()),
            Self::Claim(claim) => {
                Request::SubmitDeed(Deed::Claim((**claim).clone()).encode().into())
            }
            Self::Endorse(grant) => Request::SubmitDeed(Deed::Grant(grant.clone()).encode().into()),
            Self::Post(line) => Request::Post(line.encode().into()),
            Self::Store(record) => Request::Store(Kind::Locator, record.shared()),
            Self::File(filing) => Request::Submit(filing.encode().into()),
            Self::Commit(entry) => Request::Commit(entry.encode().into()),
            Self::Reputation(eid) => Request::GetReputation(*eid),
            Self::Notify(_, agent) => Request::Notice(*agent),
            Self::HandOver(_, kind, item) => Request::Copy(*kind, item.clone()),
        }
    }

    /// The end of a task that writes, given how many replicas have it and how many had to.
    pub(super) fn written(
        self,
        is_new: bool,
        result: Result<(usize, usize), WriteError>,
    ) -> Completion {
        match self {
            Self::Store(record) => Completion::Stored(result.map(|(replicas, needed)| Published {
                record,
                replicas,
                needed,
            })),
            Self::Commit(entry) => Completion::Filed(result.map(|(replicas, needed)| {
                Box::new(Filed { entry: *entry, is_new, replicas, needed })
            })),
            Self::Post(_) | Self::SubmitRoute(_) => {
                Completion::Posted(result.map(|(replicas, needed)| Posted { replicas, needed }))
            }
            _ => Completion::Delivered(result.map(drop)),
        }
    }
}
