//! One member's part in deciding one claim to a name: Tendermint, on Malachite's core, without I/O.
//!
//! Malachite runs the steps and locks of the rounds. It has one validator set for a height and keeps
//! nothing across a restart, so a [`Sitting`] adds one rule: a lock is posted to q replicas before
//! the precommit that follows from it, and a sitting that begins with a lock takes no other claim
//! without a later one. Every sitting begins with a confirmed read, so it knows the lock behind any
//! earlier decision, whichever roster or process made it.
#![forbid(unsafe_code)]

mod context;
mod minutes;
mod sitting;

pub use sitting::{Action, Seat, Sitting};
