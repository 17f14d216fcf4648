//! Who gets in and who is put out, against a scripted chain.

use std::time::{Duration, Instant};

use iacp_lagrix::mock::REGISTRY;
use iacp_proto::Now;
use iacp_proto::call::{Caller, Failure, Machine, Peer};
use iacp_proto::lagrix::SuperNodes;
use iacp_proto::wire::{MAX_DATAGRAM_BYTES, Outbox, Reason};
use serde_json::json;

use super::*;

#[test]
fn members_join_and_serve_agents_as_in_any_mode() {
    let chain = chain_with(0..4);
    let mut overlay = planned(4, &chain.config());
    start(&mut overlay, 4);
    let node_id = "684ee3c4c1c613afc7a19c630502987e630ea7ebb2bf1d84a65a727109385bcf";
    assert_eq!(overlay.status(0)["eid"], node_id);
    let wallets = peers(&overlay, 1)["super_nodes"].to_string();
    assert_mentions(&wallets, &[node_id, &wallet_of(0).address().to_string()]);

    let agent = overlay.site.key("agent");
    overlay.publish(0, "agent", HERE).ok();
    assert_fields(&overlay.resolve(1, agent).ok(), json!({ "locator": HERE, "needed": 3 }));
    let watch = format!("--json resolve {agent} --watch --via {}", overlay.nodes[1].address);
    let mut watcher = overlay.site.spawn_client(&format!("{watch} --timeout 30s"), &[]);
    watcher.await_output(HERE);
    overlay.publish(0, "agent", THERE).ok();
    watcher.await_output(THERE);
    drop(watcher);
    overlay.cli(2, "revoke --key agent.key --reason key-compromise").ok();
    overlay.resolve(3, agent).fails(exit::UNTRUSTED, &["revoked"]);
    let ledger = overlay.cli(3, &format!("ledger {agent}")).stdout;
    assert_mentions(&ledger, &["voter"]);

    overlay.wipe(3);
    wait_until("the wiped node to fetch the record", || overlay.count(3, "/records") == 1);
}

#[test]
fn a_stranger_is_dropped_and_a_lapsed_member_is_evicted() {
    let (chain, flatterer) = (chain_with(0..3), chain_with(0..4));
    let mut overlay = planned(4, &chain.config());
    start(&mut overlay, 3);
    overlay.nodes[3].set("admission.evm.rpc_url", flatterer.config().rpc_url.reveal());
    knock(&mut overlay, 3, 0);
    wait_until("a refusal", || overlay.count(0, "/evm/refused") > 0);

    chain.state().active.remove(&wallet_of(2).address());
    overlay.await_peers(0..2, 1);
    assert!(knows(&overlay, 0, 1));
    wait_until("the node to see that it is out", || overlay.status(2)["removed"] == true);
    overlay.resolve(2, identity("agent").eid()).fails(exit::FAILED, &["not an active super-node"]);

    overlay.await_peers(2..3, 0);
    overlay.site.key("agent");
    overlay.publish(0, "agent", HERE).ok();

    chain.state().active.insert(wallet_of(2).address());
    overlay.await_peers(0..3, 2);
    wait_until("it to fetch what it has missed", || overlay.count(2, "/records") == 1);
}

#[test]
fn a_lapsed_node_serves_no_client_that_it_had_before() {
    let chain = chain_with(0..3);
    let mut overlay = planned(3, &chain.config());
    start(&mut overlay, 3);
    let agent = overlay.site.key("agent");
    overlay.publish(0, "agent", HERE).ok();
    let config =
        iacp_client::Config { timeout: Duration::from_secs(2), ..overlay.client_config(0) };
    let mut client = wait_for("a client", || overlay.site.connect(config.clone()).ok());

    // Node 0 has no `bootstrap`, and so might take itself for a whole overlay.
    chain.state().active.remove(&wallet_of(0).address());
    overlay.await_peers(0..1, 0);
    overlay.await_peers(1..3, 1);
    overlay.await_caught_up(1..3);
    overlay.publish(1, "agent", THERE).ok();
    let stale = client.resolve(agent);
    assert!(stale.as_ref().is_err_and(iacp_client::Error::is_unavailable), "{stale:?}");
    assert_eq!(overlay.status(0)["catching_up"], true);

    chain.state().active.insert(wallet_of(0).address());
    overlay.await_peers(0..3, 2);
    overlay.await_caught_up(0..3);
    assert_eq!(overlay.resolve(0, agent).ok()["locator"], THERE);
}

#[test]
fn a_revoked_node_key_is_shut_out_beyond_its_own_replicas() {
    let chain = chain_with(0..9);
    let mut overlay = planned(9, &chain.config());
    overlay.set("admission.evm.recheck", "1h");
    overlay.set("repair.heartbeat_interval", "5s");
    overlay.set("repair.sync_interval", "5s");
    start(&mut overlay, 9);
    let find = format!("supernode find {}", overlay.nodes[8].eid);
    wait_until("its routing record", || overlay.cli(0, &find).status.success());
    overlay.cli(0, "revoke --key node-8.key --reason key-compromise").ok();
    for node in 0..8 {
        wait_until("the bar", || overlay.count(node, "/barred_keys") == 1);
        wait_until("the eviction", || !knows(&overlay, node, 8));
    }
    overlay.cli(0, &find).fails(exit::ABSENT, &["routing record"]);
}

