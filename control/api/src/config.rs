//! The `[api]` section of a node's config.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::{ArcSwap, Guard};

/// A source is one IPv4 address or one IPv6 /64.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// Where HTTP is served. Off unless set.
    pub listen: Option<SocketAddr>,
    /// Open connections, streams among them.
    pub connections: usize,
    /// Open connections from one source.
    pub connections_per_source: usize,
    /// Open watches. More get 503.
    pub streams: usize,
    /// Open watches from one source.
    pub streams_per_source: usize,
    /// Resolves a second from one source. A name counts as 8, and a search, a scrape or the OpenAPI
    /// document as 1,000.
    pub read_rate: u32,
    /// Records a second from one source, and as many revocations.
    pub write_rate: u32,
    /// How long a client may stay idle, take over a request's head or body, or leave a reply unread.
    #[serde(with = "humantime_serde")]
    pub client_timeout: Duration,
    /// How long the replicas get to answer.
    #[serde(with = "humantime_serde")]
    pub timeout: Duration,
    /// The strongest work stamp that the node makes for a caller who brings a weaker one. At most 24.
    pub stamp_bits: u8,
    /// The file of the key that submits all records, where the roster lists its publishers.
    /// `listen` must then be on loopback.
    pub publisher_key: Option<PathBuf>,
}

impl Config {
    /// More would keep a housekeeping CPU busy for longer than a caller waits.
    pub const MAX_STAMP_BITS: u8 = 24;
    pub const MAX_CONNECTIONS: usize = 1 << 20;
    /// A change to these takes a restart.
    pub const FIXED_KEYS: [&str; 6] =
        ["listen", "streams", "streams_per_source", "timeout", "stamp_bits", "publisher_key"];
}

/// The config in force. Clones share it.
#[derive(Clone)]
pub struct Settings(Arc<ArcSwap<Config>>);

impl Settings {
    pub fn new(config: Config) -> Self {
        Self(Arc::new(ArcSwap::from_pointee(config)))
    }

    /// Connections that are open stay so, and keep their timeout for heads and responses.
    pub fn set(&self, config: Config) {
        self.0.store(Arc::new(config));
    }

    pub(crate) fn get(&self) -> Guard<Arc<Config>> {
        self.0.load()
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            listen: None,
            connections: 4096,
            connections_per_source: 2048,
            streams: 2048,
            streams_per_source: 1024,
            read_rate: 250_000,
            write_rate: 1000,
            client_timeout: Duration::from_secs(30),
            timeout: Duration::from_secs(3),
            stamp_bits: 0,
            publisher_key: None,
        }
    }
}
