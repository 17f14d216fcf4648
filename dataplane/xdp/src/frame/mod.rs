//! Ethernet, IP and UDP framing on plain byte slices. No input makes it panic.

mod emit;
pub(crate) mod layout;
mod parse;

pub use emit::{SendError, emit};
pub use parse::{Datagram, FrameError, PartialChecksums, parse};
