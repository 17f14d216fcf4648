//! The network name, which keeps overlays apart: in every header, signature and handshake.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use crate::{Eid, Key};

const MAX_NAME_BYTES: usize = 63;

/// The name of an overlay, such as `default` or `staging`.
#[derive(Clone, Debug, serde::Deserialize)]
#[serde(try_from = "String")]
pub struct Network {
    name: Arc<str>,
    tag: [u8; 4],
    primitives: &'static Primitives,
}

/// What handshakes are made of.
#[derive(Debug)]
pub struct Primitives {
    pub resolver: fn() -> snow::resolvers::BoxedCryptoResolver,
    /// [`Eid::exchange_key`], or a function that remembers its results.
    pub exchange_key: fn(&Eid) -> Option<[u8; 32]>,
}

impl PartialEq for Network {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Network {}

#[derive(Debug, thiserror::Error)]
#[error(
    "a network name is 1 to {MAX_NAME_BYTES} ASCII letters, digits, '.', '_' or '-', not {0:?}"
)]
pub struct NetworkError(String);

impl Network {
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The four bytes that stand for this network in a header.
    pub fn tag(&self) -> [u8; 4] {
        self.tag
    }

    /// For a simulator, whose millions of handshakes cannot each pay for X25519.
    #[must_use]
    pub fn with_primitives(self, primitives: &'static Primitives) -> Self {
        Self { primitives, ..self }
    }

    pub(crate) fn primitives(&self) -> &'static Primitives {
        self.primitives
    }

    /// What is signed or hashed for `purpose`: no two purposes or networks share a message.
    pub fn bind(&self, purpose: &str, content: &[u8]) -> Vec<u8> {
        self.bound(purpose, content).concat()
    }

    /// The pieces that [`Network::bind`] joins.
    pub(crate) fn bound<'a>(&'a self, purpose: &'a str, content: &'a [u8]) -> [&'a [u8]; 6] {
        [b"iacp/1 ", purpose.as_bytes(), b"\0", self.name.as_bytes(), b"\0", content]
    }
}

impl Default for Network {
    fn default() -> Self {
        "default".parse().expect("the default name is valid")
    }
}

impl FromStr for Network {
    type Err = NetworkError;

    fn from_str(name: &str) -> Result<Self, NetworkError> {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) || !name.bytes().all(allowed) {
            return Err(NetworkError(name.to_owned()));
        }
        let mut network = Self {
            name: name.into(),
            tag: [0; 4],
            primitives: &Primitives {
                resolver: crate::noise_resolver,
                exchange_key: Eid::exchange_key,
            },
        };
        let digest = Key::of(&network.bind("network", &[]));
        network.tag.copy_from_slice(&digest.0[..4]);
        Ok(network)
    }
}

impl TryFrom<String> for Network {
    type Error = NetworkError;

    fn try_from(name: String) -> Result<Self, NetworkError> {
        name.parse()
    }
}

impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}
