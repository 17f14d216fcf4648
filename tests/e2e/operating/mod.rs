//! What an operator does, all through the CLI: from `init` to reloads, backups and upgrades.

mod backup;
mod changes;
mod cluster;
mod init;
mod lost_stores;
mod open;
mod push;
mod reload;
mod roster_file;
mod seeds;
mod servers;
mod traffic;
