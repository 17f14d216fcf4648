//! What an operator does, all through the CLI: `init`, `roster`, seeds and open overlays.

mod changes;
mod init;
mod open;
mod push;
mod roster_file;
mod seeds;
mod servers;
mod traffic;
