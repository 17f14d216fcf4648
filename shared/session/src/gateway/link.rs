//! A blocking connection to a node's gateway socket.

use std::io::{self, ErrorKind};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use iacp_proto::{Eid, Identity, Network, Now};

use super::{Command, Event, VERSION};
use crate::Grant;
use crate::stream::{Inbox, Queue};

/// Commands gather, and leave in one write when it next waits for an event.
pub struct Link {
    stream: UnixStream,
    inbox: Inbox,
    queue: Queue,
    node: Eid,
    network: Network,
}

impl Link {
    /// No later wait for the node lasts longer than `patience`.
    pub fn connect(path: &Path, patience: Option<Duration>) -> io::Result<Self> {
        let mut stream = UnixStream::connect(path)?;
        stream.set_read_timeout(patience)?;
        stream.set_write_timeout(patience)?;
        let mut inbox = Inbox::default();
        let Event::Hello { version: VERSION, node, network } = read(&mut inbox, &mut stream)?
        else {
            return Err(unintelligible());
        };
        let network = String::from_utf8_lossy(network).parse().map_err(|_| unintelligible())?;
        Ok(Self { stream, inbox, queue: Queue::default(), node, network })
    }

    pub fn node(&self) -> Eid {
        self.node
    }

    pub fn network(&self) -> &Network {
        &self.network
    }

    /// Asks to host `agent` for `lifetime`. The answer is `Registered` or `Refused`.
    pub fn register(&mut self, agent: &Identity, name: &str, lifetime: Duration) {
        let grant =
            Grant::sign(&self.network, agent, self.node, Now::read().after(lifetime).unix_ms);
        self.push(&Command::Register { grant, name: name.as_bytes() });
    }

    pub fn push(&mut self, command: &Command<'_>) {
        self.queue.push(command);
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.queue.flush(&mut self.stream)?;
        if self.queue.is_empty() { Ok(()) } else { Err(ErrorKind::TimedOut.into()) }
    }

    /// The next event, and the queue for any commands that answer it.
    pub fn receive(&mut self) -> io::Result<(Event<'_>, &mut Queue)> {
        if !self.inbox.has_record() {
            self.flush()?;
        }
        Ok((read(&mut self.inbox, &mut self.stream)?, &mut self.queue))
    }
}

fn read<'a>(inbox: &'a mut Inbox, stream: &mut UnixStream) -> io::Result<Event<'a>> {
    while !inbox.has_record() {
        inbox.fill(stream).map_err(|error| match error.kind() {
            ErrorKind::WouldBlock => ErrorKind::TimedOut.into(),
            _ => error,
        })?;
    }
    inbox.pop().and_then(Result::ok).ok_or_else(unintelligible)
}

fn unintelligible() -> io::Error {
    io::Error::new(
        ErrorKind::InvalidData,
        "this is not a gateway socket of a version that is known",
    )
}
