//! HTTP requests.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use ureq::config::Config;
use ureq::http::{Response, Uri};
use ureq::tls::{Certificate, TlsConfig};
use ureq::unversioned::resolver::{DefaultResolver, ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{DefaultConnector, NextTimeout};
use ureq::{Agent, Body};

use crate::error::quotable;
use crate::{CaFileError, Cause, Error, Url};

#[derive(Debug, Clone)]
pub struct Options {
    /// For one whole request, from resolving the name to the last byte.
    pub timeout: Duration,
    pub max_body_bytes: usize,
    /// PEM certificates to trust beside the system's.
    pub ca_file: Option<PathBuf>,
    /// Judges each address after name resolution. Narrow it when strangers choose the URL.
    pub may_contact: fn(IpAddr) -> bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(15),
            max_body_bytes: 1 << 20,
            ca_file: None,
            may_contact: |_| true,
        }
    }
}

/// Clones share one pool of connections.
#[derive(Debug, Clone)]
pub struct Client {
    agent: Agent,
    timeout: Duration,
    max_body_bytes: usize,
}

impl Client {
    pub fn new(options: &Options) -> Result<Self, CaFileError> {
        // A host without system roots can still use plain HTTP or its own CA.
        let mut roots = rustls_native_certs::load_native_certs().certs;
        if let Some(path) = &options.ca_file {
            roots.extend(
                read_ca_file(path)
                    .map_err(|problem| CaFileError { path: path.clone(), problem })?,
            );
        }
        let roots = (roots.iter()).map(|der| Certificate::from_der(der).to_owned());
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(provider)
            .root_certs(roots.into())
            .build();
        let config = Config::builder()
            .tls_config(tls)
            .timeout_global(Some(options.timeout))
            .max_redirects(0)
            .http_status_as_error(false)
            .proxy(None)
            .user_agent(concat!("iacp/", env!("CARGO_PKG_VERSION")))
            .build();
        let resolver = Screened(options.may_contact);
        Ok(Self {
            agent: Agent::with_parts(config, DefaultConnector::new(), resolver),
            timeout: options.timeout,
            max_body_bytes: options.max_body_bytes,
        })
    }

    /// The body of a 2xx answer.
    pub fn get(&self, url: &Url) -> Result<Vec<u8>, Error> {
        self.body(url, self.agent.get(&url.0).call())
    }

    /// The body of a 2xx answer.
    pub fn post(&self, url: &Url, content_type: &str, body: &[u8]) -> Result<Vec<u8>, Error> {
        let request = self.agent.post(&url.0).content_type(content_type);
        self.body(url, request.send(body))
    }

    fn body(
        &self,
        url: &Url,
        response: Result<Response<Body>, ureq::Error>,
    ) -> Result<Vec<u8>, Error> {
        let explain = |error| Error::new(url, self.cause(url, error));
        let response = response.map_err(explain)?;
        match response.status().as_u16() {
            200..300 => {
                let body = response.into_body().into_with_config();
                let body = body.limit(self.max_body_bytes as u64);
                body.read_to_vec().map_err(explain)
            }
            status @ 300..400 => Err(Error::new(url, Cause::Redirect(status))),
            status => Err(Error::new(url, Cause::Status(status))),
        }
    }

    fn cause(&self, url: &Url, error: ureq::Error) -> Cause {
        match error {
            ureq::Error::Timeout(_) => Cause::Timeout(self.timeout),
            ureq::Error::BodyExceedsLimit(_) => Cause::TooLarge(self.max_body_bytes),
            ureq::Error::Other(inner) if inner.is::<Cause>() => Cause::ForbiddenAddress,
            ureq::Error::Io(error) => Cause::Transport(quotable(url, &error.to_string())),
            other => Cause::Transport(quotable(url, &other.to_string())),
        }
    }
}

fn read_ca_file(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let text = iacp_proto::files::read(path).map_err(|error| error.problem)?;
    let certificates: Vec<_> = CertificateDer::pem_slice_iter(&text)
        .collect::<Result<_, _>>()
        .map_err(|error| format!("not valid PEM: {error}"))?;
    if certificates.is_empty() {
        return Err("holds no PEM certificate".into());
    }
    Ok(certificates)
}

/// Screens the very addresses that are dialled, so a name cannot change between check and use.
#[derive(Debug)]
struct Screened(fn(IpAddr) -> bool);

impl Resolver for Screened {
    fn resolve(
        &self,
        uri: &Uri,
        config: &Config,
        timeout: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, ureq::Error> {
        let found = DefaultResolver::default().resolve(uri, config, timeout)?;
        let mut allowed = self.empty();
        for address in found.iter().filter(|it| self.0(it.ip().to_canonical())) {
            allowed.push(*address);
        }
        if allowed.is_empty() {
            return Err(ureq::Error::Other(Box::new(Cause::ForbiddenAddress)));
        }
        Ok(allowed)
    }
}
