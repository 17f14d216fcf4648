//! Fetches a roster from one node, chunk by chunk.

use super::{Answer, Failure, OwnedRequest};
use crate::wire::{ROSTER_CHUNK_BYTES, Reply, Request};
use crate::{Network, Roster};

#[derive(Debug, Default)]
pub struct RosterDownload {
    /// Zero asks for the newest.
    version: u32,
    bytes: Vec<u8>,
}

impl RosterDownload {
    /// For the oldest version that the node has from `version` on.
    pub fn from_version(version: u32) -> Self {
        Self { version, bytes: Vec::new() }
    }

    pub fn next_request(&self) -> OwnedRequest {
        Request::GetRoster { version: self.version, offset: self.bytes.len() as u32 }
    }

    /// Takes the answer to the last request. `Ok(None)` means that there is more to ask for.
    pub fn absorb(&mut self, answer: Answer, network: &Network) -> Result<Option<Roster>, Failure> {
        let Reply::Roster { version, total_bytes, chunk } = answer? else {
            return Err(Failure::Invalid);
        };
        let is_last = self.bytes.len() + chunk.len() >= total_bytes as usize;
        // Short chunks would let a node drag a download out for ever.
        if total_bytes as usize > Roster::MAX_BYTES
            || (!is_last && chunk.len() < ROSTER_CHUNK_BYTES)
        {
            return Err(Failure::Invalid);
        }
        self.version = version;
        self.bytes.extend(chunk);
        is_last
            .then(|| Roster::verify(&self.bytes, network).map_err(|_| Failure::Invalid))
            .transpose()
    }
}
