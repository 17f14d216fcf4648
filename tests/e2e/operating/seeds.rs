//! How a node with no roster to go by finds the others.

use std::net::SocketAddr;

use nix::sys::signal::Signal;

use super::servers::{OPEN, Servers};
use crate::harness::*;

#[test]
fn a_node_rejoins_from_its_saved_peers_when_its_seed_is_dead() {
    let mut servers = Servers::new();
    servers.init(OPEN);
    servers.start(0);
    for server in 1..4 {
        servers.init(&format!("{OPEN} --bootstrap {}", servers.site.address(0)));
        servers.start(server);
        servers.await_peers(0..server + 1, server);
    }
    // Commits are in order, so once it holds a record its peers are on disk too.
    servers.client(0).publish(&identity("agent"), &at(HERE), HOUR).unwrap();
    wait_until("the record to arrive", || servers.status(3)["records"] == 1);
    servers.stop(3, Signal::SIGKILL);
    servers.stop(0, Signal::SIGKILL);

    // At a new address, where the others cannot look for it.
    servers.start_with(3, &format!("--set listen={}", servers.site.address(9)));
    wait_until("the node to find the other two", || servers.status(3)["peers"] == 2);
}

/// Server 0 has no seeds and does not run yet. Server 1 runs, and has `seed`.
fn start_joiner(servers: &mut Servers, seed: &str, dns: SocketAddr) {
    servers.init(OPEN);
    servers.init(&format!("{OPEN} --bootstrap {seed}"));
    servers.start_with(1, &format!("--set dns_server={dns}"));
}

#[test]
#[ignore = "needs dnsmasq"]
fn a_node_joins_through_srv_records_that_appear_only_later() {
    let mut servers = Servers::new();
    let [seed, dead, dns] = [0, 8, 9].map(|port| servers.site.address(port));
    let without_records = Dnsmasq::start(dns, "_iacp-dht._udp.overlay.test", &[]);
    start_joiner(&mut servers, "overlay.test", dns);
    servers.start(0);
    servers.await_log(1, "bootstrap overlay.test does not resolve yet");
    assert_eq!(servers.status(1)["peers"], 0);

    drop(without_records);
    let _with_records = Dnsmasq::start(dns, "_iacp-dht._udp.overlay.test", &[dead, seed]);
    servers.await_peers(0..2, 1);
}

#[test]
#[ignore = "needs dnsmasq"]
fn a_node_keeps_its_seeds_when_dns_goes_away() {
    let mut servers = Servers::new();
    let [seed, dns] = [0, 9].map(|port| servers.site.address(port));
    let with_records = Dnsmasq::start(dns, "_iacp-dht._udp.overlay.test", &[seed]);
    start_joiner(&mut servers, "overlay.test", dns);
    servers.await_log(1, &format!("is at [{seed}]"));

    drop(with_records);
    servers.await_log(1, &format!("seed.test.:{} keeps its last addresses", seed.port()));
    servers.start(0);
    servers.await_peers(0..2, 1);
}

#[test]
#[ignore = "needs dnsmasq"]
fn the_configured_dns_server_resolves_host_names_too() {
    let mut servers = Servers::new();
    let [seed, dns] = [0, 9].map(|port| servers.site.address(port));
    let _dns = Dnsmasq::start(dns, "_iacp-dht._udp.overlay.test", &[]);
    start_joiner(&mut servers, &format!("seed.test:{}", seed.port()), dns);
    servers.start(0);
    servers.await_peers(0..2, 1);
}
