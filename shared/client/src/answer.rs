//! One question for keys and names alike, and its answer.

use std::fmt;
use std::str::FromStr;

use crate::{Client, Eid, Error, Name, NameError, NameResolution, Resolution, Target, Trail};

/// An agent, by its key or by a name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Deserialize)]
#[serde(try_from = "String")]
pub enum Subject {
    Agent(Eid),
    Name(Name),
}

impl FromStr for Subject {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        text.parse().map(Self::Agent).or_else(|_| text.parse().map(Self::Name))
    }
}

impl TryFrom<String> for Subject {
    type Error = NameError;

    fn try_from(text: String) -> Result<Self, NameError> {
        text.parse()
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Agent(eid) => eid.fmt(f),
            Self::Name(name) => name.fmt(f),
        }
    }
}

/// What enough replicas have confirmed about a [`Subject`].
#[derive(Clone, Debug)]
pub enum Answer {
    /// With the name that has led to it.
    Agent(Box<Trail>, Option<NameResolution>),
    /// A name that leads to no agent.
    DeadEnd(NameResolution),
}

impl Answer {
    /// The agent that it ends at, whether or not that can be trusted.
    pub fn agent(&self) -> Option<&Resolution> {
        match self {
            Self::Agent(trail, _) => Some(&trail.end),
            Self::DeadEnd(_) => None,
        }
    }

    /// `go_on` makes the trail from the agent that the name is bound to.
    pub(crate) fn of_name<E>(
        found: NameResolution,
        go_on: impl FnOnce(Resolution) -> Result<Trail, E>,
    ) -> Result<Self, E> {
        let Target::Agent(agent) = &found.target else { return Ok(Self::DeadEnd(found)) };
        Ok(Self::Agent(Box::new(go_on(agent.clone())?), Some(found)))
    }

    /// A refresh, or another number of replicas answering, is no news.
    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Agent(one, name), Self::Agent(other, other_name)) => {
                one.revoked.len() == other.revoked.len()
                    && are_same_agent(&one.end, &other.end)
                    && name.iter().zip(other_name).all(|(one, other)| are_same_name(one, other))
            }
            (Self::DeadEnd(one), Self::DeadEnd(other)) => are_same_name(one, other),
            _ => false,
        }
    }
}

fn are_same_agent(one: &Resolution, other: &Resolution) -> bool {
    let gist = |it: &Resolution| {
        let content = it.record.as_ref().map(|record| (record.content(), record.host()));
        (it.eid, it.standing, it.successor, it.versions.generation(), content)
    };
    gist(one) == gist(other)
}

fn are_same_name(one: &NameResolution, other: &NameResolution) -> bool {
    let keys = |it: &NameResolution| Vec::from_iter(it.chain.0.iter().map(|link| link.key));
    (keys(one), &one.standings) == (keys(other), &other.standings)
        && match (&one.target, &other.target) {
            (Target::Agent(one), Target::Agent(other)) => are_same_agent(one, other),
            (one, other) => one == other,
        }
}

impl Client {
    /// Resolves a key or a name. With `follow` it goes on to successors, as [`Client::follow`] does.
    pub fn answer(&mut self, subject: &Subject, follow: bool) -> Result<Answer, Error> {
        match subject {
            Subject::Agent(eid) => {
                let trail = Trail::of(self.resolve(*eid)?, follow, |next| self.resolve(next))?;
                Ok(Answer::Agent(Box::new(trail), None))
            }
            Subject::Name(name) => Answer::of_name(self.resolve_name(name)?, |agent| {
                Trail::of(agent, follow, |next| self.resolve(next))
            }),
        }
    }
}
