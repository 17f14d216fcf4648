//! One non-blocking TLS connection. It knows nothing of the messages that it carries.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr};
use std::time::Duration;

use mio::net::TcpStream;

use crate::tls::explain;

/// What one connection may bring in a turn, give or take a TLS record.
const BYTES_A_TURN: usize = 64 << 10;

pub(crate) struct Connection {
    pub stream: TcpStream,
    pub tls: rustls::Connection,
    /// Events are edges, so each flag stays set until the kernel says "would block".
    pub is_readable: bool,
    pub is_writable: bool,
    pub is_secured: bool,
    /// Why nothing more will arrive.
    pub end: Option<String>,
    /// Set once the gateway has let go of it.
    pub linger_until: Option<Duration>,
    /// For one that we dialled: the peer, and its other addresses.
    pub fallback: Option<(String, Vec<SocketAddr>)>,
    write_error: Option<String>,
}

impl Connection {
    pub fn new(stream: TcpStream, mut tls: rustls::Connection) -> Self {
        // The gateway is asked for more only when all has gone, which is limit enough.
        tls.set_buffer_limit(None);
        _ = stream.set_nodelay(true);
        Self {
            stream,
            tls,
            is_readable: false,
            is_writable: false,
            is_secured: false,
            end: None,
            linger_until: None,
            fallback: None,
            write_error: None,
        }
    }

    pub fn can_read(&self) -> bool {
        self.is_readable && self.end.is_none()
    }

    /// Appends plaintext to `out`.
    pub fn read(&mut self, out: &mut Vec<u8>) {
        let mut total = 0;
        while self.can_read() && total < BYTES_A_TURN {
            match self.tls.read_tls(&mut self.stream) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.is_readable = false,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => self.end = Some(error.to_string()),
                Ok(0) => {
                    let cause = self.write_error.take();
                    self.end = Some(cause.unwrap_or("the peer closed the connection".into()));
                }
                Ok(bytes) => {
                    total += bytes;
                    self.end = self.tls.process_new_packets().err().map(explain);
                    // It ends in "would block" or at the end, which the next read sees too.
                    _ = self.tls.reader().read_to_end(out);
                }
            }
        }
    }

    /// Whether all that it was given has gone, and it would take more.
    pub fn has_room(&self) -> bool {
        self.is_writable && !self.tls.wants_write()
    }

    pub fn write(&mut self, plaintext: &[u8]) {
        self.tls.writer().write_all(plaintext).expect("the buffer has no limit");
        while self.is_writable && self.tls.wants_write() {
            match self.tls.write_tls(&mut self.stream) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.is_writable = false,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                // What the peer said last may still be there to read, and explains more.
                Err(error) => {
                    self.write_error = Some(error.to_string());
                    (self.is_writable, self.is_readable) = (false, true);
                }
                Ok(_) => {}
            }
        }
    }

    /// Closing with bytes unread would reset the connection, and lose our last words with it.
    /// So it reads on until the peer closes too. Says whether that has happened.
    pub fn linger(&mut self) -> bool {
        self.write(&[]);
        if self.has_room() {
            _ = self.stream.shutdown(Shutdown::Write);
        }
        if self.is_readable {
            match self.stream.read(&mut [0; BYTES_A_TURN]) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.is_readable = false,
                Ok(0) | Err(_) => return true,
                Ok(_) => {}
            }
        }
        false
    }
}
