//! What each side asks of its own node.

use std::path::Path;

use iacp_proto::record::Record;
use iacp_proto::{Eid, Network};
use iacp_session::Portable;
use iacp_session::gateway::{Command, Event, Link};

use crate::{Error, PATIENCE};

/// Dropping it before [`Node::give_up`] undoes a freeze.
pub struct Node(Link);

impl Node {
    pub fn connect(socket: &Path) -> Result<Self, Error> {
        Link::connect(socket, Some(PATIENCE)).map(Self).map_err(crate::at(socket))
    }

    pub fn network(&self) -> &Network {
        self.0.network()
    }

    /// Returns when the gateway has saved the agent's state. Also gives the ticket of an earlier move.
    pub fn freeze(&mut self, agent: Eid) -> Result<(Vec<Portable>, Option<Record>), Error> {
        self.0.push(&Command::Freeze { agent });
        let mut sessions = Vec::new();
        loop {
            match self.0.receive().map_err(Error::Node)?.0 {
                Event::Exported { session } => sessions.push(session),
                Event::Frozen { ticket, .. } => return Ok((sessions, Record::parse(ticket).ok())),
                Event::Refused { reason, .. } => return Err(Error::NodeRefuses(reason)),
                _ => {}
            }
        }
    }

    pub fn give_up(&mut self, ticket: &Record) -> Result<(), Error> {
        self.demand(&Command::Move { agent: ticket.eid(), ticket: ticket.as_bytes() })
    }

    pub fn adopt(&mut self, agent: Eid) -> Result<(), Error> {
        self.demand(&Command::Adopt { agent })
    }

    /// Gives the number of sessions that the node has taken.
    pub fn import(&mut self, sessions: impl Iterator<Item = Portable>) -> Result<usize, Error> {
        let (mut sessions, mut taken) = (sessions.peekable(), 0);
        while sessions.peek().is_some() {
            let batch = sessions
                .by_ref()
                .take(1024)
                .map(|session| self.0.push(&Command::Import { session }));
            taken += batch.count();
            taken -= self.refusals()?.len();
        }
        Ok(taken)
    }

    fn demand(&mut self, command: &Command<'_>) -> Result<(), Error> {
        self.0.push(command);
        self.refusals()?.pop().map_or(Ok(()), Err)
    }

    fn refusals(&mut self) -> Result<Vec<Error>, Error> {
        self.0.push(&Command::Sync {});
        let mut refusals = Vec::new();
        loop {
            match self.0.receive().map_err(Error::Node)?.0 {
                Event::Synced {} => return Ok(refusals),
                Event::Refused { reason, .. } => refusals.push(Error::NodeRefuses(reason)),
                _ => {}
            }
        }
    }
}
