//! What can go wrong.

use std::sync::Arc;
use std::time::Duration;

use iacp_proto::Eid;
use iacp_proto::call::{BootstrapError, Failure, Unavailable, WriteError};
use iacp_proto::files::FileError;
use iacp_proto::names::{Break, Name};
use iacp_proto::record::RecordError;
use iacp_proto::trust::{RevocationError, Standing};
use iacp_proto::wire::Reason;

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
    #[error(transparent)]
    Revocation(#[from] RevocationError),
    #[error("refused: {0} is {1}")]
    Barred(Eid, Standing),
    #[error("refused: {0} is not revoked")]
    NotRevoked(Eid),
    #[error(
        "refused: the root {root} belongs to {owner}, and no other owner may have a root at, above or below it"
    )]
    NameTaken { root: Name, owner: Eid },
    #[error("refused: no root is registered at or above {0}; `iacp name register` claims one")]
    NoRoot(Name),
    #[error("refused: {0}")]
    Broken(#[from] Break),
    #[error(
        "names need an overlay with a roster: in an open one, nobody could check who had decided a claim"
    )]
    NamesNeedRoster,
    #[error("this overlay does not admit by a registry, so it has no super-nodes")]
    NoRegistry,
    #[error(
        "unavailable: the quorum has not decided the claim to {0} in time. It may still win; try again to find out"
    )]
    Undecided(Name),
    /// The nodes that did answer keep the evidence, and file it themselves once they can.
    #[error(
        "{0}. The nodes that have the evidence keep it, and will have it certified when they can"
    )]
    Uncertified(Unavailable),
    #[error("refused: {0}")]
    Route(#[from] iacp_meshline::Invalid),
    #[error("refused: superseded by the account's revision {0}")]
    StaleRoute(u64),
    #[error(
        "conflict: the account has signed another route for revision {0}, and is suspended until it publishes a higher one"
    )]
    RouteConflict(u64),
    #[error("refused: revision {0} is signed already, so a different route needs a higher one")]
    RevisionTaken(u64),
    #[error("a signature is not valid for network \"{0}\"")]
    NotAuthentic(iacp_proto::Network),
    #[error("a TTL is more than zero and at most 48h, not {}", humantime::format_duration(*.0))]
    Ttl(Duration),
    #[error("a record that is kept needs a TTL of at least 1s, not {}", humantime::format_duration(*.0))]
    TtlTooShortToKeep(Duration),
    #[error("generation {generation} is {} ahead of this machine's clock, which has gone back or is slow", humantime::format_duration(*ahead))]
    ClockBehind { generation: u64, ahead: Duration },
    #[error("there is no home directory for the client's state; set IACP_STATE_DIR")]
    NoStateDir,
    #[error(
        "the record is co-signed by its host, and a refresh without that key as `Config::host` would drop that"
    )]
    CoSigned,
    #[error("refused: one watcher takes at most {} watches", crate::Watcher::MAX_SUBSCRIPTIONS)]
    TooManyWatches,
    #[error(transparent)]
    File(#[from] FileError),
    #[error("the client's socket failed: {0}")]
    Io(Arc<std::io::Error>),
}

impl Error {
    /// Whether the agent's key, or the one that the client connects with, is revoked or slashed.
    pub fn is_barred(&self) -> bool {
        match self {
            Self::Barred(..) => true,
            Self::Write(error) => *error == WriteError::Refused(Reason::Barred.into()),
            _ => false,
        }
    }

    /// Whether too few nodes answered, so that trying again later may help.
    pub fn is_unavailable(&self) -> bool {
        matches!(
            self,
            Self::Connect(
                BootstrapError::Silent(_) | BootstrapError::Failed(_, Failure::Unchecked)
            ) | Self::Unresolvable(..)
                | Self::Unavailable(_)
                | Self::Uncertified(_)
                | Self::Undecided(_)
                | Self::Write(WriteError::Unavailable(_))
        )
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::Io(Arc::new(error))
    }
}
