//! Drives a state machine with real sockets and clocks.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use iacp_proto::Now;
use iacp_proto::call::{Machine, earliest};
use iacp_proto::wire::Outbox;
use iacp_udp::{ReceiveBuffers, Socket};
use mio::{Events, Poll, Token, Waker};

/// Room for the replies to a full window. The kernel may grant less.
const SOCKET_BUFFER_BYTES: usize = 4 << 20;
/// Batches read before the machine may act, so that a flood cannot hold up its timers.
const MAX_READS: usize = 16;

pub(crate) struct Io {
    poll: Poll,
    events: Events,
    /// IPv4 and IPv6, each opened when it is first needed.
    sockets: [Option<Socket>; 2],
    buffers: ReceiveBuffers,
    outbox: Outbox,
}

impl Io {
    pub fn new() -> io::Result<Self> {
        let (poll, events) = (Poll::new()?, Events::with_capacity(3));
        Ok(Self {
            poll,
            events,
            sockets: [None, None],
            buffers: ReceiveBuffers::default(),
            outbox: Outbox::default(),
        })
    }

    /// Lets another thread make the machine advance. There may be only one.
    pub fn waker(&self) -> io::Result<Waker> {
        Waker::new(self.poll.registry(), Token(self.sockets.len()))
    }

    /// Whether a socket has more that no further event will announce.
    pub fn has_input(&self) -> bool {
        self.sockets.iter().flatten().any(Socket::may_be_readable)
    }

    #[cfg(unix)]
    pub fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
        std::os::fd::AsFd::as_fd(self.poll.registry())
    }

    /// Runs `machine` until `is_done`, or until the uptime `until`. Says whether it is done.
    pub fn drive<M: Machine>(
        &mut self,
        machine: &mut M,
        until: Option<Duration>,
        is_done: impl Fn(&M) -> bool,
    ) -> io::Result<bool> {
        // What came while the program was away must count before any timeout does.
        let mut timeout = Some(Duration::ZERO);
        loop {
            self.receive(machine, timeout)?;
            let now = Now::read();
            machine.advance(now, &mut self.outbox);
            self.send()?;
            if is_done(machine) || until.is_some_and(|until| until <= now.uptime) {
                return Ok(is_done(machine));
            }
            timeout = earliest([machine.deadline(), until]).map(|at| at.saturating_sub(now.uptime));
        }
    }

    fn receive(&mut self, machine: &mut impl Machine, timeout: Option<Duration>) -> io::Result<()> {
        let has_input = self.has_input();
        match self
            .poll
            .poll(&mut self.events, if has_input { Some(Duration::ZERO) } else { timeout })
        {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            other => other?,
        }
        for event in &self.events {
            self.sockets
                .get_mut(event.token().0)
                .into_iter()
                .flatten()
                .for_each(Socket::mark_readable);
        }
        let now = Now::read();
        for socket in self.sockets.iter_mut().flatten() {
            for _ in 0..MAX_READS {
                socket
                    .receive(&mut self.buffers)?
                    .for_each(|got| machine.receive(now, got.peer, got.datagram));
            }
        }
        Ok(())
    }

    /// A datagram that cannot be sent is as good as lost, and the machine deals with loss.
    fn send(&mut self) -> io::Result<()> {
        for transmit in self.outbox.transmits() {
            let family = usize::from(transmit.path.peer.is_ipv6());
            if self.sockets[family].is_none() {
                match open(&self.poll, family) {
                    // A host without IPv6 can still reach the IPv4 addresses.
                    Err(_) if transmit.path.peer.is_ipv6() => continue,
                    socket => self.sockets[family] = Some(socket?),
                }
            }
            self.sockets[family].iter_mut().for_each(|socket| _ = socket.send(&transmit));
        }
        self.outbox.clear();
        Ok(())
    }
}

fn open(poll: &Poll, family: usize) -> io::Result<Socket> {
    let any: [SocketAddr; 2] =
        [(Ipv4Addr::UNSPECIFIED, 0).into(), (Ipv6Addr::UNSPECIFIED, 0).into()];
    let socket = std::net::UdpSocket::bind(any[family])?;
    socket2::SockRef::from(&socket).set_recv_buffer_size(SOCKET_BUFFER_BYTES)?;
    socket2::SockRef::from(&socket).set_send_buffer_size(SOCKET_BUFFER_BYTES)?;
    Socket::new(socket, poll.registry(), Token(family))
}
