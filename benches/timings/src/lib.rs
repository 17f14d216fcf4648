//! The local overlay, which the rivals' runner starts too.
#![forbid(unsafe_code)]

pub mod overlay;
