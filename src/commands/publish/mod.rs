//! `iacp publish`, `sign` and `unpublish`.

mod fleet;
mod keep;
mod report;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use iacp_client::{
    Agent, Client, Config, Content, Eid, Error, Form, Identity, Journal, Network, Published,
    Record, expiry_after,
};
use iacp_proto::record::{Policy, stamp};
use serde_json::json;

use self::fleet::Fleet;
pub use self::report::stored_json;
use self::report::{published_fields, write_failure};
use super::connection::{Connection, load_key, span_within};
use crate::output::{Failure, Output, replicas_row, row, table, timestamp};

#[derive(clap::Args)]
struct Whereabouts {
    /// The agent's address
    #[arg(long, value_name = "IP:PORT")]
    locator: Option<SocketAddr>,
    /// A URI at which the agent answers; repeat it for several
    #[arg(long = "endpoint", value_name = "URI")]
    endpoints: Vec<String>,
    /// Names the software that the agent runs: 64 hex digits, such as a SHA-256
    #[arg(long, value_name = "HEX", value_parser = digest)]
    app_digest: Option<[u8; 32]>,
    /// Co-sign as the agent's host, which then loses reputation with the agent's offences
    #[arg(long, value_name = "FILE")]
    host_key: Option<PathBuf>,
    /// How long the record lives, at most 48h
    #[arg(long, value_name = "T", default_value = "48h", value_parser = ttl)]
    ttl: Duration,
}

fn ttl(text: &str) -> Result<Duration, String> {
    span_within(text, Policy::MAX_TTL)
}

fn digest(text: &str) -> Result<[u8; 32], &'static str> {
    let digits = text.trim().trim_start_matches("sha256:");
    digits.parse().map(|Eid(bytes)| bytes).map_err(|_| "a digest is 64 hex digits")
}

impl Whereabouts {
    fn host(&self) -> Result<Option<Identity>, Failure> {
        self.host_key.as_deref().map(load_key).transpose()
    }

    /// Checked before any network is used or any generation spent.
    fn content(&self) -> Result<Content, Failure> {
        if self.locator.is_none() && self.endpoints.is_empty() {
            return Err(Failure::usage(
                "give --locator, --endpoint or both; `iacp unpublish` takes them away",
            ));
        }
        let content = Content {
            locator: self.locator,
            endpoints: self.endpoints.clone(),
            app_digest: self.app_digest,
        };
        content.validate().map_err(Failure::usage)?;
        Ok(content)
    }
}

#[derive(clap::Args)]
struct Submitter {
    /// Submit as this key, where the roster lists its publishers [default: the agent's key]
    #[arg(long, env = "IACP_PUBLISHER_KEY", value_name = "FILE")]
    publisher_key: Option<PathBuf>,
    #[command(flatten)]
    connection: Connection,
}

impl Submitter {
    fn config(&self, agent: Option<&Identity>, host: Option<Identity>) -> Result<Config, Failure> {
        let publisher = self.publisher_key.as_deref().map(load_key).transpose()?;
        Ok(Config { host, ..self.connection.config(publisher.or(agent.cloned())) })
    }
}

fn submit(
    config: Config,
    eid: Eid,
    output: Output,
    act: impl FnOnce(&mut Client) -> Result<Published, Error>,
) -> Result<(), Failure> {
    let result = Client::connect(config).and_then(|mut client| act(&mut client));
    let published = result.map_err(|error| write_failure(eid, error))?;
    let Published { record, replicas, needed } = &published;
    let verb = if record.is_reachable() { "published" } else { "unpublished" };
    output.print(
        &published_fields(&published),
        table([
            row![verb, eid],
            row!["generation", record.generation()],
            replicas_row(*replicas, *needed),
            row!["expires", timestamp(record.expires_ms())],
        ]),
    );
    Ok(())
}

