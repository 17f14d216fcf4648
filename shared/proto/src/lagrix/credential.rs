//! A wallet's word that one node key speaks for it.

use std::fmt;
use std::str::FromStr;

use aws_lc_rs::digest::{SHA3_256, digest};
use aws_lc_rs::signature::{ECDSA_P256K1_SHA256_FIXED, UnparsedPublicKey};

use crate::wire::{Malformed, Reader};
use crate::{Eid, Network};

/// A contract on a chain, written as in CAIP-10: `eip155:CHAIN_ID:0xADDRESS`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Registry {
    pub chain_id: u64,
    pub contract: [u8; 20],
}

#[derive(Debug, thiserror::Error)]
#[error("a registry is eip155:CHAIN_ID:0xADDRESS, with 40 hex digits in the address, not {0:?}")]
pub struct RegistryError(String);

/// A point on secp256k1: X, then Y.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WalletKey(pub [u8; 64]);

impl WalletKey {
    /// FIPS 202's SHA3-256, which is not Ethereum's Keccak.
    pub fn node_id(&self) -> Eid {
        Eid(digest(&SHA3_256, &self.0).as_ref().try_into().expect("256 bits"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Credential {
    pub registry: Registry,
    pub wallet: WalletKey,
    pub node_key: Eid,
    /// When it was signed. A wallet's latest credential voids its others.
    pub serial: u64,
    /// ECDSA over the SHA-256 of [`Credential::message`], which no Ethereum transaction is hashed
    /// with: r, then s.
    pub signature: [u8; 64],
}

impl Credential {
    pub const BYTES: usize = 196;

    /// The signature is not checked here.
    pub fn parse(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut reader = Reader::new(bytes);
        let credential = Self::read(&mut reader)?;
        reader.finish().map(|()| credential)
    }

    pub fn read(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        Ok(Self {
            registry: Registry { chain_id: reader.u64()?, contract: reader.array()? },
            wallet: WalletKey(reader.array()?),
            node_key: reader.eid()?,
            serial: reader.u64()?,
            signature: reader.array()?,
        })
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        self.write_signed_part(out);
        out.extend(self.signature);
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(Self::BYTES);
        self.write(&mut out);
        out
    }

    pub fn node_id(&self) -> Eid {
        self.wallet.node_id()
    }

    /// What the wallet signs.
    pub fn message(&self, network: &Network) -> Vec<u8> {
        let mut signed = Vec::new();
        self.write_signed_part(&mut signed);
        network.bind("wallet", &signed)
    }

    pub fn is_authentic(&self, network: &Network) -> bool {
        const UNCOMPRESSED: u8 = 4;
        let point = [&[UNCOMPRESSED], &self.wallet.0[..]].concat();
        let key = UnparsedPublicKey::new(&ECDSA_P256K1_SHA256_FIXED, point);
        key.verify(&self.message(network), &self.signature).is_ok()
    }

    fn write_signed_part(&self, out: &mut Vec<u8>) {
        out.extend(self.registry.chain_id.to_be_bytes());
        out.extend(self.registry.contract);
        out.extend(self.wallet.0);
        out.extend(self.node_key.0);
        out.extend(self.serial.to_be_bytes());
    }
}

impl FromStr for Registry {
    type Err = RegistryError;

    fn from_str(text: &str) -> Result<Self, RegistryError> {
        let parse = || {
            let (chain_id, contract) = text.trim().strip_prefix("eip155:")?.split_once(":0x")?;
            let contract = hex::FromHex::from_hex(contract).ok()?;
            Some(Self { chain_id: chain_id.parse().ok()?, contract })
        };
        parse().ok_or_else(|| RegistryError(text.to_owned()))
    }
}

impl TryFrom<String> for Registry {
    type Error = RegistryError;

    fn try_from(text: String) -> Result<Self, RegistryError> {
        text.parse()
    }
}

impl From<Registry> for String {
    fn from(registry: Registry) -> Self {
        registry.to_string()
    }
}

impl fmt::Display for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "eip155:{}:0x{}", self.chain_id, hex::encode(self.contract))
    }
}
