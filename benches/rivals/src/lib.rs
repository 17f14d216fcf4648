//! The workings of the `iacp-rivals` program.
#![cfg(target_os = "linux")]

mod chart;
mod cli;
mod clusters;
mod command;
mod conditions;
mod echo;
mod flood;
mod interrupt;
mod lineup;
mod machine;
mod network;
mod process;
mod report;
mod rounds;
mod servers;
mod stage;
mod summary;
mod swarm;
mod workloads;

pub use cli::main;
