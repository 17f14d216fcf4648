//! What one worker has done. Only that worker writes them, so no update is a locked instruction.

use std::sync::atomic::{AtomicU64, Ordering};

use strum::{EnumCount, IntoEnumIterator};

use crate::Latency;

/// Every datagram that a worker takes ends in exactly one of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumCount, strum::EnumIter, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    Ping,
    FindNode,
    FindValue,
    GetRoster,
    Hello,
    Handshake,
    Store,
    Repair,
    Sync,
    Fetch,
    Copy,
    Leave,
    Amend,
    Announce,
    /// A filing, a commit or a copy of an entry.
    Evidence,
    /// A deed, a line, or a vote on a claim.
    Name,
    /// A Meshline route, a copy of one, or a question about Meshline.
    Route,
    /// About a wallet's credential, or a routing record.
    SuperNode,
    GetFilter,
    Notice,
    GetReputation,
    GetChanges,
    GetHealth,
    SessionInit,
    /// A whole message, on its way to a gateway.
    SessionData,
    /// An ACK or a teardown.
    SessionControl,
    UnknownSession,
    /// A gateway has shut its caller out for a time.
    Denied,
    SessionLimited,
    /// Its agent is in the middle of a move.
    Frozen,
    /// Its agent has moved, and it is sent after it.
    Redirected,
    /// The answer to one of control's own requests.
    Reply,
    /// One datagram of a message that is not yet whole.
    Part,
    HandedOver,
    /// Under AF_XDP, a frame with a wrong checksum or length. It and all that follow are drops.
    BadFrame,
    Malformed,
    UnknownVersion,
    UnknownType,
    WrongNetwork,
    /// It would have drawn more bytes than it brought, to an address without a token.
    Unproven,
    TicketRequired,
    UnknownTicket,
    /// Its ticket's holder has been revoked or slashed, and the ticket is gone with it.
    Barred,
    Replayed,
    Forged,
    Unsolicited,
    /// The sender may not ask this.
    Forbidden,
    PrefixLimited,
    /// Unticketed, from a prefix whose breaker has tripped.
    PrefixTripped,
    /// The worker's budget for replies to unproven addresses was spent.
    UnprovenLimited,
    TicketLimited,
    WeakStamp,
    ZoneTripped,
    QueueFull,
    Unavailable,
}

impl Outcome {
    /// Whether the datagram was refused or thrown away.
    pub fn is_drop(self) -> bool {
        matches!(self, Self::UnknownSession | Self::Denied | Self::SessionLimited | Self::Frozen)
            || self as usize >= Self::BadFrame as usize
    }
}

/// Things that happen beside the packets' outcomes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumCount, strum::EnumIter, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Incident {
    SendFailed,
    /// The kernel refused a segmented send, and the worker has stopped making them.
    SegmentationDisabled,
    ReceiveRearmed,
    /// The kernel dropped a frame because the AF_XDP ring was full.
    FrameOverflow,
    TicketEvicted,
    /// A reply was ready only after its ticket had gone.
    ReplyOrphaned,
    /// A request was refused in silence, for want of budget.
    ErrorWithheld,
}

#[derive(Debug, Default)]
pub struct Counter(AtomicU64);

impl Counter {
    #[inline]
    pub fn add(&self, count: u64) {
        self.0.store(self.get().wrapping_add(count), Ordering::Relaxed);
    }

    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

#[derive(Debug)]
#[repr(align(128))]
pub struct Counters {
    outcomes: [Counter; Outcome::COUNT],
    incidents: [Counter; Incident::COUNT],
    /// The time of the turns in which it had something to do.
    pub busy_ns: Counter,
    pub latency: Latency,
}

impl Default for Counters {
    fn default() -> Self {
        Self {
            outcomes: std::array::from_fn(|_| Counter::default()),
            incidents: Default::default(),
            busy_ns: Counter::default(),
            latency: Latency::default(),
        }
    }
}

impl Counters {
    #[inline]
    pub fn outcome(&self, outcome: Outcome) -> &Counter {
        &self.outcomes[outcome as usize]
    }

    pub fn incident(&self, incident: Incident) -> &Counter {
        &self.incidents[incident as usize]
    }

    pub fn outcomes(&self) -> impl Iterator<Item = (&'static str, u64)> {
        Outcome::iter().map(|outcome| (outcome.into(), self.outcome(outcome).get()))
    }

    pub fn incidents(&self) -> impl Iterator<Item = (&'static str, u64)> {
        Incident::iter().map(|incident| (incident.into(), self.incident(incident).get()))
    }
}
