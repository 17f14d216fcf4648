//! Asking nodes for things, in layers that clients and nodes share.
//!
//! | layer | addresses a | takes care of |
//! |---|---|---|
//! | [`Caller`] | socket address | tokens, tickets, retransmission, reassembly |
//! | [`Overlay`] | member | finding where it is, lookups |
//! | [`Operations`] | key | replicas, quorums, thresholds, read repair |
//!
//! A [`Directory`] joins them for a client.

mod bootstrap;
mod caller;
mod canvass;
mod directory;
mod endorsing;
mod link;
mod operations;
mod opinions;
mod overlay;
mod poll;
mod read;
mod regions;
mod request_ids;
mod roster_download;
mod write;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

pub use bootstrap::{Bootstrap, BootstrapError, Entrance};
pub use caller::Caller;
pub use directory::Directory;
pub use operations::{Completion, Filed, OperationId, Operations, Posted, Step, Task};
pub use overlay::{Event, Overlay};
pub use read::{Resolution, RouteReading};
pub use request_ids::RequestIds;
pub use roster_download::RosterDownload;
pub use write::{Published, WriteError};

use crate::wire::{Outbox, Reason, Refusal, Reply, Request};
use crate::{Eid, Now};

/// A state machine that an I/O loop drives.
pub trait Machine {
    /// Takes one datagram, which it may decrypt in place.
    fn receive(&mut self, now: Now, from: SocketAddr, datagram: &mut [u8]);

    /// Acts on timers and on what was received. Call it after each batch and at each deadline.
    fn advance(&mut self, now: Now, outbox: &mut Outbox);

    /// The uptime at which [`Machine::advance`] next has work.
    fn deadline(&self) -> Option<Duration>;
}

/// Whom to call. With an EID the call is ticketed, and only that key can answer it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Peer {
    pub address: SocketAddr,
    pub eid: Option<Eid>,
}

impl Peer {
    pub fn open(address: SocketAddr) -> Self {
        Self { address, eid: None }
    }

    pub fn ticketed(eid: Eid, address: SocketAddr) -> Self {
        Self { address, eid: Some(eid) }
    }
}

pub type OwnedRequest = Request<Arc<[u8]>>;

/// An ERROR is a [`Failure`], never an `Ok`.
pub type Answer = Result<Reply<Vec<u8>>, Failure>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error("no answer")]
    Silent,
    #[error(transparent)]
    Refused(Refusal),
    #[error("the answer was not valid")]
    Invalid,
    #[error("the node has another view of who holds this key")]
    OtherRoster,
    #[error("the nodes have different `[quorum]` settings")]
    OtherTerms,
    #[error("the node has yet to store the latest that another has shown")]
    Behind,
    #[error("too many requests are in flight")]
    Overloaded,
    #[error("the node is not an active super-node of the registry")]
    Stranger,
    #[error("the chain could not be asked whether the node is an active super-node")]
    Unchecked,
}

impl Failure {
    /// Whether the node that was meant is not, or no longer, at that address.
    pub fn is_absence(&self) -> bool {
        match self {
            Self::Refused(refusal) => {
                matches!(refusal.reason, Reason::HandshakeFailed | Reason::WrongNetwork)
            }
            other => matches!(other, Self::Silent | Self::Stranger | Self::Unchecked),
        }
    }

    /// The refusal, if the node has judged the request and would say the same again.
    fn verdict(&self) -> Option<Refusal> {
        match *self {
            Self::Refused(refusal) if !self.is_absence() && !refusal.reason.is_passing() => {
                Some(refusal)
            }
            _ => None,
        }
    }
}

/// Too few replicas answered to say anything, which is never the same as "not found".
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "unavailable: {answered} replicas answered and {needed} are needed; from the rest: {cause}"
)]
pub struct Unavailable {
    pub answered: usize,
    pub needed: usize,
    /// The most common failure.
    pub cause: Failure,
}

fn most_common<T: Copy + PartialEq>(items: &[T]) -> Option<T> {
    items.iter().copied().max_by_key(|item| items.iter().filter(|other| *other == item).count())
}

/// The earliest of some optional deadlines.
pub fn earliest(deadlines: impl IntoIterator<Item = Option<Duration>>) -> Option<Duration> {
    deadlines.into_iter().flatten().min()
}
