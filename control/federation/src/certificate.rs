//! Making X.509 certificates, and reading names and keys from them.

use std::path::Path;

use anyhow::{Context, ensure};
use iacp_fams::{GatewayId, Pem, PublicKey};
use iacp_proto::Now;
use iacp_proto::files::read_text;
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair, SanType};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, PrivateKeyDer};
use webpki::{CertRevocationList, EndEntityCert, OwnedCertRevocationList};

const VALID_YEARS: i32 = 10;
const YEAR_MS: u64 = 31_556_952_000;
const COMMON_NAME: [u64; 4] = [2, 5, 4, 3];

/// Both in PEM.
pub struct SelfSigned {
    pub certificate: String,
    pub key: String,
}

/// With a new Ed25519 key, for partners to pin.
pub fn self_signed(id: &GatewayId) -> anyhow::Result<SelfSigned> {
    let (key, mut parameters) =
        (KeyPair::generate_for(&rcgen::PKCS_ED25519)?, CertificateParams::default());
    let (name, year) = (id.to_string().try_into()?, 1970 + (Now::read().unix_ms / YEAR_MS) as i32);
    parameters.subject_alt_names =
        vec![if id.is_uri() { SanType::URI(name) } else { SanType::DnsName(name) }];
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::CommonName, id.to_string());
    parameters.not_before = rcgen::date_time_ymd(year - 1, 1, 1);
    parameters.not_after = rcgen::date_time_ymd(year + VALID_YEARS, 12, 31);
    // Version 1 of PKCS#8, without the public key, which OpenSSL cannot read.
    let pair = aws_lc_rs::signature::Ed25519KeyPair::from_pkcs8(key.serialized_der())?;
    let key = KeyPair::try_from(pair.to_pkcs8v1()?.as_ref())?;
    Ok(SelfSigned { certificate: parameters.self_signed(&key)?.pem(), key: key.serialize_pem() })
}

/// A byte-order mark would hide the block that follows it, also where files have been joined.
fn without_marks(text: &str) -> String {
    text.replace('\u{feff}', "")
}

pub(crate) fn load_key(path: &Path) -> anyhow::Result<PrivateKeyDer<'static>> {
    Ok(PrivateKeyDer::from_pem_slice(without_marks(&read_text(path)?).as_bytes())?)
}

fn source(pem: &Pem) -> String {
    pem.path().map_or("the text".to_owned(), |path| path.display().to_string())
}

fn blocks<T: PemObject>(pem: &Pem) -> anyhow::Result<Vec<T>> {
    let text = pem.path().map_or_else(|| Ok(pem.0.clone()), read_text)?;
    // Pasted text is often indented.
    let text = Vec::from_iter(text.lines().map(str::trim)).join("\n");
    let all = T::pem_slice_iter(without_marks(&text).as_bytes()).collect::<Result<Vec<_>, _>>();
    all.with_context(|| format!("{} is not PEM", source(pem)))
}

/// At least one.
pub(crate) fn load(pem: &Pem) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let all = blocks(pem)?;
    ensure!(!all.is_empty(), "{} holds no certificate", source(pem));
    Ok(all)
}

pub(crate) fn load_revocations(pem: &Pem) -> anyhow::Result<Vec<CertRevocationList<'static>>> {
    let parse = |der: CertificateRevocationListDer<'_>| {
        let list = OwnedCertRevocationList::from_der(&der);
        Ok(list.with_context(|| format!("{} has a bad revocation list", source(pem)))?.into())
    };
    blocks(pem)?.into_iter().map(parse).collect()
}

/// The key of the first certificate.
pub fn first_key(pem: &Pem) -> anyhow::Result<PublicKey> {
    public_key(&load(pem)?[0])
}

pub(crate) fn public_key(der: &CertificateDer<'_>) -> anyhow::Result<PublicKey> {
    let certificate = EndEntityCert::try_from(der).context("not an X.509 v3 certificate")?;
    Ok(PublicKey::from_der(&certificate.subject_public_key_info())?)
}

/// The Gateway-IDs that it is consistent with (5.1): its DNS and URI names, and only without any of
/// those its common name. A wildcard matches nothing, since a name must be one gateway's alone.
pub(crate) fn names(der: &CertificateDer<'_>) -> Vec<String> {
    let Ok(certificate) = EndEntityCert::try_from(der) else { return Vec::new() };
    let mut names = Vec::from_iter(certificate.valid_dns_names().map(str::to_ascii_lowercase));
    names.extend(certificate.valid_uri_names().map(str::to_owned));
    if names.is_empty() { common_names(certificate.subject()) } else { names }
}

fn common_names(subject: &[u8]) -> Vec<String> {
    let name = yasna::construct_der(|out| out.write_sequence(|out| out.next().write_der(subject)));
    let attributes = yasna::parse_der(&name, |name| {
        name.collect_sequence_of(|set| {
            set.collect_set_of(|pair| {
                pair.read_sequence(|it| Ok((it.next().read_oid()?, it.next().read_tagged_der()?)))
            })
        })
    });
    let all = attributes.into_iter().flatten().flatten();
    let common = all.filter(|(oid, _)| *oid.components() == COMMON_NAME);
    common.filter_map(|(_, value)| String::from_utf8(value.value().to_vec()).ok()).collect()
}
