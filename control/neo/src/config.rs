//! The `[meshline]` section of a node's config.

use std::path::{Path, PathBuf};
use std::time::Duration;

use iacp_meshline::Context;
use iacp_proto::routes::MAX_SKEW;
use iacp_rpc::Url;

const DAY: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// `neo:MAGIC:0xREGISTRY`: the Neo network and the registry contract.
    pub context: Context,
    /// A Neo node's JSON-RPC endpoint: `https`, or `http` to a loopback or private address.
    pub rpc_url: Option<Url>,
    /// For a closed network: the descriptor files of the relays that are taken as active.
    #[serde(default)]
    pub descriptors: Vec<PathBuf>,
    /// Certificates to trust beside the system's, for the RPC node and the relays.
    pub ca_file: Option<PathBuf>,
    /// Whether descriptors may be fetched from loopback and private addresses.
    #[serde(default)]
    pub private_relays: bool,
    /// How often the registry, or the files, are read again.
    #[serde(with = "humantime_serde", default = "seconds::<60>")]
    pub refresh: Duration,
    /// How long a relay's last status counts while the registry cannot be read.
    #[serde(with = "humantime_serde", default = "seconds::<3600>")]
    pub grace: Duration,
    /// For one request to the RPC node or a relay.
    #[serde(with = "humantime_serde", default = "seconds::<10>")]
    pub timeout: Duration,
    /// How far ahead `updated_at` may be; 5 minutes at most.
    #[serde(with = "humantime_serde", default = "seconds::<60>")]
    pub clock_skew: Duration,
    /// Registry calls a second about relays that the node has never met; 100 at most.
    #[serde(default = "default_lookup_rate")]
    pub lookup_rate: u32,
}

fn seconds<const COUNT: u64>() -> Duration {
    Duration::from_secs(COUNT)
}

fn default_lookup_rate() -> u32 {
    5
}

impl Config {
    pub fn settle(&mut self, base: &Path) {
        for path in self.descriptors.iter_mut().chain(&mut self.ca_file) {
            *path = base.join(&path);
        }
    }

    /// The complaint starts with its key.
    pub fn validate(&self) -> Result<(), &'static str> {
        let moment = Duration::from_millis(100);
        let rules = [
            (
                self.rpc_url.is_some() == self.descriptors.is_empty(),
                "rpc_url or meshline.descriptors must be set, and not both",
            ),
            (
                !self.rpc_url.as_ref().is_some_and(Url::is_forgeable),
                "rpc_url is a public host, whose answers anyone on the way could forge: use https",
            ),
            ((moment..=DAY).contains(&self.refresh), "refresh must be from 100ms to 24h"),
            (self.grace <= DAY * 30, "grace must be at most 30days"),
            ((moment..=MAX_SKEW).contains(&self.timeout), "timeout must be from 100ms to 5m"),
            (self.clock_skew <= MAX_SKEW, "clock_skew must be at most 5m"),
            ((1..=100).contains(&self.lookup_rate), "lookup_rate must be from 1 to 100"),
        ];
        rules.into_iter().find(|(holds, _)| !holds).map_or(Ok(()), |(_, complaint)| Err(complaint))
    }
}
