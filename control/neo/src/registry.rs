//! Reads the MeshlineRegistry contract through a Neo node's JSON-RPC.

use data_encoding::BASE64;
use iacp_meshline::{Context, RelayId, ScriptHash};
use iacp_rpc::{Client, Url};
use serde_json::{Value, json};

use crate::descriptor::is_endpoint;

/// Each has paid for its entry, so there are few.
pub(crate) const MAX_RELAYS: usize = 16_384;
const PAGE: usize = 100;
/// Neo makes a block every few seconds, with transactions or without.
const MAX_BLOCK_AGE_S: u64 = 300;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub relay: RelayId,
    /// `None` if the endpoint breaks the rules, which the contract checks only in part.
    pub descriptor_url: Option<Url>,
    pub is_active: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RegistryError {
    #[error(transparent)]
    Rpc(#[from] iacp_rpc::Error),
    #[error("the RPC node is on Neo network {found}, and the context on {wanted}")]
    OtherNetwork { found: u64, wanted: u32 },
    #[error("the RPC node is behind: its latest block is {0} s old")]
    Behind(u64),
    #[error("the call to the registry contract did not halt; is it deployed there?")]
    Fault,
    #[error("the RPC node does not give the whole list of relays")]
    Truncated,
    #[error("the RPC node's answer is not {0}")]
    Shape(&'static str),
}

pub struct Registry {
    client: Client,
    url: Url,
    context: Context,
}

impl Registry {
    pub fn new(client: Client, url: Url, context: Context) -> Self {
        Self { client, url, context }
    }

    fn call(&self, method: &str, params: Value) -> Result<Value, RegistryError> {
        Ok(self.client.call(&self.url, method, params)?)
    }

    /// No other answer of the node counts until this has passed.
    pub fn check_network(&self) -> Result<(), RegistryError> {
        let found = self.call("getversion", json!([]))?["protocol"]["network"].as_u64();
        let (found, wanted) = (found.ok_or(RegistryError::Shape("a version"))?, self.context.magic);
        (found == u64::from(wanted))
            .then_some(())
            .ok_or(RegistryError::OtherNetwork { found, wanted })
    }

    /// A node that is syncing or stuck would tell of the past. Meshline does not require these two
    /// methods, so one that does not serve them passes.
    pub fn check_progress(&self, now_ms: u64) -> Result<(), RegistryError> {
        let latest_ms = || {
            let index = self.call("getblockcount", json!([])).ok()?.as_u64()?.checked_sub(1)?;
            self.call("getblockheader", json!([index, true])).ok()?["time"].as_u64()
        };
        let age_s = latest_ms().map_or(0, |time| now_ms.saturating_sub(time) / 1000);
        (age_s <= MAX_BLOCK_AGE_S).then_some(()).ok_or(RegistryError::Behind(age_s))
    }

    /// The one item that `method` leaves, and the session if the node has opened one.
    fn invoke(&self, method: &str, arguments: Value) -> Result<(Value, Value), RegistryError> {
        let contract = self.context.registry.to_string();
        let result = self.call("invokefunction", json!([contract, method, arguments]))?;
        if result["state"] != "HALT" {
            return Err(RegistryError::Fault);
        }
        match result["stack"].as_array().map(Vec::as_slice) {
            Some([item]) => Ok((item.clone(), result["session"].clone())),
            _ => Err(RegistryError::Shape("one stack item")),
        }
    }

    /// `None` if it is not registered.
    pub fn relay(&self, relay: RelayId) -> Result<Option<Entry>, RegistryError> {
        let argument = json!({"type": "Hash160", "value": relay.to_string()});
        let (item, _) = self.invoke("getRelay", json!([argument]))?;
        if item["type"] == "Any" && item["value"].is_null() {
            return Ok(None);
        }
        let entry = Entry::from_stack_item(&item).filter(|entry| entry.relay == relay);
        entry.map(Some).ok_or(RegistryError::Shape("the entry of that relay"))
    }

    /// With any status, in no order.
    pub fn relays(&self) -> Result<Vec<Entry>, RegistryError> {
        let (iterator, session) = self.invoke("listRelays", json!([]))?;
        if iterator["type"] != "InteropInterface" {
            return Err(RegistryError::Shape("an iterator"));
        }
        if session.is_string() {
            let entries = self.traverse(&session, &iterator["id"]);
            // The node drops a session by itself in the end.
            _ = self.call("terminatesession", json!([session]));
            return entries;
        }
        if iterator["truncated"] != false {
            return Err(RegistryError::Truncated);
        }
        entries(&iterator["iterator"])
    }

    fn traverse(&self, session: &Value, iterator: &Value) -> Result<Vec<Entry>, RegistryError> {
        let mut all = Vec::new();
        for _ in 0..=MAX_RELAYS.div_ceil(PAGE) {
            match entries(&self.call("traverseiterator", json!([session, iterator, PAGE]))?)? {
                page if page.is_empty() => return Ok(all),
                page if page.len() > PAGE => return Err(RegistryError::Shape("one page")),
                page => all.extend(page),
            }
        }
        Err(RegistryError::Truncated)
    }
}

fn entries(items: &Value) -> Result<Vec<Entry>, RegistryError> {
    let entries =
        items.as_array().and_then(|items| items.iter().map(Entry::from_stack_item).collect());
    entries.ok_or(RegistryError::Shape("a list of entries"))
}

impl Entry {
    /// From the item that the contract gives for a relay.
    pub fn from_stack_item(item: &Value) -> Option<Self> {
        let value_of = |item: &Value, types: &[&str]| {
            types.contains(&item["type"].as_str()?).then(|| item["value"].clone())
        };
        let bytes = |item| {
            BASE64.decode(value_of(item, &["ByteString", "Buffer"])?.as_str()?.as_bytes()).ok()
        };
        let fields = value_of(item, &["Array", "Struct"])?;
        let [relay, endpoint, status, updated_at] = &fields.as_array()?[..] else { return None };
        value_of(updated_at, &["Integer"])?.as_str()?.parse::<u64>().ok()?;
        let endpoint =
            String::from_utf8(bytes(endpoint)?).ok().filter(|it| is_endpoint(it, "https"));
        let url =
            |base: String| format!("{}/relay/descriptor", base.trim_end_matches('/')).parse().ok();
        Some(Self {
            relay: ScriptHash(bytes(relay)?.try_into().ok()?),
            descriptor_url: endpoint.and_then(url),
            is_active: bytes(status)? == b"active",
        })
    }
}
