//! `iacp resolve`.

mod report;

use std::sync::mpsc;
use std::time::Duration;

use iacp_client::{Answer, Error, SavedCache, Subject, Trail, Update, Watcher};
use serde_json::json;

use super::connection::Connection;
use crate::output::{Exit, Failure, Output};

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
            return self.watch(&Watcher::start(config.clone())?, cache, output);
        }
        let result = self.show(client.answer(&self.subject, self.follow), cache, output);
        client.settle(REPAIR_PATIENCE)?;
        result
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
    fn watch(
        &self,
        watcher: &Watcher,
        cache: SavedCache<'_>,
        output: Output,
    ) -> Result<(), Failure> {
        let (sender, updates) = mpsc::sync_channel(0);
        // Waiting for a slow reader holds up only this watch, and nothing piles up meanwhile.
        let tell = move |update: &Update| _ = sender.send(update.clone());
        let _subscription = watcher.watch(self.subject.clone(), self.follow, tell)?;
        for update in updates {
            self.show(update, cache, output)
                .unwrap_or_else(|failure| output.print_in_stream(failure));
            output.separate();
            if output.is_closed() {
                break;
            }
        }
        Ok(())
    }

    fn unconfirmed(&self, error: Error) -> Failure {
        unanswered(&self.subject, error)
    }
}

/// Appends what `resolve --json` prints, and gives its exit code unless that is 0.
pub fn write_answer(subject: &Subject, answer: Update, json: &mut Vec<u8>) -> Option<Exit> {
    let write = |answer| match answer {
        Answer::Agent(trail, name) => {
            let Trail { revoked, end } = *trail;
            let (_, fields) = report::judge(&end.into(), &revoked, name.as_ref())?;
            serde_json::to_writer(&mut *json, &fields).expect("keys are strings");
            Ok(())
        }
        Answer::DeadEnd(found) => Err(report::dead_end(&found)),
    };
    let failure = answer.map_err(|error| unanswered(subject, error)).and_then(write).err()?;
    let exit = failure.exit;
    serde_json::to_writer(json, &failure.into_json()).expect("keys are strings");
    Some(exit)
}

fn unanswered(subject: &Subject, error: Error) -> Failure {
    match subject {
        Subject::Agent(eid) => unconfirmed("eid", eid, error),
        Subject::Name(name) => unconfirmed("name", name, error),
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
