//! Ethereum keys and addresses.

use std::fmt;

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P256K1_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair};
use iacp_proto::lagrix::{Credential, Registry, WalletKey};
use iacp_proto::{Eid, Network};
use sha3::{Digest, Keccak256};
use zeroize::Zeroizing;

pub(crate) fn keccak(bytes: &[u8]) -> [u8; 32] {
    Keccak256::digest(bytes).into()
}

/// What a call to the function with this signature begins with, in hex.
pub fn selector(signature: &str) -> String {
    hex::encode(&keccak(signature.as_bytes())[..4])
}

/// `Display` gives the mixed-case checksum form of EIP-55.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Address(pub [u8; 20]);

impl Address {
    pub fn of(wallet: &WalletKey) -> Self {
        Self(*keccak(&wallet.0).last_chunk().expect("32 bytes"))
    }

    /// As an argument of a call, in hex.
    pub fn word(&self) -> String {
        format!("{:0>64}", hex::encode(self.0))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = hex::encode(self.0);
        let checksum = hex::encode(keccak(digits.as_bytes()));
        let cased = (digits.chars().zip(checksum.chars()))
            .map(|(digit, check)| if check >= '8' { digit.to_ascii_uppercase() } else { digit });
        write!(f, "0x{}", String::from_iter(cased))
    }
}

pub struct Wallet(EcdsaKeyPair);

impl Wallet {
    /// `None` unless `secret` is a scalar of secp256k1 other than zero.
    pub fn from_secret(secret: &[u8; 32]) -> Option<Self> {
        // RFC 5915's ECPrivateKey around the scalar: version 1, then the curve's name.
        const HEAD: &[u8] = b"\x30\x2e\x02\x01\x01\x04\x20";
        const TAIL: &[u8] = b"\xa0\x07\x06\x05\x2b\x81\x04\x00\x0a";
        let der = Zeroizing::new([HEAD, secret, TAIL].concat());
        EcdsaKeyPair::from_private_key_der(&ECDSA_P256K1_SHA256_FIXED_SIGNING, &der).ok().map(Self)
    }

    pub fn key(&self) -> WalletKey {
        WalletKey(*self.0.public_key().as_ref().last_chunk().expect("an uncompressed point"))
    }

    pub fn address(&self) -> Address {
        Address::of(&self.key())
    }

    /// Names `node_key` as this wallet's only one, in place of any with a lower `serial`.
    pub fn sign(
        &self,
        network: &Network,
        registry: Registry,
        node_key: Eid,
        serial: u64,
    ) -> Credential {
        let unsigned =
            Credential { registry, wallet: self.key(), node_key, serial, signature: [0; 64] };
        let signature = self.0.sign(&SystemRandom::new(), &unsigned.message(network));
        let signature = signature.expect("the key is valid");
        Credential { signature: signature.as_ref().try_into().expect("r and s"), ..unsigned }
    }
}
