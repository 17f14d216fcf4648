//! The values that the section writes as text.

use std::fmt;
use std::net::SocketAddr;
use std::num::NonZeroU16;
use std::path::Path;

use serde::{Deserialize, Serialize};

/// A lowercase DNS name or a URI (5.1).
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct GatewayId(String);

impl GatewayId {
    pub fn is_uri(&self) -> bool {
        self.contains(':')
    }
}

impl TryFrom<String> for GatewayId {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let is_uri = text.bytes().all(|b| b.is_ascii_graphic()) && url::Url::parse(&text).is_ok();
        if text.len() <= u8::MAX.into() && (is_dns_name(&text) || is_uri) {
            return Ok(Self(text));
        }
        Err(format!("a gateway id is a lowercase DNS name or a URI, up to 255 bytes, not {text:?}"))
    }
}

impl std::str::FromStr for GatewayId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.to_owned().try_into()
    }
}

impl std::ops::Deref for GatewayId {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for GatewayId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self)
    }
}

fn is_dns_name(text: &str) -> bool {
    let is_allowed = |b: u8| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-';
    text.split('.').all(|label| (1..=63).contains(&label.len()) && label.bytes().all(is_allowed))
}

/// Where a peer listens.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Address {
    Socket(SocketAddr),
    /// `HOST:PORT`.
    Host(String),
    /// The domain whose `_fams._tcp` records list the hosts.
    Srv(String),
}

impl std::str::FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lowercase = text.to_ascii_lowercase();
        let is_name = |name: &str| is_dns_name(name.strip_suffix('.').unwrap_or(name));
        match (text.parse::<SocketAddr>(), lowercase.split_once(':')) {
            (Ok(address), _) if address.port() != 0 => Ok(Self::Socket(address)),
            (_, Some((host, port))) if is_name(host) && port.parse::<NonZeroU16>().is_ok() => {
                Ok(Self::Host(lowercase))
            }
            // Digits alone are an IP address that has lost its port.
            (_, None) if is_name(&lowercase) && text.contains(char::is_alphabetic) => {
                Ok(Self::Srv(lowercase.trim_end_matches('.').to_owned()))
            }
            _ => Err(format!("expected HOST:PORT, or a domain with SRV records, not {text:?}")),
        }
    }
}

impl TryFrom<String> for Address {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Address> for String {
    fn from(address: Address) -> Self {
        address.to_string()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Socket(address) => address.fmt(f),
            Self::Host(name) | Self::Srv(name) => f.write_str(name),
        }
    }
}

/// Certificates: a file's path, or the PEM text itself, so that one paste sets up a peer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pem(pub String);

impl Pem {
    pub fn path(&self) -> Option<&Path> {
        (!self.0.contains("-----BEGIN")).then(|| Path::new(&self.0))
    }
}

/// Text in which `*` stands for any run of characters.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pattern(pub String);

impl Pattern {
    pub fn matches(&self, text: &str) -> bool {
        let Some((head, rest)) = self.0.split_once('*') else { return self.0 == text };
        let (middle, tail) = rest.rsplit_once('*').unwrap_or(("", rest));
        let between = text.strip_prefix(head).and_then(|text| text.strip_suffix(tail));
        let find = |text| {
            middle.split('*').try_fold(text, |text, part| Some(str::split_once(text, part)?.1))
        };
        between.and_then(find).is_some()
    }

    pub(crate) fn any(patterns: &[Self], text: &str) -> bool {
        patterns.iter().any(|pattern| pattern.matches(text))
    }
}
