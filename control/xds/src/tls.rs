//! An agent's key as TLS sees it.

use aws_lc_rs::digest::{SHA256, digest};
use data_encoding::BASE64;
use iacp_client::{Eid, Identity};
use rcgen::{
    CertificateParams, DistinguishedName, DnType, PKCS_ED25519, PublicKeyData, SignatureAlgorithm,
    SigningKey,
};

struct Public(Eid);

impl PublicKeyData for Public {
    fn der_bytes(&self) -> &[u8] {
        &self.0.0
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &PKCS_ED25519
    }
}

struct Signer<'a>(Public, &'a Identity);

impl PublicKeyData for Signer<'_> {
    fn der_bytes(&self) -> &[u8] {
        self.0.der_bytes()
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        self.0.algorithm()
    }
}

impl SigningKey for Signer<'_> {
    /// DER begins with a byte that none of the overlay's own signed messages begins with.
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        Ok(self.1.sign(message).to_vec())
    }
}

/// The SHA-256 of the key's SubjectPublicKeyInfo, in Base64, as `verify_certificate_spki` takes it.
pub fn pin(agent: Eid) -> String {
    BASE64.encode(digest(&SHA256, &Public(agent).subject_public_key_info()).as_ref())
}

/// No key has it. Envoy would take an empty list of pins to mean that any key will do.
pub(crate) fn impossible_pin() -> String {
    BASE64.encode(&[0; 32])
}

/// Self-signed, in DER. It does not expire, because the directory says how long a key is trusted.
pub fn certificate(agent: &Identity) -> anyhow::Result<Vec<u8>> {
    let mut parameters = CertificateParams::default();
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::CommonName, agent.eid().to_string());
    Ok(parameters.self_signed(&Signer(Public(agent.eid()), agent))?.der().to_vec())
}
