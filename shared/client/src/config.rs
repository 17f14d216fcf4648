//! How to reach an overlay, and whom to trust there.

use std::fmt;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use iacp_proto::lagrix::SuperNodes;
use iacp_proto::wire::canonical;
use iacp_proto::{Eid, EidError, Identity, Network};

use crate::CacheLimits;

/// A node to enter through: `HOST:PORT`, or `EID@HOST:PORT` to insist on its key.
#[derive(Clone, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(try_from = "String")]
pub struct Via {
    pub eid: Option<Eid>,
    pub host_and_port: String,
}

#[derive(Debug, thiserror::Error)]
pub enum ViaError {
    #[error(transparent)]
    Eid(#[from] EidError),
    #[error(
        "expected HOST:PORT, such as 127.0.0.1:4700, [::1]:4700 or seed.example.net:4700, not {0:?}"
    )]
    Address(String),
}

impl Via {
    /// Asks the system's resolver, which may block.
    pub fn addresses(&self) -> std::io::Result<Vec<SocketAddr>> {
        Ok(self.host_and_port.to_socket_addrs()?.map(canonical).collect())
    }
}

impl FromStr for Via {
    type Err = ViaError;

    fn from_str(text: &str) -> Result<Self, ViaError> {
        let (eid, address) = text
            .trim()
            .split_once('@')
            .map_or((None, text.trim()), |(eid, rest)| (Some(eid), rest));
        let is_name = |host: &str| {
            !host.is_empty()
                && host.bytes().all(|b| b.is_ascii_alphanumeric() || b"._-".contains(&b))
        };
        let is_valid = address.rsplit_once(':').is_some_and(|(host, port)| {
            port.parse::<std::num::NonZeroU16>().is_ok()
                && (is_name(host) || address.parse::<SocketAddr>().is_ok())
        });
        if !is_valid {
            return Err(ViaError::Address(address.to_owned()));
        }
        Ok(Self {
            eid: eid.map(str::parse).transpose()?,
            host_and_port: address.to_ascii_lowercase(),
        })
    }
}

impl TryFrom<String> for Via {
    type Error = ViaError;

    fn try_from(text: String) -> Result<Self, ViaError> {
        text.parse()
    }
}

impl From<SocketAddr> for Via {
    fn from(address: SocketAddr) -> Self {
        Self { eid: None, host_and_port: address.to_string() }
    }
}

impl fmt::Display for Via {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.eid.iter().try_for_each(|eid| write!(f, "{eid}@"))?;
        f.write_str(&self.host_and_port)
    }
}

/// ```
/// use iacp_client::Config;
///
/// # fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let config = Config {
///     network: "staging".parse()?,
///     trust: Some("d75a980182b10ab7d54bfed3c964073a0ee172f3daa62325af021a68f707511a".parse()?),
///     ..Config::via("seed.example.net:4700")?
/// };
/// assert_eq!(config.via[0].host_and_port, "seed.example.net:4700");
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Config {
    /// All are tried at once, and one that answers is enough.
    pub via: Vec<Via>,
    pub network: Network,
    /// The admin that must have signed the roster. Without it, the first one met at an address is
    /// remembered and required from then on, except on loopback.
    pub trust: Option<Eid>,
    /// Under `evm` admission, a registry that this process reads from the chain. Without it, the
    /// client takes the word of the nodes in `via` on who is a super-node.
    pub super_nodes: Option<Arc<SuperNodes>>,
    /// Who this client is to the nodes. Needed only where the roster lists its publishers.
    pub identity: Option<Identity>,
    /// Co-signs all that this client publishes, and so loses reputation with those agents' offences.
    pub host: Option<Identity>,
    /// For connecting, and for each operation.
    pub timeout: Duration,
    /// How often a [`Session`](crate::Session) looks up whether its agent is revoked or slashed.
    pub recheck: Duration,
    /// Operations that the `_all` calls keep in flight.
    pub window: usize,
    /// The most work that the client does for one record, whatever nodes ask. Each bit doubles it.
    pub max_work_bits: u8,
    /// For [`Client::resolve_cached`](crate::Client::resolve_cached).
    pub cache: CacheLimits,
    /// Holds the generation journal, the remembered admins and the saved cache. The default is
    /// `$IACP_STATE_DIR`, else `$XDG_STATE_HOME/iacp`, else `~/.local/state/iacp`.
    pub state_dir: Option<PathBuf>,
}

impl Default for Config {
    fn default() -> Self {
        let variable =
            |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let shared = || {
            variable("XDG_STATE_HOME").or_else(|| Some(std::env::home_dir()?.join(".local/state")))
        };
        Self {
            via: vec![SocketAddr::from(([127, 0, 0, 1], 4700)).into()],
            network: Network::default(),
            trust: None,
            super_nodes: None,
            identity: None,
            host: None,
            timeout: Duration::from_secs(3),
            recheck: Duration::from_secs(60),
            window: 512,
            max_work_bits: 26,
            cache: CacheLimits::default(),
            state_dir: variable("IACP_STATE_DIR").or_else(|| Some(shared()?.join("iacp"))),
        }
    }
}

impl Config {
    /// The defaults, with one node to enter through.
    pub fn via(node: &str) -> Result<Self, ViaError> {
        Ok(Self { via: vec![node.parse()?], ..Self::default() })
    }
}
