//! The backup's side.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::time::Duration;

use iacp_client::{Eid, Identity};

use crate::berth::Berth;
use crate::conduit::{Chunks, Conduit, Side, Step};
use crate::node::Node;
use crate::{Error, Heading, PATIENCE};

/// For each step of a sender that has yet to show the agent's key.
const STRANGERS_PATIENCE: Duration = Duration::from_secs(2);
const MAX_CAUSE_CHARS: usize = 1000;

pub struct Arrival<'a> {
    /// The key that the sender has pinned.
    pub backup: &'a Identity,
    /// No other is accepted.
    pub agent: Eid,
    /// The gateway socket of the node that is to host the agent.
    pub socket: &'a Path,
    /// Where callers reach that node.
    pub locator: SocketAddr,
    /// The agent's files appear here, all at once. It must not exist yet.
    pub state: &'a Path,
    /// Of the state object, after inflation.
    pub max_bytes: u64,
}

#[derive(Debug)]
pub struct Arrived {
    pub heading: Heading,
    /// Those that the node has taken. Callers open the others anew.
    pub sessions: usize,
    pub bytes: u64,
}

/// Takes one sender after another until the agent has arrived. Then its gateway can start.
///
/// `on_ready` is called once the folder and the node have been checked.
pub fn receive(
    listener: &TcpListener,
    arrival: &Arrival<'_>,
    on_ready: impl FnOnce(),
    mut on_failure: impl FnMut(SocketAddr, Error),
) -> Result<Arrived, Error> {
    let network = Node::connect(arrival.socket)?.network().clone();
    let berth = Berth::claim(arrival.state)?;
    on_ready();
    loop {
        let (stream, from) = listener.accept()?;
        let attempt = |stream: TcpStream| {
            let mut conduit = Conduit::open(
                stream,
                Side::Backup,
                arrival.backup,
                arrival.agent,
                &network,
                STRANGERS_PATIENCE,
            )?;
            conduit.send(&Step::Welcome { locator: arrival.locator })?;
            conduit.expect(Step::Begin {})?;
            conduit.patience = 2 * PATIENCE;
            let result = dock(&mut conduit, arrival, &berth);
            // If the sender does not hear this, the outcome still stands.
            _ = match result.as_ref().map_err(|error| {
                error.to_string().chars().take(MAX_CAUSE_CHARS).collect::<String>()
            }) {
                Ok(_) => conduit.send(&Step::Active {}),
                Err(cause) => conduit.send(&Step::Refused { cause: cause.as_bytes() }),
            };
            result
        };
        match attempt(stream) {
            Ok(arrived) => return Ok(arrived),
            Err(error) => on_failure(from, error),
        }
    }
}

fn dock(conduit: &mut Conduit, arrival: &Arrival<'_>, berth: &Berth) -> Result<Arrived, Error> {
    let (heading, bytes) = berth.store(Chunks::new(conduit), arrival.agent, arrival.max_bytes)?;
    let mut node = Node::connect(arrival.socket)?;
    conduit.send(&Step::Stored {})?;
    conduit.expect(Step::Commit {})?;
    node.adopt(arrival.agent)?;
    let sessions = node.import(berth.take_sessions()?)?;
    berth.release()?;
    Ok(Arrived { heading, sessions, bytes })
}
