//! Persistent State Sessions: frames, the handshake, the calling side, and the gateway's interface.
//! `docs/session-protocol.md` describes every byte.
//!
//! Only [`gateway::Link`] does I/O. No function panics on bytes from the network.
#![forbid(unsafe_code)]

mod call;
mod channel;
mod frame;
pub mod gateway;
mod grant;
mod handshake;
pub mod stream;

pub use call::{Call, Dial, End, Message};
pub use channel::{Channel, Portable};
pub use frame::{
    Data, FORWARDED, FrameType, Header, MAX_DATA_BYTES, MAX_ENVELOPE_BYTES, Reason, Rejection,
    SessionId, TooLong,
};
pub use grant::Grant;
pub use handshake::{Init, Initiator, Responder, Terms};

/// Neither end goes on with a session after this many lookups of a key's standing have failed in a row.
pub const MAX_FAILED_RECHECKS: u8 = 5;
