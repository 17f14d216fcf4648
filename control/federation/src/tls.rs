//! Mutual TLS 1.3 with ALPN "fams" (5.1, 9.1), and the keys that the config names.

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use iacp_fams::{Config, Credentials, Keys, SigningKey};
use rustls::pki_types::{PrivateKeyDer, ServerName, UnixTime};
use rustls::version::TLS13;
use rustls::{
    AlertDescription, CertificateError, ClientConfig, ClientConnection, Connection, Error,
    ServerConfig,
};
use webpki::KeyUsage;

use crate::certificate;
use crate::trust::Verifier;

const ALPN: &[u8] = b"fams";

pub struct Tls {
    pub client: Arc<ClientConfig>,
    pub server: Arc<ServerConfig>,
    pub(crate) origins: Keys,
    verifier: Arc<Verifier>,
    key: PrivateKeyDer<'static>,
}

impl Tls {
    /// Validates `config`, and reads and checks every file that it names.
    pub fn load(config: &Config) -> anyhow::Result<Self> {
        config.validate().map_err(|error| anyhow!(error))?;
        let chain =
            certificate::load(config.certificate.as_ref().context("certificate is missing")?);
        let chain = chain.context("certificate")?;
        let (id, names) = (config.gateway_id.to_string(), certificate::names(&chain[0]));
        certificate::public_key(&chain[0]).context("certificate")?;
        ensure!(names.contains(&id), "the certificate is for {names:?}, not for gateway_id {id}");
        let path = config.key.as_ref().context("key is missing")?;
        let key =
            certificate::load_key(path).with_context(|| format!("key: {}", path.display()))?;
        SigningKey::from_der(key.secret_der()).context("key")?;

        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let verifier =
            Arc::new(Verifier::load(config, provider.signature_verification_algorithms)?);
        let mut server = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&TLS13])?
            .with_client_cert_verifier(verifier.clone())
            .with_single_cert(chain.clone(), key.clone_key())
            .context("the key is not the certificate's")?;
        let mut client = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(verifier.clone())
            .with_client_auth_cert(chain, key.clone_key())?;
        (server.alpn_protocols, client.alpn_protocols) = (vec![ALPN.into()], vec![ALPN.into()]);
        // Sessions are long, and each must show its certificate under today's trust.
        (server.send_tls13_tickets, client.resumption) =
            (0, rustls::client::Resumption::disabled());

        let mut origins = Keys::new();
        for origin in &config.origin {
            let id = origin.gateway_id.to_string();
            let keys = || {
                let named = |der: &_| certificate::names(der).contains(&id);
                let all = Vec::from_iter(
                    certificate::load(&origin.certificate)?.into_iter().filter(named),
                );
                ensure!(!all.is_empty(), "its certificate does not name it");
                all.iter().map(certificate::public_key).collect()
            };
            origins.insert(id.clone(), keys().with_context(|| format!("origin {id}"))?);
        }
        Ok(Self { client: client.into(), server: server.into(), origins, verifier, key })
    }

    pub fn signing_key(&self) -> SigningKey {
        SigningKey::from_der(self.key.secret_der()).expect("it has loaded once")
    }

    pub(crate) fn has_key_of(&self, other: &Self) -> bool {
        self.key == other.key
    }

    pub fn dial(&self, peer: &str, ip: IpAddr) -> Result<ClientConnection, Error> {
        // A URI cannot go into SNI, and an address stays out of it.
        let name = ServerName::try_from(peer.to_owned()).unwrap_or(ip.into());
        ClientConnection::new(self.client.clone(), name)
    }

    /// What a complete handshake has proved.
    pub fn credentials(&self, connection: &Connection) -> Result<Credentials, String> {
        if connection.alpn_protocol() != Some(ALPN) {
            return Err("TLS: ALPN \"fams\" was not negotiated".into());
        }
        let chain = connection.peer_certificates().and_then(<[_]>::split_first);
        let (leaf, intermediates) = chain.ok_or("TLS: no certificate was shown")?;
        let usage = match connection {
            Connection::Client(_) => KeyUsage::server_auth(),
            Connection::Server(_) => KeyUsage::client_auth(),
        };
        let ids =
            self.verifier.ids(leaf, intermediates, usage, UnixTime::now()).map_err(explain)?;
        let key = certificate::public_key(leaf).map_err(|error| format!("TLS: {error}"))?;
        Ok(Credentials { ids, key })
    }
}

pub(crate) fn explain(error: Error) -> String {
    use AlertDescription::{BadCertificate, CertificateExpired, CertificateUnknown, UnknownCA};
    match error {
        Error::InvalidCertificate(CertificateError::Other(why)) => format!("TLS: {why}"),
        Error::AlertReceived(
            alert @ (BadCertificate | CertificateExpired | CertificateUnknown | UnknownCA),
        ) => {
            format!("TLS: the peer does not trust this gateway's certificate ({alert:?})")
        }
        Error::NoApplicationProtocol => "TLS: ALPN \"fams\" was not offered".into(),
        other => format!("TLS: {other}"),
    }
}
