//! The crate against a real kernel, over a veth pair in throwaway namespaces.
//!
//! Run as root: `cargo test --workspace --test xdp -- --ignored`.

mod passing;
mod setup;
mod support;
mod traffic;
