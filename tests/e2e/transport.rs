//! Address families, and messages that outgrow a datagram.

use std::net::{Ipv6Addr, SocketAddr};

use iacp_client::{Error, Record, Standing, WriteError};
use iacp_proto::Roster;
use iacp_proto::wire::{MAX_DATAGRAM_BYTES, ROSTER_CHUNK_BYTES};

use crate::harness::*;

on_each_backend!(
    an_overlay_works_on_ipv6_alone,
    dual_stack_nodes_join_both_families,
    a_wildcard_node_answers_on_every_address,
    a_large_roster_arrives_whole,
    a_conflict_of_two_large_records_arrives_whole,
);

fn ipv6(address: SocketAddr) -> SocketAddr {
    (Ipv6Addr::LOCALHOST, address.port()).into()
}

/// Has a node listen on `addresses`, and lists them in the roster.
fn place(overlay: &mut Overlay, node: usize, addresses: &[SocketAddr]) {
    overlay.nodes[node].address = addresses[0];
    overlay.nodes[node].set("listen", Vec::from_iter(addresses.iter().map(SocketAddr::to_string)));
    overlay.draft.members[node].addresses = addresses.to_vec();
}

fn an_overlay_works_on_ipv6_alone(backend: Backend) {
    let mut overlay = Overlay::planned(backend, 3);
    for node in overlay.all() {
        let address = ipv6(overlay.nodes[node].address);
        place(&mut overlay, node, &[address]);
    }
    overlay.start_all();
    let agent = overlay.site.key("agent");
    overlay.publish(0, "agent", THERE).ok();
    assert_eq!(overlay.resolve(2, agent).ok()["locator"], THERE);
    wait_until("node 1 to know both others", || overlay.status(1)["peers"] == 2);
}

fn dual_stack_nodes_join_both_families(backend: Backend) {
    let mut overlay = Overlay::planned(backend, 3);
    let [both, six] = [0, 1].map(|node| overlay.nodes[node].address);
    place(&mut overlay, 0, &[both, ipv6(both)]);
    place(&mut overlay, 1, &[ipv6(six)]);
    overlay.start_all();
    let agent = overlay.site.key("agent");
    overlay.publish(1, "agent", HERE).ok();
    for via in [both, ipv6(both), overlay.nodes[2].address] {
        let found = overlay.cli_at(&via.to_string(), &format!("resolve {agent}"));
        assert_eq!(found.ok()["locator"], HERE);
    }
    wait_until("node 0 to know a peer of each family", || overlay.status(0)["peers"] == 2);
}

fn a_wildcard_node_answers_on_every_address(backend: Backend) {
    let mut overlay = Overlay::planned(backend, 1);
    let port = overlay.nodes[0].address.port();
    overlay.set("listen", vec![format!("[::]:{port}")]);
    // With none in the roster, each client must go on using the address that it entered by.
    overlay.draft.members[0].addresses.clear();
    overlay.start_all();
    let agent = overlay.site.key("agent");
    overlay.publish(0, "agent", HERE).ok();
    for host in ["127.0.0.1", "127.0.0.2", "[::1]", "[::ffff:127.0.0.1]"] {
        let found = overlay.cli_at(&format!("{host}:{port}"), &format!("resolve {agent}"));
        assert_eq!(found.ok()["locator"], HERE);
    }
}

fn a_large_roster_arrives_whole(backend: Backend) {
    let mut overlay = Overlay::planned(backend, 1);
    let publisher = |n| identity(&format!("publisher-{n}")).eid();
    overlay.draft.publishers = (0..Roster::MAX_PUBLISHERS).map(publisher).collect();
    overlay.start_all();
    let roster = overlay.roster();
    assert!(roster.as_bytes().len() > 2 * ROSTER_CHUNK_BYTES);
    assert_eq!(overlay.client(0).roster().unwrap().as_bytes(), roster.as_bytes());
}

fn a_conflict_of_two_large_records_arrives_whole(backend: Backend) {
    let mut overlay = Overlay::running(backend, 3);
    let (mut client, agent) = (overlay.client(0), identity("agent"));
    let contents = ["a", "b"]
        .map(|letter| at(HERE).with_endpoint(format!("https://example/{}", letter.repeat(950))));
    let [first, second] = contents.each_ref().map(|content| record(&agent, 1, content));
    assert!(first.as_bytes().len() + second.as_bytes().len() > MAX_DATAGRAM_BYTES);
    client.store(first).unwrap();
    overlay.await_all_replicas(agent.eid());
    let refused = client.store(second);
    assert!(matches!(refused, Err(Error::Write(WriteError::Conflict(1)))), "{refused:?}");

    // The repair takes the same long reply from node to node.
    overlay.await_all_replicas(agent.eid());
    overlay.wipe(2);
    overlay.await_all_replicas(agent.eid());
    let resolution = client.resolve(agent.eid()).unwrap();
    assert_eq!(resolution.standing, Standing::Conflict);
    assert_eq!(Vec::from_iter(resolution.versions.records().iter().map(Record::content)), contents);
}
