//! The echo on AF_XDP, with checksums verified and computed as a real server must.

use std::net::SocketAddrV4;
use std::os::fd::AsFd;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use iacp_xdp::{Filter, Interface, Program, SendError, Socket, SocketConfig};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::{BATCH, BODY_BYTE, HEADER_BYTES, REPLY_BYTES};

const SPIN_BEFORE_SLEEP: Duration = Duration::from_millis(1);

pub(super) fn serve(address: SocketAddrV4, interface: &str) -> Result<()> {
    let filter = Filter::Listen(vec![address.into()]);
    let program = Program::attach(&Interface::by_name(interface)?, &filter)?;
    let Socket { mut rx, mut tx, .. } = Socket::bind(&program, 0, &SocketConfig::default())?;
    let mut reply = [BODY_BYTE; REPLY_BYTES];
    let mut idle_since = None;
    loop {
        let mut batch = rx.receive(BATCH);
        let received = batch.len();
        for request in batch.datagrams().flatten() {
            let Some(header) = request.payload.get(..HEADER_BYTES) else { continue };
            reply[..HEADER_BYTES].copy_from_slice(header);
            match tx.send(&request.route, request.local, request.peer, &reply) {
                Ok(()) | Err(SendError::Full) => {}
                Err(error) => return Err(error.into()),
            }
        }
        drop(batch);
        let unsent = tx.flush()?.pending;

        if received > 0 {
            idle_since = None;
        } else if unsent > 0
            || idle_since.get_or_insert_with(Instant::now).elapsed() < SPIN_BEFORE_SLEEP
        {
            // The kernel thread that fills our ring shares this core.
            thread::yield_now();
        } else {
            match poll(&mut [PollFd::new(rx.as_fd(), PollFlags::POLLIN)], PollTimeout::NONE) {
                Ok(_) | Err(Errno::EINTR) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }
}
