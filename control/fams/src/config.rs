//! The `[federation]` section.

mod values;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::values::{Address, GatewayId, Pattern, Pem};
use crate::session::MIN_HOLD_TIME;

pub(crate) const MAX_PEERS: usize = 256;
/// In seconds. An operator may only tighten it (7.4).
pub(crate) const MAX_CLOCK_SKEW: u64 = 300;
const MAX_ORIGINS: usize = 1024;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// A lowercase DNS name or a URI.
    pub gateway_id: GatewayId,
    /// A TCP address. Without it the gateway only dials.
    pub listen: Option<SocketAddr>,
    /// Required: the gateway's certificate, with any intermediates after it.
    pub certificate: Option<Pem>,
    /// Required: the file of that certificate's key.
    pub key: Option<PathBuf>,
    /// The authorities that vouch for peers that are not pinned.
    pub ca: Option<Pem>,
    /// Names under these are [redacted](federation.md#redaction).
    pub internal_domains: Vec<String>,
    /// The hold time that it proposes; at least 30 s.
    #[serde(with = "humantime_serde")]
    pub hold_time: Duration,
    /// The wait between dials doubles from a second up to this.
    #[serde(with = "humantime_serde")]
    pub connect_retry: Duration,
    /// The further wait after a NOTIFICATION.
    #[serde(with = "humantime_serde")]
    pub backoff: Duration,
    /// The same after receiving one with code 1, 2 or 6.
    #[serde(with = "humantime_serde")]
    pub error_backoff: Duration,
    /// From a dial or an accept to the peer's OPEN.
    #[serde(with = "humantime_serde")]
    pub handshake_timeout: Duration,
    /// How long after a start a full sync may wait for followed agents and relayed records.
    #[serde(with = "humantime_serde")]
    pub restart_grace: Duration,
    /// How long a clean stop waits for its withdrawals to leave.
    #[serde(with = "humantime_serde")]
    pub shutdown_timeout: Duration,
    /// How soon a new agent with an EID is [watched](watching.md).
    #[serde(with = "humantime_serde")]
    pub follow_interval: Duration,
    /// Of its own records, which it refreshes within half of that. At least 5 s.
    #[serde(with = "humantime_serde")]
    pub ttl: Duration,
    /// No record is kept longer.
    #[serde(with = "humantime_serde")]
    pub max_ttl: Duration,
    /// How far ahead a timestamp may be; 5 s to 5 minutes.
    #[serde(with = "humantime_serde")]
    pub clock_skew: Duration,
    /// Messages a second from each peer, with a burst of ten seconds. It sends UPDATEs at half of
    /// this at most, so raise it on both sides above a fifth of `message_rate` × `ttl` agents.
    pub message_rate: u32,
    /// Incoming connections a second, with a burst of two seconds. At most 256 are unidentified at
    /// once, 32 from one address.
    pub handshake_rate: u32,
    /// This many end a session.
    pub signature_failures: u32,
    /// Records and tombstones of all origins. When it is reached, new keys are dropped and sessions
    /// stay.
    pub records_limit: usize,
    /// Records of one origin, which may have twice as many keys, tombstones included. It also
    /// limits local agents.
    pub records_per_origin: usize,
    /// The bytes of one origin's records.
    pub bytes_per_origin: usize,
    /// The bytes of one peer's full sync.
    pub staged_bytes: usize,
    /// Up to 256. See [federation.md](federation.md#peers).
    pub peer: Vec<PeerConfig>,
    /// Up to 1,024 gateways whose records may arrive [through others](federation.md#relaying).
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
    /// The peer's name, which its certificate must have: as a DNS or URI name, or without those as
    /// its common name. Wildcards match nothing.
    pub gateway_id: GatewayId,
    /// `HOST:PORT`, or a domain with `_fams._tcp` SRV records. It is resolved at each dial, and up
    /// to 16 addresses are tried. Without it the gateway waits to be dialled.
    pub address: Option<Address>,
    /// Pins the peer to these certificates. They vouch for no other name, and nothing else vouches
    /// for this one.
    pub certificate: Option<Pem>,
    /// Pins it to these authorities in the same way. With neither key, the section's `ca` vouches
    /// for it.
    pub ca: Option<Pem>,
    /// The ids of the local agents that it gets. `*` stands for any text.
    pub export: Vec<Pattern>,
    /// The ids that are taken from it. Without it, all.
    pub import: Option<Vec<Pattern>>,
    /// The origins whose records are passed on to it.
    pub relay: Vec<Pattern>,
}

/// A gateway whose records may arrive through others.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OriginConfig {
    /// The origin's name, which its certificate must have.
    pub gateway_id: GatewayId,
    /// The certificates whose keys sign its records.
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

    /// The keys that a running gateway cannot change. The others take effect at a reload.
    pub const FIXED_KEYS: [&str; 8] = [
        "gateway_id",
        "listen",
        "hold_time",
        "restart_grace",
        "follow_interval",
        "ttl",
        "max_ttl",
        "clock_skew",
    ];

    /// Whether the two agree on the [`Config::FIXED_KEYS`].
    pub fn can_reload(&self, other: &Self) -> bool {
        let fixed = |it: &Self| {
            let times = [
                it.hold_time,
                it.restart_grace,
                it.follow_interval,
                it.ttl,
                it.max_ttl,
                it.clock_skew,
            ];
            (it.gateway_id.clone(), it.listen, times)
        };
        fixed(self) == fixed(other)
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
