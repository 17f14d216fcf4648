//! Overlays of other sizes than seven, and how their nodes find each other.

use iacp_client::{Eid, Publication};
use nix::sys::signal::Signal;
use serde_json::json;

use crate::harness::*;

on_each_backend!(
    a_roster_of_one_works,
    a_roster_of_three_finds_its_peers_and_spares_one,
    a_roster_of_thirty_is_reached_by_lookups_of_several_hops,
);

fn a_roster_of_one_works(backend: Backend) {
    let overlay = Overlay::running(backend, 1);
    let agent = overlay.site.key("agent");
    assert_eq!(overlay.publish(0, "agent", HERE).ok()["replicas"], 1);
    assert_fields(
        &overlay.resolve(0, agent).ok(),
        json!({ "locator": HERE, "answered": 1, "needed": 1 }),
    );
    assert_fields(
        &overlay.status(0),
        json!({ "eid": overlay.nodes[0].eid, "backend": backend.name(), "peers": 0, "records": 1 }),
    );
}

fn a_roster_of_three_finds_its_peers_and_spares_one(backend: Backend) {
    let mut overlay = Overlay::running(backend, 3);
    wait_until("node 0 to know both others", || overlay.status(0)["peers"] == 2);
    let peers = overlay.site.cli("peers -c node-0.toml").ok();
    for node in &overlay.nodes[1..] {
        let mut contacts = peers["contacts"].as_array().unwrap().iter();
        let contact = contacts.find(|contact| contact["eid"] == json!(node.eid)).unwrap();
        assert_eq!(contact["address"], json!(node.address));
    }

    let agent = overlay.site.key("agent");
    overlay.stop(2..3, Signal::SIGKILL);
    assert_eq!(overlay.publish(0, "agent", HERE).ok()["replicas"], 2);
    assert_fields(&overlay.resolve(1, agent).ok(), json!({ "locator": HERE, "needed": 2 }));
    overlay.stop(1..2, Signal::SIGKILL);
    overlay.cli(0, &format!("resolve {agent} --timeout 500ms")).fails(exit::UNAVAILABLE, &[]);
}

fn a_roster_of_thirty_is_reached_by_lookups_of_several_hops(backend: Backend) {
    let mut overlay = Overlay::planned(backend, 30);
    overlay.draft.members.iter_mut().for_each(|member| member.addresses.clear());
    let seeds: Vec<_> = overlay.nodes[..2].iter().map(|node| node.address.to_string()).collect();
    overlay.set("bootstrap", seeds);
    overlay.set("routing.k", 3);
    overlay.start_all();

    let hops: Vec<_> = overlay.nodes.iter().map(|node| hops_to(&overlay, node.eid)).collect();
    // The entrance is the first hop, and a contact of its own is the second.
    assert!(hops.iter().any(|&hops| hops >= 3), "{hops:?}");

    let (agents, content) = ((0..20).map(|n| identity(&format!("agent-{n}"))), &at(HERE));
    let agents: Vec<_> = agents.collect();
    let fleet: Vec<_> =
        agents.iter().map(|agent| Publication { agent, content, ttl: HOUR }).collect();
    assert!(overlay.client(10).publish_all(&fleet).iter().all(Result::is_ok));
    for (via, agent) in agents.iter().enumerate() {
        let found = overlay.resolve(via, agent.eid()).ok();
        assert_fields(&found, json!({ "locator": HERE, "needed": 5 }));
    }
    let held = overlay.copies();
    assert!((20 * 5..=20 * 7).contains(&held), "{held} copies");
}

/// Each lookup has a new client, which knows no address but that of the last node.
fn hops_to(overlay: &Overlay, member: Eid) -> u32 {
    wait_for("a lookup to reach the member", || {
        let lookup = overlay.client(overlay.nodes.len() - 1).find_nodes(member.key()).unwrap();
        (lookup.closest().next()?.eid == member).then(|| lookup.hops())
    })
}
