//! Many gateways together.

use std::collections::BTreeSet;

use iacp_fams::{Agent, Config, PeerConfig};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::net::{Net, dialled};
use crate::rig::*;

#[test]
fn two_hundred_gateways_converge_and_reconverge_after_a_partition() {
    const SIZE: usize = 200;
    let mut net = Net::new(1, SIZE, |node| Config {
        peer: (0..SIZE).filter(|other| *other != node).map(dialled).collect(),
        hold_time: SECOND * 30,
        ttl: SECOND * 3600,
        ..Config::default()
    });
    let id = |kind, node| format!("{kind}-{node:03}");
    (0..SIZE).for_each(|node| net.gateways[node].put_agent(agent(&id("old", node))));
    let mut all = Vec::from_iter((0..SIZE).map(|node| id("old", node)));
    net.run_until(10, |net, node| net.ids(node) == all);
    // Each pair dialled in the same instant.
    assert_eq!(net.connections(), SIZE * (SIZE - 1) / 2);

    net.split(|node| node % 2);
    for (node, expected) in all.iter_mut().enumerate().take(20) {
        net.gateways[node].remove_agent(&id("old", node));
        net.gateways[node].put_agent(agent(&id("new", node)));
        *expected = id("new", node);
    }
    net.run(32);
    assert!((0..SIZE).all(|node| net.sessions(node) == SIZE / 2 - 1));
    let seen = |kind, node| net.ids(100).contains(&id(kind, node));
    assert_eq!(
        [seen("new", 0), seen("old", 0), seen("new", 1), seen("old", 1)],
        [true, false, false, true]
    );

    net.split(|_| 0);
    net.run_until(45, |net, node| net.ids(node) == all && net.sessions(node) == SIZE - 1);
    net.run(2);
    assert_eq!(net.connections(), SIZE * (SIZE - 1) / 2);
}

#[test]
fn a_ring_of_relays_converges_after_random_changes_and_partitions() {
    const SIZE: usize = 6;
    for seed in 0..20 {
        let relay = |other: usize| PeerConfig { relay: patterns(&["*"]), ..dialled(other % SIZE) };
        let mut net = Net::new(seed, SIZE, |node| Config {
            peer: vec![relay(node + 1), relay(node + SIZE - 1)],
            hold_time: SECOND * 30,
            ttl: SECOND * 120,
            ..Config::default()
        });
        let (mut rng, mut all) = (StdRng::seed_from_u64(seed), BTreeSet::new());
        for _ in 0..40 {
            let node = rng.random_range(0..SIZE);
            let id = format!("{node}-{}", rng.random_range(0..2));
            if all.remove(&id) {
                net.gateways[node].remove_agent(&id);
            } else {
                net.gateways[node].put_agent(Agent { relay: true, ..agent(&id) });
                all.insert(id);
            }
            if rng.random_bool(0.2) {
                net.split(|_| rng.random_range(0..2));
            }
            net.run(rng.random_range(0..8));
        }
        net.split(|_| 0);
        net.run(150);
        for node in 0..SIZE {
            assert_eq!(net.ids(node), Vec::from_iter(all.clone()), "seed {seed}, node {node}");
            assert_eq!(net.sessions(node), 2, "seed {seed}, node {node}");
        }
    }
}
