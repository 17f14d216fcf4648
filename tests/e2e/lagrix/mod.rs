//! Overlays that admit by a registry contract. Node `i` has the wallet whose secret is `i + 1`.

mod anvil;
mod clients;
mod members;
mod operating;
mod routing;
mod tickets;

use std::ops::Range;

use iacp_client::{Eid, Network};
use iacp_lagrix::mock::{MockChain, wallet};
use iacp_lagrix::{Config, Wallet};
use iacp_proto::lagrix::Credential;
use nix::sys::signal::Signal;
use serde_json::Value;

use crate::harness::*;

fn wallet_of(node: usize) -> Wallet {
    wallet(node as u32 + 1)
}

pub fn chain_with(nodes: Range<usize>) -> MockChain {
    MockChain::with(nodes.map(|node| node as u32 + 1))
}

/// Nothing runs yet. The others join through node 0.
pub fn planned(size: usize, chain: &Config) -> Overlay {
    let mut overlay = Overlay::brisk(size);
    overlay.open_up();
    overlay.set("admission.mode", "evm");
    overlay.set("admission.evm.registry", chain.registry.to_string());
    overlay.set("admission.evm.rpc_url", chain.rpc_url.reveal());
    overlay.set("admission.evm.recheck", "300ms");
    overlay.set("admission.evm.unknown_rate", 100);
    // Nobody is to be evicted for being slow on a busy machine.
    overlay.set("routing.ping_timeout", "5s");
    for node in overlay.all() {
        let key = overlay.nodes[node].eid;
        sign(&mut overlay, node, &wallet_of(node), key, chain, 1);
    }
    overlay
}

fn sign(
    overlay: &mut Overlay,
    node: usize,
    wallet: &Wallet,
    key: Eid,
    chain: &Config,
    serial: u64,
) {
    let credential = wallet.sign(&Network::default(), chain.registry, key, serial);
    let file = format!("node-{node}.pem");
    Credential::save_all(&[credential], &overlay.site.path(&file)).unwrap();
    overlay.nodes[node].set("admission.evm.credential", file);
    overlay.nodes[node].eid = credential.node_id();
}

/// Returns once the first `size` nodes all know each other.
pub fn start(overlay: &mut Overlay, size: usize) {
    overlay.start(0..size);
    overlay.await_peers(0..size, size - 1);
    overlay.await_caught_up(0..size);
}

fn peers(overlay: &Overlay, node: usize) -> Value {
    overlay.site.cli(&format!("peers -c node-{node}.toml")).ok()
}

fn knows(overlay: &Overlay, node: usize, other: usize) -> bool {
    peers(overlay, node)["contacts"].to_string().contains(&overlay.nodes[other].eid.to_string())
}

fn await_chain(overlay: &Overlay, nodes: Range<usize>, health: &str) {
    for node in nodes {
        wait_until(health, || overlay.status(node)["evm"]["chain"] == health);
    }
}

/// Starts a node that joins through `via`, and waits until `via` has answered several handshakes.
fn knock(overlay: &mut Overlay, node: usize, via: usize) {
    overlay.start(node..node + 1);
    wait_until("the node to check its seed", || overlay.count(node, "/evm/members") > 1);
    let replies = overlay.count(node, "/packets/reply");
    wait_until("more tries", || overlay.count(node, "/packets/reply") > replies + 4);
    assert!(!knows(overlay, via, node) && !knows(overlay, node, via));
}

fn kill(overlay: &mut Overlay, node: usize) {
    overlay.stop(node..node + 1, Signal::SIGKILL);
}
