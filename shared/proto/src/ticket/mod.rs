//! Access Tickets: short-lived keys from a Noise handshake, and the address tokens that guard it.

mod handshake;
mod keys;
mod replay;
mod token;

pub use handshake::{Granted, HANDSHAKE_BYTES, HandshakeFailed, Initiator, Responder};
pub use keys::{Ticket, TicketKeys, nonce_of};
pub use replay::ReplayWindow;
pub use token::TokenIssuer;
