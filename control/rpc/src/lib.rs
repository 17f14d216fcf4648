//! A blocking HTTP and JSON-RPC client, for threads that may wait on a registry.
//!
//! Every request has a deadline and a limit on the reply's size, follows no redirect and uses no
//! proxy. Providers put their API keys in the URL, so a [`Url`] and an [`Error`] show only the
//! scheme, host and port.

#![forbid(unsafe_code)]

mod client;
mod error;
mod json_rpc;
#[cfg(feature = "mock")]
pub mod mock;
mod url;

pub use client::{Client, Options};
pub use error::{CaFileError, Cause, Error};
pub use url::{BadUrl, Url};
