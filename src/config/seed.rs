//! An entry of `bootstrap`.

use std::fmt;
use std::str::FromStr;

use iacp_client::Via;

/// With the service's labels in front, a name must still fit DNS's 253 bytes.
const MAX_DOMAIN_BYTES: usize = 238;
const MAX_LABEL_BYTES: usize = 63;

#[derive(Clone, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(try_from = "String")]
pub enum Seed {
    Node(Via),
    /// Its SRV records name the nodes.
    Domain(String),
}

impl FromStr for Seed {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Some((_, address)) = text.split_once('@') {
            return Err(format!(
                "a seed takes no EID@, since any admitted node there will do; write {address:?}"
            ));
        }
        if text.contains(':') {
            return text.parse().map(Self::Node).map_err(|error| error.to_string());
        }
        let domain = text.trim().strip_suffix('.').unwrap_or(text.trim());
        let is_label = |label: &str| {
            (1..=MAX_LABEL_BYTES).contains(&label.len())
                && label.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-')
        };
        // An IP address that has lost its port.
        let is_numeric = domain.bytes().all(|b| b.is_ascii_digit() || b == b'.');
        if domain.len() > MAX_DOMAIN_BYTES {
            return Err(format!("a seed's domain has at most {MAX_DOMAIN_BYTES} characters"));
        } else if is_numeric || !domain.split('.').all(is_label) {
            return Err(format!(
                "expected HOST:PORT, or a domain with SRV records such as example.net, not {text:?}"
            ));
        }
        Ok(Self::Domain(domain.to_ascii_lowercase()))
    }
}

impl TryFrom<String> for Seed {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for Seed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Node(via) => via.fmt(f),
            Self::Domain(domain) => domain.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_without_a_port_is_a_domain() {
        assert_eq!("Example.NET.".parse(), Ok(Seed::Domain("example.net".into())));
        for node in ["seed.example.net:4700", "192.0.2.1:4700", "[::1]:4700"] {
            assert_eq!(node.parse(), Ok(Seed::Node(node.parse().unwrap())));
        }
        let (long_label, long_name) = ("a".repeat(64), "a.".repeat(120));
        for wrong in ["", ".", "192.0.2.1", "::1", "a..b", "a b", "a:", &long_label, &long_name] {
            assert!(wrong.parse::<Seed>().is_err(), "{wrong:?}");
        }
    }

    #[test]
    fn an_eid_is_refused_since_nothing_would_check_it() {
        let pinned = format!("{}@192.0.2.1:4700", "1".repeat(64));
        assert!(pinned.parse::<Seed>().is_err_and(|cause| cause.contains("no EID@")));
    }
}
