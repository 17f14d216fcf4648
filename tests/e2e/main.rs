//! End-to-end tests: real `iacp` processes, driven through the CLI and the client library.
//!
//! They need Linux with io_uring, IPv6 on loopback and two CPUs.
#![cfg(target_os = "linux")]

mod harness;

mod admission;
mod bench;
mod cli;
mod cores;
mod dev;
mod faults;
mod keys;
mod python_client;
mod records;
mod rosters;
mod startup;
mod transport;
