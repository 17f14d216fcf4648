//! `iacp migrate`.

use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use iacp_client::{Content, DEFAULT_TTL, Eid, Via};
use iacp_migrate::{Arrival, Arrived, Departed, Departure, Error};
use serde_json::json;

use super::connection::{Connection, load_key, span_within};
use crate::output::{Exit, Failure, Output};

#[derive(clap::Subcommand)]
pub enum Migrate {
    /// On the old host: move an agent's sessions and state to a backup, and announce the move
    Send(Box<Send>),
    /// On the backup: wait for one agent to arrive
    Receive(Receive),
}

#[derive(clap::Args)]
pub struct Send {
    /// The agent's key
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    /// The backup's key, and where its `migrate receive` listens
    #[arg(long, value_name = "EID@HOST:PORT")]
    to: Via,
    /// The `sessions.socket` of the node that hosts the agent now
    #[arg(long, value_name = "PATH")]
    socket: PathBuf,
    /// The folder with the agent's state
    #[arg(long, value_name = "DIR")]
    state: PathBuf,
    /// An endpoint at the new place; the old ones are not kept
    #[arg(long = "endpoint", value_name = "URI")]
    endpoints: Vec<String>,
    /// How long the new record lives [default: 48h]
    #[arg(long, value_name = "T", value_parser = |text: &str| span_within(text, DEFAULT_TTL))]
    ttl: Option<Duration>,
    /// The agent's Instance Authentication Token, as 64 hex digits [default: a new one]
    #[arg(long, value_name = "HEX", value_parser = |text: &str| <[u8; 32] as hex::FromHex>::from_hex(text))]
    iat: Option<[u8; 32]>,
    /// Submit the record as this key, where the roster lists its publishers
    #[arg(long, env = "IACP_PUBLISHER_KEY", value_name = "FILE")]
    publisher_key: Option<PathBuf>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Args)]
pub struct Receive {
    /// The backup's own key, which the sender pins
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    /// The only agent to accept
    #[arg(long, value_name = "EID")]
    agent: Eid,
    /// The TCP address to wait at
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:4795")]
    listen: SocketAddr,
    /// The `sessions.socket` of the node that is to host the agent
    #[arg(long, value_name = "PATH")]
    socket: PathBuf,
    /// Where callers reach that node
    #[arg(long, value_name = "IP:PORT")]
    locator: SocketAddr,
    /// A new folder for the agent's state
    #[arg(long, value_name = "DIR")]
    state: PathBuf,
    /// Refuse a state that inflates to more
    #[arg(long, value_name = "N", default_value_t = 1 << 30)]
    max_bytes: u64,
}

impl Migrate {
    pub fn run(self, output: Output) -> Result<(), Failure> {
        match self {
            Self::Send(send) => send.run(output),
            Self::Receive(receive) => receive.run(output),
        }
    }
}

impl Send {
    fn run(self, output: Output) -> Result<(), Failure> {
        let backup = self
            .to
            .eid
            .ok_or_else(|| Failure::usage("--to must pin the backup's key: write EID@HOST:PORT"))?;
        let (agent, content) =
            (load_key(&self.key)?, Content { endpoints: self.endpoints, ..Content::default() });
        content.validate().map_err(Failure::usage)?;
        let addresses =
            self.to.addresses().with_context(|| format!("--to: {} has no address", self.to))?;
        let mut client =
            self.connection.connect(self.publisher_key.as_deref().map(load_key).transpose()?)?;
        let departure = Departure {
            agent: &agent,
            iat: self.iat.unwrap_or_else(rand::random),
            socket: &self.socket,
            state: &self.state,
            backup,
            backup_addresses: &addresses,
            content,
            ttl: self.ttl.unwrap_or(DEFAULT_TTL),
        };
        let Departed { ticket, sessions, bytes, stream_time, unmarked } =
            iacp_migrate::send(&mut client, departure)?;
        let (eid, locator) =
            (ticket.eid(), ticket.content().locator.context("the ticket has no locator")?);
        let fields = json!({
            "eid": eid, "locator": locator, "generation": ticket.generation(),
            "sessions": sessions, "bytes": bytes, "stream_s": stream_time.as_secs_f64(),
        });
        output.print(
            &fields,
            format!("{eid} has moved to {locator}, with {sessions} sessions and {bytes} bytes"),
        );
        if let Some(error) = unmarked {
            eprintln!("warning: remove the old folder, which could not be marked: {error}");
        }
        eprintln!("If its key may have leaked, revoke it: a move does not take it from anyone.");
        Ok(())
    }
}

impl Receive {
    fn run(self, output: Output) -> Result<(), Failure> {
        let Self { key, agent, listen, socket, locator, state, max_bytes } = self;
        let backup = load_key(&key)?;
        Content::at(locator).validate().map_err(Failure::usage)?;
        let listener =
            TcpListener::bind(listen).with_context(|| format!("cannot listen on {listen}"))?;
        let address = listener.local_addr().context("cannot listen")?;
        let Arrived { heading, sessions, bytes } = iacp_migrate::receive(
            &listener,
            &Arrival { backup: &backup, agent, socket: &socket, locator, state: &state, max_bytes },
            || eprintln!("ready: send --to {}@{address}", backup.eid()),
            |from, error| eprintln!("the attempt from {from} has failed: {error}"),
        )?;
        let fields = json!({
            "eid": agent, "iat": hex::encode(heading.iat), "sequence": heading.sequence,
            "timestamp": heading.timestamp, "sessions": sessions, "bytes": bytes,
        });
        output.print(
            &fields,
            format!(
                "{agent} has arrived in {}, with {sessions} sessions; start its gateway",
                state.display()
            ),
        );
        Ok(())
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Directory(error) => (*error).into(),
            Error::Connection(_) | Error::Unpublished(..) => Self::new(Exit::Unavailable, error),
            _ => Self::failed(error),
        }
    }
}
