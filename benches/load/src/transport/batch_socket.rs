//! Batched receiving, with `recvmmsg` and `UDP_GRO` where the system has them.

use std::io::{self, IoSliceMut};
use std::net::{IpAddr, SocketAddr, UdpSocket};

use quinn_udp::{BATCH_SIZE, RecvMeta, UdpSocketState};

use super::{bind_for, unless_transient};

/// Room for the largest train of datagrams that the kernel may join.
const SLOT_BYTES: usize = 1 << 16;
const SOCKET_BUFFER_BYTES: usize = 8 << 20;

pub(super) struct BatchSocket {
    pub socket: UdpSocket,
    pub state: UdpSocketState,
    server: SocketAddr,
    slots: Vec<u8>,
}

impl BatchSocket {
    pub fn open(server: SocketAddr) -> io::Result<Self> {
        let socket = bind_for(server)?;
        let state = UdpSocketState::new((&socket).into())?;
        // Linux clamps these and other systems refuse them; either way we use what we have.
        let _ = state.set_recv_buffer_size((&socket).into(), SOCKET_BUFFER_BYTES);
        let _ = state.set_send_buffer_size((&socket).into(), SOCKET_BUFFER_BYTES);
        Ok(Self { socket, state, server, slots: vec![0; BATCH_SIZE * SLOT_BYTES] })
    }

    /// Delivers the server's datagrams, each with the local address that it was sent to.
    pub fn receive(
        &mut self,
        mut deliver: impl FnMut(Option<IpAddr>, &mut [u8]),
    ) -> io::Result<()> {
        // Enough calls to empty a whole batch of ours, or the backlog would go unseen.
        for _ in 0..super::BATCH.div_ceil(BATCH_SIZE) {
            let mut slots = self.slots.chunks_mut(SLOT_BYTES);
            let mut buffers: [_; BATCH_SIZE] =
                std::array::from_fn(|_| IoSliceMut::new(slots.next().unwrap_or_default()));
            let mut metas = [RecvMeta::default(); BATCH_SIZE];
            let result = self.state.recv((&self.socket).into(), &mut buffers, &mut metas);
            let count = unless_transient(result)?.unwrap_or(0);
            for (buffer, meta) in buffers.iter_mut().zip(&metas[..count]) {
                if (meta.addr.ip(), meta.addr.port()) == (self.server.ip(), self.server.port()) {
                    let datagrams = buffer[..meta.len].chunks_mut(meta.stride.max(1));
                    datagrams.for_each(|datagram| deliver(meta.dst_ip, datagram));
                }
            }
            if count < BATCH_SIZE {
                break;
            }
        }
        Ok(())
    }
}
