//! Recognises what must not leave the site (6.4, 10): private addresses, internal host names,
//! credentials and coordinates.

use std::net::IpAddr;

use url::{Host, Url, form_urlencoded};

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

/// Parameters with these names, or with names that end like these, carry credentials.
const SECRET_NAMES: [&str; 7] = ["auth", "code", "jwt", "key", "pass", "pwd", "sig"];
const SECRET_ENDINGS: [&str; 10] = [
    "accesskey",
    "apikey",
    "authorization",
    "credential",
    "passwd",
    "password",
    "secret",
    "signature",
    "subscriptionkey",
    "token",
];

pub(crate) struct Redactor<'a> {
    /// The operator's, beside the well-known ones.
    pub internal_domains: &'a [String],
}

impl Redactor<'_> {
    pub fn hides_uri(&self, uri: &str) -> bool {
        let Ok(url) = Url::parse(uri) else { return true };
        // `db:8080` is a URI too, whose scheme is the host.
        let port = url.path().split('/').next().unwrap_or_default();
        let is_bare_host = !url.scheme().contains('.') && port.parse::<u16>().is_ok();
        is_bare_host
            || matches!(url.scheme(), "file" | "unix")
            || self.hides_authority(&url)
            || self.hides(uri)
    }

    /// Whether `text` gives something away, as it stands or with its escapes undone.
    pub fn hides(&self, text: &str) -> bool {
        let mut decoded = form_urlencoded::parse(text.as_bytes()).flat_map(<[_; 2]>::from);
        self.hides_plain(text)
            || (text.contains(['%', '+']) && decoded.any(|it| self.hides_plain(&it)))
    }

    fn hides_plain(&self, text: &str) -> bool {
        let text = text.to_ascii_lowercase();
        let ends_authority = |c: char| c.is_whitespace() || "/?#&,;)>\"'".contains(c);
        let mut authorities =
            text.split("://").skip(1).filter_map(|rest| rest.split(ends_authority).next());
        has_coordinates(&text)
            || has_secret_parameter(&text)
            || self.hides_words(&text)
            || authorities.any(|it| {
                Url::parse(&format!("http://{it}")).map_or(true, |url| self.hides_authority(&url))
            })
    }

    fn hides_authority(&self, url: &Url) -> bool {
        // Parsed again, since under an unknown scheme `0x7f.1` would pass for a name.
        let is_host_hidden = url.host_str().is_some_and(|host| match Host::parse(host) {
            Ok(Host::Ipv4(ip)) => is_private(ip.into()),
            Ok(Host::Ipv6(ip)) => is_private(ip.into()),
            Ok(Host::Domain(it)) => !it.trim_matches('.').contains('.') || self.hides_words(&it),
            Err(_) => true,
        });
        is_host_hidden || !url.username().is_empty() || url.password().is_some()
    }

    /// `text` is in lower case.
    fn hides_words(&self, text: &str) -> bool {
        text.split(|c: char| !c.is_ascii_alphanumeric() && !".:-".contains(c)).any(|word| {
            word.trim_matches('.').parse().is_ok_and(is_private)
                || word.split(':').any(|part| self.is_internal(part.trim_matches('.')))
                || word.split([':', '-']).any(has_private_ipv4)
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

/// `text` is in lower case. A template's `{placeholder}` gives nothing away.
fn has_secret_parameter(text: &str) -> bool {
    let mut parameters =
        text.split(['?', '&', '#', ';']).skip(1).filter_map(|it| it.split_once('='));
    parameters.any(|(name, value)| {
        let name = name.replace(['-', '_', '.'], "");
        value.starts_with(|first| first != '{')
            && (SECRET_NAMES.contains(&&*name)
                || SECRET_ENDINGS.iter().any(|it| name.ends_with(it)))
    })
}

/// Alone or among the labels of a name. A longer run of numbers is a version or an OID.
fn has_private_ipv4(name: &str) -> bool {
    Vec::from_iter(name.split('.'))
        .split(|label| label.parse::<u32>().is_err())
        .any(|run| run.len() == 4 && run.join(".").parse().is_ok_and(is_private))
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
