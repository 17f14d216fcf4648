//! The flags that every client command takes.

use std::path::Path;
use std::time::Duration;

use iacp_client::{Client, Config, Eid, Identity, Network, Via};
use iacp_lagrix::Url;
use iacp_proto::lagrix::Registry;

use crate::output::Failure;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// A node to enter through; repeat it, or separate several with commas [default: 127.0.0.1:4700]
    #[arg(long, env = "IACP_VIA", value_name = "[EID@]HOST:PORT", value_delimiter = ',')]
    pub via: Vec<Via>,
    /// The overlay's name, which all its nodes and clients share
    #[arg(long, env = "IACP_NETWORK", value_name = "NAME", default_value = "default")]
    pub network: Network,
    /// The admin that must have signed the roster [default: the first one met there]
    #[arg(long, env = "IACP_TRUST", value_name = "ADMIN_EID")]
    pub trust: Option<Eid>,
    /// The Lagrix registry whose super-nodes alone may answer [default: take the word of --via]
    #[arg(
        long,
        env = "IACP_REGISTRY",
        value_name = "eip155:CHAIN_ID:0xADDRESS",
        requires = "chain_rpc",
        conflicts_with = "trust"
    )]
    pub registry: Option<Registry>,
    /// The Ethereum JSON-RPC endpoint from which --registry is read
    #[arg(
        long,
        env = "IACP_CHAIN_RPC",
        hide_env_values = true,
        value_name = "URL",
        requires = "registry"
    )]
    pub chain_rpc: Option<Url>,
    /// How long to wait for the nodes at each step
    #[arg(long, value_name = "T", default_value = "3s", value_parser = span)]
    pub timeout: Duration,
}

impl Connection {
    pub fn config(&self, identity: Option<Identity>) -> Config {
        let Self { via, network, trust, timeout, registry, chain_rpc } = self.clone();
        let read = |(registry, url)| super::supernode::read_registry(&network, registry, url);
        let super_nodes = registry.zip(chain_rpc).map(read);
        let config = Config { network, trust, super_nodes, identity, timeout, ..Config::default() };
        if via.is_empty() { config } else { Config { via, ..config } }
    }

    pub fn connect(&self, identity: Option<Identity>) -> Result<Client, iacp_client::Error> {
        Client::connect(self.config(identity))
    }
}

pub fn load_key(path: &Path) -> Result<Identity, Failure> {
    Identity::load(path).map_err(Failure::usage)
}

/// A length of time from one millisecond to a week.
pub fn span(text: &str) -> Result<Duration, String> {
    span_within(text, Duration::from_secs(7 * 24 * 3600))
}

pub fn span_within(text: &str, longest: Duration) -> Result<Duration, String> {
    let span = humantime::parse_duration(text)
        .map_err(|error| format!("{error}; write 500ms, 30s or 48h"))?;
    let (range, hours) = (Duration::from_millis(1)..=longest, longest.as_secs() / 3600);
    range.contains(&span).then_some(span).ok_or_else(|| format!("it must be from 1ms to {hours}h"))
}
