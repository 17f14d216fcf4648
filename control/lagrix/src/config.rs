//! The `[admission.evm]` section of a node's config.

use std::path::{Path, PathBuf};
use std::time::Duration;

use iacp_proto::lagrix::Registry;
use iacp_rpc::Url;

#[derive(Clone, Debug, serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// The chain and the contract, as `eip155:CHAIN_ID:0xADDRESS`.
    pub registry: Registry,
    /// The chain's JSON-RPC endpoint: `https`, or `http` to a loopback or private address. Only its
    /// host is ever shown.
    pub rpc_url: Url,
    /// Certificates to trust for `rpc_url`, beside the system's.
    pub ca_file: Option<PathBuf>,
    /// The wallet's signature on this node's key.
    #[serde(default = "credential")]
    pub credential: PathBuf,
    /// The contract's view function from an address to a `bool`.
    #[serde(default = "function")]
    pub function: String,
    /// Or `safe` or `finalized`: slower to admit and to evict, and proof against reorganisations.
    #[serde(default)]
    pub block: Block,
    /// An endpoint whose latest block is older is taken to be behind, and has no say.
    #[serde(default = "max_block_age", with = "humantime_serde")]
    pub max_block_age: Duration,
    /// How long the chain's word on a wallet is taken, be it yes or no.
    #[serde(default = "recheck", with = "humantime_serde")]
    pub recheck: Duration,
    /// Unknown wallets that are put to the chain in a second. Ten seconds' worth may come at once.
    #[serde(default = "unknown_rate")]
    pub unknown_rate: u32,
    /// For one call.
    #[serde(default = "rpc_timeout", with = "humantime_serde")]
    pub rpc_timeout: Duration,
}

/// Whose state is read.
#[derive(Clone, Copy, Debug, Default, serde::Deserialize, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Block {
    #[default]
    Latest,
    Safe,
    Finalized,
}

fn credential() -> PathBuf {
    "credential.pem".into()
}

fn function() -> String {
    "isActiveSuperNode".into()
}

fn max_block_age() -> Duration {
    Duration::from_secs(120)
}

fn recheck() -> Duration {
    Duration::from_secs(60)
}

fn unknown_rate() -> u32 {
    5
}

fn rpc_timeout() -> Duration {
    Duration::from_secs(5)
}

impl Config {
    /// With the defaults for all else.
    pub fn new(registry: Registry, rpc_url: Url) -> Self {
        Self {
            registry,
            rpc_url,
            ca_file: None,
            credential: credential(),
            function: function(),
            block: Block::default(),
            max_block_age: max_block_age(),
            recheck: recheck(),
            unknown_rate: unknown_rate(),
            rpc_timeout: rpc_timeout(),
        }
    }

    /// Makes relative paths start at `base`.
    pub fn settle(&mut self, base: &Path) {
        for path in self.ca_file.iter_mut().chain([&mut self.credential]) {
            *path = base.join(&path);
        }
    }

    /// The error begins with the key.
    pub fn validate(&self) -> Result<(), String> {
        let (moment, hour) = (Duration::from_millis(100), Duration::from_secs(3600));
        let is_letter = |byte: u8| byte.is_ascii_alphanumeric() || b"_$".contains(&byte);
        if self.function.is_empty() || !self.function.bytes().all(is_letter) {
            Err(format!(
                "function must be a bare name such as {}, not {:?}",
                function(),
                self.function
            ))
        } else if !(Duration::from_secs(1)..=hour * 24 * 365).contains(&self.max_block_age) {
            Err("max_block_age must be from 1s to 365days".into())
        } else if !(moment..=hour).contains(&self.recheck) {
            Err("recheck must be from 100ms to 1h".into())
        } else if !(moment..=hour / 60).contains(&self.rpc_timeout) {
            Err("rpc_timeout must be from 100ms to 1m".into())
        } else if !(1..=1000).contains(&self.unknown_rate) {
            Err(format!("unknown_rate must be from 1 to 1000, not {}", self.unknown_rate))
        } else {
            Ok(())
        }
    }
}
