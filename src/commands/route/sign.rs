//! The commands of `iacp route` that make keys and signatures.

use std::path::PathBuf;
use std::time::Duration;

use iacp_client::{Client, RouteOrder, RouteSigner};
use iacp_meshline::json::{MAX_INTEGER, Object};
use iacp_meshline::{Account, Context, Draft, RelayId, Terms};
use iacp_neo::{Descriptor, KeyFile};
use iacp_proto::Now;
use iacp_proto::routes::Routes;
use serde_json::json;

use super::files::{KeyChoice, in_file, read_document, save_document};
use super::{Meshline, describe};
use crate::commands::connection::span_within;
use crate::output::{Failure, Output, row, table, timestamp};

fn lifetime_s(text: &str) -> Result<u64, String> {
    let seconds = span_within(text, Duration::from_secs(Terms::MAX_LIFETIME_S))?.as_secs();
    (seconds > 0).then_some(seconds).ok_or_else(|| "it must be 1s at least".into())
}

#[derive(clap::Args)]
pub struct Sign {
    /// For the relay's step: the draft that the account has signed
    #[arg(conflicts_with_all = ["relay_id", "ttl", "revision", "members"])]
    draft: Option<PathBuf>,
    /// The signer's P-256 key in PEM, or NEP-6 wallet
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    #[command(flatten)]
    choice: KeyChoice,
    /// For the account's step: its home relay
    #[arg(long, value_name = "0xID", required_unless_present = "draft")]
    relay_id: Option<RelayId>,
    /// How long the route lasts, up to 3650d
    #[arg(long, value_name = "T", default_value = "180d", value_parser = lifetime_s)]
    ttl: u64,
    /// It must be above every known one [default: that, and at least the Unix time in ms]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(..=MAX_INTEGER))]
    revision: Option<u64>,
    /// A JSON object of further members to sign
    #[arg(long, value_name = "FILE")]
    members: Option<PathBuf>,
    /// Do not ask the overlay for the highest revision; go by what was signed here
    #[arg(long, requires = "context")]
    offline: bool,
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    meshline: Meshline,
}

impl Sign {
    pub fn run(self, output: Output) -> Result<(), Failure> {
        let key = self.choice.unlock(&self.key)?;
        let input = self.draft.as_ref().or(self.members.as_ref());
        let input = input.map(|path| read_document(path).map(|it| (path, it))).transpose()?;
        let (mut client, context) = self.connect()?;
        let mut seen = |account: &Account| match &mut client {
            Some(client) => client.read_routes(&context, account).map(|reading| reading.routes),
            None => Ok(Routes::default()),
        };
        let config = self.meshline.connection.config(None);
        let (key, state_dir) = (&key, config.state_dir.as_deref());
        let (contents, document, next) = if let Some(relay_id) = self.relay_id {
            let members = input.as_ref().map_or(Ok(Object::default()), |(path, bytes)| {
                Object::received(bytes).map_err(|invalid| in_file(path, invalid))
            })?;
            let order =
                RouteOrder { relay_id, lifetime_s: self.ttl, revision: self.revision, members };
            let seen = &seen(&key.public().account(&context))?;
            let draft = RouteSigner { key, state_dir, seen }.draft(&context, order)?;
            (draft.contents().clone(), draft.document().to_vec(), "the relay's `iacp route sign`")
        } else {
            let (path, bytes) = input.expect("without a relay id, a draft is required");
            let draft = Draft::parse(&bytes, &context).map_err(|invalid| in_file(path, invalid))?;
            let seen = &seen(&draft.contents().account)?;
            let route = RouteSigner { key, state_dir, seen }.countersign(&draft)?;
            (route.contents().clone(), route.document().into(), "`iacp route publish`")
        };
        save_document(&self.output, &document)?;
        let (fields, text) = describe(&contents);
        output.print(&fields, format!("{text}{} is ready for {next}", self.output.display()));
        Ok(())
    }

    fn connect(&self) -> Result<(Option<Client>, Context), Failure> {
        if let Some(context) = self.meshline.context.filter(|_| self.offline) {
            return Ok((None, context));
        }
        let (client, context) = self.meshline.connect(None).map_err(|mut failure| {
            failure.cause += "; --offline with --context signs without the overlay";
            failure
        })?;
        Ok((Some(client), context))
    }
}

#[derive(clap::Args)]
pub struct ShowKey {
    /// A P-256 key in PEM, or a NEP-6 wallet
    file: PathBuf,
    /// Make the key first. An existing file is never overwritten
    #[arg(long, conflicts_with = "address")]
    new: bool,
    #[command(flatten)]
    choice: KeyChoice,
    /// Also show the key's account on this Meshline network
    #[arg(long, env = "IACP_MESHLINE_CONTEXT", value_name = "neo:MAGIC:0xREGISTRY")]
    context: Option<Context>,
}

impl ShowKey {
    pub fn run(self, output: Output) -> Result<(), Failure> {
        if self.new {
            KeyFile::create(&self.file).map_err(Failure::failed)?;
        }
        let key = self.choice.public_key(&self.file)?;
        let mut rows = vec![
            row!["public_key", key],
            row!["address", key.address()],
            row!["relay_id", key.relay_id()],
        ];
        rows.extend(self.context.map(|context| row!["account", key.account(&context)]));
        let fields = rows.iter().map(|[name, value]| (name.clone(), json!(value)));
        output.print(&serde_json::Map::from_iter(fields), table(rows));
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct Describe {
    /// The relay's P-256 key in PEM, or NEP-6 wallet
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    #[command(flatten)]
    choice: KeyChoice,
    /// Repeat it: at least an https:// URL and a multiaddr /dns/HOST/tcp/PORT/p2p/ID
    #[arg(long, value_name = "URI", required = true)]
    endpoint: Vec<String>,
    /// How long the descriptor lasts
    #[arg(long, value_name = "T", default_value = "365d", value_parser = lifetime_s)]
    ttl: u64,
    /// The Meshline network
    #[arg(long, env = "IACP_MESHLINE_CONTEXT", value_name = "neo:MAGIC:0xREGISTRY")]
    context: Context,
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
}

impl Describe {
    pub fn run(self, output: Output) -> Result<(), Failure> {
        let key = self.choice.unlock(&self.key)?;
        let (relay_id, expires_at) =
            (key.public().relay_id(), Now::read().unix_ms / 1000 + self.ttl);
        let document = Descriptor::sign(&self.context, &key, &self.endpoint, expires_at)
            .map_err(Failure::usage)?;
        save_document(&self.output, &document)?;
        output.print(
            &json!({"relay_id": relay_id.to_string(), "expires_at": expires_at}),
            table([row!["relay", relay_id], row!["expires", timestamp(expires_at * 1000)]]),
        );
        Ok(())
    }
}
