//! Takes three real nodes through all that leaves something on their disks.

use std::fs;
use std::path::Path;

use iacp_client::{Deed, Error, Network, RootClaim};
use iacp_proto::wire::Request;
use iacp_proto::{Change, Now};
use nix::sys::signal::Signal::{SIGKILL, SIGTERM};

use super::*;

pub fn write(folder: &Path) {
    let mut overlay = planned();
    introduce(&mut overlay);
    overlay.start_all();
    overlay.await_peers(overlay.all(), NODES - 1);
    // The first version, so that the second can come only from the stores.
    copy(&overlay.site.path("roster.pem"), &folder.join("roster.pem"));
    overlay.amend(0, &Change::AddPublisher(overlay.site.key("ousted")));
    overlay.await_roster(overlay.all());
    overlay.await_caught_up(overlay.all());

    records_and_evidence(&overlay);
    names(&overlay);
    routes(&overlay);
    let admin = |overlay: &Overlay, node, command: &str| {
        overlay.site.cli(&format!("{command} -c node-{node}.toml")).ok()
    };
    for agent in ["kept", "gone"] {
        admin(&overlay, 0, &format!("agent add {agent} --endpoint {ENDPOINT} --capability pay"));
    }
    wait_until("its record", || admin(&overlay, 0, "agent list")["agents"][1].is_object());
    admin(&overlay, 0, "agent remove gone");
    // Two keys are barred where they are held, and the publisher's also where it is not.
    let barred = || overlay.all().map(|node| overlay.count(node, "/barred_keys")).sum::<usize>();
    wait_until("the bars", || barred() >= 2 * 2 + NODES);

    admin(&overlay, 1, "backup earlier.backup");
    overlay.stop(1..NODES, SIGTERM);
    overlay.await_log(0, "cut off");
    admin(&overlay, 1, "restore earlier.backup --replace");
    overlay.nodes[1..].iter_mut().for_each(|node| node.set("quorum.claim_bits", 32));
    overlay.start(1..NODES);
    overlay.await_caught_up(overlay.all());
    overlay.await_peers(overlay.all(), NODES - 1);
    back_up_with_votes(&overlay);
    // A later version must also open a store that was never closed.
    overlay.stop(2..NODES, SIGKILL);
    overlay.stop(0..2, SIGTERM);

    overlay.site.cli("init newborn").ok();
    overlay.site.cli("revoke --key plain.key --reason key-compromise -o plain.cert").ok();
    let of_nodes =
        overlay.all().flat_map(|n| [format!("node-{n}/store.redb"), format!("node-{n}.key")]);
    let others = ["node-0/federation.redb", "node-0.backup", "newborn/data", "plain.cert"];
    for name in of_nodes.chain(others.map(String::from)) {
        assert!(overlay.site.path(&name).exists(), "{name}");
        fs::create_dir_all(folder.join(&name).parent().unwrap()).unwrap();
        copy(&overlay.site.path(&name), &folder.join(name));
    }
    fs::write(folder.join("written-ms"), format!("{}\n", Now::read().unix_ms)).unwrap();
}

/// Votes are kept only until their claim is decided, and the other nodes now want more work.
fn back_up_with_votes(overlay: &Overlay) {
    let (network, backup) = (Network::default(), overlay.site.path("node-0.backup"));
    let claim = RootClaim::sign(&network, &identity("owner"), UNDECIDED.parse().unwrap());
    let nonce = claim.challenge(&network).solve(CLAIM_BITS);
    let deed = Deed::Claim(claim.with_nonce(nonce)).encode();
    let (mut client, request) = (publisher(overlay), Request::SubmitDeed(deed.into()));
    wait_until("a vote and a tombstone", || {
        client.ask_members(&[overlay.nodes[0].eid], &request).unwrap();
        _ = fs::remove_file(&backup);
        overlay.site.cli("backup node-0.backup -c node-0.toml").ok();
        let bytes = fs::read(&backup).unwrap();
        [TOMBSTONE_END, b"votes/"].iter().all(|it| bytes.windows(it.len()).any(|at| at == *it))
    });
}

