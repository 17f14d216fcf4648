//! The thread between the workers' rings and the gateways' socket. It never waits for a gateway.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::task::Wake;

use arc_swap::ArcSwap;
use iacp_planes::Follower;
use iacp_planes::sessions::Port;
use iacp_proto::Now;
use iacp_session::stream::{Inbox, MAX_RECORD_BYTES};
use mio::net::{UnixListener, UnixStream};
use mio::{Events, Interest, Poll, Token};

use crate::{DenyFile, GatewayId, Host, SessionsConfig, Tally};

const DOORBELL: Token = Token(usize::MAX);
const LISTENER: Token = Token(usize::MAX - 1);
const EVENTS: usize = 256;

struct PollWaker(mio::Waker);

impl Wake for PollWaker {
    fn wake(self: Arc<Self>) {
        // If this ever failed, the relay would still wake at its next tick.
        _ = self.0.wake();
    }
}

struct Connection {
    id: GatewayId,
    token: Token,
    stream: UnixStream,
    inbox: Inbox,
    /// mio reports readiness once, so it is remembered until the socket would block.
    is_readable: bool,
    is_writable: bool,
}

pub struct Relay {
    host: Host,
    ports: Vec<Port>,
    poll: Poll,
    listener: UnixListener,
    connections: Vec<Connection>,
    accepted: usize,
    tally: Arc<ArcSwap<Tally>>,
}

impl Relay {
    pub fn new(
        host: Host,
        ports: Vec<Port>,
        listener: std::os::unix::net::UnixListener,
    ) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        let (poll, mut listener) = (Poll::new()?, UnixListener::from_std(listener));
        poll.registry().register(&mut listener, LISTENER, Interest::READABLE)?;
        host.fabric()
            .relay_bell
            .wire(Arc::new(PollWaker(mio::Waker::new(poll.registry(), DOORBELL)?)).into());
        Ok(Self {
            host,
            ports,
            poll,
            listener,
            connections: Vec::new(),
            accepted: 0,
            tally: Arc::default(),
        })
    }

    /// Reads the latest counts, from any thread.
    pub fn tally(&self) -> impl Fn() -> Tally + Send + Sync + use<> {
        let tally = self.tally.clone();
        move || **tally.load()
    }

    /// Returns when the node stops.
    pub fn run(
        mut self,
        configs: &Follower<SessionsConfig>,
        mut denials: DenyFile,
    ) -> io::Result<()> {
        let (fabric, mut events) = (self.host.fabric().clone(), Events::with_capacity(EVENTS));
        while !fabric.is_stopping() {
            let now = Now::read();
            configs.take().into_iter().for_each(|config| self.host.reconfigure(config));
            self.serve(now, Connection::read);
            self.host.step(now, &mut self.ports);
            if **self.tally.load() != self.host.tally() {
                self.tally.store(Arc::new(self.host.tally()));
            }
            self.serve(now, Connection::write);
            denials.save_if_due(now, &mut self.host);

            let has_commands =
                self.host.takes_commands() && self.connections.iter().any(Connection::has_input);
            let has_work =
                || has_commands || self.host.has_work(&self.ports) || fabric.is_stopping();
            let slept = fabric
                .relay_bell
                .sleep_unless(has_work, || self.poll.poll(&mut events, Some(Host::TICK)));
            match slept.unwrap_or_else(|| self.poll.poll(&mut events, Some(Default::default()))) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                other => other?,
            }
            for event in &events {
                if event.token() == LISTENER {
                    self.accept();
                } else if let Some(connection) =
                    self.connections.iter_mut().find(|it| it.token == event.token())
                {
                    connection.is_readable |= event.is_readable() || event.is_read_closed();
                    connection.is_writable |= event.is_writable();
                }
            }
        }
        denials.save(Now::read(), &mut self.host);
        Ok(())
    }

    fn serve(&mut self, now: Now, turn: fn(&mut Connection, Now, &mut Host) -> io::Result<()>) {
        self.connections.retain_mut(|connection| {
            let Err(error) = turn(connection, now, &mut self.host) else { return true };
            if matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::TimedOut) {
                tracing::warn!("a gateway is cut off: {error}");
            }
            self.host.disconnect(now, connection.id);
            false
        });
    }

    /// One that cannot be taken on is closed.
    fn accept(&mut self) {
        while let Ok((mut stream, _)) = self.listener.accept() {
            self.accepted += 1;
            let (token, interest) = (Token(self.accepted), Interest::READABLE | Interest::WRITABLE);
            let registered = self.poll.registry().register(&mut stream, token, interest);
            let Some(id) = registered.ok().and_then(|()| self.host.connect()) else { continue };
            self.connections.push(Connection {
                id,
                token,
                stream,
                inbox: Inbox::default(),
                is_readable: true,
                is_writable: true,
            });
        }
    }
}

impl Connection {
    fn has_input(&self) -> bool {
        self.is_readable || self.inbox.has_record()
    }

    fn read(&mut self, now: Now, host: &mut Host) -> io::Result<()> {
        if !(self.has_input() && host.takes_commands()) {
            return Ok(());
        }
        match self.inbox.fill(&mut self.stream) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => self.is_readable = false,
            other => other?,
        }
        while let Some(command) = self.inbox.pop() {
            let malformed = |_| {
                let cause = format!(
                    "it has sent a malformed command, or one of over {MAX_RECORD_BYTES} bytes"
                );
                io::Error::new(ErrorKind::InvalidData, cause)
            };
            host.command(now, self.id, command.map_err(malformed)?);
        }
        Ok(())
    }

    fn write(&mut self, _: Now, host: &mut Host) -> io::Result<()> {
        let behind = || io::Error::new(ErrorKind::TimedOut, "it has left too many events unread");
        let events = host.events(self.id).ok_or_else(behind)?;
        if self.is_writable {
            // A gateway that has gone may have left commands, so its end is for `read` to find.
            self.is_readable |= events.flush(&mut self.stream).is_err();
            self.is_writable = events.is_empty();
        }
        Ok(())
    }
}
