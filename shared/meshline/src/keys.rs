//! ECDSA on P-256 over SHA-256. There is no low-S rule.

use std::fmt;

use aws_lc_rs::digest::{Digest, SHA256, digest};
use aws_lc_rs::encoding::{AsBigEndian, EcPublicKeyCompressedBin};
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{
    ECDSA_P256_SHA256_FIXED, ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair,
    ParsedPublicKey,
};

use crate::json::{BASE64URL, Object};
use crate::{Account, Address, Context, Invalid, RelayId, ScriptHash};

/// r, then s.
pub type Signature = [u8; 64];

pub(crate) fn sha256(bytes: &[u8]) -> [u8; 32] {
    digest(&SHA256, bytes).as_ref().try_into().expect("32 bytes")
}

/// A compressed point. Only [`PublicKey::checker`] finds out whether it is on the curve.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PublicKey(pub [u8; 33]);

impl PublicKey {
    /// Neo's verification script for one key.
    pub fn script(&self) -> Vec<u8> {
        [&[0x0c, 0x21][..], &self.0, &[0x41, 0x56, 0xe7, 0xb3, 0x27]].concat()
    }

    pub fn relay_id(&self) -> RelayId {
        ScriptHash::of(&self.script())
    }

    pub fn address(&self) -> Address {
        Address(self.relay_id())
    }

    pub fn account(&self, context: &Context) -> Account {
        Account { magic: context.magic, address: self.address() }
    }

    /// Costs a square root, so a key that is used again should keep it.
    pub fn checker(&self) -> Option<Checker> {
        let parsed = ParsedPublicKey::new(&ECDSA_P256_SHA256_FIXED, self.0).ok()?;
        Some(Checker { key: *self, relay_id: self.relay_id(), parsed })
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&BASE64URL.encode(&self.0))
    }
}

/// A public key that is ready to check signatures.
#[derive(Debug)]
pub struct Checker {
    key: PublicKey,
    relay_id: RelayId,
    parsed: ParsedPublicKey,
}

impl Checker {
    pub fn key(&self) -> PublicKey {
        self.key
    }

    pub fn relay_id(&self) -> RelayId {
        self.relay_id
    }

    pub fn accepts(&self, message: &[u8], signature: &Signature) -> bool {
        self.parsed.verify_sig(message, signature).is_ok()
    }

    pub(crate) fn accepts_digest(&self, digest: &Digest, signature: &Signature) -> bool {
        self.parsed.verify_digest_sig(digest, signature).is_ok()
    }
}

/// An account's key, or a relay's.
#[derive(Debug)]
pub struct SigningKey(EcdsaKeyPair);

impl SigningKey {
    pub fn generate() -> Self {
        Self(EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).expect("there is entropy"))
    }

    /// From PKCS#8 or SEC1.
    pub fn from_der(der: &[u8]) -> Option<Self> {
        EcdsaKeyPair::from_private_key_der(&ECDSA_P256_SHA256_FIXED_SIGNING, der).ok().map(Self)
    }

    pub fn from_scalar(scalar: &[u8; 32]) -> Option<Self> {
        // A SEC1 ECPrivateKey without its public half, which the library then derives.
        const HEAD: &[u8] = b"\x30\x31\x02\x01\x01\x04\x20";
        const CURVE: &[u8] = b"\xa0\x0a\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07";
        Self::from_der(&[HEAD, scalar, CURVE].concat())
    }

    pub fn to_pkcs8(&self) -> Vec<u8> {
        self.0.to_pkcs8v1().expect("a key always encodes").as_ref().to_vec()
    }

    pub fn public(&self) -> PublicKey {
        let point: EcPublicKeyCompressedBin<'_> =
            self.0.public_key().as_be_bytes().expect("a point always encodes");
        PublicKey(point.as_ref().try_into().expect("33 bytes"))
    }

    pub fn sign(&self, message: &[u8]) -> Signature {
        let signature = self.0.sign(&SystemRandom::new(), message).expect("there is entropy");
        signature.as_ref().try_into().expect("64 bytes")
    }

    /// Adds the member `name`: a signature over all the other members.
    pub fn sign_into(
        &self,
        object: &mut Object<'_>,
        name: &'static str,
        context: &Context,
    ) -> Result<(), Invalid> {
        let signature = self.sign(&object.bound(context, &[name])?);
        object.set(name, BASE64URL.encode(&signature));
        Ok(())
    }
}
