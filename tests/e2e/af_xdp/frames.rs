//! Frames that an ordinary client does not make.

use std::net::{SocketAddr, UdpSocket};

use iacp_client::Network;
use iacp_proto::Now;
use iacp_proto::call::{Caller, Machine, Peer};
use iacp_proto::wire::{Outbox, Request};
use iacp_xdp::{Filter, Interface, Program, Route, Socket, SocketConfig, VlanTag};

use super::{assert_serves_by_af_xdp, host, packets};
use crate::harness::*;

/// A PING for node 0, and the caller that awaits its answer.
fn ping(overlay: &Overlay) -> (Vec<u8>, Caller<()>) {
    let (node, mut outbox) = (&overlay.nodes[0], Outbox::default());
    let mut caller = Caller::new(Network::default(), None, &mut rand::rng());
    caller.call(Now::read(), Peer::open(node.address), Request::Ping, PATIENCE, ());
    caller.advance(Now::read(), &mut outbox);
    let datagram = outbox.transmits().next().unwrap().datagrams().next().unwrap().to_vec();
    (datagram, caller)
}

#[test]
#[ignore = "needs root: creates network namespaces"]
fn a_tagged_request_gets_a_tagged_reply() {
    let overlay = Overlay::running(Backend::AfXdp, 1);
    let (address, node, asker) = (overlay.nodes[0].address, host(&overlay, 0), host(&overlay, 1));
    // Otherwise veth carries a tag beside the frame, where XDP does not see it.
    for port in [node, asker].map(Host::switch_port) {
        overlay.site.lan().switch.namespace.run(&format!("ethtool -K {port} txvlan off"));
    }
    let mut socket = asker.namespace.inside(|| {
        let interface = Interface::by_name(INTERFACE).unwrap();
        let program = Program::attach(&interface, &Filter::from_port(address.port())).unwrap();
        Socket::bind(&program, 0, &SocketConfig::default()).unwrap()
    });
    let [local_mac, peer_mac] = [asker, node].map(|host| host.mac().parse().unwrap());
    for tag in [Some(VlanTag::Customer(10)), None, Some(VlanTag::Customer(0xa014))] {
        let route = Route { local_mac, peer_mac, vlan_tags: [tag, None] };
        let (request, mut caller) = ping(&overlay);
        socket.tx.send(&route, SocketAddr::new(asker.ipv4(), 9000), address, &request).unwrap();
        let way_back = wait_for("the reply", || {
            socket.tx.flush().unwrap();
            let mut batch = socket.rx.receive(1);
            let reply = batch.datagrams().next()?.unwrap();
            caller.receive(Now::read(), reply.peer, reply.payload);
            Some(reply.route)
        });
        assert_eq!(way_back, route);
        caller.poll().expect("the reply answers the request").1.unwrap();
    }
}

#[test]
#[ignore = "needs root: creates network namespaces"]
fn a_bad_checksum_is_counted_and_goes_no_further() {
    let overlay = Overlay::running(Backend::AfXdp, 1);
    let (address, switch) = (overlay.nodes[0].address, &overlay.site.lan().switch.namespace);
    // Every byte of the datagram is fixed, so this sum is wrong in every run.
    switch.nft(
        "add table ip spoil; add chain ip spoil rules { type filter hook output priority 0; }; \
         add rule ip spoil rules udp sport 9000 @th,48,16 set 0x1234",
    );
    let socket = UdpSocket::bind((overlay.site.lan().switch.ipv4(), 9000)).unwrap();
    socket.send_to(b"damaged on the way", address).unwrap();
    wait_until("the frame to be counted", || packets(&overlay, 0) == 1);
    assert_eq!(overlay.status(0)["packets"]["bad_frame"], 1);

    assert_serves_by_af_xdp(&overlay);
    assert_eq!(overlay.status(0)["packets"]["bad_frame"], 1);
}
