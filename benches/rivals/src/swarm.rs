//! Make-believe DHT nodes that answer every query, so that a rival's routing table fills and
//! stays full. They live in the rival's own namespace.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::thread::{self, JoinHandle};

use iacp_xdp::testbed::Host;
use mio::net::UdpSocket;
use mio::{Events, Interest, Poll, Token, Waker};

use crate::workloads::krpc::{CONTACT_BYTES, Message, empty_response, node_id};

/// libtorrent does not reach loopback addresses from the address that it serves on.
const SUBNET: &str = "10.2.0.0/16";
const NODES: u8 = 200;
const STOP: Token = Token(usize::MAX);

pub fn addresses() -> impl Iterator<Item = SocketAddrV4> {
    (0..NODES).map(|node| SocketAddrV4::new(Ipv4Addr::new(10, 2, node, 1), 6881))
}

/// Each node as a server lists it in a reply.
pub fn contacts() -> impl Iterator<Item = [u8; CONTACT_BYTES]> {
    addresses().zip(0..).map(|(address, node)| {
        let mut contact = [0; CONTACT_BYTES];
        contact[..20].copy_from_slice(&node_id(node));
        contact[20..24].copy_from_slice(&address.ip().octets());
        contact[24..].copy_from_slice(&address.port().to_be_bytes());
        contact
    })
}

/// Answers until it is dropped.
pub struct Swarm {
    stop: Waker,
    thread: Option<JoinHandle<io::Result<()>>>,
}

impl Swarm {
    pub fn start(host: &Host) -> io::Result<Self> {
        host.ip(&format!("route add local {SUBNET} dev {}", host.interface()))?;
        host.run(Self::start_here)?
    }

    fn start_here() -> io::Result<Self> {
        let poll = Poll::new()?;
        let stop = Waker::new(poll.registry(), STOP)?;
        let mut sockets = Vec::new();
        for (node, address) in addresses().enumerate() {
            let socket = sockets.push_mut(UdpSocket::bind(address.into())?);
            poll.registry().register(socket, Token(node), Interest::READABLE)?;
        }
        Ok(Self { stop, thread: Some(thread::spawn(move || answer(poll, &sockets))) })
    }
}

impl Drop for Swarm {
    fn drop(&mut self) {
        if let (Ok(()), Some(thread)) = (self.stop.wake(), self.thread.take())
            && let Ok(Err(error)) = thread.join()
        {
            eprintln!("warning: a rival's contacts stopped answering: {error}");
        }
    }
}

fn answer(mut poll: Poll, sockets: &[UdpSocket]) -> io::Result<()> {
    let mut events = Events::with_capacity(sockets.len());
    let mut buffer = [0; 1500];
    loop {
        match poll.poll(&mut events, None) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            result => result?,
        }
        for Token(node) in events.iter().map(|event| event.token()) {
            let Some(socket) = sockets.get(node) else { return Ok(()) };
            while let Ok((length, asker)) = socket.recv_from(&mut buffer) {
                if let Some(query) = Message::parse(&buffer[..length]).filter(Message::is_query) {
                    socket.send_to(
                        &empty_response(&node_id(node as u64), query.transaction),
                        asker,
                    )?;
                }
            }
        }
    }
}
