//! The clients. Each repeats one round on a thread of its own, and notes all in the history.

pub mod ledgers;
pub mod reading;
pub mod records;
pub mod services;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use iacp_client::{Client, Config, Content, Resolution};

use super::history::{Failure, History, Outcome, Value};
use super::network;
use crate::harness::*;

const SECOND: Duration = Duration::from_secs(1);

pub struct Role<'a> {
    /// Between rounds.
    pub rest: Duration,
    /// It is given the round's number, from 1.
    pub round: Box<dyn FnMut(u64) + Send + 'a>,
}

impl<'a> Role<'a> {
    fn new(rest: Duration, round: impl FnMut(u64) + Send + 'a) -> Self {
        Self { rest, round: Box::new(round) }
    }
}

/// What all clients share. They enter through the steady node.
pub struct Stage {
    pub site: Arc<Site>,
    pub history: Arc<History>,
    pub entrance: SocketAddr,
}

impl Stage {
    fn config(&self) -> Config {
        let state_dir = Some(self.site.path("state"));
        Config { via: vec![self.entrance.into()], state_dir, ..Config::default() }
    }

    pub fn client(&self) -> Client {
        wait_for("a connection", || Client::connect(self.config()).ok())
    }

    fn client_afar(&self) -> Client {
        network::outpost(self.site.lan()).namespace.inside(|| self.client())
    }

    /// The objects that a command has printed, unless it has failed.
    fn cli(&self, arguments: &str) -> Outcome<Vec<serde_json::Value>> {
        let ended = self.site.cli(&format!("{arguments} --via {}", self.entrance));
        match ended.status.code() {
            Some(0 | exit::ABSENT) => Ok(json_lines(&ended.stdout)),
            Some(exit::UNAVAILABLE) => Err(Failure::Unavailable),
            _ => Err(Failure::Other(format!("{ended:?}"))),
        }
    }
}

/// Written and read in every round.
pub fn busy_agents() -> impl Iterator<Item = String> {
    (0..24).map(|number| format!("busy-{number}"))
}

/// A record's value is its port, which every interface shows.
fn locator(serial: u64) -> String {
    format!("192.0.2.1:{serial}")
}

fn content(serial: u64) -> Content {
    at(&locator(serial))
}

fn serial_in(locator: &str) -> Value {
    locator.rsplit_once(':')?.1.parse().ok()
}

fn serial_of(found: &Resolution) -> Value {
    Some(found.record.as_ref()?.content().locator?.port().into())
}
