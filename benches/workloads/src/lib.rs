//! The iacp protocol as the load generator speaks it, and a node with filled tables to aim it at.
#![forbid(unsafe_code)]

mod fixture;
mod population;
mod questions;
mod resolve;
mod session;
mod wire;

pub use fixture::{Fixture, synthetic_contacts};
pub use population::{Population, Recipe};
pub use questions::{FindNode, FindValue, Ping, Store};
pub use resolve::resolver;
pub use session::{Sessions, echo_gateway};
pub use wire::{Question, Target};
