//! The `[federation]` section.

use std::collections::BTreeSet;
use std::fmt;
use std::net::SocketAddr;
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::session::MIN_HOLD_TIME;

pub(crate) const MAX_PEERS: usize = 256;
/// In seconds. An operator may only tighten it (7.4).
pub(crate) const MAX_CLOCK_SKEW: u64 = 300;
const MAX_ORIGINS: usize = 1024;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub gateway_id: GatewayId,
    /// Without it the gateway only dials.
    pub listen: Option<SocketAddr>,
    pub certificate: Option<Pem>,
    pub key: Option<PathBuf>,
    /// Vouches for the peers that have no trust of their own.
    pub ca: Option<Pem>,
    pub internal_domains: Vec<String>,
    #[serde(with = "humantime_serde")]
    pub hold_time: Duration,
    #[serde(with = "humantime_serde")]
    pub connect_retry: Duration,
    #[serde(with = "humantime_serde")]
    pub backoff: Duration,
    #[serde(with = "humantime_serde")]
    pub error_backoff: Duration,
    #[serde(with = "humantime_serde")]
    pub handshake_timeout: Duration,
    #[serde(with = "humantime_serde")]
    pub restart_grace: Duration,
    #[serde(with = "humantime_serde")]
    pub shutdown_timeout: Duration,
    #[serde(with = "humantime_serde")]
    pub follow_interval: Duration,
    #[serde(with = "humantime_serde")]
    pub ttl: Duration,
    #[serde(with = "humantime_serde")]
    pub max_ttl: Duration,
    #[serde(with = "humantime_serde")]
    pub clock_skew: Duration,
    pub message_rate: u32,
    pub handshake_rate: u32,
    pub signature_failures: u32,
    pub records_limit: usize,
    pub records_per_origin: usize,
    pub bytes_per_origin: usize,
    pub staged_bytes: usize,
    pub peer: Vec<PeerConfig>,
    pub origin: Vec<OriginConfig>,
}

impl Default for Config {
    fn default() -> Self {
        let seconds = Duration::from_secs;
        Self {
            gateway_id: GatewayId::default(),
            listen: None,
            certificate: None,
            key: None,
            ca: None,
            internal_domains: Vec::new(),
            hold_time: seconds(300),
            connect_retry: seconds(30),
            backoff: seconds(30),
            error_backoff: seconds(300),
            handshake_timeout: seconds(10),
            restart_grace: seconds(10),
            shutdown_timeout: seconds(5),
            follow_interval: seconds(1),
            ttl: seconds(300),
            max_ttl: seconds(24 * 3600),
            clock_skew: seconds(MAX_CLOCK_SKEW),
            message_rate: 10_000,
            handshake_rate: 100,
            signature_failures: 10,
            records_limit: 4_000_000,
            records_per_origin: 100_000,
            bytes_per_origin: 128 << 20,
            staged_bytes: 128 << 20,
            peer: Vec::new(),
            origin: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PeerConfig {
    pub gateway_id: GatewayId,
    /// Without it the gateway waits to be dialled.
    pub address: Option<Address>,
    /// The only certificates that this peer may show.
    pub certificate: Option<Pem>,
    /// The only authorities that may vouch for this peer.
    pub ca: Option<Pem>,
    /// The ids of the local agents that it gets.
    pub export: Vec<Pattern>,
    /// The ids that are taken from it. All, if unset.
    pub import: Option<Vec<Pattern>>,
    /// The origins whose records are passed on to it.
    pub relay: Vec<Pattern>,
}

/// A gateway whose records may arrive through others.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OriginConfig {
    pub gateway_id: GatewayId,
    pub certificate: Pem,
}

impl Config {
    /// Makes relative paths start at `base`.
    pub fn settle(&mut self, base: &Path) {
        self.key.iter_mut().for_each(|path| *path = base.join(&path));
        let peers = self.peer.iter_mut().flat_map(|peer| [&mut peer.certificate, &mut peer.ca]);
        let origins = self.origin.iter_mut().map(|origin| &mut origin.certificate);
        let own = [&mut self.certificate, &mut self.ca].into_iter();
        for pem in own.chain(peers).flatten().chain(origins) {
            if let Some(path) = pem.path() {
                pem.0 = base.join(path).to_string_lossy().into_owned();
            }
        }
    }

    /// Errors name the key within the section.
    pub fn validate(&self) -> Result<(), String> {
        let (day, most) = (24 * 3600, u32::MAX as usize);
        let durations = [
            ("hold_time", self.hold_time, MIN_HOLD_TIME.into()..=u16::MAX.into()),
            ("connect_retry", self.connect_retry, 0..=day),
            ("backoff", self.backoff, 0..=day),
            ("error_backoff", self.error_backoff, 0..=day),
            ("handshake_timeout", self.handshake_timeout, 1..=300),
            ("restart_grace", self.restart_grace, 0..=300),
            ("shutdown_timeout", self.shutdown_timeout, 0..=300),
            ("follow_interval", self.follow_interval, 0..=day),
            ("max_ttl", self.max_ttl, 5..=365 * day),
            ("ttl", self.ttl, 5..=self.max_ttl.as_secs()),
            ("clock_skew", self.clock_skew, 5..=MAX_CLOCK_SKEW),
        ];
        for (key, value, seconds) in durations {
            let least = Duration::from_secs(*seconds.start()).max(Duration::from_millis(100));
            let longest = Duration::from_secs(*seconds.end());
            if !(least..=longest).contains(&value) {
                return Err(format!("{key} must be from {least:?} to {longest:?}, not {value:?}"));
            }
        }
        let counts = [
            ("message_rate", self.message_rate as usize, 2..=10_000_000),
            ("handshake_rate", self.handshake_rate as usize, 1..=100_000),
            ("signature_failures", self.signature_failures as usize, 1..=most),
            ("records_limit", self.records_limit, 1..=1 << 30),
            ("records_per_origin", self.records_per_origin, 1..=1 << 29),
            ("bytes_per_origin", self.bytes_per_origin, 1024..=most),
            ("staged_bytes", self.staged_bytes, 1024..=most),
            ("peer: their number", self.peer.len(), 0..=MAX_PEERS),
            ("origin: their number", self.origin.len(), 0..=MAX_ORIGINS),
        ];
        for (key, value, range) in counts {
            if !range.contains(&value) {
                let (least, most) = range.into_inner();
                return Err(format!("{key} must be from {least} to {most}, not {value}"));
            }
        }
        self.validate_ids("peer", self.peer.iter().map(|peer| &peer.gateway_id))?;
        self.validate_ids("origin", self.origin.iter().map(|origin| &origin.gateway_id))
    }

    fn validate_ids<'a>(
        &'a self,
        key: &str,
        ids: impl Iterator<Item = &'a GatewayId>,
    ) -> Result<(), String> {
        if self.gateway_id.is_empty() {
            return Err("gateway_id is missing; `iacp federation init` writes the section".into());
        }
        let mut seen = BTreeSet::from([&self.gateway_id]);
        for id in ids {
            if id.is_empty() {
                return Err(format!("{key}: one has no gateway_id"));
            } else if !seen.insert(id) {
                return Err(format!("{key}: {id} is listed twice, or is this gateway"));
            }
        }
        Ok(())
    }
}

/// A lowercase DNS name or a URI (5.1).
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct GatewayId(String);

impl GatewayId {
    pub fn is_uri(&self) -> bool {
        self.contains(':')
    }
}

impl TryFrom<String> for GatewayId {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let is_uri = text.bytes().all(|b| b.is_ascii_graphic()) && url::Url::parse(&text).is_ok();
        if text.len() <= u8::MAX.into() && (is_dns_name(&text) || is_uri) {
            return Ok(Self(text));
        }
        Err(format!("a gateway id is a lowercase DNS name or a URI, up to 255 bytes, not {text:?}"))
    }
}

