//! `iacp resolve`.

use std::time::Duration;

use iacp_client::{Eid, Error, Record, Resolution, Resolved, SavedCache, Standing};
use serde_json::{Value, json};

use super::connection::Connection;
use crate::output::{Exit, Failure, Output, row, table, timestamp};

/// After the result is printed, replicas that are slow get this long to show whether they are stale.
const REPAIR_PATIENCE: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Resolve {
    /// The agent's EID: 64 hex digits
    eid: Eid,
    /// Accept an answer that the replicas gave up to 5 minutes ago, and save this one
    #[arg(long)]
    cached: bool,
    #[command(flatten)]
    connection: Connection,
}

impl Resolve {
    pub fn run(self, output: Output) -> Result<(), Failure> {
        let config = self.connection.config(None);
        let cache = SavedCache::new(&config);
        if self.cached
            && let Ok(Some(hit)) = cache.get(self.eid)
        {
            return report(&hit, output);
        }
        let mut client =
            self.connection.connect(None).map_err(|error| unconfirmed(self.eid, error))?;
        let resolution = client.resolve(self.eid).map_err(|error| unconfirmed(self.eid, error))?;
        if !self.cached {
            // A cache that cannot be opened serves no hits either.
            _ = cache.update(&resolution);
        } else if let Err(error) = cache.admit(&resolution) {
            eprintln!("warning: the answer is not cached: {error}");
        }
        let result = report(&resolution.into(), output);
        client.settle(REPAIR_PATIENCE)?;
        result
    }
}

fn unconfirmed(eid: Eid, error: Error) -> Failure {
    let (answered, needed) = match &error {
        Error::Unavailable(shortfall) => (shortfall.answered, Some(shortfall.needed)),
        _ => (0, None),
    };
    Failure::from(error)
        .with(json!({ "eid": eid, "confirmed": false, "cached": false, "answered": answered, "needed": needed }))
}

fn report(resolved: &Resolved, output: Output) -> Result<(), Failure> {
    let Resolved { resolution, cached_for } = resolved;
    let Resolution { eid, standing, answered, needed, .. } = *resolution;
    let Some(record) = &resolution.record else {
        return Err(absence(resolution).with(fields(resolved)));
    };
    let content = record.content();
    let rows = [row!["eid", eid], row!["standing", standing]]
        .into_iter()
        .chain(content.locator.map(|locator| row!["locator", locator]))
        .chain(content.endpoints.iter().map(|endpoint| row!["endpoint", endpoint]))
        .chain([
            row!["generation", record.generation()],
            row!["expires", timestamp(record.expires_ms())],
            row!["confirmed", format!("by {answered} replicas, {needed} needed")],
        ])
        .chain(cached_for.map(|age| row!["cached", format!("{}s ago", age.as_secs())]));
    output.print(&fields(resolved), table(rows));
    Ok(())
}

fn absence(Resolution { eid, standing, versions, .. }: &Resolution) -> Failure {
    match (standing, versions.records().first()) {
        (Standing::Conflict, _) => Failure::new(
            Exit::Untrusted,
            format!("conflict: {eid} has signed two different records for one generation"),
        ),
        (_, None) => Failure::new(Exit::Absent, format!("not found: {eid} has no record")),
        (_, Some(last)) if !last.is_reachable() => {
            Failure::new(Exit::Absent, format!("not found: {eid} is unpublished"))
        }
        (_, Some(last)) => Failure::new(
            Exit::Absent,
            format!("not found: the record of {eid} expired at {}", timestamp(last.expires_ms())),
        ),
    }
}

fn fields(Resolved { resolution, cached_for }: &Resolved) -> Value {
    let content = resolution.record.as_ref().map(Record::content).unwrap_or_default();
    json!({
        "eid": resolution.eid,
        "standing": resolution.standing,
        "locator": content.locator,
        "endpoints": content.endpoints,
        "generation": resolution.versions.generation(),
        "expires": resolution.record.as_ref().map(|record| timestamp(record.expires_ms()).to_string()),
        "successor": null,
        "confirmed": true,
        "cached": cached_for.is_some(),
        "age_ms": cached_for.map_or(0, |age| age.as_millis() as u64),
        "answered": resolution.answered,
        "needed": resolution.needed,
    })
}
