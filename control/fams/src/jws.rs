//! JWS Compact Serialization (RFC 7515) with a certificate's key.
//!
//! The key decides the algorithm. A header can only agree with it, and never supplies a key.

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{
    ECDSA_P256_SHA256_FIXED, ECDSA_P256_SHA256_FIXED_SIGNING, ED25519, EcdsaKeyPair,
    Ed25519KeyPair, ParsedPublicKey, RSA_PKCS1_2048_8192_SHA256, RSA_PKCS1_SHA256, RsaKeyPair,
    VerificationAlgorithm,
};
use data_encoding::BASE64URL_NOPAD as BASE64URL;
use serde::de::IgnoredAny;

const EDDSA: &str = "EdDSA";
const ES256: &str = "ES256";
const RS256: &str = "RS256";

#[derive(Debug, thiserror::Error)]
#[error("the key is not Ed25519, ECDSA P-256 or RSA of 2,048 to 8,192 bits")]
pub struct KeyError;

pub struct SigningKey(Pair);

enum Pair {
    Ed25519(Ed25519KeyPair),
    P256(EcdsaKeyPair),
    Rsa(RsaKeyPair),
}

impl SigningKey {
    /// From PKCS#8, SEC1 or PKCS#1.
    pub fn from_der(der: &[u8]) -> Result<Self, KeyError> {
        let p256 = |_| EcdsaKeyPair::from_private_key_der(&ECDSA_P256_SHA256_FIXED_SIGNING, der);
        let rsa = |_| RsaKeyPair::from_pkcs8(der).or_else(|_| RsaKeyPair::from_der(der));
        Ed25519KeyPair::from_pkcs8(der)
            .map(Pair::Ed25519)
            .or_else(|error| p256(error).map(Pair::P256))
            .or_else(|error| rsa(error).map(Pair::Rsa))
            .map(Self)
            .map_err(|_| KeyError)
    }

    /// The signature alone.
    pub fn sign_bare(&self, input: &[u8]) -> Vec<u8> {
        let (rng, why) = (SystemRandom::new(), "a key that has loaded can sign");
        match &self.0 {
            Pair::Ed25519(pair) => pair.sign(input).as_ref().to_vec(),
            Pair::P256(pair) => pair.sign(&rng, input).expect(why).as_ref().to_vec(),
            Pair::Rsa(pair) => {
                let mut signature = vec![0; pair.public_modulus_len()];
                pair.sign(&RSA_PKCS1_SHA256, &rng, input, &mut signature).expect(why);
                signature
            }
        }
    }

    pub fn sign(&self, key_id: &str, payload: &[u8]) -> String {
        let algorithm = match self.0 {
            Pair::Ed25519(_) => EDDSA,
            Pair::P256(_) => ES256,
            Pair::Rsa(_) => RS256,
        };
        let header = serde_json::json!({ "alg": algorithm, "kid": key_id }).to_string();
        let input =
            format!("{}.{}", BASE64URL.encode(header.as_bytes()), BASE64URL.encode(payload));
        format!("{input}.{}", BASE64URL.encode(&self.sign_bare(input.as_bytes())))
    }
}

#[derive(Clone, Debug)]
pub struct PublicKey {
    algorithm: &'static str,
    key: ParsedPublicKey,
}

impl PartialEq for PublicKey {
    fn eq(&self, other: &Self) -> bool {
        self.key.as_ref() == other.key.as_ref()
    }
}

#[derive(serde::Deserialize)]
struct Header {
    alg: String,
    /// No extension is understood.
    crit: Option<IgnoredAny>,
    kid: Option<IgnoredAny>,
    jwk: Option<IgnoredAny>,
    x5c: Option<IgnoredAny>,
    x5u: Option<IgnoredAny>,
    x5t: Option<IgnoredAny>,
    #[serde(rename = "x5t#S256")]
    x5t_s256: Option<IgnoredAny>,
}

impl PublicKey {
    /// From a certificate's SubjectPublicKeyInfo.
    pub fn from_der(der: &[u8]) -> Result<Self, KeyError> {
        let algorithms: [(_, &'static dyn VerificationAlgorithm); 3] = [
            (EDDSA, &ED25519),
            (ES256, &ECDSA_P256_SHA256_FIXED),
            (RS256, &RSA_PKCS1_2048_8192_SHA256),
        ];
        let parse = |(algorithm, parameters)| {
            Some(Self { algorithm, key: ParsedPublicKey::new(parameters, der).ok()? })
        };
        algorithms.into_iter().find_map(parse).ok_or(KeyError)
    }

    pub fn verifies_bare(&self, input: &[u8], signature: &[u8]) -> bool {
        self.key.verify_sig(input, signature).is_ok()
    }

    /// The payload, if this key has signed it.
    pub(crate) fn open(&self, jws: &[u8]) -> Option<Vec<u8>> {
        let [header, payload, signature] = parts(jws)?;
        let Header { alg, crit, kid, jwk, x5c, x5u, x5t, x5t_s256 } =
            serde_json::from_slice(&BASE64URL.decode(header).ok()?).ok()?;
        // RFC 9864 gives EdDSA on this curve a second name.
        let algorithm = if alg == "Ed25519" { EDDSA } else { &alg };
        let names_a_key = [kid, jwk, x5c, x5u, x5t, x5t_s256].iter().any(Option::is_some);
        let input = &jws[..header.len() + 1 + payload.len()];
        let is_valid = algorithm == self.algorithm
            && names_a_key
            && crit.is_none()
            && self.verifies_bare(input, &BASE64URL.decode(signature).ok()?);
        BASE64URL.decode(payload).ok().filter(|_| is_valid)
    }
}

fn parts(jws: &[u8]) -> Option<[&[u8]; 3]> {
    let (header, rest) = str::from_utf8(jws).ok()?.split_once('.')?;
    let (payload, signature) = rest.split_once('.')?;
    Some([header, payload, signature].map(str::as_bytes))
}

pub(crate) fn payload_bytes(jws: &[u8]) -> Option<usize> {
    Some(parts(jws)?[1].len() * 3 / 4)
}
