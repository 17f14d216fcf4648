//! Thousands of source addresses on a few sockets. Linux treats all of 127/8 as local, so any
//! user may send from any address in it and receive the replies on a wildcard socket.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddrV4};

use super::batch_socket::BatchSocket;
use super::sendmmsg::send_from;
use super::{Deliver, Outbox, Transport, invalid_input, unless_transient};

const FIRST_SOURCE: u32 = Ipv4Addr::new(127, 1, 0, 1).to_bits();
const MAX_SOURCES: usize = 1 << 23;
/// One socket's buffer may be capped below a window of full-size replies.
const SOCKETS: usize = 4;
/// Neighbouring sources share a socket, so that they also share a system call.
const SOURCES_PER_STRIPE: usize = 32;

pub(super) struct Loopback {
    sockets: Vec<BatchSocket>,
    server: SocketAddrV4,
    sources: usize,
}

impl Loopback {
    pub fn open(server: SocketAddrV4, sources: usize) -> io::Result<Self> {
        if sources > MAX_SOURCES {
            return Err(invalid_input(format!("loopback has room for {MAX_SOURCES} sources")));
        }
        let sockets = (0..SOCKETS.min(sources.div_ceil(SOURCES_PER_STRIPE)))
            .map(|_| BatchSocket::open(server.into()))
            .collect::<io::Result<_>>()?;
        Ok(Self { sockets, server, sources })
    }
}

fn socket_of(source: usize) -> usize {
    source / SOURCES_PER_STRIPE % SOCKETS
}

impl Transport for Loopback {
    fn sources(&self) -> usize {
        self.sources
    }

    fn describe(&self) -> String {
        format!("{} loopback addresses, sendmmsg and recvmmsg", self.sources)
    }

    fn send(&mut self, outbox: &Outbox) -> io::Result<usize> {
        let mut sent = 0;
        while let Some((first, _)) = outbox.iter().nth(sent) {
            let stripe = outbox
                .iter()
                .skip(sent)
                .take_while(|(source, _)| socket_of(*source) == socket_of(first))
                .map(|(source, payload)| (Ipv4Addr::from(FIRST_SOURCE + source as u32), payload));
            let socket = &self.sockets[socket_of(first)].socket;
            match unless_transient(send_from(socket, self.server, stripe))? {
                Some(count) if count > 0 => sent += count,
                _ => break,
            }
        }
        Ok(sent)
    }

    fn receive(&mut self, deliver: &mut Deliver<'_>) -> io::Result<()> {
        for socket in &mut self.sockets {
            socket.receive(|local, datagram| {
                let Some(IpAddr::V4(local)) = local else { return };
                let source = local.to_bits().wrapping_sub(FIRST_SOURCE) as usize;
                if source < self.sources {
                    deliver(source, datagram);
                }
            })?;
        }
        Ok(())
    }
}
