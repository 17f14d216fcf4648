//! One socket for each source. It works anywhere, at three system calls an exchange.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use mio::net::UdpSocket;
use mio::{Events, Interest, Poll, Token};

use super::{BATCH, Deliver, Outbox, Transport, bind_for, unless_transient};

pub(super) struct PerSource {
    sockets: Vec<UdpSocket>,
    poll: Poll,
    events: Events,
    buffer: Vec<u8>,
}

impl PerSource {
    pub fn open(server: SocketAddr, sources: usize) -> io::Result<Self> {
        #[cfg(unix)]
        raise_open_file_limit(sources);
        let poll = Poll::new()?;
        let open = |source| {
            let mut socket = UdpSocket::from_std(bind_for(server).map_err(|error| {
                let advice = "use fewer sources, or raise the limit on open files";
                let message = format!("opened {source} of {sources} sockets ({advice}): {error}");
                io::Error::new(error.kind(), message)
            })?);
            socket.connect(server)?;
            poll.registry().register(&mut socket, Token(source), Interest::READABLE)?;
            Ok(socket)
        };
        let sockets = (0..sources).map(open).collect::<io::Result<_>>()?;
        Ok(Self { sockets, poll, events: Events::with_capacity(BATCH), buffer: vec![0; 1 << 16] })
    }
}

/// If this falls short, opening the sockets fails and says why.
#[cfg(unix)]
fn raise_open_file_limit(sockets: usize) {
    use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, rlim_t, setrlimit};
    if let Ok((soft, hard)) = getrlimit(RLIMIT_NOFILE) {
        let _ = setrlimit(RLIMIT_NOFILE, soft.saturating_add(sockets as rlim_t).min(hard), hard);
    }
}

impl Transport for PerSource {
    fn sources(&self) -> usize {
        self.sockets.len()
    }

    fn describe(&self) -> String {
        format!("{} sockets on one address", self.sockets.len())
    }

    fn send(&mut self, outbox: &Outbox) -> io::Result<usize> {
        for (sent, (source, payload)) in outbox.iter().enumerate() {
            if unless_transient(self.sockets[source].send(payload))?.is_none() {
                return Ok(sent);
            }
        }
        Ok(outbox.iter().len())
    }

    fn receive(&mut self, deliver: &mut Deliver<'_>) -> io::Result<()> {
        unless_transient(self.poll.poll(&mut self.events, Some(Duration::ZERO)))?;
        for Token(source) in self.events.iter().map(|event| event.token()) {
            let socket = &mut self.sockets[source];
            let mut received = 0;
            while let Some(length) = unless_transient(socket.recv(&mut self.buffer))? {
                deliver(source, &mut self.buffer[..length]);
                received += 1;
                if received == BATCH {
                    // Readiness is edge-triggered, so ask to hear of what is left again.
                    self.poll.registry().reregister(socket, Token(source), Interest::READABLE)?;
                    break;
                }
            }
        }
        Ok(())
    }
}
