//! Meshline's account routes as a record kind.
//!
//! A replica keeps each route with its context and its relay's key. That [`Proven`] route can be
//! checked by anyone for ever, so it also serves as the account's revision floor once it has expired.

mod held;
mod relays;
mod submission;
mod usage;

use std::time::Duration;

pub use held::{Proven, Routes};
use iacp_meshline::{Context, Route, ScriptHash};
pub use relays::{Question, Relay, Relays, Unusable};
pub use submission::{Pass, Submission};
pub use usage::Usage;

use crate::wire::{Malformed, Reader};

/// The longest spelling that travels. Two of them, which prove a conflict, fit one message.
pub const MAX_DOCUMENT_BYTES: usize = 8000;
/// The most that a node may let `updated_at` be ahead. Copies and answers are held to it.
pub const MAX_SKEW: Duration = Duration::from_secs(300);

const CONTEXT_BYTES: usize = 24;

pub fn encode_context(context: &Context) -> Vec<u8> {
    [&context.magic.to_be_bytes()[..], &context.registry.0].concat()
}

pub fn read_context(reader: &mut Reader<'_>) -> Result<Context, Malformed> {
    Ok(Context { magic: reader.u32()?, registry: ScriptHash(reader.array()?) })
}

fn parse_document(document: &[u8], context: &Context) -> Result<Route, Malformed> {
    (document.len() <= MAX_DOCUMENT_BYTES).then_some(()).ok_or(Malformed)?;
    Route::parse(document, context).map_err(|_| Malformed)
}
