//! How far an address reaches, and which addresses one party is likely to hold together.

use std::net::{IpAddr, Ipv6Addr};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Host,
    Private,
    Public,
}

impl Scope {
    pub fn of(ip: IpAddr) -> Self {
        let is_private = match ip {
            IpAddr::V4(ip) => {
                // Beside the usual ones: "this network", carrier NAT, benchmarking and reserved.
                let is_special = matches!(
                    ip.octets(),
                    [0 | 240.., ..] | [100, 64..128, ..] | [198, 18 | 19, ..]
                );
                ip.is_private() || ip.is_link_local() || is_special
            }
            // Only 2000::/3 is routed globally.
            IpAddr::V6(ip) => ip.segments()[0] >> 13 != 1,
        };
        match (ip.is_loopback(), is_private) {
            (true, _) => Self::Host,
            (_, true) => Self::Private,
            _ => Self::Public,
        }
    }

    /// Whether a stranger at `source` may send us to `named`. Its private addresses are not ours,
    /// and hosting providers take traffic to them for a scan.
    pub fn may_name(source: IpAddr, named: IpAddr) -> bool {
        Self::of(source) <= Self::of(named)
    }
}

/// What a limit "for each source" counts by: an IPv4 address, or an IPv6 /64.
pub fn source_of(ip: IpAddr) -> IpAddr {
    match ip.to_canonical() {
        IpAddr::V6(ip) => Ipv6Addr::from_bits(ip.to_bits() >> 64 << 64).into(),
        ip => ip,
    }
}

/// The /24 or /48 of a public address.
pub(super) fn subnet_of(ip: IpAddr) -> Option<(bool, u64)> {
    (Scope::of(ip) == Scope::Public).then(|| prefix_of(ip))
}

/// The /24 or /48 of any address.
pub(crate) fn prefix_of(ip: IpAddr) -> (bool, u64) {
    match ip {
        IpAddr::V4(ip) => (false, (ip.to_bits() >> 8).into()),
        IpAddr::V6(ip) => (true, (ip.to_bits() >> 80) as u64),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stranger_cannot_point_inwards() {
        let may = |source: &str, named: &str| {
            Scope::may_name(source.parse().unwrap(), named.parse().unwrap())
        };
        for inner in [
            "127.0.0.1",
            "::1",
            "10.0.0.1",
            "172.16.0.1",
            "192.168.0.1",
            "169.254.0.1",
            "100.64.0.1",
            "0.0.0.1",
            "fd00::1",
            "fe80::1",
            "64:ff9b::a00:1",
        ] {
            assert!(!may("203.0.113.1", inner) && !may("2001:db8::1", inner), "{inner}");
            assert!(may("127.0.0.1", inner) && may(inner, "203.0.113.1"), "{inner}");
        }
        assert!(may("10.0.0.1", "192.168.0.1") && !may("10.0.0.1", "127.0.0.1"));
    }
}
