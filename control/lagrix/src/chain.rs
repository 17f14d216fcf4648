//! The two questions that are put to an Ethereum JSON-RPC endpoint.

use iacp_proto::lagrix::Registry;
use iacp_proto::routing::Scope;
use iacp_rpc::{CaFileError, Cause, Client, Options, Url};
use serde_json::json;

use crate::{Address, Block, Config, selector};

const MAX_ANSWER_BYTES: usize = 64 << 10;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ChainError {
    #[error(transparent)]
    Rpc(iacp_rpc::Error),
    #[error("{0} is a public host, whose answers anyone on the way could forge: use https")]
    PlainHttp(String),
    #[error("{origin} serves chain {found}, and the registry is on chain {wanted}")]
    WrongChain { origin: String, found: u64, wanted: u64 },
    #[error("there is no contract at {0}, or the RPC node has not reached its block yet")]
    NoContract(Registry),
    #[error("{0} has answered {1} with something else than {2}")]
    Nonsense(String, &'static str, &'static str),
}

impl ChainError {
    /// Whether the config is at fault, so that waiting is unlikely to help.
    pub fn is_misconfiguration(&self) -> bool {
        matches!(self, Self::PlainHttp(_) | Self::WrongChain { .. } | Self::NoContract(_))
    }
}

impl From<iacp_rpc::Error> for ChainError {
    fn from(error: iacp_rpc::Error) -> Self {
        match error.cause {
            Cause::ForbiddenAddress => Self::PlainHttp(error.origin),
            _ => Self::Rpc(error),
        }
    }
}

pub struct Chain {
    client: Client,
    url: Url,
    registry: Registry,
    selector: String,
    block: Block,
}

impl Chain {
    pub fn new(config: &Config) -> Result<Self, CaFileError> {
        let mut options = Options {
            timeout: config.rpc_timeout,
            max_body_bytes: MAX_ANSWER_BYTES,
            ca_file: config.ca_file.clone(),
            ..Options::default()
        };
        if !config.rpc_url.is_https() {
            options.may_contact = |ip| Scope::of(ip) != Scope::Public;
        }
        Ok(Self {
            client: Client::new(&options)?,
            url: config.rpc_url.clone(),
            registry: config.registry,
            selector: selector(&format!("{}(address)", config.function)),
            block: config.block,
        })
    }

    /// The registry's word on one wallet, from the right chain.
    pub fn is_active(&self, wallet: Address) -> Result<bool, ChainError> {
        self.check_id()?;
        self.ask(wallet)
    }

    pub(crate) fn check_id(&self) -> Result<(), ChainError> {
        let id: String = self.client.call(&self.url, "eth_chainId", json!([]))?;
        let (origin, wanted) = (self.url.to_string(), self.registry.chain_id);
        match id.strip_prefix("0x").and_then(|digits| u64::from_str_radix(digits, 16).ok()) {
            Some(found) if found == wanted => Ok(()),
            Some(found) => Err(ChainError::WrongChain { origin, found, wanted }),
            None => Err(ChainError::Nonsense(origin, "eth_chainId", "a number")),
        }
    }

    /// Only an exact `false` is a no. Anything odd is an error, and so evicts nobody.
    pub(crate) fn ask(&self, wallet: Address) -> Result<bool, ChainError> {
        let to = format!("0x{}", hex::encode(self.registry.contract));
        let call = json!({ "to": to, "data": format!("0x{}{}", self.selector, wallet.word()) });
        let word: String = self.client.call(&self.url, "eth_call", json!([call, self.block]))?;
        match word.strip_prefix("0x").map(|digits| (digits.len(), digits.trim_start_matches('0'))) {
            Some((64, "")) => Ok(false),
            Some((64, "1")) => Ok(true),
            Some((0, _)) => Err(ChainError::NoContract(self.registry)),
            _ => Err(ChainError::Nonsense(self.url.to_string(), "eth_call", "a bool")),
        }
    }
}
