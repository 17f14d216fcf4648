//! `iacp resolve`.

mod report;

use std::str::FromStr;
use std::time::Duration;

use iacp_client::{
    Client, Eid, Error, Name, NameError, NameResolution, SavedCache, Target, Trail, Watch, Watched,
};
use serde_json::json;

use super::connection::Connection;
use crate::output::{Failure, Output};

/// After the result is printed, replicas that are slow get this long to show whether they are stale.
pub const REPAIR_PATIENCE: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Resolve {
    /// The agent's EID, which is 64 hex digits, or a name such as org.example.shop.till
    #[arg(value_name = "EID|NAME")]
    subject: Subject,
    /// If the key is revoked and names a successor, resolve that instead. A thief can name one too
    #[arg(long)]
    follow: bool,
    /// Stay, and print the answer again whenever it changes
    #[arg(long, conflicts_with = "cached")]
    watch: bool,
    /// For an EID, accept an answer that the replicas gave up to 5 minutes ago, and save this one
    #[arg(long)]
    cached: bool,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Clone)]
enum Subject {
    Agent(Eid),
    Name(Name),
}

impl FromStr for Subject {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        text.parse().map(Self::Agent).or_else(|_| text.parse().map(Self::Name))
    }
}

#[derive(Clone)]
enum Answer {
    /// With the name that has led to it.
    Agent(Box<Trail>, Option<NameResolution>),
    DeadEnd(NameResolution),
}

impl Watched for Answer {
    fn is_same_as(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Agent(one, name), Self::Agent(other, other_name)) => {
                one.is_same_as(other) && name.iter().zip(other_name).all(|(a, b)| a.is_same_as(b))
            }
            (Self::DeadEnd(one), Self::DeadEnd(other)) => one.is_same_as(other),
            _ => false,
        }
    }
}

impl Resolve {
    pub fn run(self, output: Output) -> Result<(), Failure> {
        let config = self.connection.config(None);
        let cache = SavedCache::new(&config);
        if let (true, &Subject::Agent(eid)) = (self.cached, &self.subject)
            && let Ok(Some(hit)) = cache.get(eid)
        {
            return report::agent(&hit, &[], None, output);
        }
        let mut client = self.connection.connect(None).map_err(|error| self.unconfirmed(error))?;
        if self.watch {
            self.watch(&mut client, cache, output);
            return Ok(());
        }
        let result = self.show(self.ask(&mut client), cache, output);
        client.settle(REPAIR_PATIENCE)?;
        result
    }

    fn ask(&self, client: &mut Client) -> Result<Answer, Error> {
        let (first, name) = match &self.subject {
            Subject::Agent(eid) => (client.resolve(*eid)?, None),
            Subject::Name(name) => match client.resolve_name(name)? {
                ref found @ NameResolution { target: Target::Agent(ref agent), .. } => {
                    (agent.clone(), Some(found.clone()))
                }
                found => return Ok(Answer::DeadEnd(found)),
            },
        };
        let is_followed = self.follow && first.successor.is_some();
        let trail = if is_followed { client.follow(first.eid)? } else { first.into() };
        Ok(Answer::Agent(Box::new(trail), name))
    }

    fn show(
        &self,
        answer: Result<Answer, Error>,
        cache: SavedCache<'_>,
        output: Output,
    ) -> Result<(), Failure> {
        let (Trail { revoked, end }, name) =
            match answer.map_err(|error| self.unconfirmed(error))? {
                Answer::Agent(trail, name) => (*trail, name),
                Answer::DeadEnd(found) => return Err(report::dead_end(&found)),
            };
        // A cache that cannot be opened serves no hits either.
        revoked.iter().chain([&end]).for_each(|resolution| _ = cache.update(resolution));
        if self.cached
            && let Err(error) = cache.admit(&end)
        {
            eprintln!("warning: the answer is not cached: {error}");
        }
        report::agent(&end.into(), &revoked, name.as_ref(), output)
    }

    /// Ends only when nobody reads its output any more.
    fn watch(&self, client: &mut Client, cache: SavedCache<'_>, output: Output) {
        for change in Watch::new(|| self.ask(client)) {
            self.show(change, cache, output)
                .unwrap_or_else(|failure| output.print_in_stream(failure));
            output.separate();
            if output.is_closed() {
                return;
            }
        }
    }

    fn unconfirmed(&self, error: Error) -> Failure {
        match &self.subject {
            Subject::Agent(eid) => unconfirmed("eid", eid, error),
            Subject::Name(name) => unconfirmed("name", name, error),
        }
    }
}

pub fn unconfirmed(field: &str, subject: &impl serde::Serialize, error: Error) -> Failure {
    let (answered, needed) = match &error {
        Error::Unavailable(shortfall) => (shortfall.answered, Some(shortfall.needed)),
        _ => (0, None),
    };
    Failure::from(error)
        .with(json!({ field: subject, "confirmed": false, "cached": false, "answered": answered, "needed": needed }))
}
