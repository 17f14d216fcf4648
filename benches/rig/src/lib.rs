//! A node in memory and a hand-driven peer, for tests and microbenchmarks.
//!
//! A [`Node`] is what workers share, a [`Rig`] runs its pipelines without sockets or a clock, and a
//! [`Peer`] makes and reads datagrams. Everything here panics on what it does not expect.
#![forbid(unsafe_code)]

mod node;
mod peer;
mod rig;
pub mod samples;

pub use node::{Node, Setup};
pub use peer::{Answer, Peer, Question};
pub use rig::{Rig, Sent};
