//! The io_uring back end: multishot receives into provided buffers, and one system call for each
//! batch, which sends the replies and collects the next requests.

mod buffers;
mod framing;
mod ring;

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixDatagram;
use std::sync::Arc;
use std::task::Wake;
use std::time::Duration;

use iacp_planes::{Counters, Doorbell, Incident};
use iacp_proto::Now;
use iacp_proto::wire::{Outbox, Path, Transmit};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::socket::{setsockopt, sockopt};

use self::framing::Arrival;
use self::ring::{Ring, Sending};
use super::{Backend, BackendError, OUTBOX_TRANSMITS};
use crate::listener::socket_for;
use crate::{Listener, Pipeline};

struct EventWaker(EventFd);

impl Wake for EventWaker {
    fn wake(self: Arc<Self>) {
        // The count is never read, and cannot fill in any lifetime.
        _ = self.0.write(1);
    }
}

pub(super) struct UringBackend {
    ring: Ring,
    listeners: Vec<Listener>,
    outbox: Outbox,
    segments: bool,
    /// The places in the outbox of segmented sends that the kernel refused.
    refused: Vec<usize>,
}

/// Setting up a ring proves little: old kernels and filters fail only at the receive.
pub(super) fn probe() -> Result<(), BackendError> {
    let (sender, receiver) = UnixDatagram::pair().map_err(failed("socketpair"))?;
    let bell = new_bell()?;
    let mut ring = Ring::new(&[receiver.as_raw_fd()], bell.as_fd())?;
    let mut receive = || {
        sender.send(b"probe")?;
        ring.wait(Duration::from_secs(1))?;
        ring.take_filled().map(drop).ok_or(io::Error::from(io::ErrorKind::TimedOut))
    };
    receive().map_err(failed("a multishot receive"))
}

fn new_bell() -> Result<EventFd, BackendError> {
    EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK).map_err(failed("eventfd"))
}

fn failed<E: Into<io::Error>>(step: &'static str) -> impl FnOnce(E) -> BackendError {
    move |error| {
        let error = error.into();
        let hint = match error.raw_os_error() {
            Some(libc::EPERM | libc::EACCES) => {
                "a seccomp filter (as in a default container) or sysctl kernel.io_uring_disabled blocks it"
            }
            Some(libc::ENOSYS) => "a seccomp filter blocks it, or the kernel was built without it",
            Some(libc::ENOMEM) => "the locked-memory limit is too low: raise ulimit -l",
            Some(libc::EMFILE | libc::ENFILE) => "the open-file limit is too low: raise ulimit -n",
            _ => "it needs Linux 6.1 or later",
        };
        BackendError::IoUring { step, error, hint }
    }
}

impl UringBackend {
    pub fn new(listeners: Vec<Listener>, bell: &Doorbell) -> Result<Self, BackendError> {
        listeners.iter().try_for_each(configure).map_err(failed("setsockopt"))?;
        let sockets: Vec<_> =
            listeners.iter().map(|listener| listener.socket.as_raw_fd()).collect();
        let event = new_bell()?;
        let ring = Ring::new(&sockets, event.as_fd())?;
        bell.wire(Arc::new(EventWaker(event)).into());
        let (outbox, refused) =
            (Outbox::with_capacity(OUTBOX_TRANSMITS), Vec::with_capacity(OUTBOX_TRANSMITS));
        Ok(Self { ring, listeners, outbox, segments: true, refused })
    }
}

fn configure(listener: &Listener) -> io::Result<()> {
    let socket = &listener.socket;
    setsockopt(socket, sockopt::UdpGroSegment, &true)?;
    match (listener.is_wildcard(), listener.address().is_ipv4()) {
        (true, true) => setsockopt(socket, sockopt::Ipv4PacketInfo, &true)?,
        (true, false) => setsockopt(socket, sockopt::Ipv6RecvPacketInfo, &true)?,
        (false, _) => {}
    }
    ring::forbid_fragmentation(socket.as_fd())
}

/// Each datagram of `transmit` as a send of its own, or the whole run as one.
fn sendings<'a>(
    listeners: &[Listener],
    tag: usize,
    transmit: Transmit<'a>,
    whole: bool,
) -> impl Iterator<Item = Sending<'a>> {
    let socket =
        socket_for(listeners, &transmit.path).map(|index| (index, listeners[index].address()));
    let pieces =
        transmit.bytes.chunks(if whole { transmit.bytes.len() } else { transmit.segment_bytes });
    pieces.filter_map(move |bytes| {
        let (socket, local) = socket?;
        Some(Sending { tag, socket, local, transmit: Transmit { bytes, ..transmit } })
    })
}

impl Backend for UringBackend {
    fn receive(&mut self, now: Now, pipeline: &mut Pipeline) -> io::Result<usize> {
        let mut count = 0;
        // Only what is there now: a flush on the way brings more, and the lanes are waiting.
        for _ in 0..self.ring.filled() {
            let Some(filled) = self.ring.take_filled() else { break };
            let socket = Some(filled.socket);
            if let Some(arrival) = Arrival::parse(self.ring.bytes(&filled)) {
                let path =
                    Path { peer: arrival.peer, socket, local_ip: arrival.local_ip, frame: None };
                for datagram in arrival.datagrams() {
                    if self.outbox.is_full() {
                        self.flush(&pipeline.lanes().counters)?;
                    }
                    pipeline.receive(
                        now,
                        path,
                        &mut self.ring.bytes(&filled)[datagram],
                        &mut self.outbox,
                    );
                    count += 1;
                }
            }
            self.ring.recycle(filled);
        }
        while !pipeline.finish_reads(now, &mut self.outbox) {
            self.flush(&pipeline.lanes().counters)?;
        }
        Ok(count)
    }

    fn outbox(&mut self) -> &mut Outbox {
        &mut self.outbox
    }

    fn flush(&mut self, counters: &Counters) -> io::Result<()> {
        let Self { ring, listeners, outbox, segments, refused } = self;
        let unroutable =
            outbox.transmits().filter(|transmit| socket_for(listeners, &transmit.path).is_none());
        let mut lost: usize = unroutable.map(|transmit| transmit.datagrams().len()).sum();
        let all = outbox
            .transmits()
            .enumerate()
            .flat_map(|(tag, transmit)| sendings(listeners, tag, transmit, *segments));
        ring.send(all, |failure| {
            if failure.datagrams > 1 && failure.errno != libc::EAGAIN {
                refused.push(failure.tag);
            } else {
                lost += failure.datagrams;
            }
        })?;
        for tag in refused.drain(..) {
            let lost_before = lost;
            let singles = outbox
                .transmits()
                .skip(tag)
                .take(1)
                .flat_map(|run| sendings(listeners, tag, run, false));
            ring.send(singles, |_| lost += 1)?;
            // Singles that succeed show that the fault lay with the offload, not the destination.
            if lost == lost_before && std::mem::take(segments) {
                counters.incident(Incident::SegmentationDisabled).add(1);
            }
        }
        outbox.clear();
        counters.incident(Incident::SendFailed).add(lost as u64);
        counters.incident(Incident::ReceiveRearmed).add(ring.take_rearms());
        Ok(())
    }

    fn wait(&mut self, timeout: Duration) -> io::Result<()> {
        self.ring.wait(timeout)
    }
}
