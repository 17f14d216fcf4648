//! A portable UDP socket with batched receives and segmented sends, for the client and the mio
//! back end.
#![forbid(unsafe_code)]

use std::io::{self, IoSliceMut};
use std::net::{IpAddr, SocketAddr};

use iacp_proto::wire::{Transmit, canonical};
use mio::net::UdpSocket;
use mio::{Interest, Registry, Token};
use quinn_udp::{BATCH_SIZE, RecvMeta, UdpSocketState};

/// With UDP_GRO one receive can be as long as an IP packet.
const BUFFER_BYTES: usize = 1 << 16;

/// An IPv6 socket names IPv4 peers by their mapped addresses.
pub fn in_family_of(socket: SocketAddr, ip: IpAddr) -> IpAddr {
    match ip {
        IpAddr::V4(ip) if socket.is_ipv6() => ip.to_ipv6_mapped().into(),
        ip => ip,
    }
}

/// Space for one batch. Pages that no datagram has reached cost no memory.
pub struct ReceiveBuffers {
    bytes: Vec<u8>,
    meta: [RecvMeta; BATCH_SIZE],
}

impl Default for ReceiveBuffers {
    fn default() -> Self {
        Self { bytes: vec![0; BATCH_SIZE * BUFFER_BYTES], meta: [RecvMeta::default(); BATCH_SIZE] }
    }
}

pub struct Received<'a> {
    pub peer: SocketAddr,
    pub local_ip: Option<IpAddr>,
    pub datagram: &'a mut [u8],
}

pub struct Socket {
    socket: UdpSocket,
    state: UdpSocketState,
    address: SocketAddr,
    segments: bool,
    /// mio reports readiness once, so it is remembered until the socket runs dry.
    may_be_readable: bool,
}

impl Socket {
    pub fn new(socket: std::net::UdpSocket, registry: &Registry, token: Token) -> io::Result<Self> {
        let state = UdpSocketState::new((&socket).into())?;
        let (address, segments) = (socket.local_addr()?, state.max_gso_segments() >= 64);
        let mut socket = UdpSocket::from_std(socket);
        registry.register(&mut socket, token, Interest::READABLE)?;
        Ok(Self { socket, state, address, segments, may_be_readable: true })
    }

    /// Whether runs of datagrams still go out in one send.
    pub fn segments(&self) -> bool {
        self.segments
    }

    pub fn mark_readable(&mut self) {
        self.may_be_readable = true;
    }

    /// While this holds, do not sleep: no further event may come.
    pub fn may_be_readable(&self) -> bool {
        self.may_be_readable
    }

    /// One batch of what has arrived, without waiting.
    pub fn receive<'a>(
        &mut self,
        buffers: &'a mut ReceiveBuffers,
    ) -> io::Result<impl Iterator<Item = Received<'a>> + use<'a>> {
        let count = if self.may_be_readable { self.fill(buffers)? } else { 0 };
        let filled = buffers.bytes.chunks_mut(BUFFER_BYTES).zip(&buffers.meta[..count]);
        Ok(filled.flat_map(|(bytes, meta)| {
            let (peer, local_ip) = (canonical(meta.addr), meta.dst_ip.map(|ip| ip.to_canonical()));
            // An empty datagram is still one datagram.
            let length = meta.len;
            let datagrams = bytes[..length.max(1)].chunks_mut(meta.stride.max(1));
            datagrams.map(move |bytes| {
                let datagram = if length == 0 { &mut [] } else { bytes };
                Received { peer, local_ip, datagram }
            })
        }))
    }

    fn fill(&mut self, buffers: &mut ReceiveBuffers) -> io::Result<usize> {
        let mut chunks = buffers.bytes.chunks_mut(BUFFER_BYTES);
        let mut slices: [_; BATCH_SIZE] =
            std::array::from_fn(|_| IoSliceMut::new(chunks.next().unwrap_or_default()));
        let receive = || self.state.recv((&self.socket).into(), &mut slices, &mut buffers.meta);
        match self.socket.try_io(receive) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                self.may_be_readable = false;
                Ok(0)
            }
            // Windows reports an earlier send's ICMP error here.
            Err(error) if error.kind() == io::ErrorKind::ConnectionReset => Ok(0),
            other => other,
        }
    }

    /// Never waits. Gives the number of datagrams that could not be sent.
    pub fn send(&mut self, transmit: &Transmit<'_>) -> usize {
        let count = transmit.datagrams().len();
        let tries_segments = self.segments && transmit.is_segmented();
        if tries_segments {
            match self.send_bytes(transmit, transmit.bytes, Some(transmit.segment_bytes)) {
                Ok(()) => return 0,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return count,
                Err(_) => {}
            }
        }
        let failed =
            transmit.datagrams().filter(|bytes| self.send_bytes(transmit, bytes, None).is_err());
        let failed = failed.count();
        // Some drivers pass the probe and then refuse. Singles that succeed show that it was that,
        // and not the destination.
        if tries_segments && failed == 0 {
            self.segments = false;
        }
        failed
    }

    fn send_bytes(
        &self,
        transmit: &Transmit<'_>,
        contents: &[u8],
        segment_size: Option<usize>,
    ) -> io::Result<()> {
        let mut destination = transmit.path.peer;
        destination.set_ip(in_family_of(self.address, destination.ip()));
        let src_ip = transmit.path.local_ip.map(|ip| in_family_of(self.address, ip));
        let transmit =
            quinn_udp::Transmit { destination, ecn: None, contents, segment_size, src_ip };
        self.state.try_send((&self.socket).into(), &transmit)
    }
}
