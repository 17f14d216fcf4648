//! The header of every session frame, and the bodies that need no key.

use std::time::Duration;

use iacp_proto::Eid;
use iacp_proto::wire::{
    MAX_DATAGRAM_BYTES, Malformed, Outbox, Part, Path, Reader, Reassembled, Reassembler, Sealing,
    TAG_BYTES, TicketId,
};

const VERSION: u8 = 1;
/// In an INIT, the caller accepts the agent's successor. In all later frames, it has got that.
pub const FORWARDED: u8 = 0x02;
pub const MAX_ENVELOPE_BYTES: usize = 16 * 1024;
/// Of envelope and payload together.
pub const MAX_DATA_BYTES: usize = 17 * 1024;

/// Numbers below 0x80 are the draft's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(u8)]
pub enum FrameType {
    Init = 0x08,
    Ack = 0x09,
    Neg = 0x0A,
    Data = 0x0B,
    Teardown = 0x0C,
    ForcedTeardown = 0x0D,
    MigrationVector = 0x17,
    Reject = 0xB0,
    Retry = 0xB1,
    TeardownAck = 0xB2,
}

impl FrameType {
    pub fn of(datagram: &[u8]) -> Option<Self> {
        Self::from_repr(*datagram.get(1)?)
    }

    pub fn is_sealed(self) -> bool {
        matches!(
            self,
            Self::Ack | Self::Data | Self::Teardown | Self::ForcedTeardown | Self::TeardownAck
        )
    }
}

/// The draft's two cookies. The host's alone names the session at a node and to its gateway.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SessionId {
    pub caller: u64,
    pub host: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub frame_type: FrameType,
    pub flags: u8,
    pub part: Part,
    pub network: [u8; 4],
    pub id: SessionId,
    pub sequence: u64,
}

impl Header {
    pub const BYTES: usize = 32;

    /// For a frame that is not sealed.
    pub fn open(frame_type: FrameType, network: [u8; 4], id: SessionId) -> Self {
        Self { frame_type, flags: 0, part: Part::default(), network, id, sequence: 0 }
    }

    /// Reads the header, and checks that the length of the whole datagram agrees with it.
    #[inline]
    pub fn parse(datagram: &[u8]) -> Result<Self, Malformed> {
        let mut reader = Reader::new(datagram);
        let [version, frame_type, flags, part] = reader.array()?;
        let frame_type = FrameType::from_repr(frame_type).ok_or(Malformed)?;
        let network = reader.array()?;
        let id = SessionId { caller: reader.u64()?, host: reader.u64()? };
        let sequence = reader.u64()?;
        let tag_bytes = if frame_type.is_sealed() { TAG_BYTES } else { 0 };
        let body_bytes = reader.rest().len().checked_sub(tag_bytes).ok_or(Malformed)?;
        let is_sound = version == VERSION
            && datagram.len() <= MAX_DATAGRAM_BYTES
            && flags & !FORWARDED == 0
            && (part == 0 || frame_type == FrameType::Data);
        let part = Part::read(part, sequence, body_bytes)?;
        is_sound.then_some(Self { frame_type, flags, part, network, id, sequence }).ok_or(Malformed)
    }

    #[inline]
    pub fn to_bytes(&self) -> [u8; Self::BYTES] {
        let (mut bytes, part) = ([0; Self::BYTES], self.part.to_byte());
        bytes[..4].copy_from_slice(&[VERSION, self.frame_type as u8, self.flags, part]);
        bytes[4..8].copy_from_slice(&self.network);
        bytes[8..16].copy_from_slice(&self.id.caller.to_be_bytes());
        bytes[16..24].copy_from_slice(&self.id.host.to_be_bytes());
        bytes[24..].copy_from_slice(&self.sequence.to_be_bytes());
        bytes
    }

    /// A whole frame that is not sealed.
    pub fn with_body(&self, body: &[u8]) -> Vec<u8> {
        [&self.to_bytes(), body].concat()
    }

    /// The same without allocating.
    pub fn send(&self, path: Path, body: &[u8], outbox: &mut Outbox) {
        outbox.push_with(path, |out| {
            out.extend_from_slice(&self.to_bytes());
            out.extend_from_slice(body);
        });
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("an envelope is at most {MAX_ENVELOPE_BYTES} bytes, and {MAX_DATA_BYTES} with its payload")]
pub struct TooLong;

/// One message. A node interprets neither half.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Data<'a> {
    envelope: &'a [u8],
    payload: &'a [u8],
}

