//! The rivals' protocols, as the generator speaks them.

mod dht;
mod dns;
mod echo;
pub mod krpc;
mod tracker;

pub use dht::{FindNode, Get, Put};
pub use dns::{TxtQuery, ZONE, zone_file};
pub use echo::Echo;
pub use tracker::{Announce, PEERS_PER_REPLY};

/// Lays `parts` end to end at the start of `buffer`, and returns their length.
fn join(buffer: &mut [u8], parts: &[&[u8]]) -> usize {
    parts.iter().fold(0, |start, part| {
        buffer[start..start + part.len()].copy_from_slice(part);
        start + part.len()
    })
}

fn u32_at(datagram: &[u8], offset: usize) -> Option<u32> {
    datagram.get(offset..)?.first_chunk().copied().map(u32::from_be_bytes)
}

#[cfg(test)]
mod tests;
