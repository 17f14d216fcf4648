//! For a server that shares one client among many callers, from an event loop of its own.
//!
//! It begins tasks, takes their ends with `Client::next_completion` and no timeout until there
//! are none, and then sleeps for `Client::rest` or until the client's file is readable.

use iacp_proto::Now;
use iacp_proto::call::Task;
use iacp_proto::names::{Question, Survey};

use crate::{Answer, Completion, Eid, Error, NameResolution, Resolution, Subject, Target, Trail};

impl Answer {
    /// [`Client::answer`](crate::Client::answer), with `read` to run each round of tasks and give
    /// their ends in order. A name needs an overlay with a roster.
    pub async fn from_reads(
        subject: &Subject,
        follow: bool,
        read: impl AsyncFn(Vec<Task>) -> Result<Vec<Completion>, Error>,
    ) -> Result<Self, Error> {
        let (first, name) = match subject {
            Subject::Agent(eid) => (resolve(*eid, &read).await?, None),
            Subject::Name(name) => {
                let found = NameResolution::of(&survey(name, &read).await?, name)?;
                let Target::Agent(agent) = &found.target else { return Ok(Self::DeadEnd(found)) };
                (agent.clone(), Some(found))
            }
        };
        if !follow {
            return Ok(Self::Agent(Box::new(first.into()), name));
        }
        // The trail is walked again with each key that it turns out to need.
        let mut known: Vec<Resolution> = Vec::new();
        loop {
            let recall = |eid| known.iter().find(|it| it.eid == eid).cloned().ok_or(eid);
            match Trail::of(first.clone(), true, recall) {
                Ok(trail) => return Ok(Self::Agent(Box::new(trail), name)),
                Err(next) => known.push(resolve(next, &read).await?),
            }
        }
    }
}

async fn resolve(
    eid: Eid,
    read: &impl AsyncFn(Vec<Task>) -> Result<Vec<Completion>, Error>,
) -> Result<Resolution, Error> {
    match read(vec![Task::Resolve(eid)]).await?.pop() {
        Some(Completion::Resolved(result)) => Ok(result?),
        other => unreachable!("a resolve ended in {other:?}"),
    }
}

async fn survey(
    name: &crate::Name,
    read: &impl AsyncFn(Vec<Task>) -> Result<Vec<Completion>, Error>,
) -> Result<Survey, Error> {
    let (mut survey, mut tasks) = Survey::begin(vec![Question::Resolve(name.clone())]);
    while !tasks.is_empty() {
        let ends = read(tasks.clone()).await?;
        tasks.iter().zip(ends).for_each(|(task, end)| survey.absorb(task, end));
        tasks = survey.next_tasks(Now::read().unix_ms);
    }
    Ok(survey)
}
