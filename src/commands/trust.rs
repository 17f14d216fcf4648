//! `iacp revoke`, `unrevoke` and `accuse`.

use std::path::{Path, PathBuf};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use iacp_client::{
    Cause, Client, Deed, Eid, Error, Evidence, Filed, Identity, NoOffence, Offence, Record,
    Revocation,
};
use iacp_proto::Now;
use iacp_proto::record::stamp;
use serde_json::{Value, json};
use strum::VariantNames;

use super::connection::{Connection, load_key};
use super::resolve::REPAIR_PATIENCE;
use crate::output::{Failure, Output, replicas_row, row, table, timestamp};

#[derive(clap::Args)]
pub struct Revoke {
    /// The private key to end
    #[arg(long, value_name = "FILE", required_unless_present = "record", requires = "reason")]
    key: Option<PathBuf>,
    /// Why. Only key-compromise rebuts the key's open challenges
    #[arg(long, value_parser = PossibleValuesParser::new(Cause::VARIANTS).try_map(|name| name.parse::<Cause>()))]
    reason: Option<Cause>,
    /// The private key that takes over. It countersigns, and alone can undo the revocation
    #[arg(long, value_name = "FILE")]
    successor: Option<PathBuf>,
    /// Only sign, without any network, for the day the key is lost
    #[arg(short, long, value_name = "CERT")]
    output: Option<PathBuf>,
    /// Submit a certificate from `revoke -o` instead
    #[arg(long, value_name = "CERT", conflicts_with_all = ["key", "reason", "successor", "output"])]
    record: Option<PathBuf>,
    #[command(flatten)]
    connection: Connection,
}

impl Revoke {
    pub fn run(self, output: Output) -> Result<(), Failure> {
        let (Some(key), Some(cause)) = (&self.key, self.reason) else {
            let signed =
                Revocation::load(self.record.unwrap_or_default()).map_err(Failure::usage)?;
            let eid = signed.eid();
            return file(&self.connection, eid, output, |client| client.submit_revocation(signed));
        };
        let (agent, successor) =
            (load_key(key)?, self.successor.as_deref().map(load_key).transpose()?);
        match &self.output {
            Some(path) => self.sign(&agent, cause, successor.as_ref(), path, output),
            None => file(&self.connection, agent.eid(), output, |client| {
                client.revoke(&agent, cause, successor.as_ref())
            }),
        }
    }

    fn sign(
        &self,
        agent: &Identity,
        cause: Cause,
        successor: Option<&Identity>,
        path: &Path,
        output: Output,
    ) -> Result<(), Failure> {
        // The time is a sequence number that no earlier certificate has, and so no reversal.
        let (network, now_ms) = (&self.connection.network, Now::read().unix_ms);
        let signed = Revocation::sign(network, agent, cause, successor, now_ms, now_ms)
            .map_err(Failure::usage)?;
        let signed = signed.stamped(network, stamp::DEFAULT_BITS);
        signed.save(path).map_err(Failure::failed)?;
        let rows =
            [row!["signed", signed.eid()], row!["reason", cause], row!["file", path.display()]];
        output.print(
            &json!({ "eid": signed.eid(), "reason": cause, "successor": signed.successor() }),
            table(rows) + "Nothing is revoked yet. Whoever has the file can end the key, with `iacp revoke --record`.",
        );
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct Unrevoke {
    /// The revoked EID
    eid: Eid,
    /// The private key of the successor that the revocation names
    #[arg(long, value_name = "SUCCESSOR_FILE")]
    key: PathBuf,
    #[command(flatten)]
    connection: Connection,
}

impl Unrevoke {
    pub fn run(self, output: Output) -> Result<(), Failure> {
        let successor = load_key(&self.key)?;
        file(&self.connection, self.eid, output, |client| client.unrevoke(self.eid, &successor))
    }
}

#[derive(clap::Args)]
pub struct Accuse {
    /// Two files from `iacp sign`, or from `iacp name ... -o`, that contradict each other
    #[arg(value_name = "REC", num_args = 2, required = true, action = clap::ArgAction::Set)]
    records: Vec<PathBuf>,
    /// The accuser's private key, which signs the date
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    #[command(flatten)]
    connection: Connection,
}

impl Accuse {
    pub fn run(self, output: Output) -> Result<(), Failure> {
        let (accuser, [one, other]) = (load_key(&self.key)?, [&self.records[0], &self.records[1]]);
        let offence = match (Deed::load(one), Deed::load(other)) {
            (Ok(Deed::Grant(one)), Ok(Deed::Grant(other))) => Offence::of_grants(one, other),
            (Ok(_), Ok(_)) => Err(NoOffence::Subjects),
            _ => {
                let load = |path| Record::load(path).map_err(Failure::usage);
                Offence::new(load(one)?, load(other)?)
            }
        };
        let offence = offence.map_err(Failure::failed)?;
        file(&self.connection, offence.eid(), output, |client| client.accuse(offence, &accuser))
    }
}

fn file(
    connection: &Connection,
    eid: Eid,
    output: Output,
    act: impl FnOnce(&mut Client) -> Result<Filed, Error>,
) -> Result<(), Failure> {
    let mut client = connection.connect(None).map_err(|error| failure(eid, error))?;
    let (fields, text) = describe(eid, act(&mut client).map_err(|error| failure(eid, error))?);
    output.print(&fields, text);
    Ok(client.settle(REPAIR_PATIENCE)?)
}

/// What `revoke --json` prints.
pub fn filed_json(eid: Eid, result: Result<Filed, Error>) -> Value {
    result.map_or_else(|error| failure(eid, error).into_json(), |filed| describe(eid, filed).0)
}

fn failure(eid: Eid, error: Error) -> Failure {
    Failure::from(error).with(json!({ "eid": eid }))
}

/// For scripts, and for people.
fn describe(eid: Eid, Filed { entry, is_new, replicas, needed }: Filed) -> (Value, String) {
    let (verb, details) = match &entry.evidence {
        Evidence::Revocation(it) => {
            ("revoked", json!({ "reason": it.cause(), "successor": it.successor() }))
        }
        Evidence::Offence(it) => ("accused", json!({ "generation": it.generation() })),
        Evidence::Reversal(_) | Evidence::Slash(_) => ("unrevoked", json!({})),
    };
    let date = timestamp(entry.date_ms().unwrap_or(0)).to_string();
    let votes = entry.certificate.map_or(0, |certificate| certificate.votes.len());
    let mut fields = json!({ "eid": eid, "date": date, "new": is_new, "votes": votes, "replicas": replicas, "needed": needed });
    let mut rows = vec![row![verb, eid]];
    for (name, value) in details.as_object().into_iter().flatten() {
        fields[name] = value.clone();
        match value {
            Value::Null => {}
            Value::String(text) => rows.push(row![name, text]),
            other => rows.push(row![name, other]),
        }
    }
    let earlier = if is_new { "" } else { "; it was on the ledger already" };
    rows.push(row!["certified", format!("{date}, by {votes} votes{earlier}")]);
    rows.push(replicas_row(replicas, needed));
    (fields, table(rows))
}
