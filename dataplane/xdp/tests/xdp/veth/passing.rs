//! What the program must leave to the kernel.

use std::net::SocketAddr;

use iacp_xdp::testbed::{Testbed, TestbedConfig};
use iacp_xdp::{Filter, MacAddr, Route, SocketConfig};
use socket2::{Domain, Protocol, Type};

use super::support::*;

/// With this filter, only the shape of a packet can keep it from being diverted.
fn all_udp() -> Filter {
    Filter::Ports { source: 0..=u16::MAX, destination: 0..=u16::MAX }
}

fn assert_kernel_gets(bed: &Testbed, from: SocketAddr, to: SocketAddr, payload: &[u8]) {
    let server = kernel_socket(&bed.server, to);
    kernel_socket(&bed.client, from).send_to(payload, to).unwrap();
    assert_eq!(kernel_receive(&server), (payload.to_vec(), from));
}

#[test]
#[ignore = "needs root: creates network namespaces"]
fn other_ports_and_addresses() {
    let bed = testbed();
    bed.server.ip("address add 198.18.0.9/24 dev server0").unwrap();
    bed.server.ip("address add 2001:2::9/64 dev server0 nodad").unwrap();
    let _server = xdp_socket(&bed.server, &listen());
    for (from, to) in [
        (CLIENT_V4, "198.18.0.1:7001"),
        (CLIENT_V4, "198.18.0.9:7000"),
        (CLIENT_V6, "[2001:2::1]:7001"),
        (CLIENT_V6, "[2001:2::9]:7000"),
    ] {
        assert_kernel_gets(&bed, from, to.parse().unwrap(), b"hello");
    }
}

#[test]
#[ignore = "needs root: creates network namespaces"]
fn ports_just_outside_a_range() {
    let bed = testbed();
    let filter = Filter::Ports { source: 9000..=9000, destination: 7000..=7300 };
    let mut server = xdp_socket(&bed.server, &filter);
    for (from, to) in BOTH_VERSIONS {
        let at = |port| SocketAddr::new(to.ip(), port);
        let client = kernel_socket(&bed.client, from);
        let outside = [6999, 7301].map(|port| kernel_socket(&bed.server, at(port)));
        for port in [7000, 7300] {
            assert_round_trip(&client, &mut server, at(port), b"inside");
        }
        for socket in outside {
            client.send_to(b"outside", socket.local_addr().unwrap()).unwrap();
            assert_eq!(kernel_receive(&socket).0, b"outside");
        }
        assert_kernel_gets(&bed, SocketAddr::new(from.ip(), 9001), to, b"another source");
    }
}

#[test]
#[ignore = "needs root: creates network namespaces"]
fn arp_and_icmp() {
    let bed = testbed();
    let _server = xdp_socket(&bed.server, &all_udp());
    let open = || socket2::Socket::new(Domain::IPV4, Type::RAW, Some(Protocol::ICMPV4));
    let icmp = std::net::UdpSocket::from(bed.client.run(open).unwrap().unwrap());
    icmp.set_read_timeout(Some(PATIENCE)).unwrap();
    let echo_request = [8, 0, 0xf7, 0xfd, 0, 1, 0, 1];
    icmp.send_to(&echo_request, SERVER_V4).unwrap();
    assert_eq!(kernel_receive(&icmp).0[20..], [0, 0, 0xff, 0xfd, 0, 1, 0, 1]);
    assert!(bed.client.ip("neighbour").unwrap().contains(&bed.server.mac().to_string()));
}

#[test]
#[ignore = "needs root: creates network namespaces"]
fn fragments() {
    let bed = testbed();
    let _server = xdp_socket(&bed.server, &all_udp());
    for (from, to) in BOTH_VERSIONS {
        assert_kernel_gets(&bed, from, to, &pattern(4000));
    }
}

