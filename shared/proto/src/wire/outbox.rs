//! Datagrams waiting to be sent, laid out so that a run to one peer is one segmented send.

use std::net::{IpAddr, SocketAddr};

use super::{
    Header, MAX_DATAGRAM_BYTES, MAX_PARTS, MessageType, PART_BYTES, Part, Sealing, TAG_BYTES, Token,
};
use crate::ticket::Ticket;

/// Every kernel with UDP_SEGMENT takes this many segments, in at most one IP packet's worth.
const MAX_SEGMENTS: usize = 64;
const MAX_RUN_BYTES: usize = 65_000;

/// The two ends of a datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Path {
    pub peer: SocketAddr,
    /// Which listen address it came in on, and must leave by. `None` leaves the choice open.
    pub socket: Option<u8>,
    /// On a wildcard socket, the address that the peer wrote to.
    pub local_ip: Option<IpAddr>,
    /// Under kernel bypass, which frame of the current batch knows the way back.
    pub frame: Option<u8>,
}

impl Path {
    pub fn to(peer: SocketAddr) -> Self {
        Self { peer, socket: None, local_ip: None, frame: None }
    }

    /// The same path for a reply that comes after the current batch.
    #[must_use]
    pub fn lasting(self) -> Self {
        Self { frame: None, ..self }
    }
}

/// What a message needs, beside its body, to become datagrams.
#[derive(Clone, Copy, Debug)]
pub struct Envelope {
    pub path: Path,
    pub network: [u8; 4],
    pub request_id: u64,
    pub token: Token,
}

/// Datagrams of `segment_bytes` each, back to back. The last may be shorter.
#[derive(Clone, Copy, Debug)]
pub struct Transmit<'a> {
    pub path: Path,
    pub bytes: &'a [u8],
    pub segment_bytes: usize,
}

impl<'a> Transmit<'a> {
    pub fn is_segmented(&self) -> bool {
        self.bytes.len() > self.segment_bytes
    }

    pub fn datagrams(&self) -> std::slice::Chunks<'a, u8> {
        self.bytes.chunks(self.segment_bytes)
    }
}

#[derive(Debug)]
struct Run {
    path: Path,
    start: usize,
    bytes: usize,
    segment_bytes: usize,
}

impl Run {
    fn takes(&self, path: &Path, datagram_bytes: usize) -> bool {
        self.path == *path
            && datagram_bytes <= self.segment_bytes
            && self.bytes.is_multiple_of(self.segment_bytes)
            && self.bytes < MAX_SEGMENTS * self.segment_bytes
            && self.bytes + self.segment_bytes <= MAX_RUN_BYTES
    }
}

#[derive(Debug, Default)]
pub struct Outbox {
    bytes: Vec<u8>,
    runs: Vec<Run>,
}

impl Outbox {
    /// Never allocates again if it is cleared whenever [`Outbox::is_full`].
    pub fn with_capacity(transmits: usize) -> Self {
        let bytes = Vec::with_capacity(transmits * MAX_DATAGRAM_BYTES);
        Self { bytes, runs: Vec::with_capacity(transmits) }
    }

