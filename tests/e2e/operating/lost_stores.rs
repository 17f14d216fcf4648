//! A node that has kept its key and lost its store must not pass for a new overlay.

use std::fs;

use nix::sys::signal::Signal::{SIGKILL, SIGTERM};

use super::servers::{OPEN, Servers};
use crate::harness::*;

fn lose_store(servers: &mut Servers, server: usize) {
    servers.stop(server, SIGKILL);
    fs::remove_file(servers.site.path(&format!("s{server}/data/store.redb"))).unwrap();
}

fn resolve(servers: &Servers, via: usize, timeout: &str) -> Ended {
    let (agent, via) = (identity("agent").eid(), servers.site.address(via));
    servers.site.cli(&format!("resolve {agent} --via {via} --timeout {timeout}"))
}

#[test]
fn a_founder_without_its_store_does_not_start_under_a_roster_of_one() {
    let mut servers = Servers::founded(1);
    servers.enlist();
    servers.push("roster.pem --timeout 30s").ok();
    servers.client(1).publish(&identity("agent"), &at(HERE), HOUR).unwrap();
    lose_store(&mut servers, 0);
    for _ in 0..2 {
        servers.spawn(0, "").wait().fails(exit::FAILED, &["lists only this node", "--alone"]);
    }
    servers.copy_roster(0);
    servers.start(0);
    assert_eq!(resolve(&servers, 0, "30s").ok()["locator"], HERE);
}

#[test]
fn a_node_that_was_always_alone_is_told_so_once() {
    let mut servers = Servers::founded(1);
    lose_store(&mut servers, 0);
    servers.start_with(0, "--alone");
    servers.stop(0, SIGKILL);
    servers.start(0);
    resolve(&servers, 0, "30s").exits(exit::ABSENT);
}

#[test]
fn a_quorum_that_has_lost_its_stores_waits_for_the_member_that_has_not() {
    let mut servers = Servers::founded(3);
    servers.client(0).publish(&identity("agent"), &at(HERE), HOUR).unwrap();
    wait_until("the third copy", || servers.status(2)["records"] == 1);
    servers.stop(2, SIGKILL);
    (0..2).for_each(|server| lose_store(&mut servers, server));
    (0..2).for_each(|server| servers.start(server));
    // Longer than a pull waits for the silent one.
    resolve(&servers, 0, "4s").exits(exit::UNAVAILABLE);
    servers.start(2);
    assert_eq!(resolve(&servers, 0, "30s").ok()["locator"], HERE);
}

#[test]
fn an_open_overlays_first_node_does_not_take_itself_for_the_whole_once_it_has_had_a_peer() {
    const HASTY: &str = "--set repair.solitude=0s --set repair.heartbeat_interval=100ms --set repair.ping_failures=1";
    let mut servers = Servers::new();
    servers.init(OPEN);
    servers.init(&format!("{OPEN} --bootstrap {}", servers.site.address(0)));
    servers.start_with(0, HASTY);
    servers.start(1);
    servers.await_peers(0..2, 1);
    servers.stop(1, SIGKILL);
    wait_until("the peer to be gone", || servers.status(0)["peers"] == 0);
    assert_eq!(servers.status(0)["catching_up"], true);

    servers.stop(0, SIGTERM);
    servers.start_with(0, HASTY);
    resolve(&servers, 0, "500ms").exits(exit::UNAVAILABLE);

    lose_store(&mut servers, 0);
    servers.start_with(0, HASTY);
    resolve(&servers, 0, "500ms").exits(exit::UNAVAILABLE);

    servers.stop(0, SIGKILL);
    servers.start_with(0, "--alone");
    resolve(&servers, 0, "30s").exits(exit::ABSENT);
}