fn submit(overlay: &Overlay, command: &str) -> Ended {
    let is_evidence = ["revoke", "unrevoke", "accuse"].iter().any(|it| command.starts_with(it));
    let flags = if is_evidence { "" } else { "--publisher-key platform.key" };
    overlay.cli(0, &format!("{command} {flags}"))
}

fn records_and_evidence(overlay: &Overlay) {
    let keys = "plain moved evolved gone torn slashed revoked reinstated heir host accuser";
    keys.split(' ').for_each(|name| _ = overlay.site.key(name));
    let digest = hex::encode(APP_DIGEST);
    for command in [
        format!("publish --key plain.key --locator {HERE} --endpoint {ENDPOINT}"),
        format!("publish --key moved.key --locator {HERE}"),
        format!("publish --key moved.key --locator {THERE}"),
        format!(
            "publish --key evolved.key --locator {HERE} --app-digest {digest} --host-key host.key"
        ),
        format!("publish --key gone.key --locator {HERE}"),
        "unpublish --key gone.key".to_owned(),
        format!("publish --key revoked.key --locator {HERE}"),
        "revoke --key revoked.key --reason operational-rotation --successor heir.key".to_owned(),
        "revoke --key reinstated.key --reason administrative --successor heir.key".to_owned(),
        format!("unrevoke {} --key heir.key", identity("reinstated").eid()),
        "revoke --key ousted.key --reason key-compromise".to_owned(),
    ] {
        submit(overlay, &command).ok();
    }

    let equivocate = |key: &str, generation: u64| {
        for (file, locator) in [("a.rec", HERE), ("b.rec", THERE)] {
            let flags =
                format!("--generation {generation} --locator {locator} --host-key host.key");
            overlay.site.cli(&format!("sign --key {key}.key {flags} -o {file}")).ok();
        }
    };
    equivocate("torn", 1);
    submit(overlay, "publish --record a.rec").ok();
    submit(overlay, "publish --record b.rec").fails(exit::FAILED, &["conflict"]);
    for generation in 1..=3 {
        equivocate("slashed", generation);
        submit(overlay, "accuse a.rec b.rec --key accuser.key").ok();
    }
    for (key, entries) in [("torn", 1), ("slashed", 4)] {
        wait_until("the nodes' own filings", || {
            let ledger = overlay.client(0).resolve(identity(key).eid()).unwrap().ledger;
            ledger.entries().filter(|entry| entry.certificate.is_some()).count() == entries
        });
    }
}

fn names(overlay: &Overlay) {
    let [_, manager] = ["owner", "manager"].map(|name| overlay.site.key(name));
    let agent = identity("plain").eid();
    for command in [
        "register org.example --key owner.key".to_owned(),
        format!("delegate org.example.shop --key owner.key --to {manager} --ttl 99years"),
        format!("bind {TILL} --key manager.key --to {agent}"),
        format!("bind org.example.unbound --key owner.key --to {agent}"),
        "unbind org.example.unbound --key owner.key".to_owned(),
        format!("delegate org.example.closed --key owner.key --to {manager}"),
        format!("bind org.example.closed.till --key manager.key --to {agent}"),
        "withdraw org.example.closed --key owner.key".to_owned(),
    ] {
        submit(overlay, &format!("name {command}")).ok();
    }
}

fn routes(overlay: &Overlay) {
    let mut client = publisher(overlay);
    client.publish_route(&meshline::route("ann", 7), None).unwrap();
    let rival = |members| meshline::signed("bob", "relay", meshline::terms("relay", 3), members);
    client.publish_route(&rival(r#"{"x":1}"#), None).unwrap();
    let refusal = client.publish_route(&rival(r#"{"x":2}"#), None);
    assert!(matches!(refusal, Err(Error::RouteConflict(3))), "{refusal:?}");
}
