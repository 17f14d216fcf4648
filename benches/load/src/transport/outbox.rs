//! Requests that are written but not yet sent.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;

use super::{BATCH, Transport};
use crate::MAX_REQUEST_BYTES;

/// Datagrams lie end to end in one buffer, as segmentation offload needs them.
#[derive(Default)]
pub struct Outbox {
    bytes: Vec<u8>,
    datagrams: VecDeque<(usize, Range<usize>)>,
}

impl Outbox {
    /// The source and payload of each datagram, oldest first.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (usize, &[u8])> {
        self.datagrams.iter().map(|(source, range)| (*source, &self.bytes[range.clone()]))
    }

    /// The payloads of `count` datagrams from the `first` on, as one slice.
    pub(super) fn joined(&self, first: usize, count: usize) -> &[u8] {
        &self.bytes[self.datagrams[first].1.start..self.datagrams[first + count - 1].1.end]
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.datagrams.is_empty()
    }

    pub(crate) fn is_full(&self) -> bool {
        self.datagrams.len() >= BATCH
    }

    /// Adds the datagram that `write` produces, if it does, and returns its length.
    pub(crate) fn push(
        &mut self,
        source: usize,
        write: impl FnOnce(&mut [u8]) -> Option<usize>,
    ) -> Option<usize> {
        let start = self.datagrams.back().map_or(0, |(_, range)| range.end);
        let limit = start + MAX_REQUEST_BYTES;
        if self.bytes.len() < limit {
            self.bytes.resize(limit, 0);
        }
        let length = write(&mut self.bytes[start..limit])?;
        assert!(length <= MAX_REQUEST_BYTES, "a workload claims more bytes than its buffer has");
        self.datagrams.push_back((source, start..start + length));
        Some(length)
    }

    /// Sends what the transport will take, keeps the rest, and returns how many went.
    pub(crate) fn flush(&mut self, transport: &mut dyn Transport) -> io::Result<usize> {
        let sent = if self.is_empty() { 0 } else { transport.send(self)? };
        self.datagrams.drain(..sent);
        Ok(sent)
    }
}
