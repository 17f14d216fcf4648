//! `iacp backup` and `iacp restore`. The federation's store has its test in its own folder.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;

use iacp_proto::wire::Reason;
use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGSTOP, SIGTERM, SIGXFSZ};
use serde_json::json;

use super::servers::{OPEN, Servers};
use crate::harness::*;

fn holding(size: usize, agents: usize) -> Overlay {
    let mut overlay = Overlay::brisk(size);
    overlay.set("quorum.claim_bits", 0);
    overlay.set("quorum.round_timeout", "100ms");
    overlay.start_all();
    overlay.store_all(0, &fleet(0..agents, 1));
    wait_until("all copies", || overlay.copies() == size * agents);
    overlay
}

fn cli(overlay: &Overlay, node: usize, command: &str) -> Ended {
    overlay.site.cli(&format!("{command} -c node-{node}.toml"))
}

fn names_in(overlay: &Overlay, folder: &str) -> Vec<String> {
    let entries = fs::read_dir(overlay.site.path(folder)).unwrap();
    let mut names =
        Vec::from_iter(entries.map(|it| it.unwrap().file_name().into_string().unwrap()));
    names.sort();
    names
}

#[test]
fn a_backup_alone_brings_back_a_lost_server_with_its_key() {
    let mut overlay = holding(1, 100);
    let eid = overlay.nodes[0].eid;
    assert_fields(&cli(&overlay, 0, "backup b").ok(), json!({ "eid": eid, "network": "default" }));
    cli(&overlay, 0, "backup b").fails(exit::FAILED, &["never overwritten"]);
    cli(&overlay, 0, "backup absent/b").fails(exit::FAILED, &["absent/b"]);
    let held = overlay.held_by(0, identity("agent-7").eid());
    overlay.stop(0..1, SIGKILL);
    cli(&overlay, 0, "backup c").fails(exit::FAILED, &["no node is running"]);
    fs::remove_dir_all(overlay.site.path("node-0")).unwrap();
    fs::remove_file(overlay.site.path("node-0.key")).unwrap();

    assert_eq!(overlay.site.cli("restore b --check").ok()["eid"], json!(eid));
    let restored = cli(&overlay, 0, "restore b --alone").ok();
    assert_fields(&restored, json!({ "records": 100, "replaced": null }));
    for private in ["b", "node-0.key", "node-0"] {
        assert_eq!(overlay.site.path(private).metadata().unwrap().permissions().mode() & 0o77, 0);
    }
    assert_eq!(names_in(&overlay, "node-0"), ["lock", "store.redb"]);
    overlay.start_all();
    assert_fields(&overlay.status(0), json!({ "eid": eid, "records": 100 }));
    overlay.assert_resolves(0, &held);
}

#[test]
fn writes_go_on_while_a_backup_is_held_up_and_none_of_them_is_in_it() {
    // Far more than the node's and the socket's buffers hold.
    const AGENTS: usize = 1000;
    let mut overlay = holding(1, 0);
    let content = at(HERE).with_endpoint(format!("https://a.example/{}", "x".repeat(200)));
    let content = ["a", "b", "c"].iter().fold(content, |it, host| {
        it.with_endpoint(format!("https://{host}.example.net/{}", "x".repeat(200)))
    });
    let records = |agents, generation| {
        Vec::from_iter(
            (0..agents).map(|n| record(&identity(&format!("{n}")), generation, &content)),
        )
    };
    let before = records(AGENTS, 1);
    overlay.store_all(0, &before);
    let mut slow = UnixStream::connect(overlay.site.path("node-0/admin.sock")).unwrap();
    slow.write_all(b"\"backup\"\n").unwrap();
    let mut begun = [0; 12];
    slow.read_exact(&mut begun).unwrap();
    assert_eq!(&begun, b"{\"Ok\":null}\n");

    overlay.store_all(0, &records(AGENTS + 10, 2));
    assert_eq!(overlay.count(0, "/records"), AGENTS + 10);
    cli(&overlay, 0, "backup other").fails(exit::FAILED, &["another backup is under way"]);
    std::io::copy(&mut slow, &mut fs::File::create(overlay.site.path("b")).unwrap()).unwrap();
    overlay.stop(0..1, SIGTERM);
    assert_eq!(cli(&overlay, 0, "restore b --replace --alone").ok()["records"], AGENTS);
    overlay.start_all();
    overlay.assert_resolves(0, &before);
}

