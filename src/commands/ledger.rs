//! `iacp ledger`.

use iacp_client::{
    Certificate, Deed, Eid, Entry, Evidence, Grant, Record, Resolution, Revocation, Status,
};
use serde_json::{Value, json};

use super::connection::Connection;
use super::name::grant_fields;
use super::resolve::{REPAIR_PATIENCE, unconfirmed};
use crate::output::{Failure, Output, row, table, timestamp};

#[derive(clap::Args)]
pub struct Ledger {
    /// The EID of an agent, a host or a node
    eid: Eid,
    #[command(flatten)]
    connection: Connection,
}

impl Ledger {
    pub fn run(self, output: Output) -> Result<(), Failure> {
        let (eid, failure) = (self.eid, |error| unconfirmed("eid", &self.eid, error));
        let mut client = self.connection.connect(None).map_err(failure)?;
        let Resolution { standing, ledger, successor, answered, needed, .. } =
            client.resolve(eid).map_err(failure)?;
        let (reputation, now_ms) =
            (client.reputation(eid).map_err(failure)?, iacp_proto::Now::read().unix_ms);
        let mut entries: Vec<_> =
            ledger.entries().map(|entry| (entry, ledger.status(entry, now_ms))).collect();
        entries.sort_by_key(|(entry, _)| entry.date_ms().unwrap_or(u64::MAX));
        let offences = ledger.offences().len();
        let fields = json!({
            "eid": eid,
            "standing": standing,
            "offences": offences,
            "reputation": reputation,
            "successor": successor,
            "merkle_root": Eid(ledger.root()),
            "entries": Vec::from_iter(entries.iter().map(|&(entry, status)| entry_fields(entry, status))),
            "confirmed": true,
            "answered": answered,
            "needed": needed,
        });
        let summary = [
            row!["eid", eid],
            row!["standing", standing],
            row!["offences", offences],
            row!["reputation", format!("{reputation:.3}")],
        ];
        let summary = table(summary.into_iter().chain(successor.map(|it| row!["successor", it])));
        let texts = entries.iter().map(|&(entry, status)| entry_text(entry, status));
        output.print(&fields, Vec::from_iter([summary].into_iter().chain(texts)).join("\n"));
        Ok(client.settle(REPAIR_PATIENCE)?)
    }
}

fn entry_fields(Entry { evidence, certificate }: &Entry, status: Status) -> Value {
    let (time, certificate) = (|unix_ms| timestamp(unix_ms).to_string(), certificate.as_ref());
    let revocation = |it: &Revocation| json!({ "reason": it.cause(), "successor": it.successor(), "signed": time(it.signed_ms()) });
    let record = |record: &Record| {
        let content = record.content();
        json!({
            "locator": content.locator,
            "endpoints": content.endpoints,
            "app_digest": content.app_digest.map(Eid),
            "host": record.host(),
            "expires": time(record.expires_ms()),
            "pem": record.to_pem(),
        })
    };
    let grant = |grant: &Grant| {
        let mut fields = grant_fields(grant);
        fields["pem"] = Deed::Grant(grant.clone()).to_pem().into();
        fields
    };
    let votes = certificate.into_iter().flat_map(|it| &it.votes);
    json!({
        "kind": evidence.kind(),
        "status": status,
        "hash": Eid(evidence.hash().0),
        "date": certificate.map(|it| time(it.date_ms())),
        "closes": certificate.and_then(|it| closes_ms(evidence, it)).map(time),
        "submitter": certificate.map(|it| it.submission.submitter),
        "roster_version": certificate.map(|it| it.roster_version),
        "votes": Vec::from_iter(votes.map(|it| json!({ "voter": it.voter, "time": time(it.voted_ms) }))),
        "evidence": match evidence {
            Evidence::Offence(it) => json!({ "generation": it.generation(), "records": Vec::from_iter(it.records().iter().map(record)), "grants": Vec::from_iter(it.grants().iter().map(grant)) }),
            Evidence::Revocation(it) => revocation(it),
            Evidence::Reversal(it) => revocation(it.revocation()),
            Evidence::Slash(it) => json!({ "generations": it.generations }),
        },
    })
}

fn entry_text(Entry { evidence, certificate }: &Entry, status: Status) -> String {
    let mut rows = vec![row![evidence.kind(), status]];
    match evidence {
        Evidence::Offence(offence) => {
            rows.push(row!["generation", offence.generation()]);
            rows.extend(offence.grants().iter().map(|grant| {
                let to = grant.says().to.map_or("nobody".to_owned(), String::from);
                row!["signed", format!("{} of {} to {to}", grant.role(), grant.name())]
            }));
            rows.extend(
                offence.records().iter().map(|record| row!["signed", content_text(record)]),
            );
        }
        Evidence::Revocation(revocation) => {
            rows.push(row!["reason", revocation.cause()]);
            rows.extend(revocation.successor().map(|it| row!["successor", it]));
        }
        Evidence::Reversal(it) => rows.extend(it.revocation().successor().map(|it| row!["by", it])),
        Evidence::Slash(it) => rows.push(row!["generations", format!("{:?}", it.generations)]),
    }
    if let Some(certificate) = certificate {
        let voters = Vec::from_iter(certificate.votes.iter().map(|it| format!("{:.8}", it.voter)));
        rows.push(row!["date", timestamp(certificate.date_ms())]);
        rows.extend(closes_ms(evidence, certificate).map(|at| row!["closes", timestamp(at)]));
        rows.push(row!["submitter", certificate.submission.submitter]);
        rows.push(row!["votes", voters.join(" ")]);
    }
    table(rows)
}

/// The end of the time in which it can be rebutted or reversed.
fn closes_ms(evidence: &Evidence, certificate: &Certificate) -> Option<u64> {
    match evidence {
        Evidence::Offence(_) => Some(certificate.terms.challenge_window),
        Evidence::Revocation(it) => it.successor().and(Some(certificate.terms.reversal_window)),
        Evidence::Reversal(_) | Evidence::Slash(_) => None,
    }
    .map(|window| certificate.end_of(window))
}

fn content_text(record: &Record) -> String {
    let content = record.content();
    let words = content.locator.map(|it| it.to_string()).into_iter().chain(content.endpoints);
    let digest = content.app_digest.map(|it| format!("app {}", Eid(it)));
    let words =
        Vec::from_iter(words.chain(digest).chain(record.host().map(|it| format!("host {it}"))));
    if words.is_empty() { "unpublished".to_owned() } else { words.join(", ") }
}
