//! Bytes on the wire. `docs/protocol.md` describes each of them.

mod changes;
mod codec;
mod contact;
mod header;
mod health;
mod items;
mod outbox;
mod reassembly;
mod refusal;
mod reply;
mod request;
mod summary;

pub use changes::{Changes, Hint};
pub use codec::{Malformed, Reader, canonical, encode_address};
pub(crate) use codec::{flag, put_counted};
pub use contact::{Contact, is_unicast};
pub use header::{Header, HeaderError, MessageType, Part, Sealing, TicketId, Token};
pub use health::Health;
pub use items::{Items, Kind};
pub use outbox::{Envelope, Outbox, Path, Transmit};
pub use reassembly::{Reassembled, Reassembler};
pub use refusal::{Reason, Refusal};
pub use reply::{Pong, Reply, StoreAck};
pub use request::Request;
pub use summary::{Holdings, KeyRange, Summary};

/// Fits the smallest IPv6 link, so nothing is ever fragmented.
pub const MAX_DATAGRAM_BYTES: usize = 1232;
pub const MAX_MESSAGE_BYTES: usize = 16 * 1024;
pub const TAG_BYTES: usize = 16;
/// The body that one ticketed datagram carries.
pub const PART_BYTES: usize = MAX_DATAGRAM_BYTES - Header::SEALED_BYTES - TAG_BYTES;
pub const MAX_PARTS: usize = MAX_MESSAGE_BYTES.div_ceil(PART_BYTES);
/// As many as fit one ticketed datagram.
pub const MAX_CONTACTS: usize = 20;
/// The most that one request for the roster returns. Short messages suffer less from loss.
pub const ROSTER_CHUNK_BYTES: usize = 4096;
/// The most that one request for a revocation filter returns.
pub const FILTER_CHUNK_BYTES: usize = 8192;
