//! Addresses, offloads and what the kernel refuses.

use std::net::SocketAddr;
use std::os::fd::AsRawFd;

use iacp_dataplane::{BackendKind, Listener};
use iacp_planes::{Incident, Outcome};
use iacp_proto::wire::{MAX_DATAGRAM_BYTES, Path, Request};
use iacp_rig::samples::largest_record;

use super::client::Client;
use super::server::{BUFFER_BYTES, Server};
use super::{eventually, on_each_backend};
use crate::find_value;
use crate::reads::value;

on_each_backend!(
    a_wildcard_socket_replies_from_the_address_that_was_queried,
    a_duplicate_instance_is_refused,
    granted_buffer_sizes_are_reported,
    kernel_drops_are_reported,
    an_unroutable_destination_fails_that_send_only,
    segmentation_that_fails_after_the_probe_is_disabled_and_resent,
    mapped_ipv4_is_normalised,
    a_gro_train_is_split_at_its_boundaries,
    empty_and_oversized_datagrams_are_counted_and_unanswered,
    a_long_reply_leaves_as_datagrams_within_the_limit,
);

fn client_at(ip: &str, server: &Server) -> Client {
    Client::of(SocketAddr::new(ip.parse().unwrap(), server.address.port()))
}

/// A client checks the source of all that it receives: here single, late and segmented replies.
fn a_wildcard_socket_replies_from_the_address_that_was_queried(backend: BackendKind) {
    for (listen, queried) in
        [("0.0.0.0:0", ["127.0.0.2", "127.0.0.3"]), ("[::]:0", ["127.0.0.2", "::1"])]
    {
        let server = Server::running(backend, listen);
        for mut client in queried.map(|ip| client_at(ip, &server)) {
            client.connect(&server.node);
            let train: Vec<_> = (0..10).map(|_| client.ping()).collect();
            client.send_train(&train);
            client.expect_pongs(10);
        }
        assert_eq!(server.node.incidents(Incident::SegmentationDisabled), 0);
    }
}

fn a_duplicate_instance_is_refused(backend: BackendKind) {
    for workers in [1, 2] {
        let mut server = Server::held_with(backend, "127.0.0.1:0", workers, BUFFER_BYTES);
        server.release();
        let error = Listener::bind_all(&[server.address], 2, BUFFER_BYTES).unwrap_err();
        assert!(error.to_string().contains("already in use"), "{error}");
        (0..16).for_each(|_| Client::of(server.address).assert_served());
    }
}

fn granted_buffer_sizes_are_reported(backend: BackendKind) {
    let limit = |name| -> usize {
        let text = std::fs::read_to_string(format!("/proc/sys/net/core/{name}")).unwrap();
        text.trim().parse().unwrap()
    };
    for asked in [16 << 10, 1 << 29] {
        let report = Server::held_with(backend, "127.0.0.1:0", 1, asked).listener.report().unwrap();
        assert_eq!(report.receive_buffer_bytes, asked.min(limit("rmem_max")));
        assert_eq!(report.send_buffer_bytes, asked.min(limit("wmem_max")));
    }
}

fn kernel_drops_are_reported(backend: BackendKind) {
    const SENT: u64 = 200;
    for listen in ["127.0.0.1:0", "[::1]:0"] {
        let mut server = Server::held_with(backend, listen, 1, 8192);
        let mut client = Client::of(server.address);
        client.send_pings(SENT as usize);
        server.release();
        eventually("each datagram is either served or reported as dropped", || {
            let served = server.node.outcomes(Outcome::Ping);
            served < SENT && server.listener.report().unwrap().kernel_drops == Some(SENT - served)
        });
    }
}

fn an_unroutable_destination_fails_that_send_only(backend: BackendKind) {
    let mut server = Server::held(backend, "127.0.0.1:0");
    let (mut client, other_family) = (Client::of(server.address), client_at("::1", &server));
    let (good, no_socket) = (Path::to(client.peer.address), Path::to(other_family.peer.address));
    // Forced onto the IPv4 socket, it is the kernel that refuses: once alone, once as a run.
    let refused = Path { socket: Some(0), ..no_socket };
    let paths = [good, no_socket, good, refused, good, refused, refused, good];
    for (number, path) in (0..).zip(paths) {
        server.node.lanes(0).requests.push((path, vec![number; 40]));
    }
    server.release();
    let mut arrived = [(); 4].map(|()| client.receive()[0]);
    arrived.sort_unstable();
    assert_eq!(arrived, [0, 2, 4, 7]);
    client.assert_served();
    let node = server.node.clone();
    server.stop();
    assert_eq!(node.incidents(Incident::SendFailed), 4);
    assert_eq!(node.incidents(Incident::SegmentationDisabled), 0);
}

