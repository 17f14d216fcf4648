//! Servers that do no protocol work: the ceiling for each way of moving datagrams.
//!
//! A reply is the request's header followed by a constant body. All three sleep when idle.

mod mmsg;
mod uring;
mod xdp;

use std::io;
use std::net::{SocketAddrV4, UdpSocket};

use anyhow::Result;
use socket2::SockRef;

pub const HEADER_BYTES: usize = 32;
pub const REQUEST_BYTES: usize = 65;
pub const REPLY_BYTES: usize = 1192;
/// Fills the bodies of requests and replies alike, so a reply can leave from the buffer that its
/// request came in.
pub const BODY_BYTE: u8 = 0x5a;

const BATCH: usize = 64;
const SOCKET_BUFFER_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Backend {
    Mmsg,
    IoUring,
    AfXdp,
}

/// Returns only on an error.
pub fn serve(backend: Backend, address: SocketAddrV4, interface: &str) -> Result<()> {
    match backend {
        Backend::Mmsg => Ok(mmsg::serve(&bind(address)?)?),
        Backend::IoUring => Ok(uring::serve(&bind(address)?)?),
        Backend::AfXdp => xdp::serve(address, interface),
    }
}

fn bind(address: SocketAddrV4) -> io::Result<UdpSocket> {
    let socket = UdpSocket::bind(address)?;
    SockRef::from(&socket).set_recv_buffer_size(SOCKET_BUFFER_BYTES)?;
    SockRef::from(&socket).set_send_buffer_size(SOCKET_BUFFER_BYTES)?;
    mmsg::forbid_fragmentation(&socket)?;
    Ok(socket)
}

#[cfg(test)]
mod tests {
    use std::net::{Ipv4Addr, SocketAddr};
    use std::time::Duration;

    use iacp_load::{Generator, Load, Plan, transport};

    use super::*;

    fn answers_correctly(serve: fn(&UdpSocket) -> io::Result<()>) {
        let socket = bind(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 0)).unwrap();
        let address: SocketAddr = socket.local_addr().unwrap();
        std::thread::spawn(move || serve(&socket).unwrap());
        let sockets = transport::sockets(address, 100).unwrap();
        let (duration, timeout) = (Duration::from_millis(100), Duration::from_secs(10));
        let plan = Plan { load: Load::Window(32), duration, timeout, check_every: 1 };
        let outcome = Generator::new(sockets, Box::new(crate::workloads::Echo)).run(&plan).unwrap();
        assert_eq!((outcome.replies, outcome.reply_bytes), (outcome.sent, REPLY_BYTES as u64));
    }

    #[test]
    fn mmsg_answers_correctly() {
        answers_correctly(mmsg::serve);
    }

    #[test]
    #[ignore = "needs io_uring, which containers often forbid"]
    fn io_uring_answers_correctly() {
        answers_correctly(uring::serve);
    }
}
