//! A URL that keeps its secrets out of logs.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use iacp_proto::routing::Scope;
use ureq::http::Uri;

/// An `http` or `https` URL. `Display` and `Debug` give only its origin.
#[derive(Clone, PartialEq, Eq, Hash, serde::Deserialize)]
#[serde(try_from = "String")]
pub struct Url(pub(crate) Uri);

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("expected a URL such as https://HOST[:PORT][/PATH]")]
pub struct BadUrl;

impl Url {
    pub fn is_https(&self) -> bool {
        self.0.scheme_str() == Some("https")
    }

    pub fn is_loopback(&self) -> bool {
        let host = self.host().trim_matches(['[', ']']);
        host.eq_ignore_ascii_case("localhost")
            || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    }

    /// The addresses at which its answers can be believed. Without TLS, anyone on the way to a
    /// public one could forge them.
    pub fn believable_at(&self) -> fn(IpAddr) -> bool {
        if self.is_https() { |_| true } else { |ip| Scope::of(ip) != Scope::Public }
    }

    /// Whether that shows without resolving a name.
    pub fn is_forgeable(&self) -> bool {
        self.host().trim_matches(['[', ']']).parse().is_ok_and(|ip| !self.believable_at()(ip))
    }

    /// The whole URL, with any key in it.
    pub fn reveal(&self) -> String {
        self.0.to_string()
    }

    fn host(&self) -> &str {
        self.0.host().unwrap_or_default()
    }

    /// Blanks whatever parts of this URL a server's message repeats.
    pub(crate) fn redact(&self, message: &str) -> String {
        /// Shorter parts are words such as `v3` and `rpc`.
        const SHORTEST_SECRET: usize = 6;
        let authority = self.0.authority().map_or("", |it| it.as_str());
        let login = authority.rsplit_once('@').map_or("", |(login, _)| login);
        let rest = self.0.path_and_query().map_or("", |it| it.as_str());
        (login.split(':').chain(rest.split(['/', '?', '&', '='])))
            .filter(|part| part.len() >= SHORTEST_SECRET)
            .fold(message.to_owned(), |text, part| text.replace(part, "***"))
    }
}

impl FromStr for Url {
    type Err = BadUrl;

    fn from_str(text: &str) -> Result<Self, BadUrl> {
        let url = Self(text.parse().map_err(|_| BadUrl)?);
        let authority = url.0.authority().ok_or(BadUrl)?.as_str();
        // `Uri` reads a port that is no number as none, which would mean port 443.
        let has_port = url.0.port().is_some() || authority.ends_with(url.host());
        let has_scheme = matches!(url.0.scheme_str(), Some("http" | "https"));
        (has_scheme && has_port && !url.host().is_empty()).then_some(url).ok_or(BadUrl)
    }
}

impl TryFrom<String> for Url {
    type Error = BadUrl;

    fn try_from(text: String) -> Result<Self, BadUrl> {
        text.parse()
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = self.0.scheme_str().unwrap_or_default();
        write!(f, "{scheme}://{}", self.host())?;
        self.0.port().map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

impl fmt::Debug for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
