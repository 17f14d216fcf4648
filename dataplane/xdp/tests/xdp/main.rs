//! Framing by itself, and the whole crate against a real kernel.

#![cfg(target_os = "linux")]

mod framing;
mod veth;
