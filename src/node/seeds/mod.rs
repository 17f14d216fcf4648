//! Turns the `bootstrap` entries into addresses, off the control thread.

mod dns;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::net::SocketAddr;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use iacp_control::threads::Backstage;
use iacp_planes::Fabric;
use iacp_proto::wire::{canonical, is_unicast};

pub(super) use self::dns::{Dns, Names};
use crate::config::Seed;

const FIRST_RETRY: Duration = Duration::from_secs(1);
const INTERVAL: Duration = Duration::from_secs(60);
const MAX_TARGETS_OF_DOMAIN: usize = 16;
const MAX_ADDRESSES_OF_HOST: usize = 16;

/// A name that fails does not stop the node, and one that works may point elsewhere later.
/// Each reload sends the entries to go on with.
pub fn resolve_for_ever(
    mut seeds: Vec<Seed>,
    reloads: &Receiver<Vec<Seed>>,
    server: Option<SocketAddr>,
    backstage: &Backstage,
    fabric: &Fabric,
) {
    let (dns, mut book, mut pause) = (Dns { server }, AddressBook::default(), FIRST_RETRY);
    loop {
        book.renew(&seeds, &dns, |addresses| backstage.send_seeds(addresses, fabric));
        match reloads.recv_timeout(pause) {
            Ok(new) => (seeds, pause) = (reloads.try_iter().last().unwrap_or(new), FIRST_RETRY),
            Err(RecvTimeoutError::Timeout) => pause = (pause * 2).min(INTERVAL),
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}

/// The last good answer to one question.
struct Answer<T> {
    found: Vec<T>,
    is_failing: bool,
}

impl<T> Default for Answer<T> {
    fn default() -> Self {
        Self { found: Vec::new(), is_failing: false }
    }
}

impl<T: PartialEq + Debug> Answer<T> {
    /// Says whether it has changed. Only changes are logged.
    fn update(&mut self, name: &str, result: anyhow::Result<Vec<T>>) -> bool {
        let was_failing = std::mem::replace(&mut self.is_failing, result.is_err());
        match result {
            Ok(found) if was_failing || found != self.found => {
                tracing::info!("bootstrap {name} is at {found:?}");
                self.found = found;
                return true;
            }
            Err(error) if !was_failing && self.found.is_empty() => {
                tracing::warn!("bootstrap {name} does not resolve yet: {error}");
            }
            Err(error) if !was_failing => {
                tracing::warn!("bootstrap {name} keeps its last addresses: {error}");
            }
            _ => {}
        }
        false
    }
}

#[derive(Default)]
struct AddressBook {
    domains: BTreeMap<String, Answer<String>>,
    /// By `HOST:PORT`.
    hosts: BTreeMap<String, Answer<SocketAddr>>,
}

impl AddressBook {
    /// Gives all addresses to `deliver` at each change, so that what is known already need not wait
    /// for a slow lookup, and again at the end.
    fn renew(
        &mut self,
        seeds: &[Seed],
        names: &impl Names,
        mut deliver: impl FnMut(Vec<SocketAddr>),
    ) {
        self.domains.retain(|domain, _| seeds.contains(&Seed::Domain(domain.clone())));
        let mut in_order: Vec<_> = seeds.iter().collect();
        in_order.sort_by_key(|seed| match seed {
            Seed::Node(via) => u8::from(via.host_and_port.parse::<SocketAddr>().is_err()),
            Seed::Domain(_) => 2,
        });
        let mut listed = Vec::new();
        for seed in in_order {
            for host in self.hosts_of(seed, names) {
                let found = names.addresses(&host).map(usable);
                if self.hosts.entry(host.clone()).or_default().update(&host, found) {
                    deliver(self.addresses());
                }
                listed.push(host);
            }
        }
        self.hosts.retain(|host, _| listed.contains(host));
        deliver(self.addresses());
    }

    fn hosts_of(&mut self, seed: &Seed, names: &impl Names) -> Vec<String> {
        match seed {
            Seed::Node(via) => vec![via.host_and_port.clone()],
            Seed::Domain(domain) => {
                let first = |all: Vec<_>| all.into_iter().take(MAX_TARGETS_OF_DOMAIN).collect();
                let answer = self.domains.entry(domain.clone()).or_default();
                answer.update(domain, names.targets(domain).map(first));
                answer.found.clone()
            }
        }
    }

    fn addresses(&self) -> Vec<SocketAddr> {
        distinct(self.hosts.values().flat_map(|answer| answer.found.iter().copied())).collect()
    }
}

fn usable(addresses: Vec<SocketAddr>) -> Vec<SocketAddr> {
    let addresses = addresses.into_iter().map(canonical).filter(is_unicast);
    distinct(addresses).take(MAX_ADDRESSES_OF_HOST).collect()
}

/// In order, so that a server that rotates its answers changes nothing.
fn distinct(addresses: impl Iterator<Item = SocketAddr>) -> impl Iterator<Item = SocketAddr> {
    BTreeSet::from_iter(addresses).into_iter()
}

#[cfg(test)]
mod tests {
    use anyhow::Context;

    use super::*;

    /// Lines of a name and its answers. Other names fail.
    struct Zone<'a>(&'a str);

    impl Names for Zone<'_> {
        fn targets(&self, name: &str) -> anyhow::Result<Vec<String>> {
            let mut lines = self.0.lines().map(str::split_whitespace);
            let answers = lines.find_map(|mut words| (words.next()? == name).then_some(words));
            Ok(answers.context("no answer")?.map(str::to_owned).collect())
        }

        fn addresses(&self, name: &str) -> anyhow::Result<Vec<SocketAddr>> {
            Ok(self.targets(name)?.iter().map(|address| address.parse().unwrap()).collect())
        }
    }

    /// The ports in each delivery.
    fn renew(book: &mut AddressBook, seeds: &[&str], zone: &str) -> Vec<Vec<u16>> {
        let seeds: Vec<_> = seeds.iter().map(|seed| seed.parse().unwrap()).collect();
        let mut deliveries = Vec::new();
        book.renew(&seeds, &Zone(zone), |addresses| {
            deliveries.push(addresses.iter().map(SocketAddr::port).collect());
        });
        deliveries
    }

    #[test]
    fn a_failed_lookup_keeps_its_last_answer_and_a_good_one_replaces_it() {
        let mut book = AddressBook::default();
        let rounds: [(&str, &[u16]); 6] = [
            ("", &[]),
            ("net a:1 b:2\n a:1 [::1]:1\n b:2 [::1]:2", &[1, 2]),
            ("", &[1, 2]),
            ("b:2 [::1]:3", &[1, 3]),
            ("net b:2", &[3]),
            ("net", &[]),
        ];
        for (zone, ports) in rounds {
            assert_eq!(renew(&mut book, &["net"], zone).last().unwrap(), ports, "{zone:?}");
        }
    }

    #[test]
    fn an_address_is_delivered_before_any_name_is_looked_up() {
        let zone = "net a:1\n a:1 [::1]:1\n b:2 [::1]:2\n [::1]:3 [::1]:3";
        let deliveries = renew(&mut AddressBook::default(), &["net", "b:2", "[::1]:3"], zone);
        assert_eq!(deliveries[..3], [vec![3], vec![2, 3], vec![1, 2, 3]]);
    }

    #[test]
    fn answers_are_bounded_and_must_name_one_host() {
        let mut zone = (1..100).fold("net".to_owned(), |line, port| format!("{line} a:{port}"));
        for port in 1..100 {
            zone += &format!("\na:{port} 0.0.0.0:999 224.0.0.1:999 127.0.0.1:0");
            zone.extend((1..100).map(|ip| format!(" [::{ip}]:{port}")));
        }
        let ports = renew(&mut AddressBook::default(), &["net"], &zone).pop().unwrap();
        assert_eq!(ports.len(), MAX_TARGETS_OF_DOMAIN * MAX_ADDRESSES_OF_HOST);
        assert!(ports.iter().all(|&port| (1..=MAX_TARGETS_OF_DOMAIN).contains(&port.into())));
    }
}
