//! What the generator needs to know about a protocol.

use std::time::Duration;

/// The room that a workload gets for one request: a full Ethernet frame over IPv4.
pub const MAX_REQUEST_BYTES: usize = 1472;

/// Names one request. Each source counts its own ids up from zero, and on through later runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Request {
    pub source: usize,
    pub id: u32,
}

impl Request {
    /// A random-looking number that depends only on the request, so that a workload can pick a
    /// target with it and pick the same one again when it checks the reply.
    pub fn scatter(self) -> u64 {
        // SplitMix64's output function.
        let mut x = ((self.source as u64) << 32 | u64::from(self.id)) ^ 0x9e37_79b9_7f4a_7c15;
        x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        x ^ (x >> 31)
    }
}

/// How hard to look at a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Check {
    /// Enough to tell an answer from an error. It runs on every reply, so it bounds the rate.
    Cheap,
    /// Everything that a real client would check.
    Full,
}

/// What a datagram from the server turned out to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply {
    /// The answer to the request with this id.
    Answer(u32),
    /// An error or a wrong answer to the request with this id.
    Wrong(u32),
    /// The server has refused the request with this id because of its load.
    Busy(u32),
    /// Invalid, and not traceable to a request.
    Unreadable,
    /// Valid, but it ends no request: a query of the server's own, or part of a longer answer.
    Other,
}

impl Reply {
    pub fn judged(id: u32, correct: bool) -> Self {
        if correct { Self::Answer(id) } else { Self::Wrong(id) }
    }
}

/// One kind of request to one kind of server.
///
/// Only [`request`](Self::request) and [`reply`](Self::reply) are timed. Before them come set-up
/// (once per source, and again when it expires) and preloading (once per item). Both are
/// exchanges of any number of round trips, in which the generator asks for the current request
/// again whenever an answer is overdue.
///
/// Buffers hold [`MAX_REQUEST_BYTES`] of leftovers. Writers return the length that they filled.
pub trait Workload {
    /// Writes a request, or returns `None` if the workload has run dry, which ends the run.
    fn request(&mut self, request: Request, buffer: &mut [u8]) -> Option<usize>;

    /// Classifies a datagram that arrived for `source`. It may be decrypted in place.
    fn reply(&mut self, source: usize, datagram: &mut [u8], check: Check) -> Reply;

    /// How many of an id's low bits come back in a reply, from 1 to 32.
    fn id_bits(&self) -> u32 {
        32
    }

    /// Does slow work, such as signing, for a run of this length before its clock starts.
    fn stock_up(&mut self, _duration: Duration) {}

    /// Forgets all tokens and keys: every one of `sources` is about to be set up afresh.
    fn begin_setup(&mut self, _sources: usize) {}

    /// Writes the source's current set-up request, or returns `None` if the source is ready.
    fn setup_request(&mut self, _source: usize, _buffer: &mut [u8]) -> Option<usize> {
        None
    }

    /// Returns whether the datagram moved the source's set-up on by a step.
    fn setup_reply(&mut self, _source: usize, _datagram: &mut [u8]) -> bool {
        false
    }

    /// How long a set-up surely lasts. The generator stops its clock to renew one in time.
    fn setup_lifetime(&self) -> Option<Duration> {
        None
    }

    /// How many items the server must be given before the first run.
    fn preload_items(&self) -> usize {
        0
    }

    /// Writes the item's current request, or returns `None` if the server has the item.
    fn preload_request(
        &mut self,
        _item: usize,
        _source: usize,
        _buffer: &mut [u8],
    ) -> Option<usize> {
        None
    }

    /// Returns the item that the datagram moved on by a step, if any.
    fn preload_reply(&mut self, _source: usize, _datagram: &mut [u8]) -> Option<usize> {
        None
    }
}