/// The kernel refuses segmented sends on a socket that makes no checksums.
#[expect(unsafe_code, reason = "no crate in use wraps SO_NO_CHECK")]
fn break_segmentation(listener: &Listener) {
    let (socket, on) = (listener.socket().as_raw_fd(), 1_i32);
    // SAFETY: the option takes an int, and `on` is one.
    let result = unsafe {
        libc::setsockopt(socket, libc::SOL_SOCKET, libc::SO_NO_CHECK, (&raw const on).cast(), 4)
    };
    assert_eq!(result, 0);
}

fn segmentation_that_fails_after_the_probe_is_disabled_and_resent(backend: BackendKind) {
    let server = Server::running(backend, "127.0.0.1:0");
    let (mut client, node) = (Client::of(server.address), server.node.clone());
    for round in 0..3 {
        if round == 1 {
            assert_eq!(node.incidents(Incident::SegmentationDisabled), 0);
            break_segmentation(&server.listener);
        }
        let train: Vec<_> = (0..20).map(|_| client.ping()).collect();
        client.send_train(&train);
        client.expect_pongs(20);
    }
    client.assert_served();
    server.stop();
    assert_eq!(node.incidents(Incident::SegmentationDisabled), 1);
    assert_eq!(node.incidents(Incident::SendFailed), 0);
}

fn mapped_ipv4_is_normalised(backend: BackendKind) {
    let server = Server::running(backend, "[::]:0");
    let (mut client, lanes) = (client_at("127.0.0.1", &server), server.node.lanes(0));
    client.assert_served();
    // The wire has one spelling for both, so look at what other threads are told.
    let handshake = client.peer.open(&Request::Handshake(&[0; 49]));
    client.send(&handshake);
    eventually("the handshake is queued", || !lanes.handshakes.is_empty());
    let path = lanes.handshakes.pop().unwrap().requester.path;
    assert_eq!((path.peer, path.local_ip), (client.peer.address, Some([127, 0, 0, 1].into())));

    lanes.requests.push((Path::to(client.peer.address), b"from control".to_vec()));
    lanes.bell.ring();
    assert_eq!(client.receive(), b"from control");
}

fn a_gro_train_is_split_at_its_boundaries(backend: BackendKind) {
    for listen in ["127.0.0.1:0", "[::1]:0"] {
        let mut server = Server::held(backend, listen);
        let mut client = Client::of(server.address);
        let mut train: Vec<_> = (0..50).map(|_| client.peer.padded(&Request::Ping)).collect();
        train.push(client.ping());
        client.send_train(&train);
        eventually("the train waits in one piece", || {
            let peeked = server.listener.socket().peek(&mut [0; 1 << 16]);
            peeked.is_ok_and(|bytes| bytes == train.concat().len())
        });
        server.release();
        client.expect_pongs(train.len());
        assert_eq!(server.node.outcomes(Outcome::Malformed), 0);
    }
}

fn empty_and_oversized_datagrams_are_counted_and_unanswered(backend: BackendKind) {
    let server = Server::running(backend, "127.0.0.1:0");
    let mut client = Client::of(server.address);
    for (count, bytes) in (1..).zip([0, 1, 0, MAX_DATAGRAM_BYTES + 1, 9000, 65_507]) {
        let mut ping = client.ping();
        ping.resize(bytes, 0);
        client.send(&ping);
        eventually("it is counted", || server.node.outcomes(Outcome::Malformed) == count);
        client.assert_served();
    }
}

fn a_long_reply_leaves_as_datagrams_within_the_limit(backend: BackendKind) {
    let server = Server::running(backend, "[::1]:0");
    let key = server.node.hold(&[largest_record(9, 'a'), largest_record(9, 'b')]);
    let mut client = Client::of(server.address);
    client.connect(&server.node);
    let request = client.peer.sealed(&find_value(key));
    client.send(&request);
    let parts = [client.receive(), client.receive()];
    assert_eq!(parts.iter().map(Vec::len).max(), Some(MAX_DATAGRAM_BYTES));
    assert_eq!(client.peer.read(&parts), value(server.node.held(&key)));
}
