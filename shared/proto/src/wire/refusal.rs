//! Why a node will not do what it was asked.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr, thiserror::Error)]
#[repr(u8)]
pub enum Reason {
    #[error("the sender's address is not proven")]
    TokenRequired = 1,
    #[error("the request needs a ticket")]
    TicketRequired = 2,
    #[error("the ticket is unknown or has expired")]
    UnknownTicket = 3,
    #[error("the node serves another network")]
    WrongNetwork = 4,
    #[error("the handshake failed: the node has another EID than the one expected")]
    HandshakeFailed = 5,
    #[error("the node is busy")]
    Busy = 6,
    #[error("the node cannot vouch for its records now")]
    Unavailable = 7,
    #[error("the request is malformed")]
    Malformed = 8,
    #[error("the sender is not a member of the roster")]
    NotMember = 9,
    #[error("the node is not a replica of this key")]
    NotReplica = 10,
    #[error("the roster lists its publishers, and the submitter is not among them")]
    NotPublisher = 11,
    #[error("the work stamp is too weak")]
    WeakStamp = 12,
    #[error("a signature is not valid for this network")]
    BadSignature = 13,
    #[error("the record has expired")]
    Expired = 14,
    #[error("the record's expiry is too far ahead; check its TTL and the signer's clock")]
    ExpiryTooFar = 15,
    #[error("the record's generation is ahead of the node's clock; check the signer's clock")]
    FutureGeneration = 16,
    #[error("the node's record table is full")]
    Full = 17,
    #[error("the node could not write to its disk")]
    StorageFailed = 18,
    #[error("the overlay is open, and has no roster")]
    NoRoster = 19,
    #[error("the amendment is not the admin's next step from the node's roster")]
    BadAmendment = 20,
    #[error("the key is revoked or slashed")]
    Barred = 21,
    #[error("the filing's date is too far from the node's clock; check the submitter's clock")]
    StaleFiling = 22,
    #[error("the node's clock is not synchronised, so it does not vote")]
    ClockUnsynchronised = 23,
    #[error("the key is slashed already")]
    AlreadySlashed = 24,
    #[error("this revocation has been reversed; sign a new one")]
    Reversed = 25,
    #[error("the revocation can no longer be reversed")]
    Irreversible = 26,
    #[error("the records expired more than 30 days ago, or are not valid yet")]
    OutOfTime = 27,
    #[error("the key's ledger is full of offences with higher generations")]
    LedgerFull = 28,
    #[error("the node's ledger does not call for this slash")]
    NoSlashDue = 29,
    #[error("the certificate lacks the votes of the key's quorum")]
    BadCertificate = 30,
    #[error("the signer has no authority over this name, or its zone is frozen")]
    NotCurator = 31,
    #[error("the name has a later generation")]
    Outdated = 32,
    #[error(
        "the signer has signed something else for this name and generation, which is an offence"
    )]
    Contradiction = 33,
    #[error("the node has no `[meshline]` section")]
    NoMeshline = 40,
    #[error("the node serves another Meshline context")]
    OtherContext = 41,
    #[error("the route's `updated_at` is ahead of the node's clock; check the signer's clock")]
    FutureRoute = 42,
    #[error("only an active relay may submit routes, and the sender has no valid pass from one")]
    NotRelay = 43,
    #[error("the relay is not registered")]
    RelayUnknown = 44,
    #[error("the relay is disabled or suspended")]
    RelayInactive = 45,
    #[error("the relay has no valid, current descriptor")]
    NoDescriptor = 46,
    #[error("the node cannot reach the registry or the relay now, to confirm that it is active")]
    RelayUnconfirmed = 47,
}

impl Reason {
    /// Whether the same request may well succeed a little later.
    pub fn is_passing(self) -> bool {
        matches!(self, Self::Busy | Self::Unavailable | Self::RelayUnconfirmed)
    }

    /// Whether a node says this before it has opened a ticketed request, and so says it openly.
    pub fn precedes_ticket(self) -> bool {
        matches!(self, Self::TokenRequired | Self::UnknownTicket | Self::WrongNetwork)
    }
}

/// The body of an ERROR.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub reason: Reason,
    /// Milliseconds to wait after `Busy` and `Unavailable`; the bits wanted of a record with
    /// `WeakStamp`, and of a node's key with `NoRoster`; the longest TTL in minutes with `ExpiryTooFar`.
    pub detail: u16,
}

impl From<Reason> for Refusal {
    fn from(reason: Reason) -> Self {
        let detail = match reason {
            Reason::Busy => 20,
            Reason::RelayUnconfirmed => 50,
            Reason::Unavailable => 200,
            _ => 0,
        };
        Self { reason, detail }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.reason {
            Reason::WeakStamp => write!(f, "{}: the node wants {} bits", self.reason, self.detail),
            Reason::ExpiryTooFar if self.detail > 0 => {
                write!(f, "{}: the node takes at most {} minutes", self.reason, self.detail)
            }
            reason => reason.fmt(f),
        }
    }
}

impl std::error::Error for Refusal {}
