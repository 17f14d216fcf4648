//! `roster new`, `add`, `remove` and `show`, which need no overlay.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::servers::Servers;
use crate::harness::*;

fn eid(number: usize) -> String {
    identity(&format!("node-{number}")).eid().to_string()
}

/// Nothing is ever sent to these addresses.
fn member(number: usize) -> String {
    format!("{}@192.0.2.{number}:4700", eid(number))
}

/// An admin whose roster lists members 1 to `count`.
fn admin_of(count: usize) -> Servers {
    let servers = Servers::new();
    servers.sign("new", &Vec::from_iter((1..=count).map(member)).join(" "));
    servers
}

fn show(servers: &Servers) -> Value {
    servers.site.cli("roster show roster.pem").ok()
}

#[test]
fn each_change_is_one_version_and_the_file_keeps_them_all() {
    let servers = Servers::new();
    let (named, platform) = (format!("{}@localhost:4700,192.0.2.9:1", eid(1)), eid(9));
    let made = servers
        .sign("new", &format!("\u{feff}{named} {} --replicas 1 --publisher {platform}", member(2)));
    assert_fields(
        &made,
        json!({ "admin": identity("admin").eid(), "version": 1, "replicas": 1, "publishers": [platform] }),
    );
    assert_mentions(&made["members"].to_string(), &["127.0.0.1:4700", "192.0.2.9:1"]);

    servers.sign("add", &format!("{} {}@192.0.2.8:1 --publisher {}", member(3), eid(2), eid(8)));
    servers.sign("remove", &format!("{named} --publisher {platform}"));
    let history = [
        format!("2        adds member {} (192.0.2.3:4700)", eid(3)),
        format!("3        moves member {} (192.0.2.8:1)", eid(2)),
        format!("4        adds publisher {}", eid(8)),
        format!("5        removes member {}", eid(1)),
        format!("6        removes publisher {platform}"),
    ];
    assert_mentions(
        &servers.site.plain_cli("roster show roster.pem").exits(0).stdout,
        &[&history.join("\n")],
    );
    assert_fields(&show(&servers), json!({ "version": 6, "publishers": [eid(8)] }));
}

#[test]
fn a_refused_edit_changes_nothing() {
    let servers = admin_of(1);
    servers.add_publisher("node-9");
    servers.site.key("other");
    let (site, before) = (&servers.site, servers.site.read("roster.pem"));
    let five: String = (1..=5).map(|port| format!("192.0.2.1:{port},")).collect();
    let cases = [
        ("add", member(1), exit::FAILED, "already a member"),
        ("add", format!("{} {}", member(2), member(1)), exit::FAILED, "already a member"),
        ("add", format!("--publisher {}", eid(9)), exit::FAILED, "already a publisher"),
        ("remove", eid(2), exit::FAILED, "not a member"),
        ("remove", eid(1), exit::FAILED, "last member"),
        ("remove", format!("--publisher {}", eid(1)), exit::FAILED, "not a publisher"),
        ("new", member(2), exit::FAILED, "never overwritten"),
        ("new", format!("{} --replicas 21", member(2)), exit::USAGE, "replicas"),
        ("add", String::new(), exit::USAGE, "required"),
        ("add", format!("{} {}", member(2), eid(2)), exit::USAGE, "twice"),
        ("add", format!("{}@0.0.0.0:4700", eid(2)), exit::USAGE, "0.0.0.0:4700 is not"),
        ("add", format!("{}@192.0.2.2", eid(2)), exit::USAGE, "HOST:PORT"),
        ("add", format!("{},{}", member(2), member(3)), exit::USAGE, "spaces between"),
        ("add", format!("{}@{}", eid(2), five.trim_end_matches(',')), exit::USAGE, "at most 4"),
        ("add", format!("{} --network staging", member(2)), exit::USAGE, "staging"),
    ];
    for (verb, arguments, code, cause) in cases {
        site.cli(&format!("roster {verb} roster.pem --key admin.key {arguments}"))
            .fails(code, &[cause]);
    }
    let wrong_key = site.cli(&format!("roster add roster.pem --key other.key {}", member(2)));
    wrong_key.fails(exit::FAILED, &["other.key", &identity("admin").eid().to_string()]);
    assert_eq!(site.read("roster.pem"), before);
}

#[test]
fn an_edit_warns_of_what_the_admin_may_not_have_meant() {
    let servers = admin_of(8);
    let cases = [
        ("remove", eid(8), None),
        ("remove", eid(7), Some("1 may lie (was 2)")),
        ("remove", eid(6), Some("1 may be down (was 2)")),
        ("add", format!("--publisher {}", eid(9)), Some("only listed publishers")),
        ("add", format!("--publisher {}", eid(10)), None),
        ("remove", format!("--publisher {}", eid(9)), None),
        ("remove", format!("--publisher {}", eid(10)), Some("anyone may submit")),
        ("add", format!("{} {}", member(6), member(7)), Some("at once")),
        ("add", eid(11), Some("no address")),
        ("add", format!("{}@192.0.2.1:4700", eid(12)), Some("shares 192.0.2.1:4700")),
        ("add", member(13), None),
    ];
    for (verb, arguments, expected) in cases {
        let ended =
            servers.site.cli(&format!("roster {verb} roster.pem --key admin.key {arguments}"));
        assert_mentions(&ended.stderr, expected.as_slice());
        assert_eq!(
            ended.ok()["warnings"].as_array().unwrap().len(),
            expected.iter().len(),
            "{arguments}"
        );
    }
}

#[test]
fn edits_at_once_each_get_a_version_even_through_a_link() {
    let servers = admin_of(1);
    std::os::unix::fs::symlink("roster.pem", servers.site.path("link.pem")).unwrap();
    let add = |number| {
        let file = ["roster.pem", "link.pem"][number % 2];
        let command = format!("--json roster add {file} --key admin.key {}", member(number));
        servers.site.spawn_client(&command, &[])
    };
    let edits: Vec<_> = (2..=20).map(add).collect();
    let versions = edits.into_iter().map(|edit| edit.wait().ok()["version"].as_u64().unwrap());
    assert_eq!(BTreeSet::from_iter(versions), BTreeSet::from_iter(2..=20));
    assert_eq!(show(&servers)["members"].as_array().unwrap().len(), 20);
}