#[test]
fn an_outage_admits_nobody_and_evicts_nobody_even_across_a_restart() {
    let (chain, other) = (chain_with(0..4), chain_with(0..4));
    let mut overlay = planned(4, &chain.config());
    start(&mut overlay, 3);
    let saved = overlay.site.path("node-1/super-nodes.pem");
    wait_until("the saved members", || Credential::load_all(&saved).is_ok_and(|it| it.len() == 3));
    chain.state().is_down = true;
    chain.state().active.remove(&wallet_of(2).address());
    await_chain(&overlay, 0..3, "unavailable");
    overlay.nodes[3].set("admission.evm.rpc_url", other.config().rpc_url.reveal());
    knock(&mut overlay, 3, 0);

    overlay.restart(1..2, Signal::SIGKILL);
    overlay.await_peers(0..3, 2);
    overlay.await_caught_up(0..3);
    overlay.site.key("agent");
    overlay.publish(1, "agent", HERE).ok();
    let told = format!("{}{}", overlay.nodes[1].process().stderr(), overlay.status(1));
    assert!(told.contains("503") && !told.contains("secret"), "{told}");

    chain.state().is_down = false;
    wait_until("both changes", || knows(&overlay, 0, 3) && !knows(&overlay, 0, 2));
}

#[test]
fn a_wallet_moves_to_a_new_node_key_and_the_old_one_is_out() {
    let chain = chain_with(0..2);
    let mut overlay = planned(3, &chain.config());
    start(&mut overlay, 2);
    overlay.site.key("agent");
    overlay.publish(0, "agent", HERE).ok();
    kill(&mut overlay, 1);
    let new_key = identity("node-2").eid();
    sign(&mut overlay, 2, &wallet_of(1), new_key, &chain.config(), 2);
    overlay.start(2..3);
    let has_moved = |overlay: &Overlay| {
        let peers = peers(overlay, 0);
        peers["contacts"][0]["address"] == json!(overlay.nodes[2].address)
            && peers["super_nodes"][0]["node_key"] == json!(new_key)
    };
    wait_until("the new key", || has_moved(&overlay));
    wait_until("the record", || overlay.count(2, "/records") == 1);
    overlay.await_caught_up(2..3);

    overlay.start(1..2);
    wait_until("the old key's tries", || overlay.count(1, "/packets/reply") > 6);
    assert!(has_moved(&overlay));
    assert_eq!((overlay.count(0, "/peers"), overlay.count(1, "/peers")), (1, 0));
}

#[test]
fn unknown_wallets_cannot_make_a_node_flood_its_rpc_endpoint() {
    let chain = chain_with(0..1);
    let mut overlay = planned(1, &chain.config());
    overlay.set("admission.evm.unknown_rate", 1);
    overlay.set("admission.evm.recheck", "1h");
    let started = Instant::now();
    start(&mut overlay, 1);
    let (address, key) = (overlay.nodes[0].address, identity("node-0").eid());
    let (socket, network) = (overlay.site.socket_toward(address), Network::default());
    socket.set_read_timeout(Some(Duration::from_millis(1))).unwrap();
    let stranger = |n| {
        let own = identity("stranger");
        let credential = wallet(n).sign(&network, REGISTRY, own.eid(), 1);
        let book = SuperNodes::new(network.clone(), REGISTRY, Some(credential));
        book.admit(wallet_of(0).sign(&network, REGISTRY, key, 1));
        let mut caller = Caller::new(network.clone(), Some(own), &mut rand::rng());
        caller.admit_by(book);
        caller.connect(Now::read(), Peer::ticketed(overlay.nodes[0].eid, address), PATIENCE, ());
        caller
    };
    let mut strangers: Vec<_> = (100..140).map(stranger).collect();
    let (mut refused, mut buffer) = (0, [0; MAX_DATAGRAM_BYTES]);
    wait_until("the budget to be spent", || {
        for caller in &mut strangers {
            let mut outbox = Outbox::default();
            caller.advance(Now::read(), &mut outbox);
            for transmit in outbox.transmits() {
                transmit.datagrams().for_each(|datagram| _ = socket.send_to(datagram, address));
            }
            if let Some(((), answer)) = caller.poll() {
                assert!(answer.is_err(), "a stranger has got a ticket");
                refused += usize::from(answer == Err(Failure::Refused(Reason::NotMember.into())));
            }
        }
        while let Ok((length, from)) = socket.recv_from(&mut buffer) {
            let datagram = &mut buffer[..length];
            strangers.iter_mut().for_each(|caller| caller.receive(Now::read(), from, datagram));
        }
        refused > 0 && overlay.count(0, "/evm/refused") > 10
    });
    let asked = chain.state().asked.iter().filter(|it| **it != wallet_of(0).address()).count();
    assert!(asked as u64 <= 11 + started.elapsed().as_secs(), "{asked}");
}
