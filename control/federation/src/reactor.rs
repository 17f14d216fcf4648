//! The network's thread: it moves bytes between sockets and the gateway, and never blocks.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{Receiver, SyncSender};
use std::time::Duration;

use anyhow::ensure;
use iacp_fams::{Action, Address, Config, Gateway, GatewayId, LinkId, Row};
use iacp_proto::Now;
use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token};
use rustls::ServerConnection;

use crate::connection::Connection;
use crate::handle::{Job, Lookup, Mailbox};
use crate::store::Store;
use crate::tls::Tls;

/// For the listener and the mailbox, which are looked at in every turn. Links count from one.
pub(crate) const BELL: Token = Token(0);
/// After this much reading, timers and writes get their turn.
const READING_A_TURN: Duration = Duration::from_millis(20);
const ACCEPTS_A_TURN: usize = 64;
const JOBS_A_TURN: usize = 64;
const LINGER: Duration = Duration::from_secs(2);
const MAX_ADDRESSES_OF_PEER: usize = 16;
const ROWS_A_COMMIT: usize = 32_768;
/// A withdrawal is saved at once, and other tombstones gather for this long.
const SAVE_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Reactor {
    pub gateway: Gateway,
    pub tls: Tls,
    pub poll: Poll,
    pub listener: Option<TcpListener>,
    pub jobs: Receiver<Job>,
    pub mailbox: Mailbox,
    pub lookup: Lookup,
    pub store: Arc<Store>,
    pub rows: SyncSender<Vec<Row>>,
    pub state: State,
}

#[derive(Default)]
pub(crate) struct State {
    connections: BTreeMap<LinkId, Connection>,
    /// Dials that wait for DNS, and the peers whose lookup has a thread.
    unresolved: BTreeSet<LinkId>,
    lookups: BTreeSet<GatewayId>,
    /// Reading goes on from here, so that each connection gets its share.
    next_reader: LinkId,
    save_at: Duration,
    stop_by: Option<Duration>,
}

impl Reactor {
    pub fn run(mut self) -> io::Result<()> {
        let (mut events, mut is_busy) = (Events::with_capacity(1024), true);
        while !self.has_stopped() {
            match self
                .poll
                .poll(&mut events, Some(if is_busy { Duration::ZERO } else { Gateway::TICK }))
            {
                Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
                _ => {}
            }
            for event in &events {
                if let Some(connection) = self.state.connections.get_mut(&event.token().0) {
                    connection.is_readable |= event.is_readable() || event.is_error();
                    connection.is_writable |= event.is_writable();
                }
            }
            is_busy = self.serve_jobs() | self.accept();
            self.read();
            is_busy |= self.gateway.advance(Now::read());
            while let Some(action) = self.gateway.poll_action() {
                self.perform(action);
            }
            is_busy |= self.write();
            self.save();
        }
        self.store.is_stopping.store(true, Ordering::Relaxed);
        while self.gateway.unsaved().0 > 0 {
            self.hand_over_rows();
        }
        Ok(())
    }

    fn serve_jobs(&mut self) -> bool {
        let jobs = Vec::from_iter(self.jobs.try_iter().take(JOBS_A_TURN));
        jobs.into_iter().map(|job| job(self)).count() == JOBS_A_TURN
    }

    fn accept(&mut self) -> bool {
        for _ in 0..ACCEPTS_A_TURN {
            // After any error, such as too many open files, the next tick tries again.
            let Some(Ok((stream, from))) = self.listener.as_ref().map(TcpListener::accept) else {
                return false;
            };
            let Some(link) = self.gateway.accept(Now::read(), from.ip().to_canonical()) else {
                continue;
            };
            let tls = ServerConnection::new(self.tls.server.clone()).map_err(io::Error::other);
            if let Err(error) =
                tls.and_then(|tls| self.adopt(link, Connection::new(stream, tls.into())))
            {
                self.gateway.lost(Now::read(), link, error.to_string());
            }
        }
        true
    }

    fn adopt(&mut self, link: LinkId, mut connection: Connection) -> io::Result<()> {
        let interest = Interest::READABLE | Interest::WRITABLE;
        self.poll.registry().register(&mut connection.stream, Token(link), interest)?;
        self.state.connections.insert(link, connection);
        Ok(())
    }

    fn read(&mut self) {
        let State { connections, next_reader, .. } = &self.state;
        let in_turn = connections.range(next_reader..).chain(connections.range(..next_reader));
        let ready =
            in_turn.filter(|(_, it)| it.can_read() || it.end.is_some()).map(|(&link, _)| link);
        let until = Now::read().uptime + READING_A_TURN;
        for link in Vec::from_iter(ready) {
            let now = Now::read();
            if now.uptime < until && self.gateway.wants_input(link) {
                self.state.next_reader = link + 1;
                self.read_from(now, link);
            }
        }
    }

    fn read_from(&mut self, now: Now, link: LinkId) {
        let Some(connection) = self.state.connections.get_mut(&link) else { return };
        let mut plaintext = Vec::new();
        connection.read(&mut plaintext);
        if !connection.is_secured && !connection.tls.is_handshaking() {
            connection.is_secured = true;
            match self.tls.credentials(&connection.tls) {
                Ok(credentials) => self.gateway.secured(now, link, credentials),
                Err(cause) => self.gateway.lost(now, link, cause),
            }
        }
        self.gateway.receive(now, link, &plaintext);
        // The end must not overtake messages that wait behind a merge.
        let Some(cause) = connection.end.clone().filter(|_| self.gateway.wants_input(link)) else {
            return;
        };
        match connection.fallback.take().filter(|_| !connection.is_secured) {
            Some((peer, addresses)) => self.connect(link, peer, addresses, cause),
            None => self.gateway.lost(now, link, cause),
        }
    }

