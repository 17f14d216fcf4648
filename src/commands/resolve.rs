//! `iacp resolve`.

use std::time::Duration;

use iacp_client::{
    Client, Eid, Error, Record, Resolution, Resolved, SavedCache, Standing, Trail, Watch,
};
use serde_json::{Value, json};

use super::connection::Connection;
use crate::output::{Exit, Failure, Output, row, table, timestamp};

/// After the result is printed, replicas that are slow get this long to show whether they are stale.
pub const REPAIR_PATIENCE: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Resolve {
    /// The agent's EID: 64 hex digits
    eid: Eid,
    /// If the key is revoked and names a successor, resolve that instead. A thief can name one too
    #[arg(long)]
    follow: bool,
    /// Stay, and print the answer again whenever it changes
    #[arg(long, conflicts_with = "cached")]
    watch: bool,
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
            return report(&hit, &[], output);
        }
        let failure = |error| unconfirmed(self.eid, error);
        let mut client = self.connection.connect(None).map_err(failure)?;
        if self.watch {
            self.watch(&mut client, cache, output);
            return Ok(());
        }
        let Trail { revoked, end } = self.ask(&mut client).map_err(failure)?;
        // A cache that cannot be opened serves no hits either.
        revoked.iter().chain([&end]).for_each(|resolution| _ = cache.update(resolution));
        if self.cached
            && let Err(error) = cache.admit(&end)
        {
            eprintln!("warning: the answer is not cached: {error}");
        }
        let result = report(&end.into(), &revoked, output);
        client.settle(REPAIR_PATIENCE)?;
        result
    }

    fn ask(&self, client: &mut Client) -> Result<Trail, Error> {
        if self.follow {
            client.follow(self.eid)
        } else {
            client.resolve(self.eid).map(Trail::from)
        }
    }

    /// Ends only when nobody reads its output any more.
    fn watch(&self, client: &mut Client, cache: SavedCache<'_>, output: Output) {
        for change in Watch::new(|| self.ask(client)) {
            let shown = change.map_err(|error| unconfirmed(self.eid, error)).and_then(|trail| {
                trail.revoked.iter().chain([&trail.end]).for_each(|it| _ = cache.update(it));
                report(&trail.end.into(), &trail.revoked, output)
            });
            shown.unwrap_or_else(|failure| output.print_in_stream(failure));
            output.separate();
            if output.is_closed() {
                return;
            }
        }
    }
}

pub fn unconfirmed(eid: Eid, error: Error) -> Failure {
    let (answered, needed) = match &error {
        Error::Unavailable(shortfall) => (shortfall.answered, Some(shortfall.needed)),
        _ => (0, None),
    };
    Failure::from(error)
        .with(json!({ "eid": eid, "confirmed": false, "cached": false, "answered": answered, "needed": needed }))
}

fn report(resolved: &Resolved, followed: &[Resolution], output: Output) -> Result<(), Failure> {
    let Resolved { resolution, cached_for } = resolved;
    let Resolution { eid, standing, answered, needed, .. } = *resolution;
    let Some(record) = &resolution.record else {
        return Err(absence(resolution).with(fields(resolved, followed)));
    };
    let content = record.content();
    let rows =
        (followed.iter().map(|revoked| row!["followed", format!("{}, revoked", revoked.eid)]))
            .chain([row!["eid", eid], row!["standing", standing]])
            .chain(content.locator.map(|locator| row!["locator", locator]))
            .chain(content.endpoints.iter().map(|endpoint| row!["endpoint", endpoint]))
            .chain(content.app_digest.map(|digest| row!["app digest", Eid(digest)]))
            .chain(record.host().map(|host| row!["host", host]))
            .chain([
                row!["generation", record.generation()],
                row!["expires", timestamp(record.expires_ms())],
                row!["confirmed", format!("by {answered} replicas, {needed} needed")],
            ])
            .chain(cached_for.map(|age| row!["cached", format!("{}s ago", age.as_secs())]));
    output.print(&fields(resolved, followed), table(rows));
    Ok(())
}

fn absence(Resolution { eid, standing, versions, ledger, successor, .. }: &Resolution) -> Failure {
    let untrusted = |cause| Failure::new(Exit::Untrusted, cause);
    if let Some((revocation, _)) = ledger.revocations_in_force().next() {
        let claim = successor.map_or(String::new(), |it| format!("; it claims the successor {it}"));
        return untrusted(format!("revoked: {eid} was given up for {}{claim}", revocation.cause()));
    }
    match (standing, versions.records().first()) {
        (Standing::Slashed, _) => untrusted(format!(
            "slashed: {eid} has signed conflicting records too often; `iacp ledger` shows them"
        )),
        (Standing::Conflict, _) => untrusted(format!(
            "conflict: {eid} has signed two different records for one generation"
        )),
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

fn fields(Resolved { resolution, cached_for }: &Resolved, followed: &[Resolution]) -> Value {
    let record = resolution.record.as_ref();
    let content = record.map(Record::content).unwrap_or_default();
    json!({
        "eid": resolution.eid,
        "standing": resolution.standing,
        "locator": content.locator,
        "endpoints": content.endpoints,
        "app_digest": content.app_digest.map(Eid),
        "host": record.and_then(Record::host),
        "generation": resolution.versions.generation(),
        "expires": record.map(|record| timestamp(record.expires_ms()).to_string()),
        "reason": resolution.ledger.revocations_in_force().next().map(|(it, _)| it.cause()),
        "successor": resolution.successor,
        "followed": Vec::from_iter(followed.iter().map(|revoked| revoked.eid)),
        "confirmed": true,
        "cached": cached_for.is_some(),
        "age_ms": cached_for.map_or(0, |age| age.as_millis() as u64),
        "answered": resolution.answered,
        "needed": resolution.needed,
    })
}
