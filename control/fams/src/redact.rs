//! Recognises what must not leave the site (6.4, 10): private addresses, internal host names,
//! credentials and coordinates.

use std::net::IpAddr;

use url::{Host, Url};

const INTERNAL_DOMAINS: [&str; 10] = [
    "local",
    "localhost",
    "localdomain",
    "internal",
    "intranet",
    "lan",
    "corp",
    "home",
    "home.arpa",
    "svc",
];

pub(crate) struct Redactor<'a> {
    /// The operator's, beside the well-known ones.
    pub internal_domains: &'a [String],
}

impl Redactor<'_> {
    pub fn hides_uri(&self, uri: &str) -> bool {
        let Ok(url) = Url::parse(uri) else { return true };
        // Parsed again, since under an unknown scheme `0x7f.1` would pass for a name.
        let is_host_hidden = url.host_str().is_some_and(|host| match Host::parse(host) {
            Ok(Host::Ipv4(ip)) => is_private(ip.into()),
            Ok(Host::Ipv6(ip)) => is_private(ip.into()),
            Ok(Host::Domain(name)) => !name.trim_matches('.').contains('.') || self.hides(&name),
            Err(_) => true,
        });
        is_host_hidden
            || matches!(url.scheme(), "file" | "unix")
            || !url.username().is_empty()
            || url.password().is_some()
            || self.hides(uri)
            || url.query_pairs().any(|(_, value)| self.hides(&value))
    }

    /// Whether any word of `text` gives something away.
    pub fn hides(&self, text: &str) -> bool {
        let text = text.to_ascii_lowercase();
        let mut words = text.split(|c: char| !c.is_ascii_alphanumeric() && !".:-".contains(c));
        has_coordinates(&text)
            || words.any(|word| {
                word.parse().is_ok_and(is_private)
                    || word.split(':').any(|part| self.is_internal(part.trim_matches('.')))
                    || word
                        .split([':', '-'])
                        .any(|it| it.trim_matches('.').parse().is_ok_and(is_private))
            })
    }

    fn is_internal(&self, name: &str) -> bool {
        let is_under = |domain: &str| name.strip_suffix(domain).is_some_and(|it| it.ends_with('.'));
        name == "localhost"
            || INTERNAL_DOMAINS.into_iter().any(is_under)
            || self.internal_domains.iter().any(|domain| {
                let domain = domain.trim_matches(['*', '.']).to_ascii_lowercase();
                name == domain || is_under(&domain)
            })
    }
}

fn is_private(ip: IpAddr) -> bool {
    match ip.to_canonical() {
        IpAddr::V4(ip) => {
            let is_this_network_or_shared = matches!(ip.octets(), [0, ..] | [100, 64..=127, ..]);
            ip.is_private() || ip.is_loopback() || ip.is_link_local() || is_this_network_or_shared
        }
        IpAddr::V6(ip) => {
            ip.is_loopback()
                || ip.is_unspecified()
                || ip.is_unique_local()
                || ip.is_unicast_link_local()
        }
    }
}

/// A `geo:` URI, or two decimals of three places or more with a comma between them.
fn has_coordinates(text: &str) -> bool {
    let is_other = |c: char| !c.is_ascii_digit() && !"-.".contains(c);
    let is_degrees = |number: Option<&str>| {
        number.is_some_and(|number| {
            number.parse::<f64>().is_ok_and(|degrees| degrees.abs() <= 180.0)
                && number.split_once('.').is_some_and(|(_, places)| places.len() >= 3)
        })
    };
    text.strip_prefix("geo:").is_some_and(|rest| rest.starts_with(|c| !is_other(c)))
        || text.match_indices(',').any(|(at, _)| {
            is_degrees(text[..at].rsplit(is_other).next())
                && is_degrees(text[at + 1..].trim_start().split(is_other).next())
        })
}
