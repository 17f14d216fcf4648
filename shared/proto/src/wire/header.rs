//! The header of every datagram.

use super::{MAX_DATAGRAM_BYTES, MAX_PARTS, Malformed, PART_BYTES, Reader, TAG_BYTES};

const VERSION: u8 = 1;
const SEALED: u8 = 0x01;

/// Numbers below 0x80 are the draft's. Requests are even and replies odd, but for 0x33 to 0x35.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(u8)]
pub enum MessageType {
    ProofOfMalfeasance = 0x18,
    PomUpdate = 0x33,
    PomAck = 0x34,
    SlashCommit = 0x35,
    SlashVote = 0x36,
    FindNode = 0x3A,
    Nodes = 0x3B,
    Store = 0x3C,
    StoreAck = 0x3D,
    Ping = 0x3E,
    Pong = 0x3F,
    FindValue = 0x80,
    Value = 0x81,
    Handshake = 0x82,
    Ticket = 0x83,
    GetRoster = 0x84,
    Roster = 0x85,
    Repair = 0x86,
    Accepted = 0x87,
    Hello = 0x88,
    Sync = 0x8A,
    Summary = 0x8B,
    Fetch = 0x8C,
    Copy = 0x8E,
    Leave = 0x90,
    Amend = 0x92,
    Announce = 0x94,
    RevocationSubmit = 0x96,
    Ballot = 0x97,
    Certified = 0x99,
    GetFilter = 0x9A,
    Filter = 0x9B,
    Notice = 0x9C,
    GetReputation = 0x9E,
    Reputation = 0x9F,
    SubmitDeed = 0xA0,
    Endorsement = 0xA1,
    Post = 0xA2,
    Deliberate = 0xA4,
    GetChanges = 0xC0,
    Changes = 0xC1,
    AskMeshline = 0xB0,
    Meshline = 0xB1,
    GetHealth = 0xE0,
    Health = 0xE1,
    GetCredential = 0xD0,
    Credential = 0xD1,
    Vouch = 0xD2,
    Error = 0xFF,
}

impl MessageType {
    pub fn is_request(self) -> bool {
        (self as u8).is_multiple_of(2)
            != matches!(self, Self::PomUpdate | Self::PomAck | Self::SlashCommit)
    }
}

/// Shows that the sender can receive at the address that it sends from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Token(pub [u8; 16]);

impl Token {
    pub const NONE: Self = Self([0; 16]);
}

/// Names an Access Ticket at the node that granted it. Opaque to the holder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TicketId(pub u64);

/// Which datagram of its message this is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Part {
    pub index: u8,
    pub last: u8,
}

/// The fields that only a ticketed datagram has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sealing {
    pub ticket: TicketId,
    pub counter: u64,
    pub part: Part,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub message_type: MessageType,
    pub network: [u8; 4],
    pub request_id: u64,
    pub token: Token,
    pub sealing: Option<Sealing>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeaderError {
    Malformed,
    UnknownVersion,
    UnknownType,
}

impl From<Malformed> for HeaderError {
    fn from(_: Malformed) -> Self {
        Self::Malformed
    }
}

impl Header {
    pub const OPEN_BYTES: usize = 32;
    pub const SEALED_BYTES: usize = 48;

    /// Reads the header, and checks that the length of the whole datagram agrees with it.
    #[inline]
    pub fn parse(datagram: &[u8]) -> Result<Self, HeaderError> {
        let mut reader = Reader::new(datagram);
        let [version, message_type, flags, part] = reader.array()?;
        if version != VERSION {
            return Err(HeaderError::UnknownVersion);
        }
        if datagram.len() > MAX_DATAGRAM_BYTES {
            return Err(HeaderError::Malformed);
        }
        let (network, request_id, token) = (reader.array()?, reader.u64()?, Token(reader.array()?));
        let sealing = match (flags, part) {
            (0, 0) => None,
            (SEALED, _) => Some(Sealing::read(&mut reader, part)?),
            _ => return Err(HeaderError::Malformed),
        };
        let message_type = MessageType::from_repr(message_type).ok_or(HeaderError::UnknownType)?;
        Ok(Self { message_type, network, request_id, token, sealing })
    }

    #[inline]
    pub fn write(&self, out: &mut Vec<u8>) {
        let (flags, part) = self.sealing.map_or((0, 0), |s| (SEALED, s.part.to_byte()));
        let mut bytes = [0; Self::OPEN_BYTES];
        bytes[..4].copy_from_slice(&[VERSION, self.message_type as u8, flags, part]);
        bytes[4..8].copy_from_slice(&self.network);
        bytes[8..16].copy_from_slice(&self.request_id.to_be_bytes());
        bytes[16..].copy_from_slice(&self.token.0);
        out.extend_from_slice(&bytes);
        if let Some(sealing) = self.sealing {
            out.extend_from_slice(&sealing.ticket.0.to_be_bytes());
            out.extend_from_slice(&sealing.counter.to_be_bytes());
        }
    }
}

impl Sealing {
    fn read(reader: &mut Reader<'_>, part: u8) -> Result<Self, Malformed> {
        let (ticket, counter) = (TicketId(reader.u64()?), reader.u64()?);
        let body_bytes = reader.rest().len().checked_sub(TAG_BYTES).ok_or(Malformed)?;
        Ok(Self { ticket, counter, part: Part::read(part, counter, body_bytes)? })
    }
}

impl Part {
    /// From its byte in a header, which must agree with the datagram's counter and length.
    #[inline]
    pub fn read(byte: u8, counter: u64, body_bytes: usize) -> Result<Self, Malformed> {
        let part = Self { index: byte >> 4, last: byte & 0x0f };
        let consistent = part.index <= part.last
            && usize::from(part.last) < MAX_PARTS
            && u64::from(part.index) <= counter
            && (part.index == part.last || body_bytes == PART_BYTES);
        if consistent { Ok(part) } else { Err(Malformed) }
    }

    #[inline]
    pub fn to_byte(self) -> u8 {
        self.index << 4 | self.last
    }
}
