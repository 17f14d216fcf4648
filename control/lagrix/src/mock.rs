//! A scripted chain on loopback, for tests.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard};

use iacp_proto::Now;
use iacp_proto::lagrix::Registry;
use iacp_rpc::mock::{Response, Server};
use serde_json::{Value, json};

use crate::{Address, Config, Wallet, selector};

pub const REGISTRY: Registry = Registry { chain_id: 42161, contract: [0xAB; 20] };

/// The wallet whose secret is the number `n`, from 1.
pub fn wallet(n: u32) -> Wallet {
    let mut secret = [0; 32];
    secret[28..].copy_from_slice(&n.to_be_bytes());
    Wallet::from_secret(&secret).expect("a small number is a key")
}

#[derive(Default)]
pub struct State {
    pub chain_id: u64,
    pub active: HashSet<Address>,
    /// The latest block.
    pub height: u64,
    pub block_age_s: u64,
    /// Every request gets status 503.
    pub is_down: bool,
    /// What every `eth_call` gives instead of the truth.
    pub result: Option<Result<Value, (i64, String)>>,
    pub requests: usize,
    /// The wallet of each `eth_call`.
    pub asked: Vec<Address>,
}

pub struct MockChain {
    server: Server,
    state: Arc<Mutex<State>>,
}

impl MockChain {
    /// It serves [`REGISTRY`], where the wallets with these numbers are active.
    pub fn with(active: impl IntoIterator<Item = u32>) -> Self {
        let active = active.into_iter().map(|n| wallet(n).address()).collect();
        let state = State { chain_id: REGISTRY.chain_id, active, height: 100, ..State::default() };
        let state = Arc::new(Mutex::new(state));
        let shared = state.clone();
        let server = Server::http(move |request| {
            let mut state = shared.lock().expect("no test has failed");
            state.requests += 1;
            if state.is_down {
                return Response::new(503, "");
            }
            request.json_rpc(|method, params| state.answer(method, params))
        });
        Self { server, state }
    }

    pub fn config(&self) -> Config {
        Config::new(REGISTRY, self.server.url("/v2/secret-api-key"))
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no test has failed")
    }
}

impl State {
    fn answer(&mut self, method: &str, params: &Value) -> Result<Value, (i64, String)> {
        if method == "eth_chainId" {
            return Ok(json!(format!("{:#x}", self.chain_id)));
        }
        if method == "eth_getBlockByNumber" {
            let time = Now::read().unix_ms / 1000 - self.block_age_s;
            let (number, timestamp) = (format!("{:#x}", self.height), format!("{time:#x}"));
            return Ok(json!({ "number": number, "timestamp": timestamp }));
        }
        let digits = params[1].as_str().and_then(|block| block.strip_prefix("0x"));
        if digits.and_then(|it| u64::from_str_radix(it, 16).ok()) > Some(self.height) {
            return Err((-32000, "header not found".to_owned()));
        }
        if params[0]["to"] != format!("0x{}", hex::encode(REGISTRY.contract)) {
            return Ok(json!("0x"));
        }
        let head = format!("0x{}{:024}", selector("isActiveSuperNode(address)"), 0);
        let argument = params[0]["data"].as_str().and_then(|data| data.strip_prefix(&head));
        let wallet = argument.and_then(|digits| hex::FromHex::from_hex(digits).ok()).map(Address);
        // Many contracts guard against the zero address.
        let wallet = wallet.filter(|wallet| *wallet != Address::default());
        let wallet = wallet.ok_or((3, "execution reverted".to_owned()))?;
        self.asked.push(wallet);
        let truth = json!(format!("0x{:064x}", u8::from(self.active.contains(&wallet))));
        self.result.clone().unwrap_or(Ok(truth))
    }
}
