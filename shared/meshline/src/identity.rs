//! Networks, accounts and relays. Each has one spelling, and no other is read.

use std::fmt;
use std::str::FromStr;

use aws_lc_rs::digest::{SHA256, digest};
use data_encoding::HEXLOWER;
use ripemd::{Digest, Ripemd160};

use crate::Invalid;
use crate::json::Object;
use crate::keys::sha256;

/// The first byte of a Neo N3 address.
const ADDRESS_VERSION: u8 = 0x35;
const ADDRESS_CHARACTERS: usize = 34;

/// Names a contract or a key on Neo. It is written with its bytes reversed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ScriptHash(pub [u8; 20]);

pub type RelayId = ScriptHash;

impl ScriptHash {
    pub fn of(script: &[u8]) -> Self {
        Self(Ripemd160::digest(digest(&SHA256, script)).into())
    }
}

impl FromStr for ScriptHash {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let bytes = text.strip_prefix("0x").and_then(|hex| HEXLOWER.decode(hex.as_bytes()).ok());
        let mut bytes: [u8; 20] = bytes
            .and_then(|bytes| bytes.try_into().ok())
            .ok_or(Invalid::Spelling("0x and 40 lower-case hex digits"))?;
        bytes.reverse();
        Ok(Self(bytes))
    }
}

impl fmt::Display for ScriptHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut bytes = self.0;
        bytes.reverse();
        write!(f, "0x{}", HEXLOWER.encode(&bytes))
    }
}

/// A script hash as wallets show it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Address(pub ScriptHash);

impl Address {
    fn with_checksum(self) -> [u8; 25] {
        let mut bytes = [ADDRESS_VERSION; 25];
        bytes[1..21].copy_from_slice(&self.0.0);
        let checksum = sha256(&sha256(&bytes[..21]));
        bytes[21..].copy_from_slice(&checksum[..4]);
        bytes
    }
}

impl FromStr for Address {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let mut bytes = [0; 25];
        let is_whole =
            text.len() == ADDRESS_CHARACTERS && bs58::decode(text).onto(&mut bytes) == Ok(25);
        let address = Self(ScriptHash(std::array::from_fn(|i| bytes[1 + i])));
        (is_whole && address.with_checksum() == bytes)
            .then_some(address)
            .ok_or(Invalid::Spelling("a Neo N3 address with a right checksum"))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&bs58::encode(self.with_checksum()).into_string())
    }
}

/// Splits `neo:MAGIC:REST`.
fn on_network(text: &str) -> Option<(u32, &str)> {
    let (digits, rest) = text.strip_prefix("neo:")?.split_once(':')?;
    let magic = digits.parse::<u32>().ok().filter(|magic| magic.to_string() == digits)?;
    Some((magic, rest))
}

/// One Meshline network: a Neo network, and the registry contract on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Deserialize)]
#[serde(try_from = "String")]
pub struct Context {
    pub magic: u32,
    pub registry: ScriptHash,
}

impl Context {
    /// Where the account's route is kept: Meshline's resource key.
    pub fn key_of(&self, account: &Account) -> [u8; 32] {
        let mut input = Object::default();
        input.set("$type", "meshline.dht.resource.account.route".to_owned());
        input.set("resource_id", account.to_string());
        sha256(&input.bound(self, &[]).expect("it names no context"))
    }

    pub fn require_own(&self, account: &Account) -> Result<(), Invalid> {
        (account.magic == self.magic)
            .then_some(())
            .ok_or(Invalid::OtherNetwork(account.magic, self.magic))
    }
}

impl FromStr for Context {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        on_network(text)
            .and_then(|(magic, registry)| Some(Self { magic, registry: registry.parse().ok()? }))
            .ok_or(Invalid::Spelling("neo:MAGIC:0xREGISTRY, with 40 lower-case hex digits"))
    }
}

impl TryFrom<String> for Context {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        text.parse()
    }
}

impl fmt::Display for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "neo:{}:{}", self.magic, self.registry)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Account {
    pub magic: u32,
    pub address: Address,
}

impl FromStr for Account {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (magic, address) = on_network(text).ok_or(Invalid::Spelling("neo:MAGIC:ADDRESS"))?;
        Ok(Self { magic, address: address.parse()? })
    }
}

impl fmt::Display for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "neo:{}:{}", self.magic, self.address)
    }
}
