//! The questions that are put to an Ethereum JSON-RPC endpoint.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use iacp_proto::Now;
use iacp_proto::lagrix::Registry;
use iacp_rpc::{CaFileError, Cause, Client, Options, Url};
use serde_json::{Value, json};

use crate::{Address, Block, Config, selector};

/// A block comes with the hashes of its transactions.
const MAX_ANSWER_BYTES: usize = 2 << 20;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ChainError {
    #[error(transparent)]
    Rpc(iacp_rpc::Error),
    #[error("{0} is a public host, whose answers anyone on the way could forge: use https")]
    PlainHttp(String),
    #[error("{origin} serves chain {found}, and the registry is on chain {wanted}")]
    WrongChain { origin: String, found: u64, wanted: u64 },
    #[error("{0} is behind: its latest block is {1} s old, which is over max_block_age")]
    Behind(String, u64),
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
    max_block_age: Duration,
    /// The highest block that has been read, and since when.
    highest: Mutex<Option<(u64, Instant)>>,
}

impl Chain {
    pub fn new(config: &Config) -> Result<Self, CaFileError> {
        let options = Options {
            timeout: config.rpc_timeout,
            max_body_bytes: MAX_ANSWER_BYTES,
            ca_file: config.ca_file.clone(),
            may_contact: config.rpc_url.believable_at(),
        };
        Ok(Self {
            client: Client::new(&options)?,
            url: config.rpc_url.clone(),
            registry: config.registry,
            selector: selector(&format!("{}(address)", config.function)),
            block: config.block,
            max_block_age: config.max_block_age,
            highest: Mutex::default(),
        })
    }

    /// The registry's word on one wallet, from the right chain.
    pub fn is_active(&self, wallet: Address) -> Result<bool, ChainError> {
        self.check_id()?;
        self.ask(wallet, self.height()?)
    }

    pub(crate) fn check_id(&self) -> Result<(), ChainError> {
        let id: String = self.client.call(&self.url, "eth_chainId", json!([]))?;
        let (origin, wanted) = (self.url.to_string(), self.registry.chain_id);
        match quantity(&id) {
            Some(found) if found == wanted => Ok(()),
            Some(found) => Err(ChainError::WrongChain { origin, found, wanted }),
            None => Err(ChainError::Nonsense(origin, "eth_chainId", "a number")),
        }
    }

    /// The block to ask about. It is recent and never goes back, so a node that lags, even one of
    /// many behind a URL, gives an error and not an old answer.
    pub(crate) fn height(&self) -> Result<u64, ChainError> {
        let (latest, time_s) = self.header(Block::Latest)?;
        let age_s = (Now::read().unix_ms / 1000).saturating_sub(time_s);
        if age_s > self.max_block_age.as_secs() {
            return Err(ChainError::Behind(self.url.to_string(), age_s));
        }
        let height = match self.block {
            Block::Latest => latest,
            settled => self.header(settled)?.0,
        };
        let mut highest = self.highest.lock().unwrap_or_else(PoisonError::into_inner);
        // A recent block is later than one read that long ago, even on a chain that was reset.
        highest.take_if(|(it, since)| *it < height || since.elapsed() > self.max_block_age);
        Ok(highest.get_or_insert((height, Instant::now())).0)
    }

    /// Its number, and its time in Unix seconds.
    fn header(&self, block: Block) -> Result<(u64, u64), ChainError> {
        const METHOD: &str = "eth_getBlockByNumber";
        let header: Value = self.client.call(&self.url, METHOD, json!([block, false]))?;
        let field = |name| quantity(header.get::<&str>(name)?.as_str()?);
        (field("number").zip(field("timestamp")))
            .ok_or_else(|| ChainError::Nonsense(self.url.to_string(), METHOD, "a block"))
    }

    /// Only an exact `false` is a no. Anything odd is an error, and so evicts nobody.
    pub(crate) fn ask(&self, wallet: Address, height: u64) -> Result<bool, ChainError> {
        let to = format!("0x{}", hex::encode(self.registry.contract));
        let call = json!({ "to": to, "data": format!("0x{}{}", self.selector, wallet.word()) });
        let params = json!([call, format!("{height:#x}")]);
        let word: String = self.client.call(&self.url, "eth_call", params)?;
        match word.strip_prefix("0x").map(|digits| (digits.len(), digits.trim_start_matches('0'))) {
            Some((64, "")) => Ok(false),
            Some((64, "1")) => Ok(true),
            Some((0, _)) => Err(ChainError::NoContract(self.registry)),
            _ => Err(ChainError::Nonsense(self.url.to_string(), "eth_call", "a bool")),
        }
    }
}

fn quantity(text: &str) -> Option<u64> {
    u64::from_str_radix(text.strip_prefix("0x")?, 16).ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mock::MockChain;

    #[test]
    fn the_latest_ethereum_block_may_be_as_old_as_the_config_says() {
        let mock = MockChain::with([]);
        let chain = Chain::new(&Config { max_block_age: Duration::from_secs(90), ..mock.config() })
            .unwrap();
        let second = || Now::read().unix_ms / 1000;
        let height_at = |age_s| {
            mock.state().block_age_s = age_s;
            // Only within one second is the age the same at both ends.
            let attempt = |_| {
                let (began, height) = (second(), chain.height());
                (second() == began).then_some(height)
            };
            (0..100).find_map(attempt).expect("one call ends in the second in which it began")
        };
        assert_eq!(height_at(90), Ok(100));
        assert!(matches!(height_at(91), Err(ChainError::Behind(_, 91))));
    }
}
