//! The sockets: one for each worker and listen address.

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::time::{Duration, Instant};

use iacp_proto::wire::Path;
use socket2::{Domain, Socket, Type};

/// The kernel frees a killed process's ring, and with it its port, a moment after the process.
const REBIND_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {}", explain(source))]
pub struct BindError {
    pub address: SocketAddr,
    source: io::Error,
}

fn explain(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::AddrInUse => "the port is already in use by another process".into(),
        io::ErrorKind::AddrNotAvailable => "this host has no such address".into(),
        io::ErrorKind::PermissionDenied => "this user may not bind that port".into(),
        _ => "the socket could not be set up".into(),
    }
}

#[derive(Debug)]
pub struct Listener {
    pub(crate) socket: UdpSocket,
    address: SocketAddr,
    is_dual_stack: bool,
}

/// What the kernel really gave, which may be less than was asked.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct ListenerReport {
    pub address: SocketAddr,
    pub receive_buffer_bytes: usize,
    pub send_buffer_bytes: usize,
    /// Datagrams that the kernel dropped because the receive buffer was full.
    pub kernel_drops: Option<u64>,
}

impl Listener {
    /// For each worker, a socket on each of `addresses`. The kernel spreads peers over the workers.
    pub fn bind_all(
        addresses: &[SocketAddr],
        workers: usize,
        buffer_bytes: usize,
    ) -> Result<Vec<Vec<Self>>, BindError> {
        let mut listeners: Vec<Vec<Self>> = (0..workers).map(|_| Vec::new()).collect();
        for &wanted in addresses {
            let shares_port = |other: &SocketAddr| other.is_ipv4() && other.port() == wanted.port();
            let is_dual_stack = wanted.is_ipv6()
                && wanted.ip().is_unspecified()
                && !addresses.iter().any(shares_port);
            let mut address = wanted;
            for (worker, own) in listeners.iter_mut().enumerate() {
                let sharing = (workers > 1).then_some(if worker == 0 {
                    Sharing::First
                } else {
                    Sharing::Later
                });
                let socket = bind(address, is_dual_stack, sharing, buffer_bytes)
                    .and_then(|socket| {
                        Ok(Self { address: socket.local_addr()?, socket, is_dual_stack })
                    })
                    .map_err(|source| BindError { address, source })?;
                address = socket.address;
                own.push(socket);
            }
        }
        Ok(listeners)
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn socket(&self) -> &UdpSocket {
        &self.socket
    }

    pub fn try_clone(&self) -> io::Result<Self> {
        Ok(Self { socket: self.socket.try_clone()?, ..*self })
    }

    /// A wildcard socket must be told which of the host's addresses to reply from.
    pub(crate) fn is_wildcard(&self) -> bool {
        self.address.ip().is_unspecified()
    }

    #[cfg(target_os = "linux")]
    pub(crate) fn is_dual_stack(&self) -> bool {
        self.is_dual_stack
    }

    /// Whether the kernel would give this socket a datagram that was sent to `local`.
    #[cfg(target_os = "linux")]
    pub(crate) fn takes(&self, local: SocketAddr) -> bool {
        let is_covered =
            self.is_wildcard() && (self.is_dual_stack || self.address.is_ipv4() == local.is_ipv4());
        self.address.port() == local.port() && (is_covered || self.address.ip() == local.ip())
    }

    pub fn report(&self) -> io::Result<ListenerReport> {
        let socket = socket2::SockRef::from(&self.socket);
        // Linux reports twice what it granted: the other half is for its own bookkeeping.
        let share = if cfg!(target_os = "linux") { 2 } else { 1 };
        Ok(ListenerReport {
            address: self.address,
            receive_buffer_bytes: socket.recv_buffer_size()? / share,
            send_buffer_bytes: socket.send_buffer_size()? / share,
            kernel_drops: self.kernel_drops(),
        })
    }

    #[cfg(target_os = "linux")]
    fn kernel_drops(&self) -> Option<u64> {
        const INODE_COLUMN: usize = 9;
        let inode = nix::sys::stat::fstat(&self.socket).ok()?.st_ino.to_string();
        let table = if self.address.is_ipv4() { "udp" } else { "udp6" };
        let table = std::fs::read_to_string(format!("/proc/thread-self/net/{table}")).ok()?;
        let row =
            table.lines().find(|row| row.split_whitespace().nth(INODE_COLUMN) == Some(&inode))?;
        row.split_whitespace().last()?.parse().ok()
    }

    #[cfg(not(target_os = "linux"))]
    fn kernel_drops(&self) -> Option<u64> {
        None
    }
}

/// The interface that holds the first of these addresses beyond loopback.
#[cfg(target_os = "linux")]
pub fn interface_with(listen: &[SocketAddr]) -> Option<String> {
    let wanted = listen.iter().map(SocketAddr::ip).find(|ip| !ip.is_loopback())?;
    let holder = nix::ifaddrs::getifaddrs().ok()?.find(|interface| {
        interface.address.is_some_and(|address| {
            address.as_sockaddr_in().is_some_and(|v4| v4.ip() == wanted)
                || address.as_sockaddr_in6().is_some_and(|v6| v6.ip() == wanted)
        })
    });
    Some(holder?.interface_name)
}

#[cfg(not(target_os = "linux"))]
pub fn interface_with(_: &[SocketAddr]) -> Option<String> {
    None
}

/// Which of a worker's sockets a datagram leaves by, if any can reach its peer.
#[inline]
pub(crate) fn socket_for(listeners: &[Listener], path: &Path) -> Option<usize> {
    if let Some(socket) = path.socket {
        return Some(socket.into());
    }
    let peer = path.peer.ip();
    let speaks = |listener: &Listener| {
        listener.is_dual_stack || listener.address.is_ipv4() == peer.is_ipv4()
    };
    let is_beside = |listener: &Listener| {
        listener.is_wildcard() || listener.address.ip().is_loopback() == peer.is_loopback()
    };
    listeners
        .iter()
        .position(|l| speaks(l) && is_beside(l))
        .or_else(|| listeners.iter().position(speaks))
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Sharing {
    First,
    Later,
}

/// The first socket binds alone and only then allows company. Another instance therefore fails at
/// its own first socket, instead of quietly taking a share of the traffic.
fn bind(
    address: SocketAddr,
    is_dual_stack: bool,
    sharing: Option<Sharing>,
    buffer_bytes: usize,
) -> io::Result<UdpSocket> {
    let socket = Socket::new(Domain::for_address(address), Type::DGRAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(!is_dual_stack)?;
    }
    socket.set_recv_buffer_size(buffer_bytes)?;
    socket.set_send_buffer_size(buffer_bytes)?;
    if sharing == Some(Sharing::Later) {
        socket.set_reuse_port(true)?;
    }
    let started = Instant::now();
    while let Err(error) = socket.bind(&address.into()) {
        if error.kind() != io::ErrorKind::AddrInUse || started.elapsed() > REBIND_PATIENCE {
            return Err(error);
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    if sharing == Some(Sharing::First) {
        socket.set_reuse_port(true)?;
    }
    Ok(socket.into())
}
