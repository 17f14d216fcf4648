//! The ways in which packets reach the pipeline, and the choice between them.

mod mio;
#[cfg(target_os = "linux")]
mod uring;
#[cfg(target_os = "linux")]
mod xdp;

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use iacp_planes::Counters;
use iacp_proto::Now;
use iacp_proto::wire::Outbox;

use crate::{DataplaneConfig, Listener, Pipeline};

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
    AfXdp,
    Mio,
}

#[derive(Debug, thiserror::Error)]
pub enum BackendError {
    #[error("io_uring is unavailable: {step} failed ({error}); {hint}")]
    IoUring { step: &'static str, error: io::Error, hint: &'static str },
    #[error("the mio back end could not start: {0}")]
    Mio(io::Error),
    #[cfg(target_os = "linux")]
    #[error(transparent)]
    AfXdp(#[from] iacp_xdp::SetupError),
    #[error(
        "af-xdp needs a Linux network interface: listen on one's address, or set dataplane.interface"
    )]
    NoInterface,
    #[error(
        "dataplane.queues must name some of the {count} receive queues of {interface}, counted from 0"
    )]
    Queues { interface: String, count: u32 },
}

/// A back end that has been seen to work on this host.
#[derive(Clone, Debug)]
pub struct BackendChoice {
    pub kind: BackendKind,
    pub reason: String,
    #[cfg(target_os = "linux")]
    claim: Option<xdp::Claim>,
}

impl BackendChoice {
    fn new(kind: BackendKind, reason: impl ToString) -> Self {
        Self {
            kind,
            reason: reason.to_string(),
            #[cfg(target_os = "linux")]
            claim: None,
        }
    }

    /// Chooses among the back ends that need only sockets. Only `auto` falls back, and it says why.
    pub fn probe(wanted: BackendKind) -> Result<Self, BackendError> {
        match wanted {
            BackendKind::Mio => Ok(Self::new(wanted, "set in the config")),
            BackendKind::IoUring => probe_uring().map(|()| Self::new(wanted, "set in the config")),
            BackendKind::AfXdp => Err(BackendError::NoInterface),
            BackendKind::Auto => Ok(match probe_uring() {
                Ok(()) => Self::new(BackendKind::IoUring, "a trial receive worked"),
                Err(error) => Self::new(BackendKind::Mio, error),
            }),
        }
    }

    /// Chooses among all back ends. It disturbs no node that is running.
    #[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
    pub fn plan(config: &DataplaneConfig, listen: &[SocketAddr]) -> Result<Self, BackendError> {
        #[cfg(target_os = "linux")]
        if config.backend == BackendKind::AfXdp {
            let claim = xdp::Claim::plan(config, listen)?;
            return Ok(Self { kind: config.backend, reason: claim.describe(), claim: Some(claim) });
        }
        Self::probe(config.backend)
    }

    /// Does what all workers share, given the sockets of any one. Call it before the first starts.
    #[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
    pub fn attach(&mut self, listeners: &[Listener]) -> Result<(), BackendError> {
        #[cfg(target_os = "linux")]
        if let Some(claim) = &mut self.claim {
            claim.attach(listeners)?;
            self.reason = claim.describe();
        }
        Ok(())
    }

    pub(crate) fn open(
        &self,
        listeners: Vec<Listener>,
        pipeline: &Pipeline,
    ) -> Result<Box<dyn Backend>, BackendError> {
        let bell = &pipeline.lanes().bell;
        #[cfg(target_os = "linux")]
        if let Some(claim) = &self.claim {
            let place = (pipeline.index(), pipeline.fabric().workers.len());
            return Ok(Box::new(xdp::XdpBackend::new(claim, place, listeners, bell)?));
        } else if self.kind == BackendKind::IoUring {
            return Ok(Box::new(uring::UringBackend::new(listeners, bell)?));
        }
        Ok(Box::new(mio::MioBackend::new(listeners, bell).map_err(BackendError::Mio)?))
    }
}

#[cfg(target_os = "linux")]
use uring::probe as probe_uring;

#[cfg(not(target_os = "linux"))]
fn probe_uring() -> Result<(), BackendError> {
    let error = io::ErrorKind::Unsupported.into();
    Err(BackendError::IoUring { step: "io_uring_setup", error, hint: "it needs Linux" })
}