    /// Says whether any connection has more to do at once.
    fn write(&mut self) -> bool {
        let (now, mut is_busy) = (Now::read(), false);
        self.state.connections.retain(|&link, connection| {
            if let Some(until) = connection.linger_until {
                let is_over = connection.linger() || now.uptime >= until;
                is_busy |= connection.is_readable;
                return !is_over;
            }
            connection.write(&[]);
            if connection.has_room() {
                let bytes = self.gateway.transmit(now, link);
                connection.write(&bytes);
                is_busy |= !bytes.is_empty();
            }
            is_busy |= connection.is_readable || connection.end.is_some();
            true
        });
        is_busy
    }

    fn perform(&mut self, action: Action) {
        match action {
            Action::Dial { link, peer, address: Address::Socket(address), .. } => {
                self.connect(link, peer.to_string(), vec![address], String::new());
            }
            Action::Dial { link, peer, address, attempt } => {
                if let Err(error) = self.resolve(link, peer, address, attempt) {
                    self.gateway.lost(Now::read(), link, format!("{error:#}"));
                }
            }
            Action::Close { link, farewell } => {
                self.state.unresolved.remove(&link);
                if let Some(connection) = self.state.connections.get_mut(&link) {
                    connection.write(&farewell);
                    connection.tls.send_close_notify();
                    let grace = if connection.is_writable || connection.is_secured {
                        LINGER
                    } else {
                        Duration::ZERO
                    };
                    connection.linger_until = Some(Now::read().uptime + grace);
                }
            }
        }
    }

    /// Each lookup has a thread, so that one slow name holds up no other peer.
    fn resolve(
        &mut self,
        link: LinkId,
        peer: GatewayId,
        address: Address,
        attempt: usize,
    ) -> anyhow::Result<()> {
        ensure!(!self.state.lookups.contains(&peer), "{address} is slow to resolve");
        let (lookup, mailbox, name) = (self.lookup.clone(), self.mailbox.clone(), peer.clone());
        std::thread::Builder::new().name("federation-dns".into()).spawn(move || {
            let (mut addresses, cause) = match lookup(&address) {
                Ok(addresses) => (addresses, format!("{address} has no address")),
                Err(error) => (Vec::new(), format!("{address} does not resolve: {error:#}")),
            };
            addresses.truncate(MAX_ADDRESSES_OF_PEER);
            // One that swallows packets uses up a whole attempt, so the next starts after it.
            let first = attempt.checked_rem(addresses.len()).unwrap_or(0);
            addresses.rotate_left(first);
            _ = mailbox.ask(move |reactor| {
                reactor.state.lookups.remove(&name);
                if reactor.state.unresolved.remove(&link) {
                    reactor.connect(link, name.to_string(), addresses, cause);
                }
            });
        })?;
        self.state.lookups.insert(peer);
        self.state.unresolved.insert(link);
        Ok(())
    }

    /// Dials the first of `addresses` that does not fail at once. `cause` is the last failure.
    fn connect(
        &mut self,
        link: LinkId,
        peer: String,
        mut addresses: Vec<SocketAddr>,
        mut cause: String,
    ) {
        while !addresses.is_empty() {
            let address = addresses.remove(0);
            let dialled = TcpStream::connect(address).and_then(|stream| {
                let tls = self.tls.dial(&peer, address.ip()).map_err(io::Error::other)?;
                let mut connection = Connection::new(stream, tls.into());
                connection.fallback = Some((peer.clone(), addresses.clone()));
                self.adopt(link, connection)
            });
            let Err(error) = dialled else { return };
            cause = format!("{address}: {error}");
        }
        self.gateway.lost(Now::read(), link, cause);
    }

    /// One commit is in flight while the next gathers.
    fn save(&mut self) {
        let (now, (rows, is_urgent)) = (Now::read().uptime, self.gateway.unsaved());
        let is_due = is_urgent || rows >= ROWS_A_COMMIT || now >= self.state.save_at;
        if rows > 0 && is_due && self.store.in_flight.load(Ordering::Relaxed) == 0 {
            self.state.save_at = now + SAVE_INTERVAL;
            self.hand_over_rows();
        }
    }

    fn hand_over_rows(&mut self) {
        let rows = self.gateway.take_unsaved(ROWS_A_COMMIT);
        self.store.in_flight.fetch_add(rows.len(), Ordering::Relaxed);
        _ = self.rows.send(rows);
    }

    pub fn reload(&mut self, config: Config, tls: Tls) -> anyhow::Result<()> {
        ensure!(
            self.gateway.config().can_reload(&config),
            "a change to any of {} needs a restart",
            Config::FIXED_KEYS.join(", ")
        );
        let (now, key) = (Now::read(), (!tls.has_key_of(&self.tls)).then(|| tls.signing_key()));
        self.gateway.reconfigure(now, config, key, tls.origins.clone());
        for (&link, connection) in &self.state.connections {
            match tls.credentials(&connection.tls) {
                Ok(credentials) => self.gateway.recertify(now, link, &credentials.ids),
                // A handshake that is under way would show the old certificate.
                Err(_) => self.gateway.recertify(now, link, &[]),
            }
        }
        self.tls = tls;
        Ok(())
    }

    pub fn stop(&mut self) {
        self.listener = None;
        self.gateway.shut_down();
        self.state.stop_by = Some(Now::read().uptime + self.gateway.config().shutdown_timeout);
    }

    fn has_stopped(&self) -> bool {
        let is_done = self.gateway.has_stopped() && self.state.connections.is_empty();
        self.state.stop_by.is_some_and(|deadline| is_done || Now::read().uptime >= deadline)
    }
}
