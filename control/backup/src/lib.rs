//! A node's backup: the rows of its stores as one stream, which neither end holds in memory.
//!
//! ```text
//! backup = "iacp backup 1\n" part* END hash     hash: the BLAKE3 of all before it
//! part   = PART name row*                       a table, or anything else that has a name
//! row    = ROW key value                        name, key, value: a big-endian u32, and so many bytes
//! ```
//!
//! Rows, unlike a copy of a store's file, can be read from a snapshot while the node writes, and
//! leave free pages and the storage engine's own format behind.
#![forbid(unsafe_code)]

mod stream;
mod tables;

pub use stream::{Reader, Writer, copy};
pub use tables::{Column, ensure_only};
