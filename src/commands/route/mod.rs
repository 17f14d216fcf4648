//! `iacp route`: Meshline's account routes.

mod files;
mod sign;

use std::path::PathBuf;
use std::time::Duration;

use iacp_client::{Client, Identity, RouteResolution, RouteState, WriteError};
use iacp_meshline::json::Object;
use iacp_meshline::{Account, Contents, Context, Invalid, Route};
use iacp_proto::wire::Reason;
use serde_json::{Value, json};

use self::files::{KeyChoice, in_file, read_document, save_document};
use super::connection::{Connection, load_key};
use crate::output::{Exit, Failure, Output, row, table, timestamp};

/// For stale replicas to be told to repair themselves.
const SETTLE: Duration = Duration::from_millis(250);

#[derive(clap::Subcommand)]
pub enum RouteCommand {
    /// Store a route that its account and its relay have signed
    Publish(Publish),
    /// Ask for an account's route
    Resolve(Resolve),
    /// Sign a new route as its account, or a draft as its relay
    Sign(sign::Sign),
    /// Make or show a P-256 key, with its Neo address and relay id
    Key(sign::ShowKey),
    /// Sign a relay's descriptor
    Describe(sign::Describe),
}

impl RouteCommand {
    pub fn run(self, output: Output) -> Result<(), Failure> {
        match self {
            Self::Publish(publish) => publish.run(output),
            Self::Resolve(resolve) => resolve.run(output),
            Self::Sign(sign) => sign.run(output),
            Self::Key(key) => key.run(output),
            Self::Describe(describe) => describe.run(output),
        }
    }
}

#[derive(clap::Args)]
struct Meshline {
    /// The Meshline network [default: the overlay's]
    #[arg(long, env = "IACP_MESHLINE_CONTEXT", value_name = "neo:MAGIC:0xREGISTRY")]
    context: Option<Context>,
    #[command(flatten)]
    connection: Connection,
}

impl Meshline {
    fn connect(&self, identity: Option<Identity>) -> Result<(Client, Context), Failure> {
        let mut client = self.connection.connect(identity)?;
        let context = self.context.map_or_else(|| client.meshline_context(), Ok)?;
        Ok((client, context))
    }
}

#[derive(clap::Args)]
pub struct Publish {
    /// The route, as JSON
    file: PathBuf,
    /// An active relay's key or wallet, which nodes that read a registry ask for
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    #[command(flatten)]
    choice: KeyChoice,
    /// Submit as this key, where the roster lists its publishers
    #[arg(long, env = "IACP_PUBLISHER_KEY", value_name = "FILE")]
    publisher_key: Option<PathBuf>,
    #[command(flatten)]
    meshline: Meshline,
}

impl Publish {
    fn run(self, output: Output) -> Result<(), Failure> {
        let document = read_document(&self.file)?;
        // The other rules need the context, and that may need the overlay.
        Object::received(&document).map_err(|invalid| in_file(&self.file, invalid))?;
        let relay = self.key.as_deref().map(|path| self.choice.unlock(path)).transpose()?;
        let publisher = self.publisher_key.as_deref().map(load_key).transpose()?;
        let (mut client, context) =
            self.meshline.connect(Some(publisher.unwrap_or_else(Identity::generate)))?;
        let route = Route::parse(&document, &context).map_err(|invalid| match invalid {
            Invalid::Missing("relay_signature") => {
                in_file(&self.file, format!("{invalid}: the relay adds it with `iacp route sign`"))
            }
            _ => in_file(&self.file, invalid),
        })?;
        let pass = relay.and_then(|relay| client.relay_pass(&context, &relay));
        let posted = client.publish_route(&route, pass).map_err(|error| match error {
            iacp_client::Error::Write(WriteError::Refused(refusal))
                if refusal.reason == Reason::NotRelay && pass.is_none() =>
            {
                Failure::failed(format!("{error}; give the relay's key with --key"))
            }
            _ => error.into(),
        })?;
        let (mut fields, text) = describe(route.contents());
        (fields["replicas"], fields["needed"]) = (posted.replicas.into(), posted.needed.into());
        output.print(&fields, format!("{text}on disk at {} replicas", posted.replicas));
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct Resolve {
    #[arg(value_name = "neo:MAGIC:ADDRESS")]
    account: Account,
    /// Save the route, byte for byte as it was published
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    meshline: Meshline,
}

impl Resolve {
    fn run(self, output: Output) -> Result<(), Failure> {
        let ((mut client, context), account) = (self.meshline.connect(None)?, self.account);
        context.require_own(&account).map_err(Failure::usage)?;
        let RouteResolution { state, revision, answered, needed } =
            client.resolve_route(&context, &account)?;
        client.settle(SETTLE)?;
        let mut fields = json!({
            "account": account.to_string(), "context": context.to_string(), "revision": revision,
            "route": null, "confirmed": true, "answered": answered, "needed": needed,
        });
        let revision = revision.unwrap_or_default();
        let (name, exit, problem) = match state {
            RouteState::Usable(route) => {
                if let Some(path) = &self.output {
                    save_document(path, route.document().as_bytes())?;
                }
                (fields["state"], fields["route"]) = ("usable".into(), as_json(&route));
                let (_, text) = describe(route.contents());
                output.print(&fields, format!("{text}confirmed by {answered} replicas"));
                return Ok(());
            }
            RouteState::Absent => ("absent", Exit::Absent, "has no route".to_owned()),
            RouteState::Expired => {
                ("expired", Exit::Absent, format!("has no route: revision {revision} has expired"))
            }
            RouteState::Relay(why) => {
                ("relay-unusable", Exit::Absent, format!("has no usable route: {why}"))
            }
            RouteState::Conflict(rivals) => {
                fields["conflict"] = rivals.iter().map(as_json).collect();
                let problem = format!(
                    "is in conflict: it has signed two routes for revision {revision}, and needs a higher one"
                );
                ("conflict", Exit::Untrusted, problem)
            }
        };
        fields["state"] = name.into();
        Err(Failure::new(exit, format!("{account} {problem}")).with(fields))
    }
}

fn as_json(route: &Route) -> Value {
    serde_json::from_str(route.document()).expect("it has passed a stricter parser")
}

/// For scripts, and for people.
fn describe(Contents { account, terms, .. }: &Contents) -> (Value, String) {
    let fields = json!({
        "account": account.to_string(), "revision": terms.revision,
        "relay_id": terms.relay_id.to_string(), "expires_at": terms.expires_at,
    });
    let text = table([
        row!["account", account],
        row!["relay", terms.relay_id],
        row!["revision", terms.revision],
        row!["expires", timestamp(terms.expires_at.saturating_mul(1000))],
    ]);
    (fields, text)
}
