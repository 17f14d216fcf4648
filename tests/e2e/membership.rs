//! Who gets into a routing table, and overlays that change their size.

use std::net::SocketAddr;

use nix::sys::signal::Signal::{SIGKILL, SIGTERM};
use serde_json::{Value, json};

use crate::harness::*;

fn open(size: usize) -> Overlay {
    let mut overlay = Overlay::brisk(size);
    overlay.open_up();
    overlay
}

/// Waits until the first `size` nodes know just each other, and vouch.
#[track_caller]
fn settle(overlay: &Overlay, size: usize) {
    overlay.await_peers(0..size, size - 1);
    overlay.await_caught_up(0..size);
}

fn addresses_known_to(overlay: &Overlay, node: usize) -> Vec<Value> {
    let peers = overlay.site.cli(&format!("peers -c node-{node}.toml")).ok();
    peers["contacts"].as_array().unwrap().iter().map(|contact| contact["address"].clone()).collect()
}

#[test]
fn an_open_overlay_grows_from_one_to_fifteen_and_shrinks_again_with_every_record() {
    let (mut overlay, mut records, mut size) = (open(15), Vec::new(), 0);
    overlay.set("repair.heartbeat_interval", "500ms");
    overlay.set("repair.sync_interval", "1s");
    for next in [1, 2, 4, 8, 15, 13, 9, 5, 3, 1] {
        match next {
            _ if next > size => overlay.start(size..next),
            13 => overlay.stop(next..size, SIGKILL),
            _ => (next..size).rev().for_each(|node| overlay.stop(node..node + 1, SIGTERM)),
        }
        size = next;
        settle(&overlay, size);
        let copies = records.len() * size.min(7);
        wait_until("each record to be on its replicas and no others", || {
            (0..size).map(|node| overlay.count(node, "/records")).sum::<usize>() == copies
        });
        let more = fleet(records.len()..records.len() + 30, 1);
        overlay.store_all(size - 1, &more);
        records.extend(more);
        overlay.assert_resolves(0, &records);
    }
}

#[test]
fn a_fleet_is_published_to_an_open_overlay_without_a_lookup_for_each_key() {
    let mut overlay = open(9);
    overlay.start_all();
    settle(&overlay, 9);
    let questions =
        || overlay.all().map(|node| overlay.count(node, "/packets/find_node")).sum::<usize>();
    let (records, before) = (fleet(0..1000, 1), questions());
    overlay.store_all(0, &records);
    // One lookup asks all nine.
    let lookups = (questions() - before) / 9;
    assert!(lookups < records.len() / 2, "{lookups} lookups");
}

#[test]
fn one_to_four_nodes_with_clustered_ids_keep_all_records() {
    let names = (0..).map(|n| format!("clustered-{n}"));
    let names: Vec<_> = names.filter(|name| identity(name).eid().key().0[0] == 0).take(4).collect();
    for (size, is_open) in (1..=4).flat_map(|size| [(size, false), (size, true)]) {
        let mut overlay = if is_open { open(size) } else { Overlay::brisk(size) };
        for (node, name) in overlay.nodes.iter_mut().zip(&names) {
            node.eid = overlay.site.key(name);
            node.set("key", format!("{name}.key"));
        }
        overlay.draft = Overlay::draft_of(&overlay.nodes);
        overlay.start_all();
        settle(&overlay, size);
        let records = fleet(0..20, 1);
        overlay.store_all(0, &records);
        overlay.assert_resolves(size - 1, &records);
        wait_until("every node to hold all", || overlay.copies() == size * records.len());
    }
}

#[test]
fn a_node_whose_table_an_outage_emptied_keeps_calling_its_seed() {
    let mut overlay = open(2);
    overlay.start_all();
    overlay.stop(0..1, SIGKILL);
    overlay.await_peers(1..2, 0);

    // With a new key and disk, the seed knows nobody, and is nobody's remembered contact.
    overlay.site.key("successor");
    overlay.nodes[0].set("key", "successor.key");
    overlay.nodes[0].set("data_dir", "successor");
    overlay.start(0..1);
    overlay.await_peers(0..2, 1);
}

#[test]
fn peers_use_the_advertised_address_and_not_the_one_that_they_see() {
    let mut overlay = open(2);
    let (seen, advertised) = (overlay.nodes[1].address, overlay.site.address(2));
    overlay.nodes[1]
        .set("listen", [seen, advertised].map(|at: SocketAddr| at.to_string()).to_vec());
    overlay.nodes[1].set("advertise", advertised.to_string());
    overlay.start_all();
    overlay.await_peers(0..1, 1);
    assert_eq!(addresses_known_to(&overlay, 0), [json!(advertised)]);
}

#[test]
fn neither_a_client_nor_a_node_that_cannot_be_called_back_gets_a_place() {
    let mut overlay = open(3);
    let deaf = overlay.site.occupy(3);
    overlay.nodes[2].set("advertise", deaf.local_addr().unwrap().to_string());
    overlay.start(0..2);
    overlay.store_all(0, &fleet(0..1, 1));
    overlay.start(2..3);

    deaf.set_read_timeout(Some(PATIENCE)).unwrap();
    // By its fifth call node 0 has given up on the first.
    let callers = std::iter::repeat_with(|| deaf.recv_from(&mut [0; 1500]).unwrap().1);
    callers.filter(|caller| *caller == overlay.nodes[0].address).nth(4);
    assert_eq!(addresses_known_to(&overlay, 0), [json!(overlay.nodes[1].address)]);
}

#[test]
fn a_node_of_another_network_never_joins() {
    let mut overlay = open(2);
    overlay.nodes[1].set("network", "staging");
    overlay.start(0..2);
    wait_until("a second try", || overlay.count(0, "/packets/wrong_network") >= 2);
    assert_eq!([0, 1].map(|node| overlay.count(node, "/peers")), [0, 0]);
}
