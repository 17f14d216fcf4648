//! A UDP load generator with many sources.
//!
//! A [`Workload`] speaks the server's protocol, a [`Transport`] carries datagrams from many
//! sources, and a [`Generator`] joins the two: it paces requests and accounts for every one.
//!
//! ```no_run
//! use iacp_load::{Check, Generator, Load, Plan, Reply, Request, Workload, transport};
//! use std::time::Duration;
//!
//! struct Echo;
//!
//! impl Workload for Echo {
//!     fn request(&mut self, request: Request, buffer: &mut [u8]) -> Option<usize> {
//!         buffer[..4].copy_from_slice(&request.id.to_be_bytes());
//!         Some(4)
//!     }
//!
//!     fn reply(&mut self, _source: usize, datagram: &mut [u8], _check: Check) -> Reply {
//!         datagram.first_chunk().map_or(Reply::Unreadable, |id| Reply::Answer(u32::from_be_bytes(*id)))
//!     }
//! }
//!
//! let sockets = transport::sockets("127.0.0.1:7".parse()?, 4096)?;
//! let mut generator = Generator::new(sockets, Box::new(Echo));
//! let outcome = generator.run(&Plan::new(Load::Window(128), Duration::from_secs(1)))?;
//! println!("{:.0} replies a second, {} lost", outcome.replies_per_s, outcome.lost);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod dialogue;
mod generator;
mod ledger;
mod link;
mod outcome;
mod plan;
mod plot;
mod run;
mod sweep;
pub mod transport;
mod workload;

pub use dialogue::Phase;
pub use generator::Generator;
pub use link::Link;
pub use outcome::Outcome;
pub use plan::{Load, Plan};
pub use sweep::{Progress, Report, Step, Sweep};
pub use transport::Transport;
pub use workload::{Check, MAX_REQUEST_BYTES, Reply, Request, Workload};

/// Why no measurement could be taken. Lost and invalid replies are results, not errors.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("{phase} failed: the server accepted none of {attempts} tries at one request")]
    Unanswered { phase: Phase, attempts: u32 },
    #[error("{phase} failed: one exchange took more than {round_trips} round trips")]
    Endless { phase: Phase, round_trips: u32 },
    #[error("the server gave no valid reply ({sent} requests sent, {invalid} invalid replies)")]
    NoReplies { sent: u64, invalid: u64 },
    #[error("the {0} must be greater than zero")]
    Zero(&'static str),
}