impl<'a> Data<'a> {
    pub fn new(envelope: &'a [u8], payload: &'a [u8]) -> Result<Self, TooLong> {
        let fits = envelope.len() <= MAX_ENVELOPE_BYTES
            && envelope.len() + payload.len() <= MAX_DATA_BYTES;
        fits.then_some(Self { envelope, payload }).ok_or(TooLong)
    }

    pub fn envelope(&self) -> &'a [u8] {
        self.envelope
    }

    pub fn payload(&self) -> &'a [u8] {
        self.payload
    }

    pub fn parse(body: &'a [u8]) -> Result<Self, Malformed> {
        let mut reader = Reader::new(body);
        Self::new(reader.counted()?, reader.rest()).map_err(|TooLong| Malformed)
    }

    /// With room for `slots` unfinished messages.
    pub fn reassembler(slots: usize) -> Reassembler {
        Reassembler::for_messages_of(size_of::<u16>() + MAX_DATA_BYTES, slots)
    }

    /// Takes the body of an authentic DATA frame, and gives the message that it completes.
    #[inline]
    pub fn join(
        parts: &'a mut Reassembler,
        now: Duration,
        header: &Header,
        body: &'a [u8],
    ) -> Result<Option<Self>, Malformed> {
        if header.part.last == 0 {
            return Self::parse(body).map(Some);
        }
        let sealing = Sealing {
            ticket: TicketId(header.id.host),
            counter: header.sequence,
            part: header.part,
        };
        match parts.add_part(now, (FrameType::Data as u8, header.id.caller), sealing, body) {
            Reassembled::Whole(whole) => Self::parse(whole).map(Some),
            Reassembled::Incomplete => Ok(None),
            Reassembled::TooLong => Err(Malformed),
        }
    }
}

/// Why a node refuses a caller or a gateway.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr, thiserror::Error)]
#[repr(u8)]
pub enum Reason {
    #[error("the node does not host this agent")]
    NotHosted = 60,
    #[error("the agent's key is revoked or slashed")]
    AgentBarred = 61,
    #[error("the caller's key is revoked or slashed")]
    CallerBarred = 62,
    #[error("the caller's or the agent's reputation at this node is too low")]
    Disgraced = 63,
    #[error("the node or the agent's gateway is at a limit")]
    Busy = 64,
    #[error("the agent's gateway is away")]
    NoGateway = 65,
    #[error("the node cannot learn now whether the keys are revoked")]
    Unscreened = 66,
    #[error("the agent is in the middle of a move")]
    Moving = 67,
    #[error("the grant is not the agent's, is for another node or network, or has a bad expiry")]
    BadGrant = 68,
    #[error("another gateway hosts this agent")]
    Taken = 69,
    #[error("the agent has moved away")]
    Moved = 70,
    #[error("the Forwarding Ticket is not valid, or this connection has not frozen its agent")]
    BadMove = 71,
    #[error("the agent's name is not a valid name")]
    BadName = 72,
}

impl Reason {
    /// Whether the same INIT may well succeed a little later.
    pub fn is_passing(self) -> bool {
        matches!(self, Self::Busy | Self::NoGateway | Self::Unscreened | Self::Moving)
    }
}

/// The body of a REJECT.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rejection {
    pub reason: Reason,
    /// Only a claim, until the directory confirms it.
    pub successor: Option<Eid>,
}

impl From<Reason> for Rejection {
    fn from(reason: Reason) -> Self {
        Self { reason, successor: None }
    }
}

impl Rejection {
    pub fn parse(body: &[u8]) -> Result<Self, Malformed> {
        let mut reader = Reader::new(body);
        let reason = Reason::from_repr(reader.u8()?).ok_or(Malformed)?;
        Ok(Self { reason, successor: reader.eid().ok() })
    }

    pub fn to_bytes(self) -> Vec<u8> {
        [self.reason as u8]
            .into_iter()
            .chain(self.successor.into_iter().flat_map(|eid| eid.0))
            .collect()
    }
}
