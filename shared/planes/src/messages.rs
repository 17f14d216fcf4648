//! What travels in the lanes. Whatever a worker produces lies inline, so that it never allocates.

use arrayvec::ArrayVec;
use iacp_proto::record::Record;
use iacp_proto::ticket::Granted;
use iacp_proto::wire::{Contact, KeyRange, MAX_DATAGRAM_BYTES, Path, Reply, TicketId};
use iacp_proto::{Amendment, Eid, Key};

/// Where to send a reply that cannot be given at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Requester {
    pub worker: u8,
    pub path: Path,
    pub request_id: u64,
    /// `None` for a handshake, whose address a token has proved.
    pub ticket: Option<TicketId>,
}

#[derive(Debug)]
pub struct Datagram {
    pub path: Path,
    pub bytes: ArrayVec<u8, MAX_DATAGRAM_BYTES>,
}

impl Datagram {
    /// # Panics
    /// If `bytes` are more than a datagram may be.
    pub fn new(path: Path, bytes: &[u8]) -> Self {
        Self {
            path: path.lasting(),
            bytes: bytes.try_into().expect("the header check bounds the length"),
        }
    }
}

#[derive(Debug)]
pub struct HandshakeJob {
    pub requester: Requester,
    pub message: ArrayVec<u8, 160>,
}

/// From a listed publisher, or with a stamp that the worker has checked.
#[derive(Debug)]
pub struct StoreJob {
    pub requester: Requester,

    /// It is a member's COPY, not a STORE.
    pub is_copy: bool,
    pub record: ArrayVec<u8, { Record::MAX_BYTES }>,
}

#[derive(Debug)]
pub struct AmendJob {
    pub requester: Requester,
    pub amendment: ArrayVec<u8, { Amendment::MAX_BYTES }>,
}

/// What another node asks of control.
#[derive(Clone, Copy, Debug)]
pub enum PeerRequest {
    Sync { range: KeyRange, digest: u64 },
    Leave,
}

/// A record that control has fetched from another replica.
#[derive(Debug)]
pub struct Fetched {
    pub record: Record,
    /// The anti-entropy pull that waits to hear what became of it.
    pub pull: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Submitted(Requester),
    /// With [`Fetched::pull`].
    Fetched(Option<u32>),
}

/// A record that has passed every check that needs no table.
#[derive(Debug)]
pub struct Verified {
    pub key: Key,
    pub record: Record,
    pub origin: Origin,
}

/// From members only, so no client can fill its lane.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "a box would make the worker allocate")]
pub enum Upkeep {
    /// Still sealed: control holds the keys of its own calls.
    Reply(Datagram),
    Hello(Contact),
    /// This member has that roster version.
    Announce(Eid, u32),
}

#[derive(Debug)]
pub enum ToWorker {
    Reply(Requester, Reply<Vec<u8>>),
    Grant(Requester, Box<Granted>),
}
