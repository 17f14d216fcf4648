//! Buckets by NodeID, the eviction ping, and routing records.

use iacp_client::Key;
use iacp_proto::routing::RoutingConfig;
use iacp_proto::wire::{Items, Kind, Reply, Request};
use serde_json::json;

use super::*;

#[test]
fn a_full_bucket_keeps_its_old_node_until_that_misses_the_eviction_ping() {
    // Nodes 1 and 2 share node 0's first bucket, if NodeIDs are the places.
    let first_bit = |n: u32| Key(wallet(n).key().node_id().0).bit(0);
    let far: Vec<_> = (2..).filter(|&n| first_bit(n) != first_bit(1)).take(2).collect();
    let chain = MockChain::with([1, far[0], far[1]]);
    let mut overlay = planned(3, &chain.config());
    for (node, n) in (1..).zip(far) {
        let key = identity(&format!("node-{node}")).eid();
        sign(&mut overlay, node, &wallet(n), key, &chain.config(), 1);
    }
    overlay.nodes[0].set("routing.k", 1);
    // A live node on a busy machine may miss the default. No other timer can evict in time.
    assert_eq!(RoutingConfig::default().eviction_ping.as_millis(), 500);
    overlay.nodes[0].set("routing.eviction_ping", "3s");
    overlay.nodes[0].set("routing.ping_timeout", "1h");
    start(&mut overlay, 2);
    overlay.start(2..3);
    wait_until("the newcomer", || knows(&overlay, 2, 0) && overlay.count(0, "/evm/members") == 3);
    overlay.await_peers(2..3, 2);
    assert!(knows(&overlay, 0, 1) && !knows(&overlay, 0, 2));

    kill(&mut overlay, 1);
    wait_until("the newcomer's turn", || knows(&overlay, 0, 2) && !knows(&overlay, 0, 1));
}

#[test]
fn a_routing_record_follows_its_node_and_ends_with_its_place() {
    let chain = chain_with(0..3);
    let mut overlay = planned(3, &chain.config());
    start(&mut overlay, 3);
    let find = format!("supernode find 0x{}", overlay.nodes[2].eid);
    let await_record = |overlay: &Overlay, address| {
        wait_until("the record on every node", || {
            let found: Value = serde_json::from_str(&overlay.cli(0, &find).stdout).unwrap();
            found["replicas"] == 3 && found["address"] == json!(address)
        });
    };
    await_record(&overlay, overlay.nodes[2].address);

    let moved = overlay.site.address(3);
    overlay.nodes[2].set("listen", vec![moved.to_string()]);
    overlay.restart(2..3, Signal::SIGTERM);
    await_record(&overlay, moved);

    chain.state().active.remove(&wallet_of(2).address());
    overlay.await_peers(0..2, 1);
    kill(&mut overlay, 2);
    overlay.cli(0, &find).fails(exit::ABSENT, &["routing record"]);
}

#[test]
#[ignore = "runs 23 nodes"]
fn a_routing_record_is_on_the_20_closest_nodes() {
    let chain = chain_with(0..23);
    let mut overlay = planned(23, &chain.config());
    overlay.set("admission.evm.recheck", "1h");
    overlay.set("repair.heartbeat_interval", "1m");
    overlay.set("repair.sync_interval", "1m");
    overlay.start(0..22);
    for node in 0..22 {
        wait_until("a node to join", || overlay.count(node, "/peers") >= 20);
    }
    overlay.start(22..23);

    let target = Key(overlay.nodes[22].eid.0);
    let mut others: Vec<_> = overlay.nodes[..22].iter().map(|node| node.eid).collect();
    others.sort_by_key(|node| Key(node.0).distance(&target));
    let mut client = overlay.client(0);
    wait_until("the 20 closest to hold it", || {
        let request = Request::FindValue(Kind::SuperNode, target);
        client.ask_members(&others[..20], &request).unwrap().iter().all(|(_, answer)| {
            matches!(answer, Ok(Reply::Value { items, .. }) if items != Items::EMPTY.as_bytes())
        })
    });
    let found = client.find_nodes(target).unwrap();
    let found: Vec<_> = found.closest().skip(1).map(|contact| contact.eid).collect();
    assert_eq!(found, others[..19], "lookups go by the XOR of NodeIDs");

    let agent = overlay.site.key("agent");
    overlay.publish(5, "agent", HERE).ok();
    assert_fields(&overlay.resolve(9, agent).ok(), json!({ "locator": HERE, "needed": 5 }));
}

#[test]
fn a_routing_record_outlasts_a_crash_of_its_holder() {
    let chain = chain_with(0..2);
    let mut overlay = planned(2, &chain.config());
    start(&mut overlay, 2);
    wait_until("both records", || overlay.count(0, "/evm/routing_records") == 2);
    kill(&mut overlay, 1);
    overlay.restart(0..1, Signal::SIGKILL);
    wait_until("both records again", || overlay.count(0, "/evm/routing_records") == 2);
}
