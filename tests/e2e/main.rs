//! End-to-end tests: real `iacp` processes, driven through the CLI and the client library.
//!
//! They need Linux with io_uring, IPv6 on loopback and two CPUs. Those that make network
//! namespaces are ignored by default: they also need root, iproute2, util-linux, ethtool and nft.
#![cfg(target_os = "linux")]

mod harness;

mod admission;
mod af_xdp;
mod as_saved;
mod bench;
mod cache;
mod cli;
mod cores;
mod deploy;
mod dev;
mod envoy;
mod faults;
mod federation;
mod fleets;
mod golden;
mod guides;
mod http;
mod keep;
mod keys;
mod lagrix;
mod lan;
mod limits;
mod logs;
mod membership;
mod meshline;
mod names;
mod operating;
mod python_client;
mod records;
mod repair;
mod rosters;
mod sessions;
mod soak;
mod stalls;
mod startup;
mod storage;
mod timesheets;
mod top;
mod transport;
mod trust;
mod watch;
