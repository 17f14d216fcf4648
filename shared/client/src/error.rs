//! What can go wrong.

use std::sync::Arc;
use std::time::Duration;

use iacp_proto::call::{BootstrapError, Unavailable, WriteError};
use iacp_proto::files::FileError;
use iacp_proto::record::RecordError;

#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(transparent)]
    Connect(#[from] BootstrapError),
    #[error("{0}; it was first met with that admin. If the change is right, pin the new admin, or delete the line in {file}", file = .1.display())]
    AdminChanged(BootstrapError, std::path::PathBuf),
    #[error("unavailable: {0} has no address: {1}")]
    Unresolvable(String, Arc<std::io::Error>),
    #[error("no node to connect through was given")]
    NoVia,
    /// Nothing was written.
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
    #[error(transparent)]
    Write(#[from] WriteError),
    #[error(transparent)]
    Record(#[from] RecordError),
    #[error("the record's signature is not valid for network \"{0}\"")]
    NotAuthentic(iacp_proto::Network),
    #[error("a TTL is more than zero and at most 48h, not {}", humantime::format_duration(*.0))]
    Ttl(Duration),
    #[error("a record that is kept needs a TTL of at least 1s, not {}", humantime::format_duration(*.0))]
    TtlTooShortToKeep(Duration),
    #[error("generation {generation} is {} ahead of this machine's clock, which has gone back or is slow", humantime::format_duration(*ahead))]
    ClockBehind { generation: u64, ahead: Duration },
    #[error("there is no home directory for the client's state; set IACP_STATE_DIR")]
    NoStateDir,
    #[error("the record is co-signed by its host, and a refresh without the host would drop that")]
    CoSigned,
    #[error(transparent)]
    File(#[from] FileError),
    #[error("the client's socket failed: {0}")]
    Io(Arc<std::io::Error>),
}

impl Error {
    /// Whether too few nodes answered, so that trying again later may help.
    pub fn is_unavailable(&self) -> bool {
        matches!(
            self,
            Self::Connect(BootstrapError::Silent(_))
                | Self::Unresolvable(..)
                | Self::Unavailable(_)
                | Self::Write(WriteError::Unavailable(_))
        )
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::Io(Arc::new(error))
    }
}
