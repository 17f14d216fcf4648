//! The result of a write, and the one-line form that it takes in a stream.

use std::time::Duration;

use iacp_client::{Eid, Error, Published, Upkeep, WriteError};
use serde_json::{Value, json};

use crate::output::{Exit, Failure, Output, timestamp};

pub fn published_fields(Published { record, replicas, needed }: &Published) -> Value {
    json!({
        "eid": record.eid(),
        "generation": record.generation(),
        "replicas": replicas,
        "needed": needed,
        "expires": timestamp(record.expires_ms()).to_string(),
    })
}

/// What `publish --json` prints.
pub fn stored_json(eid: Eid, result: Result<Published, Error>) -> Value {
    result.map_or_else(|error| write_failure(eid, error).into_json(), |it| published_fields(&it))
}

/// A script must be able to tell a partial write from none.
pub fn write_failure(eid: Eid, error: Error) -> Failure {
    let (fields, consequence) = match &error {
        Error::Write(WriteError::Unavailable(shortfall)) => {
            let fields =
                json!({ "eid": eid, "replicas": shortfall.answered, "needed": shortfall.needed });
            (fields, "; the record may still spread from those that have it")
        }
        Error::Unavailable(shortfall) => (
            json!({ "eid": eid, "replicas": 0, "needed": shortfall.needed }),
            "; nothing was written",
        ),
        _ => (json!({ "eid": eid }), ""),
    };
    let mut failure = Failure::from(error).with(fields);
    failure.cause.push_str(consequence);
    failure
}

/// One line of a stream.
pub struct Report {
    event: &'static str,
    fields: Value,
    detail: String,
    /// What a command with only this result would end in, if it is a failure.
    pub exit: Option<Exit>,
}

impl Report {
    pub fn of_result(eid: Eid, result: Result<Published, Error>) -> Self {
        match result {
            Ok(published) => Self::stored("published", &published),
            Err(error) => Self::failed("failed", write_failure(eid, error)),
        }
    }

    pub fn of_upkeep(eid: Eid, upkeep: Upkeep) -> Self {
        match upkeep {
            Upkeep::Published(published) => Self::stored("published", &published),
            Upkeep::Refreshed(published) => Self::stored("refreshed", &published),
            Upkeep::Restored(published) => Self::stored("restored", &published),
            Upkeep::Recovered => {
                let (fields, detail) = (json!({ "eid": eid }), "the replicas still have it".into());
                Self { event: "recovered", fields, detail, exit: None }
            }
            Upkeep::Retrying { error, wait } => {
                let wait_ms = wait.as_millis() as u64;
                let failure = Failure::from(error).with(json!({ "eid": eid, "retry_ms": wait_ms }));
                let mut report = Self::failed("retrying", failure);
                let wait = humantime::format_duration(Duration::from_millis(wait_ms));
                report.detail += &format!("; again in {wait}");
                report
            }
            Upkeep::Dropped(error) => {
                let mut failure = write_failure(eid, error);
                failure.cause.push_str("; no longer keeping this key");
                Self::failed("dropped", failure)
            }
        }
    }

    pub fn of_bad_line(number: u64, cause: &str) -> Self {
        Self::failed("failed", Failure::failed(format!("line {number}: {cause}")))
    }

    fn stored(event: &'static str, published: &Published) -> Self {
        let Published { record, replicas, .. } = published;
        let (generation, expires) = (record.generation(), timestamp(record.expires_ms()));
        let detail = format!("generation {generation} at {replicas} replicas until {expires}");
        Self { event, fields: published_fields(published), detail, exit: None }
    }

    fn failed(event: &'static str, Failure { exit, cause, mut fields, .. }: Failure) -> Self {
        fields["error"] = cause.as_str().into();
        Self { event, fields, detail: cause, exit: Some(exit) }
    }

    /// `line` is the agent's in a manifest.
    pub fn print(self, output: Output, line: Option<u64>) {
        let Self { event, mut fields, detail, exit } = self;
        fields["event"] = event.into();
        line.into_iter().for_each(|number| fields["line"] = number.into());
        let eid = fields["eid"].as_str();
        let place = line.filter(|_| exit.is_some() && eid.is_some());
        let place = place.map(|number| format!("line {number}: ")).unwrap_or_default();
        output.print(&fields, format_args!("{event:9} {} {place}{detail}", eid.unwrap_or("-")));
    }
}
