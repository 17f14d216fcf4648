//! The ways in which packets reach the pipeline, and the choice between them.

mod mio;
#[cfg(target_os = "linux")]
mod uring;

use std::io;
use std::time::Duration;

use iacp_planes::{Counters, WorkerLanes};
use iacp_proto::Now;
use iacp_proto::wire::Outbox;

use crate::{Listener, Pipeline};

/// Sends that one flush can hold.
const OUTBOX_TRANSMITS: usize = 256;

/// Every call covers a batch, so dynamic dispatch costs nothing per packet.
pub(crate) trait Backend {
    /// Runs what has arrived through `pipeline` without waiting, and says how much that was.
    fn receive(&mut self, now: Now, pipeline: &mut Pipeline) -> io::Result<usize>;

    fn outbox(&mut self) -> &mut Outbox;

    /// Sends and empties the outbox. A datagram that cannot go at once is counted and dropped.
    fn flush(&mut self, counters: &Counters) -> io::Result<()>;

    /// Returns when a packet has come, the doorbell has rung or `timeout` has passed.
    fn wait(&mut self, timeout: Duration) -> io::Result<()>;
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize, strum::Display,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum BackendKind {
    Auto,
    IoUring,
    Mio,
}

#[derive(Debug, thiserror::Error)]
pub enum BackendError {
    #[error("io_uring is unavailable: {step} failed ({error}); {hint}")]
    IoUring { step: &'static str, error: io::Error, hint: &'static str },
    #[error("the mio back end could not start: {0}")]
    Mio(io::Error),
}

/// A back end that has been seen to work on this host.
#[derive(Clone, Debug)]
pub struct BackendChoice {
    pub kind: BackendKind,
    pub reason: String,
}

impl BackendChoice {
    /// Only `auto` falls back, and it says why.
    pub fn probe(wanted: BackendKind) -> Result<Self, BackendError> {
        let choice = |kind, reason: &str| Ok(Self { kind, reason: reason.to_owned() });
        match wanted {
            BackendKind::Mio => choice(wanted, "set in the config"),
            BackendKind::IoUring => {
                probe_uring().and_then(|()| choice(wanted, "set in the config"))
            }
            BackendKind::Auto => match probe_uring() {
                Ok(()) => choice(BackendKind::IoUring, "a trial receive worked"),
                Err(error) => choice(BackendKind::Mio, &error.to_string()),
            },
        }
    }

    pub(crate) fn open(
        &self,
        listeners: Vec<Listener>,
        lanes: &WorkerLanes,
    ) -> Result<Box<dyn Backend>, BackendError> {
        Ok(match self.kind {
            #[cfg(target_os = "linux")]
            BackendKind::IoUring => Box::new(uring::UringBackend::new(listeners, &lanes.bell)?),
            _ => Box::new(mio::MioBackend::new(listeners, &lanes.bell).map_err(BackendError::Mio)?),
        })
    }
}

#[cfg(target_os = "linux")]
use uring::probe as probe_uring;

#[cfg(not(target_os = "linux"))]
fn probe_uring() -> Result<(), BackendError> {
    let error = io::ErrorKind::Unsupported.into();
    Err(BackendError::IoUring { step: "io_uring_setup", error, hint: "it needs Linux" })
}