#[derive(clap::Args)]
pub struct Publish {
    /// The agent's private key
    #[arg(long, value_name = "FILE", required_unless_present_any = ["record", "manifest"])]
    key: Option<PathBuf>,
    /// Submit a record from `iacp sign` instead
    #[arg(long, value_name = "REC", conflicts_with_all = ["key", "locator", "endpoints", "ttl", "keep", "app_digest", "host_key"])]
    record: Option<PathBuf>,
    /// Publish a fleet instead: JSON Lines of key (a path, from the manifest's folder), locator and
    /// endpoints, at most 16 KiB each
    #[arg(long, value_name = "FILE", conflicts_with_all = ["key", "record", "locator", "endpoints", "app_digest"])]
    manifest: Option<PathBuf>,
    /// Stay, refresh at half the TTL and restore what the replicas lose, until SIGINT or SIGTERM
    #[arg(long)]
    keep: bool,
    #[command(flatten)]
    whereabouts: Whereabouts,
    #[command(flatten)]
    submitter: Submitter,
}

impl Publish {
    pub fn run(self, output: Output) -> Result<(), Failure> {
        if let Some(path) = &self.record {
            let record = Record::load(path).map_err(Failure::usage)?;
            return submit(self.submitter.config(None, None)?, record.eid(), output, |client| {
                client.store(record)
            });
        }
        let (ttl, host) = (self.whereabouts.ttl, self.whereabouts.host()?);
        if let Some(path) = &self.manifest {
            let (config, fleet) = (self.submitter.config(None, host)?, Fleet::open(path, output)?);
            return if self.keep {
                keep::fleet(config, ttl, fleet, output)
            } else {
                fleet.publish(config, ttl)
            };
        }
        let (identity, content) =
            (load_key(&self.key.unwrap_or_default())?, self.whereabouts.content()?);
        let config = self.submitter.config(Some(&identity), host)?;
        if self.keep {
            return keep::one(config, ttl, Agent { identity, content }, output);
        }
        submit(config, identity.eid(), output, |client| client.publish(&identity, &content, ttl))
    }
}

#[derive(clap::Args)]
pub struct Unpublish {
    /// The agent's private key
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    #[command(flatten)]
    submitter: Submitter,
}

impl Unpublish {
    pub fn run(self, output: Output) -> Result<(), Failure> {
        let agent = load_key(&self.key)?;
        submit(self.submitter.config(Some(&agent), None)?, agent.eid(), output, |client| {
            client.unpublish(&agent)
        })
    }
}

#[derive(clap::Args)]
pub struct Sign {
    /// The agent's private key
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    #[command(flatten)]
    whereabouts: Whereabouts,
    /// Sign this generation as given, instead of a new one
    #[arg(long, value_name = "N")]
    generation: Option<u64>,
    /// Where to write the record
    #[arg(short, long, value_name = "REC")]
    output: PathBuf,
    /// The network in which the record will be valid
    #[arg(long, env = "IACP_NETWORK", value_name = "NAME", default_value = "default")]
    network: Network,
}

impl Sign {
    pub fn run(self, output: Output) -> Result<(), Failure> {
        let (agent, content) = (load_key(&self.key)?, self.whereabouts.content()?);
        let generation = generation(self.generation)?;
        let record = Record::sign_as(
            Form::of(&content),
            self.whereabouts.host()?.as_ref(),
            &self.network,
            &agent,
            generation,
            expiry_after(self.whereabouts.ttl)?,
            &content,
        );
        let record = record.map_err(Failure::usage)?.stamped(&self.network, stamp::DEFAULT_BITS);
        record.save(&self.output).map_err(Failure::failed)?;
        let (eid, expires) = (agent.eid(), timestamp(record.expires_ms()).to_string());
        output.print(
            &json!({ "eid": eid, "generation": generation, "expires": expires }),
            table([
                row!["signed", eid],
                row!["generation", generation],
                row!["expires", expires],
                row!["file", self.output.display()],
            ]),
        );
        Ok(())
    }
}

/// For signing without a network: a new generation, or the one that the user insists on.
pub fn generation(chosen: Option<u64>) -> Result<u64, Error> {
    let journal = Journal::new(Config::default().state_dir.as_deref())?;
    let Some(generation) = chosen else { return journal.next(0) };
    eprintln!(
        "warning: signing generation {generation} as given; two different messages for one generation are an offence"
    );
    journal.note(generation).map(|()| generation)
}
