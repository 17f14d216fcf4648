//! The old host's side.

use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::time::{Duration, Instant};

use iacp_client::{Client, Content, Eid, Identity, Publication, Record};
use iacp_proto::Now;
use iacp_proto::files::{FileError, Mode, write_durably};

use crate::conduit::{Conduit, OUT_OF_ORDER, Side, Step};
use crate::node::Node;
use crate::{Error, Heading, PATIENCE, at, moved_mark, state};

/// The backup syncs the files one by one, which for the most that may move can take minutes.
const SYNC_TIME_PER_FILE: Duration = Duration::from_millis(20);

pub struct Departure<'a> {
    pub agent: &'a Identity,
    pub iat: [u8; 32],
    /// The gateway socket of the node that hosts the agent now.
    pub socket: &'a Path,
    /// Each file under this folder is an entry of `ese_state`. None is changed or removed.
    /// After the move, the file `FOLDER.moved` beside it tells a gateway that it is out of date.
    pub state: &'a Path,
    /// Only the holder of this key can read the stream.
    pub backup: Eid,
    pub backup_addresses: &'a [SocketAddr],
    /// For the Forwarding Ticket. The backup names the locator.
    pub content: Content,
    pub ttl: Duration,
}

#[derive(Debug)]
pub struct Departed {
    pub ticket: Record,
    pub sessions: usize,
    /// Of the state object, before compression.
    pub bytes: u64,
    /// From the stream's first byte until the backup had it on disk.
    pub stream_time: Duration,
    /// Why the old folder could not be marked as out of date.
    pub unmarked: Option<FileError>,
}

/// Moves the agent. Its callers' messages are dropped while the state is under way.
///
/// After any error but [`Error::Unconfirmed`] and [`Error::Unpublished`], the agent is where it was.
pub fn send(client: &mut Client, departure: Departure<'_>) -> Result<Departed, Error> {
    let Departure { agent, iat, socket, state, backup, backup_addresses, content, ttl } = departure;
    // All that can fail or take time comes before the freeze.
    state::list(state)?;
    let mark = moved_mark(&state.canonicalize().map_err(at(state))?);
    let mut node = Node::connect(socket)?;
    let mut conduit = Conduit::open(
        dial(backup_addresses)?,
        Side::Agent,
        agent,
        backup,
        node.network(),
        PATIENCE,
    )?;
    let Step::Welcome { locator } = conduit.receive()? else { return Err(OUT_OF_ORDER) };
    conduit.send(&Step::Begin {})?;
    let content = &Content { locator: Some(locator), ..content };
    let ticket = client.sign_forwarding_ticket(Publication { agent, content, ttl })?;

    let (sessions, earlier) = node.freeze(agent.eid())?;
    if let Some(elsewhere) = earlier.and_then(|it| it.content().locator).filter(|it| *it != locator)
    {
        return Err(Error::MovedElsewhere(elsewhere));
    }
    let heading = Heading {
        eid: agent.eid(),
        iat,
        timestamp: Now::read().unix_ms / 1000,
        sequence: ticket.generation(),
    };
    let started = Instant::now();
    let files = state::list(state)?;
    let bytes = state::write(&mut conduit, &heading, &sessions, &files)?;
    conduit.send(&Step::End {})?;
    conduit.patience = PATIENCE + SYNC_TIME_PER_FILE * files.len() as u32;
    conduit.expect(Step::Stored {})?;
    conduit.patience = PATIENCE;
    let stream_time = started.elapsed();

    node.give_up(&ticket)?;
    // Before the commit, so that nothing is left to do once the backup has finished.
    let published = client.store(ticket.clone());
    let committed = conduit.send(&Step::Commit {}).and_then(|()| conduit.expect(Step::Active {}));
    committed.map_err(|error| Error::Unconfirmed(error.into()))?;
    let words = format!("{} has moved to {locator}\n", agent.eid());
    let unmarked = write_durably(&mark, words.as_bytes(), Mode::Replace).err();
    published.map_err(|error| Error::Unpublished(locator, error.into()))?;
    Ok(Departed { ticket, sessions: sessions.len(), bytes, stream_time, unmarked })
}

fn dial(addresses: &[SocketAddr]) -> Result<TcpStream, Error> {
    let none = Err(std::io::ErrorKind::AddrNotAvailable.into());
    let attempt = |stream: std::io::Result<_>, address| {
        stream.or_else(|_| TcpStream::connect_timeout(address, PATIENCE / 6))
    };
    addresses.iter().fold(none, attempt).map_err(Error::Connection)
}