impl std::str::FromStr for GatewayId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.to_owned().try_into()
    }
}

impl std::ops::Deref for GatewayId {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for GatewayId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self)
    }
}

fn is_dns_name(text: &str) -> bool {
    let is_allowed = |b: u8| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-';
    text.split('.').all(|label| (1..=63).contains(&label.len()) && label.bytes().all(is_allowed))
}

/// Where a peer listens.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Address {
    Socket(SocketAddr),
    /// `HOST:PORT`.
    Host(String),
    /// The domain whose `_fams._tcp` records list the hosts.
    Srv(String),
}

impl std::str::FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lowercase = text.to_ascii_lowercase();
        let is_name = |name: &str| is_dns_name(name.strip_suffix('.').unwrap_or(name));
        match (text.parse::<SocketAddr>(), lowercase.split_once(':')) {
            (Ok(address), _) if address.port() != 0 => Ok(Self::Socket(address)),
            (_, Some((host, port))) if is_name(host) && port.parse::<NonZeroU16>().is_ok() => {
                Ok(Self::Host(lowercase))
            }
            // Digits alone are an IP address that has lost its port.
            (_, None) if is_name(&lowercase) && text.contains(char::is_alphabetic) => {
                Ok(Self::Srv(lowercase.trim_end_matches('.').to_owned()))
            }
            _ => Err(format!("expected HOST:PORT, or a domain with SRV records, not {text:?}")),
        }
    }
}

impl TryFrom<String> for Address {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Address> for String {
    fn from(address: Address) -> Self {
        address.to_string()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Socket(address) => address.fmt(f),
            Self::Host(name) | Self::Srv(name) => f.write_str(name),
        }
    }
}

/// Certificates: a file's path, or the PEM text itself, so that one paste sets up a peer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pem(pub String);

impl Pem {
    pub fn path(&self) -> Option<&Path> {
        (!self.0.contains("-----BEGIN")).then(|| Path::new(&self.0))
    }
}

/// Text in which `*` stands for any run of characters.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pattern(pub String);

impl Pattern {
    pub fn matches(&self, text: &str) -> bool {
        let Some((head, rest)) = self.0.split_once('*') else { return self.0 == text };
        let (middle, tail) = rest.rsplit_once('*').unwrap_or(("", rest));
        let between = text.strip_prefix(head).and_then(|text| text.strip_suffix(tail));
        let find = |text| {
            middle.split('*').try_fold(text, |text, part| Some(str::split_once(text, part)?.1))
        };
        between.and_then(find).is_some()
    }

    pub(crate) fn any(patterns: &[Self], text: &str) -> bool {
        patterns.iter().any(|pattern| pattern.matches(text))
    }
}
