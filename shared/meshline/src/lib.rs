//! Meshline's account routes without I/O: strict JSON, Neo identities, signing and validation.
//!
//! An account signs a [`Draft`], and its home relay's signature makes that a [`Route`]. Both sign
//! under a [`Context`], which comes from configuration and never from a document.
#![forbid(unsafe_code)]

mod identity;
pub mod json;
mod keys;
mod route;

pub use identity::{Account, Address, Context, RelayId, ScriptHash};
pub use keys::{Checker, PublicKey, Signature, SigningKey};
pub use route::{Contents, Draft, Route, Terms};

/// Why a document or an identifier breaks Meshline's rules.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Invalid {
    #[error("not Meshline JSON: {0}")]
    Json(String),
    #[error("`$context` is never part of a document")]
    CarriesContext,
    #[error("`$context` is not the context in use")]
    OtherContext,
    #[error("null is not allowed, at any depth")]
    Null,
    #[error("`{0}` is missing")]
    Missing(&'static str),
    #[error("`{0}` must be {1}")]
    Member(&'static str, &'static str),
    #[error("expected {0}")]
    Spelling(&'static str),
    #[error("the account is on Neo network {0}, and the context on {1}")]
    OtherNetwork(u32, u32),
    #[error("the route's canonical form has {0} bytes, and at most 4096 are allowed")]
    TooLarge(usize),
    #[error("`{0}` is not valid in this context")]
    Signature(&'static str),
    #[error("the key is relay {0}, and the route names {1}")]
    OtherRelay(RelayId, RelayId),
    #[error("the route has expired")]
    Expired,
    #[error("the route's `updated_at` is ahead of the clock")]
    FromTheFuture,
}
