//! What the clients did and were told.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use iacp_client::{Eid, Error, Name};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::VariantArray)]
pub enum Feature {
    Store,
    Resolve,
    /// From the far side of each partition.
    ResolveAfar,
    /// A read of what has long been left alone, so that no other read has repaired it.
    Audit,
    Publish,
    Unpublish,
    Fleet,
    CliPublish,
    CliResolve,
    HttpPublish,
    HttpResolve,
    Watch,
    HttpWatch,
    Accuse,
    Revoke,
    Unrevoke,
    ReadLedger,
    Claim,
    /// A claim that was told of its rival.
    LoseClaim,
    Bind,
    ResolveName,
    PublishRoute,
    ResolveRoute,
    Session,
    Federation,
    Xds,
    Backup,
    Reload,
    Metrics,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Record,
    Revocation,
    Offence,
    Root,
    Binding,
    Route,
    Echo,
}

/// A later write of a subject always outranks an earlier one, or has the same value.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subject(pub Kind, pub String);

impl Kind {
    pub fn of(self, name: &str) -> Subject {
        Subject(self, name.to_owned())
    }
}

/// A serial number that the writer has put in, or nothing: unpublished, not revoked, unbound.
pub type Value = Option<u64>;

/// The value of what is either so or not.
pub const YES: Value = Some(1);

pub enum Failure {
    Unavailable,
    Other(String),
}

pub type Outcome<T> = Result<T, Failure>;

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        if error.is_unavailable() { Self::Unavailable } else { Self::Other(error.to_string()) }
    }
}

#[derive(Clone, Debug)]
pub enum Act {
    /// One that is not acknowledged may take effect at any later time, or never.
    Write {
        subject: Subject,
        value: Value,
        is_acknowledged: bool,
    },
    Read {
        subject: Subject,
        value: Value,
    },
    Owned {
        root: Name,
        owner: Eid,
    },
    /// For any cause but too few answers.
    Failed(String),
}

#[derive(Clone, Debug)]
pub struct Event {
    pub feature: Feature,
    pub began: Duration,
    pub ended: Duration,
    pub act: Act,
}

#[derive(Default)]
pub struct Log {
    pub events: Vec<Event>,
    /// A read counts only if it has found something.
    pub successes: BTreeMap<Feature, usize>,
    pub unavailable: BTreeMap<Feature, usize>,
    pub written: BTreeSet<Subject>,
    pub last_written: BTreeMap<Kind, Subject>,
    /// What each feature has had acknowledged, or has seen.
    pub highest: BTreeMap<(Feature, Subject), u64>,
}

pub struct History {
    started: Instant,
    log: Mutex<Log>,
}

impl History {
    pub fn new() -> Self {
        Self { started: Instant::now(), log: Mutex::default() }
    }

    pub fn now(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn log(&self) -> MutexGuard<'_, Log> {
        self.log.lock().unwrap()
    }

    pub fn successes(&self, feature: Feature) -> usize {
        self.log().successes.get(&feature).copied().unwrap_or(0)
    }

    pub fn highest(&self, feature: Feature, subject: &Subject) -> Value {
        self.log().highest.get(&(feature, subject.clone())).copied()
    }

    pub fn count(&self, feature: Feature) {
        *self.log().successes.entry(feature).or_default() += 1;
    }

    /// Whether it was acknowledged.
    pub fn write<T, E: Into<Failure>>(
        &self,
        feature: Feature,
        subject: Subject,
        value: Value,
        attempt: impl FnOnce() -> Result<T, E>,
    ) -> bool {
        self.wrote(feature, subject, value, self.now(), attempt().map(drop).map_err(Into::into))
    }

    pub fn wrote(
        &self,
        feature: Feature,
        subject: Subject,
        value: Value,
        began: Duration,
        outcome: Outcome<()>,
    ) -> bool {
        let is_acknowledged = self.screen(feature, began, outcome).is_some();
        if is_acknowledged {
            self.succeed(feature, &subject, value);
        }
        self.log().written.insert(subject.clone());
        self.log().last_written.insert(subject.0, subject.clone());
        self.note(feature, began, Act::Write { subject, value, is_acknowledged });
        is_acknowledged
    }

    /// The answer must be at least as new as all that was acknowledged before `began`.
    pub fn saw(
        &self,
        feature: Feature,
        subject: Subject,
        began: Duration,
        outcome: Outcome<Value>,
    ) -> bool {
        let Some(value) = self.screen(feature, began, outcome) else { return false };
        if value.is_some() {
            self.succeed(feature, &subject, value);
        }
        self.note(feature, began, Act::Read { subject, value });
        true
    }

    pub fn note(&self, feature: Feature, began: Duration, act: Act) {
        let ended = self.now();
        self.log().events.push(Event { feature, began, ended, act });
    }

    fn succeed(&self, feature: Feature, subject: &Subject, value: Value) {
        self.count(feature);
        let mut log = self.log();
        let highest = log.highest.entry((feature, subject.clone())).or_default();
        *highest = value.unwrap_or(0).max(*highest);
    }

    fn screen<T>(&self, feature: Feature, began: Duration, outcome: Outcome<T>) -> Option<T> {
        match outcome {
            Ok(result) => return Some(result),
            Err(Failure::Unavailable) => *self.log().unavailable.entry(feature).or_default() += 1,
            Err(Failure::Other(cause)) => self.note(feature, began, Act::Failed(cause)),
        }
        None
    }
}
