//! `iacp resolve`.

use std::time::Duration;

use iacp_client::{Eid, Error, Record, Resolution, Standing};
use serde_json::{Value, json};

use super::connection::Connection;
use crate::output::{Exit, Failure, Output, row, table, timestamp};

/// After the result is printed, replicas that are slow get this long to show whether they are stale.
const REPAIR_PATIENCE: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Resolve {
    /// The agent's EID: 64 hex digits
    eid: Eid,
    #[command(flatten)]
    connection: Connection,
}

impl Resolve {
    pub fn run(self, output: Output) -> Result<(), Failure> {
        let mut client =
            self.connection.connect(None).map_err(|error| unconfirmed(self.eid, error))?;
        let resolution = client.resolve(self.eid).map_err(|error| unconfirmed(self.eid, error))?;
        let result = report(&resolution, output);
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
        .with(json!({ "eid": eid, "confirmed": false, "answered": answered, "needed": needed }))
}

fn report(resolution: &Resolution, output: Output) -> Result<(), Failure> {
    let Resolution { eid, standing, answered, needed, .. } = *resolution;
    let Some(record) = &resolution.record else {
        return Err(absence(resolution).with(fields(resolution)));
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
        ]);
    output.print(&fields(resolution), table(rows));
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

fn fields(resolution: &Resolution) -> Value {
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
        "answered": resolution.answered,
        "needed": resolution.needed,
    })
}