    /// Whether the largest message might not fit.
    pub fn is_full(&self) -> bool {
        self.bytes.capacity() - self.bytes.len() < MAX_PARTS * MAX_DATAGRAM_BYTES
            || self.runs.capacity() - self.runs.len() < MAX_PARTS
    }

    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.runs.clear();
    }

    pub fn transmits(&self) -> impl ExactSizeIterator<Item = Transmit<'_>> {
        self.runs.iter().map(|run| Transmit {
            path: run.path,
            bytes: &self.bytes[run.start..][..run.bytes],
            segment_bytes: run.segment_bytes,
        })
    }

    /// Adds a finished datagram.
    pub fn push(&mut self, path: Path, datagram: &[u8]) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(datagram);
        self.commit(path, start);
    }

    /// Adds the datagram that `write` appends, which may go on to change it in place.
    #[inline]
    pub fn push_with(&mut self, path: Path, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.bytes.len();
        write(&mut self.bytes);
        self.commit(path, start);
    }

    /// Adds an open message whose body `write` appends, unless it comes to more than `most_bytes`.
    #[inline]
    pub fn push_open(
        &mut self,
        envelope: &Envelope,
        message_type: MessageType,
        most_bytes: usize,
        write: impl FnOnce(&mut Vec<u8>),
    ) -> bool {
        let start = self.bytes.len();
        envelope.header(message_type, None).write(&mut self.bytes);
        write(&mut self.bytes);
        let fits = self.bytes.len() - start <= most_bytes.min(MAX_DATAGRAM_BYTES);
        if fits {
            self.commit(envelope.path, start);
        } else {
            self.bytes.truncate(start);
        }
        fits
    }

    /// Adds a ticketed message of up to 16 KiB, in as many datagrams as it takes.
    pub fn push_sealed(
        &mut self,
        envelope: &Envelope,
        message_type: MessageType,
        ticket: &mut Ticket,
        body: &[u8],
    ) {
        let last = body.len().saturating_sub(1) / PART_BYTES;
        for index in 0..=last {
            let start = self.bytes.len();
            let part = Part { index: index as u8, last: last as u8 };
            let sealing = Sealing { ticket: ticket.id(), counter: ticket.next_counter(), part };
            envelope.header(message_type, Some(sealing)).write(&mut self.bytes);
            let rest = &body[index * PART_BYTES..];
            self.bytes.extend_from_slice(&rest[..rest.len().min(PART_BYTES)]);
            if last == 0 {
                self.pad_to_run(&envelope.path, start);
            }
            let (header, plain) = self.bytes[start..].split_at_mut(Header::SEALED_BYTES);
            let tag = ticket.seal(header, plain);
            self.bytes.extend_from_slice(&tag);
            self.commit(envelope.path, start);
        }
    }

    /// A short segment ends its run. Records differ in length, and some padding costs far less
    /// than another pass through the kernel. A lone message is never padded.
    fn pad_to_run(&mut self, path: &Path, start: usize) {
        let sealed_bytes = self.bytes.len() - start + TAG_BYTES;
        if let Some(run) = self.runs.last()
            && run.takes(path, sealed_bytes)
            && run.segment_bytes <= 2 * sealed_bytes
        {
            self.bytes.resize(start + run.segment_bytes - TAG_BYTES, 0);
        }
    }

    #[inline]
    fn commit(&mut self, path: Path, start: usize) {
        let bytes = self.bytes.len() - start;
        match self.runs.last_mut() {
            Some(run) if run.takes(&path, bytes) => run.bytes += bytes,
            _ => self.runs.push(Run { path, start, bytes, segment_bytes: bytes }),
        }
    }
}

impl Envelope {
    fn header(&self, message_type: MessageType, sealing: Option<Sealing>) -> Header {
        let Self { network, request_id, token, .. } = *self;
        Header { message_type, network, request_id, token, sealing }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn runs(datagrams: impl IntoIterator<Item = (u16, usize)>) -> Vec<Vec<usize>> {
        let mut outbox = Outbox::default();
        for (port, bytes) in datagrams {
            outbox.push(Path::to(([127, 0, 0, 1], port).into()), &vec![7; bytes]);
        }
        outbox.transmits().map(|run| run.datagrams().map(<[u8]>::len).collect()).collect()
    }

    #[test]
    fn a_run_keeps_every_datagram_boundary() {
        let datagrams = [(1, 90), (1, 90), (1, 40), (1, 40), (1, 90), (2, 90)];
        assert_eq!(runs(datagrams), [vec![90, 90, 40], vec![40], vec![90], vec![90]]);
    }

    #[test]
    fn a_run_stays_within_the_kernels_limits() {
        let counts = |bytes| runs(vec![(1, bytes); 70]).iter().map(Vec::len).collect::<Vec<_>>();
        assert_eq!(counts(100), [64, 6]);
        assert_eq!(counts(MAX_DATAGRAM_BYTES), [52, 18]);
    }
}
