//! Hot-docking: moves a live agent, with its sessions and its state, to a backup whose key is pinned.
//!
//! [`receive`] runs beside the new node and [`send`] beside the old one. The agent stays where it
//! is until the backup has everything on disk. After any failure, run both again.
//!
//! A move does not replace revoking a key that has leaked: the old host still has it.
#![cfg(unix)]
#![forbid(unsafe_code)]

mod berth;
mod conduit;
mod node;
mod receive;
mod send;
mod state;

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use iacp_proto::files::FileError;

pub use self::receive::{Arrival, Arrived, receive};
pub use self::send::{Departed, Departure, send};
pub use self::state::{Heading, read as read_state, write as write_state};

/// How long the other host, or the local node, may take over any one step.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(transparent)]
    Directory(Box<iacp_client::Error>),
    #[error(transparent)]
    File(#[from] FileError),
    #[error("the node's gateway socket has failed: {0}")]
    Node(io::Error),
    #[error("the node refuses: {0}")]
    NodeRefuses(iacp_session::Reason),
    #[error("the connection to the other host has failed: {0}")]
    Connection(io::Error),
    #[error(
        "the stream is not authentic: it was changed or replayed, or the two sides have other keys or networks in mind"
    )]
    NotAuthentic,
    #[error("the backup refuses: {0}")]
    BackupRefuses(String),
    #[error("the state is larger than the limit of {0} bytes")]
    TooLarge(u64),
    #[error("the stream is malformed: {0}")]
    Malformed(&'static str),
    #[error("the agent has already moved to {0}")]
    MovedElsewhere(std::net::SocketAddr),
    #[error(
        "the agent has left this node, and the backup has its state on disk but has not said that it runs there. If it does, remove the old state folder; if not, run both sides again: {0}"
    )]
    Unconfirmed(Box<Self>),
    #[error(
        "the agent has moved, but the directory does not know: publish its new locator, {0}. {1}"
    )]
    Unpublished(std::net::SocketAddr, Box<iacp_client::Error>),
}

impl From<iacp_client::Error> for Error {
    fn from(error: iacp_client::Error) -> Self {
        Self::Directory(error.into())
    }
}

/// The state passes through layers that know only `io::Error`, and its errors ride inside those.
impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        error.downcast().unwrap_or_else(|error| match error.kind() {
            io::ErrorKind::InvalidInput | io::ErrorKind::InvalidData => {
                Self::Malformed("it is not zlib and CBOR")
            }
            _ => Self::Connection(error),
        })
    }
}

fn at<E: ToString>(path: &Path) -> impl FnOnce(E) -> Error {
    move |error| FileError::new(path, error).into()
}

/// The file beside a state folder which says that the agent has left it.
fn moved_mark(folder: &Path) -> PathBuf {
    folder.components().as_path().with_added_extension("moved")
}
