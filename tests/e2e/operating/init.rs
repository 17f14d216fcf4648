//! `iacp init`.

use std::fs;

use serde_json::json;

use super::servers::Servers;
use crate::harness::*;

#[test]
fn a_founder_is_told_to_get_a_roster_and_then_vouches_at_once() {
    let mut servers = Servers::new();
    let members = [(); 3].map(|()| servers.init(""));
    assert_eq!(members[0], format!("{}@{}", servers.eids[0], servers.site.address(0)));
    let advice = ["s0/roster.pem", "iacp roster new", "iacp key show s0/data/node.key"];
    servers.spawn(0, "").wait().fails(exit::USAGE, &advice);

    servers.sign("new", &members.join(" "));
    servers.copy_roster(0);
    servers.start(0);
    assert_fields(
        &servers.status(0),
        json!({ "eid": servers.eids[0], "peers": 0, "catching_up": false }),
    );
}

#[test]
fn init_overwrites_nothing_and_an_interrupted_one_keeps_its_key() {
    let site = Site::new(Backend::Auto);
    let said = site.plain_cli("init node").exits(0).stdout;
    let eid = site.cli("key show node/data/node.key").ok()["eid"].as_str().unwrap().to_owned();
    assert_mentions(
        &said,
        &[&format!("{eid}@127.0.0.1:4700"), "iacp run -c node/iacp.toml", "loopback only"],
    );

    let config = site.read("node/iacp.toml");
    site.cli("init node --network staging")
        .fails(exit::FAILED, &["node/iacp.toml", "never overwritten"]);
    assert_eq!(site.read("node/iacp.toml"), config);
    fs::remove_file(site.path("node/iacp.toml")).unwrap();
    assert_eq!(site.cli("init node").ok()["eid"], eid);
}

#[test]
fn the_flags_end_up_in_the_config() {
    let site = Site::new(Backend::Auto);
    let flags = "--advertise 192.0.2.1:4800 --network staging --roster shared.pem \
        --bootstrap example.net --bootstrap 192.0.2.2:4700";
    let made = site.cli(&format!("init node {flags}")).ok();
    assert_mentions(made["member"].as_str().unwrap(), &["@192.0.2.1:4800"]);
    let config: toml::Table = site.read("node/iacp.toml").parse().unwrap();
    assert_fields(
        &json!(config),
        json!({
            "network": "staging", "listen": ["0.0.0.0:4800"], "advertise": "192.0.2.1:4800",
            "bootstrap": ["example.net", "192.0.2.2:4700"],
            "admission": { "mode": "roster", "roster": site.path("").canonicalize().unwrap().join("shared.pem") },
        }),
    );
}

#[test]
fn wrong_flags_leave_nothing_behind() {
    let site = Site::new(Backend::Auto);
    site.key("admin");
    let cases = [
        ("--advertise 0.0.0.0:4700", "advertise"),
        ("--bootstrap 192.0.2.1", "HOST:PORT"),
        ("--roster admin.key", "IACP ROSTER"),
        ("--admission pow --roster roster.pem", "--roster"),
        ("--admission pow --key-bits 33", "key_bits"),
        ("--key-bits 4", "--admission pow"),
    ];
    for (flags, cause) in cases {
        site.cli(&format!("init node {flags}")).fails(exit::USAGE, &[cause]);
        assert!(!site.path("node").exists(), "{flags}");
    }
}
