//! The product's own source files, compiled over loom's atomics, and the models that drive them.
//!
//! Those files name three crates that loom cannot see into, or that take minutes to build. This
//! crate answers to those names, with what is in `stand_ins`.

#![cfg(all(feature = "loom", target_os = "linux", not(test)))]

extern crate self as iacp_proto;
extern crate self as mimalloc;
extern crate self as seize;

#[path = "../../../shared/planes/src/barred.rs"]
pub mod barred;
#[path = "../../../shared/planes/src/change_log.rs"]
pub mod change_log;
#[path = "../../../shared/planes/src/doorbell.rs"]
pub mod doorbell;
#[path = "../../../shared/planes/src/filter.rs"]
pub mod filter;
pub mod models;
#[expect(unexpected_cfgs, reason = "it names a feature of its own crate")]
#[path = "../../../shared/planes/src/records/mod.rs"]
pub mod records;
#[path = "../../../dataplane/xdp/src/sys/ring.rs"]
mod ring;
mod stand_ins;

use filter::Filter;
use records::{Held, RecordTable};
use stand_ins::{Collector, Guard, MiMalloc, atomic, mapping, wire};
pub use stand_ins::{Eid, Key};
