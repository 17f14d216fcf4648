//! A peer with a socket, which talks to one address.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};

use iacp_proto::wire::{Header, MessageType, Reply, Request};
use iacp_rig::{Answer, Node, Peer};
use nix::sys::socket::{setsockopt, sockopt};

use super::server::BUFFER_BYTES;
use super::{PATIENCE, eventually};

pub struct Client {
    pub peer: Peer,
    socket: UdpSocket,
    server: SocketAddr,
}

impl Client {
    pub fn of(server: SocketAddr) -> Self {
        let socket = match server {
            SocketAddr::V4(_) => UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)),
            SocketAddr::V6(_) => UdpSocket::bind((Ipv6Addr::LOCALHOST, 0)),
        };
        let socket = socket.unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        setsockopt(&socket, sockopt::RcvBuf, &BUFFER_BYTES).unwrap();
        Self { peer: Peer::at(socket.local_addr().unwrap()), socket, server }
    }

    pub fn send(&self, datagram: &[u8]) {
        self.socket.send_to(datagram, self.server).unwrap();
    }

    /// In one segmented send, which loopback hands whole to a socket that takes GRO.
    pub fn send_train(&self, datagrams: &[Vec<u8>]) {
        let segment = |bytes| setsockopt(&self.socket, sockopt::UdpGsoSegment, &bytes).unwrap();
        segment(datagrams[0].len() as i32);
        self.send(&datagrams.concat());
        segment(0);
    }

    /// The next datagram, which must come from the address that this client writes to.
    pub fn receive(&self) -> Vec<u8> {
        let mut buffer = [0; 2048];
        let (bytes, from) = self.socket.recv_from(&mut buffer).expect("a datagram comes");
        assert_eq!(from, self.server);
        buffer[..bytes].to_vec()
    }

    /// A PING that is just long enough to be answered without a token.
    pub fn ping(&mut self) -> Vec<u8> {
        self.peer.padded(&Request::Ping)[..96].to_vec()
    }

    pub fn send_pings(&mut self, count: usize) {
        for _ in 0..count {
            let ping = self.ping();
            self.send(&ping);
        }
    }

    /// One answer to each of the last `count` requests, in their order.
    pub fn answers(&mut self, count: usize) -> Vec<Answer> {
        let id = |datagram: &Vec<u8>| Header::parse(datagram).unwrap().request_id;
        let mut datagrams: Vec<_> = (0..count).map(|_| self.receive()).collect();
        datagrams.sort_by_key(id);
        let asked = self.peer.request_id + 1 - count as u64..=self.peer.request_id;
        assert_eq!(Vec::from_iter(datagrams.iter().map(id)), Vec::from_iter(asked));
        datagrams.iter().map(|datagram| self.peer.read(&[datagram])).collect()
    }

    pub fn expect_pongs(&mut self, count: usize) {
        for answer in self.answers(count) {
            assert!(matches!(answer, Reply::Pong(pong) if pong.observed == self.peer.address));
        }
    }

    pub fn assert_served(&mut self) {
        self.send_pings(1);
        self.expect_pongs(1);
    }

    /// Gets a ticket from a node with one worker, and plays its verify thread meanwhile.
    pub fn connect(&mut self, node: &Node) {
        let mut peer = Peer::at(self.peer.address);
        peer.connect(None, |datagram| {
            self.send(datagram);
            if Header::parse(datagram).unwrap().message_type == MessageType::Handshake {
                eventually("the handshake is queued", || !node.lanes(0).handshakes.is_empty());
                node.grant_tickets(0);
            }
            self.receive()
        });
        self.peer = peer;
    }
}
