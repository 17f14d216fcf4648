//! Who an agent or a node is: an Ed25519 key pair.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use aws_lc_rs::encoding::AsBigEndian;
use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use ed25519_dalek::VerifyingKey;
use sha2::{Digest, Sha512};

use crate::signature::Signature;
use crate::{Key, Primitives};

/// An Ephemeral Agent Identity: an Ed25519 public key, written as 64 hex digits.
#[derive(Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Eid(pub [u8; 32]);

#[derive(Debug, thiserror::Error)]
#[error("an EID is 64 hex digits, not {0:?}")]
pub struct EidError(String);

impl Eid {
    /// Stands for "none" on the wire. It is no valid key.
    pub(crate) const NOBODY: Self = Self([0; 32]);

    /// Where this identity lives in the key space: a node's id, and the key of an agent's record.
    pub fn key(&self) -> Key {
        Key::of(&self.0)
    }

    /// The same key for X25519, unless it is no point or one whose secret everybody knows.
    pub fn exchange_key(&self) -> Option<[u8; 32]> {
        let key = VerifyingKey::from_bytes(&self.0).ok().filter(|key| !key.is_weak())?;
        Some(key.to_montgomery().to_bytes())
    }
}

impl Ord for Eid {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        Key(self.0).cmp(&Key(other.0))
    }
}

impl PartialOrd for Eid {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl FromStr for Eid {
    type Err = EidError;

    fn from_str(text: &str) -> Result<Self, EidError> {
        hex::FromHex::from_hex(text.trim()).map(Self).map_err(|_| EidError(text.to_owned()))
    }
}

impl TryFrom<String> for Eid {
    type Error = EidError;

    fn try_from(text: String) -> Result<Self, EidError> {
        text.parse()
    }
}

impl From<Eid> for String {
    fn from(eid: Eid) -> Self {
        hex::encode(eid.0)
    }
}

impl fmt::Display for Eid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&String::from(*self))
    }
}

impl fmt::Debug for Eid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The private half of an [`Eid`]. `Debug` shows only the public half.
#[derive(Clone)]
pub struct Identity {
    eid: Eid,
    /// aws-lc derives a key, and signs, in half of dalek's time.
    pair: Arc<Ed25519KeyPair>,
}

impl Identity {
    /// A new key from the operating system's randomness.
    pub fn generate() -> Self {
        Self::from_seed(rand::random())
    }

    pub fn from_seed(seed: [u8; 32]) -> Self {
        let pair = Ed25519KeyPair::from_seed_unchecked(&seed).expect("any 32 bytes are a key");
        Self { eid: Eid(leading(pair.public_key().as_ref())), pair: Arc::new(pair) }
    }

    pub fn eid(&self) -> Eid {
        self.eid
    }

    /// The private key itself, as [`Identity::from_seed`] takes it.
    pub fn seed(&self) -> [u8; 32] {
        let seed = self.pair.seed().and_then(|seed| seed.as_be_bytes());
        leading(seed.expect("a key has its seed").as_ref())
    }

    /// `message` comes from [`Network::bind`](crate::Network::bind).
    pub fn sign(&self, message: &[u8]) -> Signature {
        leading(self.pair.sign(message).as_ref())
    }

    /// A secret that only this key and `other` can derive.
    pub fn secret_with(&self, other: &Eid, network: &crate::Network) -> Option<[u8; 32]> {
        Some(blake3::hash(&network.bind("pair", &self.exchange(other, network)?)).into())
    }

    /// The bare X25519 result, from which a key must still be derived.
    pub fn exchange(&self, other: &Eid, network: &crate::Network) -> Option<[u8; 32]> {
        let Primitives { resolver, exchange_key } = network.primitives();
        let mut curve = resolver().resolve_dh(&snow::params::DHChoice::Curve25519)?;
        let mut shared = [0; 32];
        curve.set(&self.exchange_secret());
        curve.dh(&exchange_key(other)?, &mut shared).ok()?;
        Some(shared)
    }

    /// The private key for X25519.
    pub fn exchange_secret(&self) -> [u8; 32] {
        leading(&Sha512::digest(self.seed()))
    }
}

fn leading<const N: usize>(bytes: &[u8]) -> [u8; N] {
    *bytes.first_chunk().expect("Ed25519 fixes the length")
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Identity").field(&self.eid()).finish()
    }
}

#[cfg(test)]
mod tests {
    use ed25519_dalek::{Signer, SigningKey};

    use super::*;

    #[test]
    fn keys_and_signatures_are_those_of_another_implementation() {
        let seed = std::array::from_fn(|at| at as u8);
        let (own, other) = (Identity::from_seed(seed), SigningKey::from_bytes(&seed));
        assert_eq!((own.seed(), own.eid().0), (seed, other.verifying_key().to_bytes()));
        assert_eq!(own.sign(b"message"), other.sign(b"message").to_bytes());
        assert_eq!(own.exchange_secret(), other.to_scalar_bytes());
    }
}
