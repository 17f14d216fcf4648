//! The crate against a real kernel, over a veth pair in throwaway namespaces.
//!
//! Run as root: `cargo test -p iacp-xdp --test veth -- --ignored`.

#![cfg(target_os = "linux")]

mod passing;
mod setup;
mod support;
mod traffic;
