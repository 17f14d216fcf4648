//! Where the workers meet the relay, the thread that decides about sessions and talks to gateways.
//! Each worker has a ring of bytes to it and one back, so messages cross in order and in batches.

use std::sync::Arc;
use std::time::Duration;

use iacp_proto::Eid;
use iacp_proto::wire::Path;
use iacp_session::gateway::Cause;
use iacp_session::stream::{Inbox, Queue};
use iacp_session::{Data, Init, Portable, byte_field, records};
use rtrb::{Consumer, Producer, RingBuffer};

use crate::{Barred, Datagram, Lane, Tables};

const RING_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(u8)]
pub enum Phase {
    /// The caller has not yet proven its key.
    HalfOpen,
    Open,
    /// Exported, so it must take no message that the copy would take too.
    Frozen,
    Moved,
}

byte_field!(Phase);

records! {
    /// From a worker. When its ring is full, INITs and messages are dropped, and the rest waits.
    pub enum Report<'a> {
        Init = 1 { path: Path, init: Init },
        Opened = 2 { session: u64 },
        Message = 3 { agent: Eid, session: u64, flags: u8, data: Data<'a> },
        /// Not for a session that the relay has ended.
        Closed = 4 { session: u64, cause: Cause },
        Exported = 5 { round: u64, session: Portable },
        Marked = 6 { round: u64, agent: Eid },
        /// An authentic frame, still sealed, for an agent that has moved. `path` is its caller's.
        Stray = 7 { agent: Eid, path: Path, frame: &'a [u8] },
    }
}

records! {
    /// To a worker. When its ring is full, the relay stops reading from gateways.
    pub enum Order<'a> {
        Admit = 1 { phase: Phase, path: Path, session: Portable },
        Transmit = 2 { path: Path, frame: &'a [u8] },
        Send = 3 { session: u64, data: Data<'a> },
        End = 4 { session: u64, cause: Cause },
        /// Freezes it too, unless it has moved.
        Export = 5 { round: u64, session: u64 },
        /// Comes back as `Marked`, behind all that earlier orders have caused.
        Mark = 6 { round: u64, agent: Eid },
        Enter = 7 { session: u64, phase: Phase },
    }
}

/// What each worker applies by itself.
#[derive(Clone, Copy, Debug)]
pub struct SessionLimits {
    pub sessions: usize,
    pub frame_rate: u32,
    pub idle: Duration,
}

pub struct Exchange {
    pub limits: SessionLimits,
    /// The callers that gateways have shut out. The relay writes it.
    pub denied: Barred,
    /// For each worker, its sessions' frames that landed on another. Full: dropped.
    pub handed_over: Vec<Lane<Datagram>>,
}

impl Exchange {
    /// Also gives, for each worker, its own end of the rings and the relay's.
    pub fn new(
        limits: SessionLimits,
        tables: &Tables,
        workers: usize,
    ) -> (Arc<Self>, Vec<Port>, Vec<Port>) {
        let handed_over = (0..workers).map(|_| Lane::new(1024)).collect();
        let exchange = Self { limits, denied: Barred::new(tables.records.sibling()), handed_over };
        let pair = |_| {
            let [(up, from_worker), (down, from_relay)] =
                [(); 2].map(|()| RingBuffer::new(RING_BYTES));
            (Port::new(up, from_relay), Port::new(down, from_worker))
        };
        let (own, relays) = (0..workers).map(pair).unzip();
        (Arc::new(exchange), own, relays)
    }

    /// A session stays with the worker that its INIT reached, where its frames will land too.
    pub fn cookie(worker: usize, random: u64) -> u64 {
        (worker as u64) << 56 | random >> 8
    }

    /// The session may have come from a node with more workers.
    #[inline]
    pub fn owner_of(&self, session: u64) -> usize {
        usize::from((session >> 56) as u8) % self.handed_over.len()
    }
}

/// One end of a pair of rings. Nothing here waits.
pub struct Port {
    pub inbox: Inbox,
    producer: Producer<u8>,
    consumer: Consumer<u8>,
}

impl Port {
    fn new(producer: Producer<u8>, consumer: Consumer<u8>) -> Self {
        Self { inbox: Inbox::default(), producer, consumer }
    }

    /// Says whether that may have made room for a writer that had found the ring full.
    pub fn fill(&mut self) -> bool {
        let waiting = self.consumer.slots();
        waiting > 0 && self.inbox.fill(&mut self.consumer).is_ok() && waiting > RING_BYTES / 2
    }

    /// Says whether anything went.
    pub fn flush(&mut self, queue: &mut Queue) -> bool {
        queue.flush(&mut self.producer).unwrap_or(false)
    }

    pub fn has_input(&self) -> bool {
        self.inbox.has_record() || !self.consumer.is_empty()
    }

    pub fn can_flush(&self, queue: &Queue) -> bool {
        !(queue.is_empty() || self.producer.is_full())
    }
}