#[test]
fn a_restore_that_is_refused_leaves_all_as_it_was_and_one_that_replaces_keeps_the_old_store() {
    let mut overlay = holding(2, 10);
    cli(&overlay, 0, "backup b").ok();
    cli(&overlay, 0, "restore b --replace").fails(exit::FAILED, &["stopped node", "in use"]);
    overlay.stop(0..2, SIGKILL);
    let read = |name: &str| fs::read(overlay.site.path(name)).unwrap();
    let (whole, store, names) =
        (read("b"), read("node-0/store.redb"), names_in(&overlay, "node-0"));
    let mut flipped = whole.clone();
    flipped[whole.len() - 50] ^= 1;
    for (name, bytes) in [("flipped", &flipped[..]), ("cut", &whole[..whole.len() / 2])] {
        fs::write(overlay.site.path(name), bytes).unwrap();
    }
    for (arguments, cause) in [
        ("b", "holds store.redb already; --replace"),
        ("b --replace --set network=other", "of network \"default\""),
        ("b --replace --set key=node-1.key", "another node's key"),
        ("flipped --replace", "damaged: its checksum is wrong"),
        ("flipped --check", "damaged"),
        ("cut --replace", "damaged: it is cut short"),
        ("roster.pem --replace", "not a file that `iacp backup` has written"),
        ("absent --replace", "absent"),
    ] {
        cli(&overlay, 0, &format!("restore {arguments}")).fails(exit::FAILED, &[cause]);
        assert!(read("node-0/store.redb") == store && names_in(&overlay, "node-0") == names);
    }
    let restored = cli(&overlay, 0, "restore b --replace").ok();
    assert!(read(&format!("{}/store.redb", restored["replaced"].as_str().unwrap())) == store);
}

#[test]
fn a_restored_node_catches_up_before_it_vouches() {
    let mut overlay = holding(4, 20);
    cli(&overlay, 0, "backup b").ok();
    let later = fleet(10..30, 2);
    overlay.store_all(0, &later);
    overlay.stop(0..1, SIGKILL);
    cli(&overlay, 0, "restore b --replace").ok();

    overlay.nodes[1..].iter_mut().for_each(|node| node.signal(SIGSTOP));
    // A restart does not make it forget that it has to.
    overlay.start(0..1);
    overlay.restart(0..1, SIGKILL);
    assert_fields(&overlay.status(0), json!({ "catching_up": true, "records": 20 }));
    for record in &later {
        assert_eq!(overlay.glance(0, record.eid()), Err(Reason::Unavailable));
    }

    overlay.nodes[1..].iter_mut().for_each(|node| node.signal(SIGCONT));
    let first_word = wait_for("the node to vouch", || overlay.glance(0, later[0].eid()).ok());
    assert_eq!(first_word, later[..1]);
    assert!(later.iter().all(|record| overlay.holds(0, record)));
}

/// Under its first roster it would shut the newcomer out, and confirm every later record as absent.
#[test]
fn a_founder_is_not_restored_as_an_overlay_of_one_once_that_has_grown() {
    let mut servers = Servers::founded(1);
    servers.site.cli("backup b -c s0/iacp.toml").ok();
    servers.enlist();
    servers.push("roster.pem --timeout 30s").ok();
    let agent = identity("agent");
    servers.client(1).publish(&agent, &at(HERE), HOUR).unwrap();
    servers.stop(0, SIGKILL);

    let (restore, store) =
        ("restore b --replace -c s0/iacp.toml", servers.site.path("s0/data/store.redb"));
    let before = fs::read(&store).unwrap();
    servers.site.cli(restore).fails(exit::FAILED, &["lists only this node", "--alone"]);
    assert!(fs::read(&store).unwrap() == before);
    servers.copy_roster(0);
    servers.site.cli(restore).ok();
    servers.start(0);
    assert!(servers.client(0).resolve(agent.eid()).unwrap().record.is_some());
}

#[test]
fn an_open_overlays_first_node_waits_for_the_peers_that_its_backup_never_met() {
    let mut servers = Servers::new();
    servers.init(OPEN);
    servers.start(0);
    servers.await_peers(0..1, 0);
    servers.site.cli("backup b -c s0/iacp.toml").ok();
    servers.stop(0, SIGKILL);
    servers.site.cli("restore b --replace -c s0/iacp.toml").ok();
    servers.start_with(0, "--set repair.solitude=1h");
    let absent = format!("resolve {} --via {}", identity("agent").eid(), servers.site.address(0));
    servers.site.cli(&format!("{absent} --timeout 1s")).exits(exit::UNAVAILABLE);
    assert_eq!(servers.status(0)["catching_up"], true);
}

#[test]
fn an_overlay_that_is_restored_as_a_whole_serves_and_decides_claims_again() {
    let mut overlay = holding(3, 5);
    ["first", "second"].iter().for_each(|name| _ = overlay.site.key(name));
    overlay.cli(0, "name register org.first --key first.key").ok();
    overlay.all().for_each(|node| _ = cli(&overlay, node, &format!("backup b{node}")).ok());
    overlay.stop(0..3, SIGKILL);
    overlay
        .all()
        .for_each(|node| _ = cli(&overlay, node, &format!("restore b{node} --replace")).ok());
    overlay.start_all();
    overlay.resolve(1, identity("agent-0").eid()).ok();
    overlay.cli(1, "name register org.first --key second.key").exits(exit::FAILED);
    overlay.cli(1, "name register org.second --key second.key").ok();
}

#[test]
fn a_backup_that_is_killed_halfway_leaves_no_file_with_the_key() {
    let overlay = holding(1, 100);
    fs::create_dir(overlay.site.path("backups")).unwrap();
    let launcher = "prlimit --core=0 --fsize=4096";
    let backup = Process::spawn(overlay.site.command(launcher, "backup backups/b -c node-0.toml"));
    assert_eq!(backup.wait().status.signal(), Some(SIGXFSZ as i32));
    assert_eq!(names_in(&overlay, "backups"), [""; 0]);
}
