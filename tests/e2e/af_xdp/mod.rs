//! What is special to the `af-xdp` back end.

mod frames;
mod lifecycle;
mod traffic;

use crate::harness::*;

fn host(overlay: &Overlay, index: usize) -> &Host {
    &overlay.site.lan().hosts[index]
}

/// Every datagram that a node has taken, by either way.
fn packets(overlay: &Overlay, node: usize) -> u64 {
    let status = overlay.status(node);
    status["packets"].as_object().unwrap().values().map(|count| count.as_u64().unwrap()).sum()
}

/// Writes and reads through node 0, and checks that its ordinary sockets saw none of that.
#[track_caller]
fn assert_serves_by_af_xdp(overlay: &Overlay) {
    let (agent, namespace) = (identity("agent"), &host(overlay, 0).namespace);
    let before = namespace.socket_datagrams();
    let mut client = overlay.client(0);
    let published = client.publish(&agent, &at(HERE), HOUR).unwrap();
    assert_eq!(client.resolve(agent.eid()).unwrap().record, Some(published.record));
    assert_eq!(namespace.socket_datagrams(), before);
}
