//! A connection that mends itself.

use std::time::Duration;

use iacp_proto::Now;
use iacp_proto::call::{BootstrapError, Failure};

use crate::{Client, Config, Error};

/// The least time between the end of one attempt to connect and the next.
const REDIAL_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Line {
    config: Config,
    client: Result<Client, Error>,
    is_suspect: bool,
    redial_at: Duration,
}

impl Line {
    pub fn open(config: Config) -> Result<Self, Error> {
        match Client::connect(config.clone()) {
            Err(error) if !may_pass(&error) => Err(error),
            client => {
                let redial_at = Now::read().uptime + REDIAL_PAUSE;
                Ok(Self { config, client, is_suspect: false, redial_at })
            }
        }
    }

    /// Something has failed, perhaps because the nodes or their roster are others by now.
    pub fn suspect(&mut self) {
        self.is_suspect = true;
    }

    pub fn client(&mut self) -> Result<&mut Client, Error> {
        let started = Now::read().uptime;
        if self.is_suspect && self.redial_at <= started {
            let fresh = Client::connect(self.config.clone());
            // The old connection may reach the replicas though every entrance is dead.
            if fresh.is_ok() || self.client.is_err() {
                self.client = fresh;
            }
            // Waiting for dead entrances must not take most of the time.
            let now = Now::read().uptime;
            (self.is_suspect, self.redial_at) = (false, now + REDIAL_PAUSE.max(now - started));
        }
        self.client.as_mut().map_err(|error| error.clone())
    }

    pub fn settle(&mut self, patience: Duration) {
        self.is_suspect |=
            self.client.as_mut().is_ok_and(|client| client.settle(patience).is_err());
    }
}

fn may_pass(error: &Error) -> bool {
    match error {
        Error::Connect(BootstrapError::Failed(_, Failure::Refused(refusal))) => {
            refusal.reason.is_passing()
        }
        Error::Connect(BootstrapError::Failed(..)) => true,
        _ => error.is_unavailable(),
    }
}
