//! Decides which Gateway-IDs a certificate proves. A peer with trust of its own is vouched for by
//! nothing else, and that trust vouches for no other name.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, ensure};
use iacp_fams::{Config, Pem};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, TrustAnchor, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, OtherError, SignatureScheme,
};
use webpki::{
    CertRevocationList, EndEntityCert, KeyUsage, RevocationOptionsBuilder, UnknownStatusPolicy,
};

use crate::certificate;

#[derive(Debug, Default)]
struct Trust {
    pinned: Vec<CertificateDer<'static>>,
    authorities: Vec<TrustAnchor<'static>>,
    revocations: Vec<CertRevocationList<'static>>,
}

impl Trust {
    fn load(pinned: Option<&Pem>, authorities: Option<&Pem>) -> anyhow::Result<Self> {
        let load = |pem: Option<&Pem>| pem.map_or(Ok(Vec::new()), certificate::load);
        let mut trust = Self { pinned: load(pinned).context("certificate")?, ..Self::default() };
        for der in load(authorities).context("ca")? {
            trust
                .authorities
                .push(webpki::anchor_from_trusted_cert(&der).context("ca")?.to_owned());
            // A self-signed certificate is its own authority.
            trust.pinned.push(der);
        }
        if let Some(pem) = authorities {
            trust.revocations = certificate::load_revocations(pem).context("ca")?;
        }
        Ok(trust)
    }
}

#[derive(Debug)]
pub(crate) struct Verifier {
    common: Trust,
    own: BTreeMap<String, Trust>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    pub fn load(config: &Config, algorithms: WebPkiSupportedAlgorithms) -> anyhow::Result<Self> {
        let mut own = BTreeMap::new();
        for peer in &config.peer {
            let id = peer.gateway_id.to_string();
            let trust = Trust::load(peer.certificate.as_ref(), peer.ca.as_ref())
                .with_context(|| format!("peer {id}"))?;
            ensure!(
                peer.certificate.is_none()
                    || trust.pinned.iter().any(|it| certificate::names(it).contains(&id)),
                "peer {id}: its certificate does not name it"
            );
            if trust.pinned.is_empty() {
                ensure!(
                    config.ca.is_some(),
                    "peer {id} needs a certificate or a ca, or the section needs a ca"
                );
            } else {
                own.insert(id, trust);
            }
        }
        Ok(Self { common: Trust::load(None, config.ca.as_ref())?, own, algorithms })
    }

    /// At least one.
    pub fn ids(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        usage: KeyUsage,
        now: UnixTime,
    ) -> Result<Vec<String>, Error> {
        let parsed = EndEntityCert::try_from(leaf).or(Err(CertificateError::BadEncoding))?;
        let mut problem = "the certificate names no gateway".to_owned();
        let mut ids = certificate::names(leaf);
        ids.retain(|id| {
            let Trust { pinned, authorities, revocations } =
                self.own.get(id).unwrap_or(&self.common);
            let lists = Vec::from_iter(revocations);
            // An authority need not have a list.
            let revocation = RevocationOptionsBuilder::new(&lists)
                .map(|it| it.with_status_policy(UnknownStatusPolicy::Allow).build());
            let all = self.algorithms.all;
            let why = match parsed.verify_for_usage(
                all,
                authorities,
                intermediates,
                now,
                usage,
                revocation.ok(),
                None,
            ) {
                Ok(_) => return true,
                // Dates are checked before all else, so they bind a pinned certificate too.
                Err(webpki::Error::CertExpired { .. }) => "it has expired".to_owned(),
                Err(webpki::Error::CertNotValidYet { .. }) => "it is not valid yet".to_owned(),
                Err(webpki::Error::CertRevoked) => "it is revoked".to_owned(),
                Err(_) if pinned.iter().any(|it| it == leaf) => return true,
                Err(webpki::Error::UnknownIssuer) => {
                    "it is neither pinned nor from a ca for that name".to_owned()
                }
                Err(error) => error.to_string(),
            };
            problem = format!("the certificate of {} is not trusted: {why}", id.escape_debug());
            false
        });
        if ids.is_empty() {
            return Err(CertificateError::Other(OtherError(Arc::new(std::io::Error::other(
                problem,
            ))))
            .into());
        }
        Ok(ids)
    }
}

/// The same for both ends.
macro_rules! handshake_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(rustls::PeerIncompatible::Tls12NotOfferedOrEnabled.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            leaf: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls13_signature(message, leaf, signature, &self.algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.algorithms.supported_schemes()
        }
    };
}

impl ServerCertVerifier for Verifier {
    /// The name is compared when the OPEN comes, so that a mismatch gets its NOTIFICATION.
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.ids(leaf, intermediates, KeyUsage::server_auth(), now)
            .map(|_| ServerCertVerified::assertion())
    }

    handshake_signatures!();
}

impl ClientCertVerifier for Verifier {
    /// None, since they would tell strangers who the partners are.
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.ids(leaf, intermediates, KeyUsage::client_auth(), now)
            .map(|_| ClientCertVerified::assertion())
    }

    handshake_signatures!();
}
