//! What `roster push` and the nodes refuse, and when a push does not finish.

use iacp_client::{Network, Roster};
use iacp_proto::call::Failure;
use iacp_proto::wire::{Reason, Reply, Request};
use nix::sys::signal::Signal;
use serde_json::json;

use super::servers::Servers;
use crate::harness::*;

fn versions(servers: &Servers) -> Vec<Roster> {
    Roster::load_versions(servers.site.path("roster.pem"), &Network::default()).unwrap()
}

#[test]
fn a_push_refuses_another_admin_a_fork_and_an_outdated_file() {
    let servers = Servers::founded(1);
    let (site, push) = (&servers.site, |file| servers.push(&format!("{file} --timeout 30s")));
    servers.copy("roster.pem", "old.pem");
    servers.copy("roster.pem", "fork.pem");
    servers.add_publisher("platform");
    assert_fields(&push("roster.pem").ok(), json!({ "version": 2, "previous": 1 }));
    assert_fields(&push("roster.pem").ok(), json!({ "version": 2, "previous": 2 }));

    let (other, admin) = (site.key("other"), identity("admin").eid().to_string());
    site.cli(&format!("roster new other.pem --key other.key {}", servers.eids[0])).ok();
    push("other.pem").fails(exit::FAILED, &[&admin, &other.to_string()]);
    push("old.pem").fails(exit::FAILED, &["out of date", "version 1", "version 2"]);
    for publisher in [other, servers.eids[0]] {
        site.cli(&format!("roster add fork.pem --key admin.key --publisher {publisher}")).ok();
        push("fork.pem").fails(exit::FAILED, &["forked", "version 2"]);
    }
    servers.push(&format!("roster.pem --trust {other}")).fails(exit::USAGE, &["--trust", &admin]);
    servers.push(&format!("roster.pem --skip {other}")).fails(exit::USAGE, &["--skip", "member"]);
    assert_eq!(servers.version(0), 2);
}

#[test]
fn a_fork_is_found_at_any_member_and_mended_by_the_right_file() {
    let mut servers = Servers::founded(2);
    servers.stop(1, Signal::SIGTERM);
    servers.stop(0, Signal::SIGTERM);
    let fork = format!("roster add s1/roster.pem --key admin.key --publisher {}", servers.eids[0]);
    servers.site.cli(&fork).ok();
    servers.add_publisher("platform");
    servers.copy_roster(0);
    (0..2).for_each(|server| servers.start(server));

    let push = format!("roster push roster.pem --via {} --timeout 30s", servers.site.address(0));
    servers.site.cli(&push).fails(exit::FAILED, &["forked", &servers.eids[1].to_string()]);

    servers.stop(1, Signal::SIGTERM);
    servers.copy_roster(1);
    servers.start(1);
    assert_eq!(servers.site.cli(&push).ok()["ready"], 2);
}

#[test]
fn a_forged_or_skipped_version_is_refused() {
    let servers = Servers::founded(1);
    ["first", "second"].into_iter().for_each(|name| servers.add_publisher(name));
    let [first, second, third] = <[Roster; 3]>::try_from(versions(&servers)).unwrap();
    let step = second.amendment_of(&first).unwrap();
    let by_stranger = first.changed(&step.change).sign(&identity("other"), &Network::default());
    let mut forged = step.encode();
    forged.truncate(forged.len() - 64);
    forged.extend(by_stranger.unwrap().as_bytes().last_chunk::<64>().unwrap());
    let skipping = third.amendment_of(&second).unwrap().encode();

    let mut client = servers.client(0);
    let mut amend = |bytes: Vec<u8>| {
        client.ask_members(&servers.eids, &Request::Amend(bytes.into())).unwrap().remove(0).1
    };
    for bytes in [forged, skipping] {
        assert_eq!(amend(bytes), Err(Failure::Refused(Reason::BadAmendment.into())));
    }
    Roster::save_versions(&[first, third], servers.site.path("gap.pem")).unwrap();
    servers.push("gap.pem --timeout 30s").fails(exit::FAILED, &["version 1", "no step"]);
    assert_eq!(servers.version(0), 1);

    assert_eq!(amend(step.encode()), Ok(Reply::Accepted));
    wait_until("the true step to apply", || servers.version(0) == 2);
}

#[test]
fn a_push_stops_at_a_member_that_cannot_catch_up_unless_told_to_skip_it() {
    let mut servers = Servers::founded(2);
    servers.stop(1, Signal::SIGKILL);
    // The newcomer needs both founders.
    servers.enlist();
    servers.sign("remove", &servers.eids[1].to_string());
    let (dead, newcomer) = (servers.eids[1], servers.eids[2]);

    let stuck = servers.push("roster.pem --wait 1ms");
    let stuck = stuck.fails(exit::UNAVAILABLE, &["gave up", &format!("{dead}: is silent")]);
    assert_eq!(stuck["silent"], json!([dead]));
    wait_until("the first step to apply", || servers.version(0) == 2);
    let stuck = servers.push("roster.pem --wait 1ms");
    let stuck = stuck.fails(exit::UNAVAILABLE, &[&format!("{newcomer}: is catching up")]);
    assert_fields(&stuck, json!({ "version": 2, "behind": [newcomer] }));
    assert_eq!(servers.version(0), 2);

    // Whether the newcomer is ready by the end of this one is a race.
    servers.push(&format!("roster.pem --skip {newcomer}"));
    assert_eq!(servers.version(0), 3);
    assert_fields(
        &servers.push("roster.pem --timeout 30s").ok(),
        json!({ "version": 3, "ready": 2 }),
    );
}

#[test]
fn a_version_that_would_stop_the_overlay_is_sent_only_when_told_to() {
    let mut servers = Servers::founded(1);
    let member = servers.init("");
    servers.sign("add", &member);
    let skip = format!("--skip {}", servers.eids[1]);
    servers.push("roster.pem").fails(exit::FAILED, &["version 2 was not sent", &skip]);
    assert_eq!(servers.version(0), 1);

    let failed =
        servers.push(&format!("roster.pem {skip}")).fails(exit::UNAVAILABLE, &["2 are needed"]);
    assert_fields(&failed, json!({ "version": 2, "ready": 1, "silent": [servers.eids[1]] }));
}
