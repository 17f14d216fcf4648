//! The Neo side of Meshline: the relay registry, relay descriptors and wallets.
//!
//! A node learns which relays are active from a [`RegisteredRelays`] or from [`ListedRelays`]. Their
//! own threads do all that may block, and verify threads only look at the result.
#![forbid(unsafe_code)]

mod book;
mod config;
mod descriptor;
mod key_file;
mod listed;
pub mod peer_id;
mod registered;
mod registry;

use std::fs::File;
use std::io::Read;
use std::path::Path;

pub use config::Config;
pub use descriptor::Descriptor;
use iacp_proto::files::FileError;
pub use key_file::{KeyFile, Wallet};
pub use listed::ListedRelays;
pub use registered::RegisteredRelays;
pub use registry::{Entry, Registry, RegistryError};

/// Meshline's own limit on a message.
const MAX_FILE_BYTES: u64 = 1 << 20;

/// A document, key or wallet, without the byte order mark that an editor may have added.
pub fn read_file(path: &Path) -> Result<Vec<u8>, FileError> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| FileError::new(path, error))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(FileError::new(path, "it is longer than 1 MiB"));
    }
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}
