//! One busy client, which moves dozens of datagrams per pass through the kernel.

use std::io;
use std::net::SocketAddr;

use quinn_udp::Transmit;

use super::batch_socket::BatchSocket;
use super::{Deliver, Outbox, Transport, unless_transient};

/// A train of segments must still fit one UDP datagram's length field.
const MAX_TRAIN_BYTES: usize = 65_000;

pub(super) struct Pipelined {
    socket: BatchSocket,
    server: SocketAddr,
}

impl Pipelined {
    pub fn open(server: SocketAddr) -> io::Result<Self> {
        Ok(Self { socket: BatchSocket::open(server)?, server })
    }
}

impl Transport for Pipelined {
    fn sources(&self) -> usize {
        1
    }

    fn describe(&self) -> String {
        let state = |segments| if segments > 1 { "on" } else { "off" };
        format!(
            "one pipelining socket, UDP_SEGMENT {}, UDP_GRO {}",
            state(self.socket.state.max_gso_segments()),
            state(self.socket.state.gro_segments()),
        )
    }

    fn send(&mut self, outbox: &Outbox) -> io::Result<usize> {
        let BatchSocket { socket, state, .. } = &self.socket;
        let mut sent = 0;
        loop {
            let mut lengths = outbox.iter().skip(sent).map(|(_, payload)| payload.len()).peekable();
            let Some(&size) = lengths.peek() else { return Ok(sent) };
            let most = state.max_gso_segments().min(MAX_TRAIN_BYTES.checked_div(size).unwrap_or(1));
            let count = lengths.take(most).take_while(|length| *length == size).count();
            let train = Transmit {
                destination: self.server,
                ecn: None,
                contents: outbox.joined(sent, count),
                segment_size: Some(size),
                src_ip: None,
            };
            match unless_transient(state.try_send(socket.into(), &train)) {
                Ok(Some(())) => sent += count,
                Ok(None) => return Ok(sent),
                // The device refused the offload, which is now off: send them singly.
                Err(_) if count > state.max_gso_segments() => {}
                Err(error) => return Err(error),
            }
        }
    }

    fn receive(&mut self, deliver: &mut Deliver<'_>) -> io::Result<()> {
        self.socket.receive(|_, datagram| deliver(0, datagram))
    }
}
