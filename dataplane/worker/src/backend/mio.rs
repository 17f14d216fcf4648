//! Readiness polling and ordinary socket calls, for hosts that forbid rings.

use std::io;
use std::sync::Arc;
use std::task::Wake;
use std::time::Duration;

use iacp_planes::{Counters, Doorbell, Incident};
use iacp_proto::Now;
use iacp_proto::wire::{Outbox, Path};
use iacp_udp::{ReceiveBuffers, Received, Socket};
use mio::{Events, Poll, Token};

use super::{Backend, OUTBOX_TRANSMITS};
use crate::listener::socket_for;
use crate::{Listener, Pipeline};

/// Marks every event that only ends a wait.
const DOORBELL: Token = Token(usize::MAX);
const EVENTS: usize = 256;

struct PollWaker(mio::Waker);

impl Wake for PollWaker {
    fn wake(self: Arc<Self>) {
        // If this ever failed, the worker would still wake at its timeout.
        _ = self.0.wake();
    }
}

pub(super) struct MioBackend {
    poll: Poll,
    events: Events,
    buffers: ReceiveBuffers,
    sender: Sender,
    /// An event comes once. One that was met outside a wait must still end the next wait.
    was_woken: bool,
}

struct Sender {
    listeners: Vec<Listener>,
    sockets: Vec<Socket>,
    outbox: Outbox,
}

impl MioBackend {
    pub fn new(listeners: Vec<Listener>, bell: &Doorbell) -> io::Result<Self> {
        let poll = Poll::new()?;
        bell.wire(Arc::new(PollWaker(mio::Waker::new(poll.registry(), DOORBELL)?)).into());
        let open = |(i, listener): (usize, &Listener)| {
            Socket::new(listener.socket.try_clone()?, poll.registry(), Token(i))
        };
        let sockets = listeners.iter().enumerate().map(open).collect::<io::Result<_>>()?;
        let events = Events::with_capacity(EVENTS);
        let sender = Sender { listeners, sockets, outbox: Outbox::with_capacity(OUTBOX_TRANSMITS) };
        Ok(Self { poll, events, buffers: ReceiveBuffers::default(), sender, was_woken: false })
    }

    pub fn has_input(&self) -> bool {
        self.sender.sockets.iter().any(Socket::may_be_readable)
    }

    #[cfg(target_os = "linux")]
    pub fn listeners(&self) -> &[Listener] {
        &self.sender.listeners
    }

    /// Ends a wait whenever something new arrives at `file` too.
    #[cfg(target_os = "linux")]
    pub fn wake_for(&self, file: impl std::os::fd::AsRawFd) -> io::Result<()> {
        self.poll.registry().register(
            &mut mio::unix::SourceFd(&file.as_raw_fd()),
            DOORBELL,
            mio::Interest::READABLE,
        )
    }
}

impl Sender {
    fn flush(&mut self, counters: &Counters) {
        for transmit in self.outbox.transmits() {
            let failed = match socket_for(&self.listeners, &transmit.path) {
                Some(index) => {
                    let socket = &mut self.sockets[index];
                    let segmented = socket.segments();
                    let failed = socket.send(&transmit);
                    counters
                        .incident(Incident::SegmentationDisabled)
                        .add((segmented != socket.segments()).into());
                    failed
                }
                None => transmit.datagrams().len(),
            };
            counters.incident(Incident::SendFailed).add(failed as u64);
        }
        self.outbox.clear();
    }
}

impl Backend for MioBackend {
    fn receive(&mut self, now: Now, pipeline: &mut Pipeline) -> io::Result<usize> {
        // A busy socket, or busy lanes, must not keep the worker from noticing a quiet socket.
        if !self.sender.sockets.iter().all(Socket::may_be_readable) {
            let was_woken = self.was_woken;
            self.wait(Duration::ZERO)?;
            self.was_woken = was_woken || self.events.iter().any(|event| event.token() == DOORBELL);
        }
        let mut count = 0;
        for index in 0..self.sender.sockets.len() {
            let is_wildcard = self.sender.listeners[index].is_wildcard();
            for Received { peer, local_ip, datagram } in
                self.sender.sockets[index].receive(&mut self.buffers)?
            {
                if self.sender.outbox.is_full() {
                    self.sender.flush(&pipeline.lanes().counters);
                }
                let path = Path {
                    peer,
                    socket: Some(index as u8),
                    local_ip: local_ip.filter(|_| is_wildcard),
                    frame: None,
                };
                pipeline.receive(now, path, datagram, &mut self.sender.outbox);
                count += 1;
            }
        }
        while !pipeline.finish_reads(now, &mut self.sender.outbox) {
            self.sender.flush(&pipeline.lanes().counters);
        }
        Ok(count)
    }

    fn outbox(&mut self) -> &mut Outbox {
        &mut self.sender.outbox
    }

    fn flush(&mut self, counters: &Counters) -> io::Result<()> {
        self.sender.flush(counters);
        Ok(())
    }

    fn wait(&mut self, timeout: Duration) -> io::Result<()> {
        let has_input = std::mem::take(&mut self.was_woken) || self.has_input();
        match self
            .poll
            .poll(&mut self.events, Some(if has_input { Duration::ZERO } else { timeout }))
        {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return Ok(()),
            other => other?,
        }
        for event in self.events.iter().filter(|event| event.token() != DOORBELL) {
            self.sender.sockets[event.token().0].mark_readable();
        }
        Ok(())
    }
}
