//! What `iacp resolve` prints, and how it exits.

use std::net::SocketAddr;

use iacp_client::{
    Cause, Eid, Fault, NameResolution, Record, Resolution, Resolved, Standing, Target,
};
use serde::Serialize;
use serde_json::{Value, json};

use crate::commands::name::grant_fields;
use crate::output::{Exit, Failure, Output, row, table, timestamp};

/// With `name`, it is the agent that the name is bound to, or that agent's successor.
pub fn agent(
    resolved: &Resolved,
    followed: &[Resolution],
    name: Option<&NameResolution>,
    output: Output,
) -> Result<(), Failure> {
    let Resolved { resolution, cached_for } = resolved;
    let Resolution { eid, standing, answered, needed, .. } = *resolution;
    let (record, fields) = judge(resolved, followed, name)?;
    let content = record.content();
    let rows = (name.into_iter().flat_map(chain_rows))
        .chain(followed.iter().map(|revoked| row!["followed", format!("{}, revoked", revoked.eid)]))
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
    output.print(&fields, table(rows));
    Ok(())
}

/// The record with what is to be said of it, if there is one that can be trusted.
pub fn judge<'a>(
    resolved: &'a Resolved,
    followed: &[Resolution],
    name: Option<&NameResolution>,
) -> Result<(&'a Record, impl Serialize + use<>), Failure> {
    let fields = fields(resolved, followed, name);
    let Some(record) = &resolved.resolution.record else {
        let mut failure = absence(&resolved.resolution).with(json!(fields));
        if let Some(first) = followed.first() {
            failure.cause += &format!("; followed from {}, which is revoked", first.eid);
        }
        return Err(failure);
    };
    Ok((record, fields))
}

/// For a name that leads to no agent.
pub fn dead_end(found: &NameResolution) -> Failure {
    let (name, mut fields) = (
        &found.name,
        json!({ "eid": null, "standing": null, "locator": null, "endpoints": [], "confirmed": true }),
    );
    add_chain(&mut fields, found);
    match &found.target {
        Target::Broken(broken) => {
            let link = broken.role.map_or(json!("root"), |role| json!(role));
            let cause: &str = broken.fault.into();
            fields["broken"] =
                json!({ "name": broken.name, "role": link, "key": broken.key, "cause": cause });
            if matches!(broken.fault, Fault::Revoked | Fault::Slashed) {
                fields["standing"] = cause.into();
            }
            Failure::new(
                Exit::Untrusted,
                format!("broken: {name} cannot be trusted, because {broken}"),
            )
        }
        Target::Unregistered => Failure::new(
            Exit::Absent,
            format!("not found: no root is registered at or above {name}"),
        ),
        _ => Failure::new(Exit::Absent, format!("not found: {name} is bound to no agent")),
    }
    .with(fields)
}

fn add_chain(fields: &mut Value, NameResolution { name, chain, standings, .. }: &NameResolution) {
    let links = chain.0.iter().zip(standings).map(|(link, standing)| {
        let root = || json!({ "name": link.name, "role": "root", "to": link.key });
        let mut fields = link.grant.as_ref().map_or_else(root, grant_fields);
        fields["standing"] = json!(standing);
        fields
    });
    (fields["name"], fields["chain"]) = (json!(name), links.collect());
}

fn chain_rows(NameResolution { name, chain, standings, .. }: &NameResolution) -> Vec<[String; 2]> {
    let curators = chain.curators().zip(standings).map(|(link, standing)| {
        let role = if link.grant.is_some() { "delegation" } else { "root" };
        let remark = if *standing > Some(Standing::Nominal) { ", in quarantine" } else { "" };
        row![role, format!("{} to {}{remark}", link.name, link.key)]
    });
    [row!["name", name]].into_iter().chain(curators).collect()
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

/// A struct costs a fraction of a map, and the HTTP API writes one for each resolve.
#[derive(Serialize)]
struct Fields {
    eid: Eid,
    standing: Standing,
    locator: Option<SocketAddr>,
    endpoints: Vec<String>,
    app_digest: Option<Eid>,
    host: Option<Eid>,
    generation: Option<u64>,
    expires: Option<String>,
    reason: Option<Cause>,
    successor: Option<Eid>,
    followed: Vec<Eid>,
    confirmed: bool,
    cached: bool,
    age_ms: u64,
    answered: usize,
    needed: usize,
    #[serde(flatten)]
    chain: Option<Value>,
}

fn fields(
    Resolved { resolution, cached_for }: &Resolved,
    followed: &[Resolution],
    name: Option<&NameResolution>,
) -> Fields {
    let record = resolution.record.as_ref();
    let content = record.map(Record::content).unwrap_or_default();
    let chain = name.map(|name| {
        let mut chain = json!({});
        add_chain(&mut chain, name);
        chain
    });
    Fields {
        eid: resolution.eid,
        standing: resolution.standing,
        locator: content.locator,
        endpoints: content.endpoints,
        app_digest: content.app_digest.map(Eid),
        host: record.and_then(Record::host),
        generation: resolution.versions.generation(),
        expires: record.map(|record| timestamp(record.expires_ms()).to_string()),
        reason: resolution.ledger.revocations_in_force().next().map(|(it, _)| it.cause()),
        successor: resolution.successor,
        followed: followed.iter().map(|revoked| revoked.eid).collect(),
        confirmed: true,
        cached: cached_for.is_some(),
        age_ms: cached_for.map_or(0, |age| age.as_millis() as u64),
        answered: resolution.answered,
        needed: resolution.needed,
        chain,
    }
}