#[test]
#[ignore = "needs root: creates network namespaces"]
fn frames_larger_than_a_chunk() {
    let bed = Testbed::new(&TestbedConfig { mtu: 2500, ..TestbedConfig::default() }).unwrap();
    let mut server = xdp_socket(&bed.server, &listen());
    let largest = 1792 - 14 - 20 - 8;
    assert_kernel_gets(&bed, CLIENT_V4, SERVER_V4, &pattern(largest + 1));
    let client = kernel_socket(&bed.client, SocketAddr::new(CLIENT_V4.ip(), 0));
    assert_round_trip(&client, &mut server, SERVER_V4, &pattern(largest));
}

#[test]
#[ignore = "needs root: creates network namespaces"]
fn ip_options_and_extension_headers() {
    let bed = testbed();
    let _server = xdp_socket(&bed.server, &all_udp());
    // The sending kernel fills in the IPv4 length, source and checksum.
    let ipv4_with_no_ops = "46000000 00000000 40110000 00000000 c6120001 01010101";
    let padded_destination_options = "11000104 00000000";
    for ((from, to), (protocol, header)) in BOTH_VERSIONS.into_iter().zip([
        (libc::IPPROTO_RAW, ipv4_with_no_ops),
        (libc::IPPROTO_DSTOPTS, padded_destination_options),
    ]) {
        let server = kernel_socket(&bed.server, to);
        let header = hex::decode(header.replace(' ', "")).unwrap();
        raw_send(&bed.client, protocol, to, &[header, udp_bytes(from, to, b"hello")].concat());
        assert_eq!(kernel_receive(&server), (b"hello".into(), from));
    }
}

#[test]
#[ignore = "needs root: creates network namespaces"]
fn multicast_and_broadcast() {
    let bed = testbed();
    let _server = xdp_socket(&bed.server, &all_udp());
    let mut client = xdp_socket(&bed.client, &listen());
    // Wildcard sockets hear the all-hosts groups without joining them.
    let ipv4 = kernel_socket(&bed.server, "0.0.0.0:7000".parse().unwrap());
    let ipv6 = kernel_socket(&bed.server, "[::]:7001".parse().unwrap());
    let unicast = bed.client.route_to(&bed.server);
    let broadcast = Route { peer_mac: MacAddr([0xff; 6]), ..unicast };
    for (route, from, to) in [
        (broadcast, CLIENT_V4, "198.18.0.255:7000"),
        (unicast, CLIENT_V4, "255.255.255.255:7000"),
        (unicast, CLIENT_V4, "224.0.0.1:7000"),
        (unicast, CLIENT_V6, "[ff02::1]:7001"),
    ] {
        let server = if from.is_ipv4() { &ipv4 } else { &ipv6 };
        xdp_send(&mut client, &route, from, to.parse().unwrap(), to.as_bytes());
        assert_eq!(kernel_receive(server).0, to.as_bytes());
    }
}

#[test]
#[ignore = "needs root: creates network namespaces"]
fn queues_without_a_socket() {
    let bed = Testbed::new(&TestbedConfig { queues: 2, ..TestbedConfig::default() }).unwrap();
    let config = SocketConfig::default();
    let program = attach(&bed.server, &listen()).unwrap();
    let mut server = bind(&bed.server, &program, 1, &config).unwrap();
    let fallback = kernel_socket(&bed.server, SERVER_V4);

    // On veth, a frame arrives on the queue with the number of the one that sent it.
    let client_program = attach(&bed.client, &listen()).unwrap();
    let mut clients =
        [0, 1].map(|queue| bind(&bed.client, &client_program, queue, &config).unwrap());
    for (client, payload) in clients.iter_mut().zip(["unclaimed", "claimed"]) {
        xdp_send(
            client,
            &bed.client.route_to(&bed.server),
            CLIENT_V4,
            SERVER_V4,
            payload.as_bytes(),
        );
    }
    assert_eq!(kernel_receive(&fallback).0, b"unclaimed");
    assert_eq!(xdp_receive(&mut server).unwrap().payload, b"claimed");
}
