//! Ways to exchange datagrams with one server from many sources.

mod batch_socket;
#[cfg(target_os = "linux")]
mod loopback;
mod outbox;
mod per_source;
mod pipelined;
#[cfg(target_os = "linux")]
mod sendmmsg;
mod spoiled;
#[cfg(target_os = "linux")]
mod xdp;

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::time::Instant;

#[cfg(target_os = "linux")]
pub use iacp_xdp::MacAddr;
pub use outbox::Outbox;
pub use spoiled::with_spoiled_copies;
#[cfg(target_os = "linux")]
pub use xdp::{XdpConfig, af_xdp};

/// The most datagrams that a timed run hands to a transport at once.
pub const BATCH: usize = 64;

/// Takes a received datagram's source and payload.
pub type Deliver<'a> = dyn FnMut(usize, &mut [u8]) + 'a;

/// Carries datagrams between one server and sources numbered from zero. Nothing here blocks.
pub trait Transport {
    /// At least one.
    fn sources(&self) -> usize;

    /// Says, for reports, how datagrams travel and which offloads are in use.
    fn describe(&self) -> String;

    /// Sends as many of the outbox's datagrams as there is room for, and returns how many.
    fn send(&mut self, outbox: &Outbox) -> io::Result<usize>;

    /// Delivers a bounded batch of what has arrived from the server.
    fn receive(&mut self, deliver: &mut Deliver<'_>) -> io::Result<()>;

    /// Called when there was nothing to do. Sleeping would blur the schedule and the latencies,
    /// and spinning would starve a kernel thread that receives for us on the same core.
    fn idle(&mut self) {
        std::thread::yield_now();
    }

    /// The clock, which a simulated transport replaces.
    fn now(&self) -> Instant {
        Instant::now()
    }
}

/// The fastest way to reach `server` from `sources` sources with ordinary sockets.
///
/// One source is a pipelining client with segmentation offload. Many have an address each if the
/// server is on Linux's IPv4 loopback, and otherwise share this host's address with a port each.
pub fn sockets(server: SocketAddr, sources: usize) -> io::Result<Box<dyn Transport + Send>> {
    let server = match server.ip().to_canonical() {
        IpAddr::V4(ip) => SocketAddr::from((ip, server.port())),
        IpAddr::V6(_) => server,
    };
    Ok(match (sources, server) {
        (0, _) => return Err(invalid_input("at least one source is needed")),
        (1, _) => Box::new(pipelined::Pipelined::open(server)?),
        #[cfg(target_os = "linux")]
        (_, SocketAddr::V4(server)) if server.ip().is_loopback() => {
            Box::new(loopback::Loopback::open(server, sources)?)
        }
        _ => Box::new(per_source::PerSource::open(server, sources)?),
    })
}

/// A non-blocking socket on any port, in the server's address family.
pub(crate) fn bind_for(server: SocketAddr) -> io::Result<UdpSocket> {
    let any: IpAddr =
        if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0))?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}

/// Turns the errors that only mean "not now" into `None`. A closed port is among them, so that a
/// dead server shows as loss.
fn unless_transient<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    use io::ErrorKind::{ConnectionRefused, ConnectionReset, Interrupted, WouldBlock};
    match result {
        Ok(value) => Ok(Some(value)),
        #[cfg(unix)]
        Err(error) if error.raw_os_error() == Some(nix::libc::ENOBUFS) => Ok(None),
        Err(error) => match error.kind() {
            WouldBlock | Interrupted | ConnectionRefused | ConnectionReset => Ok(None),
            _ => Err(error),
        },
    }
}

fn invalid_input(message: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, message.into())
}
