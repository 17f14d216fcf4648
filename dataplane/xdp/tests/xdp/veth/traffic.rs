//! Datagrams in and out of the socket.

use std::net::SocketAddr;

use iacp_xdp::{AttachMode, CopyMode, Filter, Flushed, FrameError, Program};
use iacp_xdp::{Route, SendError, SocketConfig, VlanTag};

use super::support::*;

#[test]
#[ignore = "needs root: creates network namespaces"]
fn kernel_sockets_get_replies_in_both_ip_versions_and_attach_modes() {
    for mode in [AttachMode::Native, AttachMode::Generic] {
        let bed = testbed();
        let attach = || Program::attach_as(&interface(&bed.server), &listen(), mode);
        let program = bed.server.run(attach).unwrap().unwrap();
        let mut server = bind(&bed.server, &program, 0, &SocketConfig::default()).unwrap();
        assert_eq!(server.copy_mode(), CopyMode::Copy);
        let shown = bed.server.ip("link show server0").unwrap();
        assert_eq!(shown.contains("xdpgeneric"), program.mode() == AttachMode::Generic, "{shown}");

        // With offload the client's checksums are partial. Without it they are complete, and its
        // kernel verifies ours either way.
        for offloads in ["tx on rx off", "tx off"] {
            bed.client.set_offloads(offloads).unwrap();
            for (from, to) in BOTH_VERSIONS {
                let client = kernel_socket(&bed.client, from);
                for length in [0, 1, 31, 32, 33, 1232, 1452] {
                    assert_round_trip(&client, &mut server, to, &pattern(length));
                }
            }
        }
    }
}

#[test]
#[ignore = "needs root: creates network namespaces"]
fn replies_keep_the_vlan_tags_of_made_up_sources() {
    let bed = testbed();
    let mut server = xdp_socket(&bed.server, &listen());
    let mut client = xdp_socket(&bed.client, &Filter::from_port(PORT));
    let (outer, inner) = (Some(VlanTag::Service(100)), Some(VlanTag::Customer(0xa00a)));
    for vlan_tags in [[None, None], [inner, None], [outer, inner], [inner, inner]] {
        for (from, to) in [("198.19.7.7:1234", SERVER_V4), ("[2001:2:0:7::7]:65535", SERVER_V6)] {
            let route = Route { vlan_tags, ..bed.client.route_to(&bed.server) };
            let from = from.parse().unwrap();
            xdp_send(&mut client, &route, from, to, b"ping");
            let request = xdp_receive(&mut server).unwrap();
            xdp_send(&mut server, &request.route, request.local, request.peer, b"pong");
            let reply = Received { peer: to, local: from, route, payload: b"pong".into() };
            assert_eq!(xdp_receive(&mut client), Ok(reply));
        }
    }
}

#[test]
#[ignore = "needs root: creates network namespaces"]
fn a_wildcard_replies_from_the_address_that_was_asked() {
    let bed = testbed();
    bed.server.ip("address add 198.18.0.9/24 dev server0").unwrap();
    let wildcards = ["0.0.0.0:7000", "[::]:7000"].map(|address| address.parse().unwrap());
    let mut server = xdp_socket(&bed.server, &Filter::Listen(wildcards.into()));
    let second_address = (CLIENT_V4, SocketAddr::from(([198, 18, 0, 9], PORT)));
    for (from, to) in BOTH_VERSIONS.into_iter().chain([second_address]) {
        assert_round_trip(&kernel_socket(&bed.client, from), &mut server, to, b"hello");
    }
}

#[test]
#[ignore = "needs root: creates network namespaces"]
fn a_bad_checksum_is_refused() {
    let bed = testbed();
    let mut server = xdp_socket(&bed.server, &listen());
    for (from, to) in BOTH_VERSIONS {
        let mut datagram = udp_bytes(from, to, b"hello");
        raw_send(&bed.client, libc::IPPROTO_UDP, to, &datagram);
        assert_eq!(xdp_receive(&mut server).unwrap().payload, b"hello");
        datagram[8] ^= 1;
        raw_send(&bed.client, libc::IPPROTO_UDP, to, &datagram);
        assert_eq!(xdp_receive(&mut server), Err(FrameError::UdpChecksum));
    }
}

#[test]
#[ignore = "needs root: creates network namespaces"]
fn small_rings_wrap_and_fill_without_losing_frames() {
    let bed = testbed();
    let config = SocketConfig { rx_frames: 128, tx_frames: 128, ..SocketConfig::default() };
    let [mut server, mut client] = [&bed.server, &bed.client]
        .map(|host| bind(host, &attach(host, &listen()).unwrap(), 0, &config).unwrap());
    let route = bed.client.route_to(&bed.server);
    for round in 0..20 {
        let payload = |index: usize| pattern(round * 50 + index);
        // More than copy mode sends in one system call by default.
        let burst = client.tx.free_frames();
        assert!(burst > 64, "only {burst} frames came back");
        for index in 0..burst {
            client.tx.send(&route, CLIENT_V4, SERVER_V4, &payload(index)).unwrap();
        }
        if round == 0 {
            assert_eq!(client.tx.send(&route, CLIENT_V4, SERVER_V4, b""), Err(SendError::Full));
        }
        assert_eq!(client.tx.flush().unwrap(), Flushed::default());

        let mut arrived = Vec::new();
        while arrived.len() < burst {
            await_readable(&server);
            let mut batch = server.rx.receive(50);
            assert!(batch.len() <= 50);
            arrived.extend(batch.datagrams().map(|datagram| datagram.unwrap().payload.to_vec()));
        }
        assert_eq!(arrived, (0..burst).map(payload).collect::<Vec<_>>());
    }
    assert_eq!(server.kernel_drops().unwrap(), Default::default());
}

#[test]
#[ignore = "needs root: creates network namespaces"]
fn a_broken_link_is_reported_by_flush() {
    let bed = testbed();
    let mut server = xdp_socket(&bed.server, &listen());
    let route = bed.server.route_to(&bed.client);
    let mut send_three = || {
        for _ in 0..3 {
            server.tx.send(&route, SERVER_V4, CLIENT_V4, b"lost").unwrap();
        }
        server.tx.flush().map_err(|error| error.raw_os_error())
    };
    bed.client.ip("link set client0 down").unwrap();
    assert_eq!(send_three().map(|flushed| flushed.dropped), Ok(3));
    bed.server.ip("link set server0 down").unwrap();
    assert_eq!(send_three(), Err(Some(libc::ENETDOWN)));
}
