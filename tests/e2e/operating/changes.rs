//! An overlay's members change while it serves.

use nix::sys::signal::Signal;
use serde_json::json;

use super::servers::Servers;
use super::traffic::{Traffic, assert_found};
use crate::harness::*;

#[test]
fn seven_servers_gain_an_eighth_and_replace_a_dead_one_while_a_client_works() {
    let mut servers = Servers::founded(7);
    let traffic = Traffic::start(servers.client(0));
    traffic.flows();

    servers.enlist();
    let pushed = servers.push("roster.pem --timeout 30s");
    assert_mentions(&pushed.stderr, &["version 2: 0 of 8 members ready", "has version 1"]);
    assert_fields(&pushed.ok(), json!({ "version": 2, "previous": 1, "ready": 8, "silent": [] }));
    assert_eq!(servers.status(7)["catching_up"], false);
    traffic.flows();

    // It is the one through which the client entered.
    servers.stop(0, Signal::SIGKILL);
    traffic.flows();
    servers.enlist();
    servers.sign("remove", &servers.eids[0].to_string());
    let pushed = servers.push("roster.pem").ok();
    assert_fields(&pushed, json!({ "version": 4, "previous": 2, "ready": 8, "silent": [] }));

    let (client, published) = traffic.finish();
    assert_eq!(client.roster().unwrap().version(), 4);
    // With two more gone, hardly any key has a quorum without both newcomers.
    servers.stop(1, Signal::SIGKILL);
    servers.stop(2, Signal::SIGKILL);
    assert_found(&mut servers.client(8), 0..published);
}

#[test]
fn records_and_a_client_outlive_every_founder() {
    let mut servers = Servers::founded(1);
    let traffic = Traffic::start(servers.client(0));
    servers.enlist();
    servers.sign("remove", &servers.eids[0].to_string());
    servers.push("roster.pem --timeout 30s").ok();
    wait_until("the removed node to hear of it", || servers.version(0) == 3);
    assert_eq!([0, 1].map(|server| servers.status(server)["removed"].clone()), [true, false]);
    assert_mentions(&servers.site.plain_cli("status -c s0/iacp.toml").stdout, &["removed"]);
    traffic.flows();
    wait_until("the log", || servers.running[&0].stderr().contains("was removed"));
    assert_eq!(servers.running[&0].stderr().matches("was removed").count(), 1);
    servers.stop(0, Signal::SIGTERM);

    let (mut client, published) = traffic.finish();
    assert_found(&mut client, 0..published);
    assert_eq!(servers.status(1)["records"], published);

    // Its own file still lists it.
    let removed = ["not in the roster (version 3)", "removed"];
    servers.spawn(0, "").wait().fails(exit::FAILED, &removed);
    servers.copy_roster(0);
    servers.spawn(0, "").wait().fails(exit::USAGE, &removed);
}

#[test]
fn a_node_that_missed_two_pushes_catches_up_and_never_goes_back_to_its_old_file() {
    let mut servers = Servers::founded(5);
    servers.stop(3, Signal::SIGKILL);
    let (_, published) = Traffic::start(servers.client(0)).finish();
    servers.enlist();
    let silent = json!({ "ready": 5, "silent": [servers.eids[3]] });
    assert_fields(&servers.push("roster.pem").ok(), silent);
    servers.add_publisher("platform");
    let pushed = servers
        .site
        .plain_cli(&format!("roster push roster.pem --via {}", servers.site.address(0)));
    assert_mentions(
        &pushed.exits(0).stdout,
        &["5 of 6", &format!("{}  is silent", servers.eids[3])],
    );

    servers.start(3);
    wait_until("the node to learn both versions", || servers.version(3) == 3);
    wait_until("the node to fetch the records", || servers.status(3)["records"] == published);
    servers.await_peers(3..4, 5);

    (0..6).for_each(|server| servers.stop(server, Signal::SIGKILL));
    servers.start(3);
    assert_eq!(servers.site.cli("roster show s3/roster.pem").ok()["version"], 1);
    assert_eq!(servers.version(3), 3);
}

