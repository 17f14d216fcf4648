//! What travels in the lanes. Whatever a worker produces lies inline, so that it never allocates.

use arrayvec::ArrayVec;
use iacp_proto::lagrix::{Credential, RoutingRecord};
use iacp_proto::names::{Grant, Message, Page, RootClaim};
use iacp_proto::record::Record;
use iacp_proto::routes::{Routes, Submission};
use iacp_proto::signature::Signature;
use iacp_proto::ticket::{Granted, HANDSHAKE_BYTES};
use iacp_proto::trust::{Ballot, Entry, Filing, Ledger};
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
    pub message: ArrayVec<u8, HANDSHAKE_BYTES>,
}

#[derive(Debug)]
pub struct SuperNodeJob {
    pub requester: Requester,
    pub step: SuperNodeStep,
}

#[derive(Debug)]
pub enum SuperNodeStep {
    Vouch(Credential),
    /// With the member that has sent it.
    Store(Eid, RoutingRecord),
}

/// From a listed publisher, or with a stamp that the worker has checked.
#[derive(Debug)]
pub struct StoreJob {
    pub requester: Requester,

    /// It is a member's COPY, not a STORE.
    pub is_copy: bool,
    pub record: ArrayVec<u8, { Record::MAX_BYTES }>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EvidenceStep {
    Submit,
    Commit,
    Copy,
}

#[derive(Debug)]
pub struct EvidenceJob {
    pub requester: Requester,
    pub step: EvidenceStep,
    /// As in [`Verified`].
    pub owes_work: bool,
    /// A filing to submit, or else an entry.
    pub bytes: ArrayVec<u8, { Entry::MAX_BYTES }>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NameStep {
    /// Of a deed. A grant from a listed publisher needs no stamp.
    Submit {
        owes_work: bool,
    },
    Post,
    /// With the member that has sent it.
    Deliberate(Eid),
}

#[derive(Debug)]
pub struct NameJob {
    pub requester: Requester,
    pub step: NameStep,
    pub bytes: ArrayVec<u8, { Message::MAX_BYTES }>,
}

/// What control is to do about a name, once the signatures have been checked.
#[derive(Debug)]
pub enum NameWork {
    Claim(Requester, RootClaim),
    Endorse(EndorseRequest),
    Deliberate(Box<Message>),
}

#[derive(Debug)]
pub struct EndorseRequest {
    pub requester: Requester,
    pub grant: Grant,
    pub roster_version: u32,
    /// It is held back until the signer has been found entitled.
    pub signature: Signature,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RouteStep {
    Submit,
    Copy,
    Ask,
}

#[derive(Debug)]
pub struct RouteJob {
    pub requester: Requester,
    /// The key that the sender's ticket has proved.
    pub holder: Option<Eid>,
    pub step: RouteStep,
    pub bytes: ArrayVec<u8, { Submission::MAX_BYTES }>,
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

/// Something to add to a key's dossier.
#[derive(Debug)]
pub enum Offer {
    /// A record from its owner.
    Publish(Record),
    /// A record from another node.
    Copy(Record),
    /// Entries from another node. They merge as one, since some keep others in a full ledger.
    Ledger(Ledger),
    Vote(Box<VoteRequest>),
    Commit(Box<Entry>),
    Page(Page),
    Routes(Routes),
    /// A super-node's own, which is kept beside the dossiers.
    RoutingRecord(Box<RoutingRecord>),
}

impl Offer {
    pub fn record(&self) -> Option<&Record> {
        match self {
            Self::Publish(record) | Self::Copy(record) => Some(record),
            _ => None,
        }
    }
}

#[derive(Debug)]
pub struct VoteRequest {
    pub filing: Filing,
    pub roster_version: u32,
    /// It is held back until the evidence is on disk. `None` from a node with a bad clock.
    pub ballot: Option<Ballot>,
}

/// What control has fetched from another replica.
#[derive(Debug)]
pub struct Fetched {
    pub key: Key,
    pub offer: Offer,
    /// The anti-entropy pull that waits to hear what became of it.
    pub pull: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Submitted(Requester),
    /// With [`Fetched::pull`].
    Fetched(Option<u32>),
}

/// An offer that has passed every check that needs no table.
#[derive(Debug)]
pub struct Verified {
    pub key: Key,
    pub offer: Offer,
    pub origin: Origin,
    /// Its sender is not trusted to do without a stamp.
    pub owes_work: bool,
}

/// Whether a key may be party to a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Good,
    /// Revoked or slashed, with the successor that its revocation still forwards to.
    Barred(Option<Eid>),
    /// Its reputation here is below 0.3.
    Disgraced,
    /// Too few of its replicas answered.
    Unknown,
}

/// A fetched copy that verify has turned down.
#[derive(Clone, Copy, Debug)]
pub struct Rejected {
    pub pull: u32,
    pub is_forged: bool,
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
    /// A member says that this key's standing has changed.
    Notice(Eid),
}

#[derive(Debug)]
pub enum ToWorker {
    Reply(Requester, Reply<Vec<u8>>),
    Grant(Requester, Box<Granted>),
}
