//! The RelayDescriptor: a relay's own statement of its key and addresses.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use iacp_meshline::json::{Json, Object};
use iacp_meshline::{Checker, Context, Invalid, PublicKey, SigningKey};
use iacp_rpc::Url;

use crate::peer_id;

const TYPE: &str = "meshline.relay.descriptor";
const SIGNATURE: &str = "relay_signature";
const MAX_URL_BYTES: usize = 512;
const MAX_CAPABILITIES: usize = 64;
const MAX_CAPABILITY_BYTES: usize = 128;

/// What matters here of a descriptor that obeys every rule, apart from its expiry.
#[derive(Clone, Debug)]
pub struct Descriptor {
    pub key: Arc<Checker>,
    pub expires_at: u64,
}

impl Descriptor {
    /// The signed document, in canonical form.
    pub fn sign(
        context: &Context,
        relay: &SigningKey,
        endpoints: &[String],
        expires_at: u64,
    ) -> Result<Vec<u8>, Invalid> {
        let mut object = Object::default();
        object.set("$type", TYPE.to_owned());
        object.set("relay_id", relay.public().relay_id().to_string());
        object.set("public_key", relay.public().to_string());
        object.set("endpoints", Json::List(endpoints.iter().cloned().map(Json::from).collect()));
        object.set("expires_at", expires_at);
        relay.sign_into(&mut object, SIGNATURE, context)?;
        let document = object.canonical();
        Self::verify(&document, context).map(|_| document)
    }

    pub fn verify(document: &[u8], context: &Context) -> Result<Self, Invalid> {
        let object = Object::received(document)?;
        object.require_type(TYPE)?;
        let key = (PublicKey(object.bytes("public_key")?).checker())
            .ok_or(Invalid::Member("public_key", "a compressed point on P-256"))?;
        if object.text("relay_id")? != key.relay_id().to_string() {
            return Err(Invalid::Member("relay_id", "the one that `public_key` derives"));
        }
        let endpoints = strings(&object, "endpoints")?.ok_or(Invalid::Missing("endpoints"))?;
        check_endpoints(&endpoints).map_err(|rule| Invalid::Member("endpoints", rule))?;
        let capabilities = strings(&object, "capabilities")?.unwrap_or_default();
        if capabilities.len() > MAX_CAPABILITIES
            || capabilities.iter().any(|it| it.len() > MAX_CAPABILITY_BYTES)
        {
            return Err(Invalid::Member("capabilities", "at most 64, of at most 128 bytes each"));
        }
        let expires_at = object.natural("expires_at")?;
        key.accepts(&object.bound(context, &[SIGNATURE])?, &object.bytes(SIGNATURE)?)
            .then(|| Self { key: Arc::new(key), expires_at })
            .ok_or(Invalid::Signature(SIGNATURE))
    }

    pub fn is_current(&self, now_s: u64) -> bool {
        now_s < self.expires_at
    }
}

fn strings<'a>(
    object: &'a Object<'_>,
    name: &'static str,
) -> Result<Option<BTreeSet<&'a str>>, Invalid> {
    let wrong = Invalid::Member(name, "a list of distinct strings, none of them empty");
    let Some(member) = object.get(name) else { return Ok(None) };
    let Json::List(items) = member else { return Err(wrong) };
    let text = |item: &'a Json<'_>| match item {
        Json::Text(text) if !text.is_empty() => Some(&**text),
        _ => None,
    };
    let texts: BTreeSet<_> = items.iter().filter_map(text).collect();
    (texts.len() == items.len()).then_some(Some(texts)).ok_or(wrong)
}

/// Other transports are signed, and mean nothing here.
fn check_endpoints(endpoints: &BTreeSet<&str>) -> Result<(), &'static str> {
    let (mut has_https, mut peers) = (false, BTreeSet::new());
    for endpoint in endpoints {
        let scheme = endpoint.split_once(':').map(|(scheme, _)| scheme.to_ascii_lowercase());
        if let Some(scheme @ ("https" | "wss")) = scheme.as_deref() {
            if !is_endpoint(endpoint, scheme) {
                return Err(
                    "plain URLs of at most 512 bytes, with no user, query, fragment, backslash or space",
                );
            }
            has_https |= scheme == "https";
        } else if endpoint.starts_with('/') && endpoint.split('/').any(|part| part == "tcp") {
            peers.insert(peer_at(endpoint).ok_or("multiaddrs like /dns/HOST/tcp/PORT/p2p/ID")?);
        }
    }
    match (has_https, peers.len()) {
        (true, 1) => Ok(()),
        (_, 2..) => Err("multiaddrs of one Peer ID"),
        _ => Err("at least an https:// URL and a multiaddr like /dns/HOST/tcp/PORT/p2p/ID"),
    }
}

/// The rule for a URL in the registry or in a descriptor.
pub(crate) fn is_endpoint(text: &str, scheme: &str) -> bool {
    let is_forbidden = |c: char| c.is_whitespace() || c.is_control() || "?#\\".contains(c);
    text.strip_prefix(scheme).and_then(|rest| rest.strip_prefix("://")).is_some_and(|rest| {
        let authority = rest.split('/').next().unwrap_or_default();
        text.len() <= MAX_URL_BYTES
            && !text.contains(is_forbidden)
            && !authority.contains('@')
            && format!("https://{rest}").parse::<Url>().is_ok()
    })
}

fn peer_at(multiaddr: &str) -> Option<Vec<u8>> {
    let parts = Vec::from_iter(multiaddr.split('/').skip(1));
    let [family, host, "tcp", port, .., "p2p", peer] = parts[..] else { return None };
    let is_host = match family {
        "ip4" => host.parse::<Ipv4Addr>().is_ok(),
        "ip6" => host.parse::<Ipv6Addr>().is_ok(),
        "dns" | "dns4" | "dns6" => !host.contains(char::is_whitespace),
        _ => false,
    };
    let is_port = !port.starts_with('+') && port.parse::<u16>().is_ok_and(|port| port > 0);
    (is_host && is_port && !parts.contains(&"")).then(|| peer_id::multihash(peer))?
}