#[test]
fn a_node_moves_to_another_address_with_its_data() {
    let mut servers = Servers::founded(2);
    let (_, published) = Traffic::start(servers.client(0)).finish();
    let (eid, address) = (servers.eids[1], servers.site.address(9));
    servers.stop(1, Signal::SIGTERM);
    servers.start_with(1, &format!("--set listen={address}"));
    servers.sign("add", &format!("{eid}@{address}"));
    assert_fields(
        &servers.push("roster.pem --timeout 30s").ok(),
        json!({ "version": 2, "ready": 2 }),
    );

    let mut client = servers.client(0);
    assert_eq!(client.roster().unwrap().member(&eid).unwrap().addresses, [address]);
    assert_found(&mut client, 0..published);
}

#[test]
fn publishers_are_listed_and_unlisted_in_a_running_overlay() {
    let servers = Servers::founded(1);
    let (site, platform) = (&servers.site, servers.site.key("platform"));
    site.key("agent");
    let via = format!("--via {} --timeout 30s", site.address(0));
    let publish =
        |flags| site.cli(&format!("publish --key agent.key --locator {HERE} {via} {flags}"));

    servers.add_publisher("platform");
    servers.push("roster.pem --timeout 30s").ok();
    publish("").fails(exit::FAILED, &["publishers"]);
    publish("--publisher-key platform.key").ok();

    servers.sign("remove", &format!("--publisher {platform}"));
    servers.push("roster.pem --timeout 30s").ok();
    publish("").ok();
}

/// `prepare` gives each newcomer a past. Gives the servers, and how many agents they hold.
fn replace_the_founder(prepare: fn(&mut Servers, usize)) -> (Servers, usize) {
    let mut servers = Servers::founded(1);
    let (_, published) = Traffic::start(servers.client(0)).finish();
    let newcomers = [servers.init(""), servers.init("")].join(" ");
    servers.sign("add", &newcomers);
    servers.sign("remove", &servers.eids[0].to_string());
    for server in 1..3 {
        prepare(&mut servers, server);
        servers.copy_roster(server);
        servers.start(server);
    }
    servers.stop(1, Signal::SIGTERM);
    servers.start(1);
    servers.push("roster.pem --timeout 30s").ok();
    servers.stop(0, Signal::SIGTERM);
    assert_found(&mut servers.client(1), 0..published);
    (servers, published)
}

#[test]
fn newcomers_whose_file_already_removes_every_founder_get_the_records_first() {
    replace_the_founder(|_, _| {});
}

#[test]
fn so_do_newcomers_that_have_run_alone() {
    replace_the_founder(|servers, server| {
        servers.site.cli(&format!("key new own-{server}.key")).ok();
        let member = format!("{}@{}", servers.eids[server], servers.site.address(server));
        let new = format!("roster new s{server}/roster.pem --key own-{server}.key {member}");
        servers.site.cli(&new).ok();
        servers.start(server);
        wait_until("it to vouch", || servers.status(server)["catching_up"] == false);
        servers.stop(server, Signal::SIGTERM);
    });
}

#[test]
fn so_do_newcomers_with_a_key_and_no_store_and_one_that_loses_it_returns_with_the_newest_version() {
    fn remove_store(servers: &mut Servers, server: usize) {
        std::fs::remove_file(servers.site.path(&format!("s{server}/data/store.redb"))).unwrap();
    }
    let (mut servers, published) = replace_the_founder(remove_store);
    // The version that admitted it lists no other node that is still there.
    servers.stop(1, Signal::SIGKILL);
    remove_store(&mut servers, 1);
    let versions = std::fs::read_to_string(servers.site.path("roster.pem")).unwrap();
    let second = versions.match_indices("-----BEGIN").nth(1).unwrap().0;
    servers.site.write("s1/roster.pem", &versions[..second]);
    servers.start(1);
    assert_found(&mut servers.client(1), 0..published);
}
