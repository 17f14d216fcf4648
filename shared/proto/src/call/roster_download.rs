//! Fetches a roster from one node, chunk by chunk.

use super::{Answer, Failure, OwnedRequest};
use crate::wire::{Reply, Request};
use crate::{Network, Roster};

#[derive(Debug, Default)]
pub struct RosterDownload {
    version: u32,
    bytes: Vec<u8>,
}

impl RosterDownload {
    pub fn next_request(&self) -> OwnedRequest {
        Request::GetRoster { offset: self.bytes.len() as u32 }
    }

    /// Takes the answer to the last request. `Ok(None)` means that there is more to ask for.
    pub fn absorb(&mut self, answer: Answer, network: &Network) -> Result<Option<Roster>, Failure> {
        let Reply::Roster { version, total_bytes, chunk } = answer? else {
            return Err(Failure::Invalid);
        };
        if !self.bytes.is_empty() && version > self.version {
            self.bytes.clear();
            return Ok(None);
        }
        if chunk.is_empty() || total_bytes as usize > Roster::MAX_BYTES {
            return Err(Failure::Invalid);
        }
        self.version = version;
        self.bytes.extend(chunk);
        if self.bytes.len() < total_bytes as usize {
            return Ok(None);
        }
        Roster::verify(&self.bytes, network).map(Some).map_err(|_| Failure::Invalid)
    }
}
