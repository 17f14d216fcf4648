//! The AF_XDP back end: requests and their immediate replies bypass the kernel's network stack.
//!
//! Ordinary sockets carry the rest: what the program passes on, replies that wait for another
//! thread, and the node's own requests. Those need the kernel's routes and neighbour table.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::AsFd;
use std::time::Duration;

use iacp_planes::{Counters, Doorbell, Incident, Outcome};
use iacp_proto::Now;
use iacp_proto::wire::{Outbox, Path};
use iacp_xdp::{Filter, Interface, Program, Route, Sender, Socket, SocketConfig};

use super::mio::MioBackend;
use super::{Backend, BackendError, OUTBOX_TRANSMITS};
use crate::{DataplaneConfig, Listener, Pipeline, interface_with};

/// Frames taken from one queue before their replies leave.
const BATCH: usize = 64;
/// Looking at the ordinary sockets takes a system call, so a busy worker does it only this often.
const SOCKET_INTERVAL: Duration = Duration::from_micros(200);
const DROPS_INTERVAL: Duration = Duration::from_millis(500);
/// How soon to flush again when the device has not taken every frame.
const SEND_RETRY: Duration = Duration::from_millis(1);

/// Which queues of which interface the workers take.
#[derive(Clone, Debug)]
pub(super) struct Claim {
    interface: Interface,
    queues: Vec<u32>,
    program: Option<Program>,
}

impl Claim {
    /// Needs no privilege, and disturbs no node that is running.
    pub fn plan(config: &DataplaneConfig, listen: &[SocketAddr]) -> Result<Self, BackendError> {
        let name = config
            .interface
            .clone()
            .or_else(|| interface_with(listen))
            .ok_or(BackendError::NoInterface)?;
        let interface = Interface::by_name(&name)?;
        let mut queues =
            config.queues.clone().unwrap_or_else(|| (0..interface.rx_queues).collect());
        queues.sort_unstable();
        queues.dedup();
        match queues.last() {
            Some(&last) if last < interface.rx_queues => {
                Ok(Self { interface, queues, program: None })
            }
            _ => Err(BackendError::Queues { interface: name, count: interface.rx_queues }),
        }
    }

    pub fn attach(&mut self, listeners: &[Listener]) -> Result<(), BackendError> {
        let mut addresses = Vec::new();
        for listener in listeners.iter().filter(|listener| !listener.address().ip().is_loopback()) {
            addresses.push(listener.address());
            addresses.extend(
                listener.is_dual_stack().then_some(SocketAddr::from((
                    Ipv4Addr::UNSPECIFIED,
                    listener.address().port(),
                ))),
            );
        }
        self.program = Some(Program::attach(&self.interface, &Filter::Listen(addresses))?);
        if self.interface.strips_vlan_tags && self.interface.driver != "veth" {
            let name = &self.interface.name;
            tracing::warn!(
                "{name} strips VLAN tags, so on a trunk replies would lack them: ethtool -K {name} rxvlan off"
            );
        }
        Ok(())
    }

    pub fn describe(&self) -> String {
        let Interface { name, rx_queues, .. } = &self.interface;
        let mode = self
            .program
            .as_ref()
            .map_or(String::new(), |program| format!(", {} XDP", program.mode()));
        format!("{} of {rx_queues} queues of {name}{mode}", self.queues.len())
    }
}

pub(super) struct XdpBackend {
    queues: Vec<Socket>,
    sockets: MioBackend,
    replies: Replies,
    has_unsent: bool,
    next_socket_look: Duration,
    next_drops_look: Duration,
    kernel_drops: u64,
}

/// The replies to one batch, and the way back for each request in it.
struct Replies {
    outbox: Outbox,
    ways_back: Vec<(Route, SocketAddr)>,
}

impl Replies {
    fn queue(&mut self, sender: &mut Sender, counters: &Counters) {
        for transmit in self.outbox.transmits() {
            let way = transmit.path.frame.map(|frame| &self.ways_back[usize::from(frame)]);
            let is_lost = |payload: &&[u8]| {
                way.is_none_or(|(route, local)| {
                    sender.send(route, *local, transmit.path.peer, payload).is_err()
                })
            };
            counters
                .incident(Incident::SendFailed)
                .add(transmit.datagrams().filter(is_lost).count() as u64);
        }
        self.outbox.clear();
    }
}

impl XdpBackend {
    /// Worker `index` of `workers` takes every `workers`-th queue.
    pub fn new(
        claim: &Claim,
        (index, workers): (usize, usize),
        listeners: Vec<Listener>,
        bell: &Doorbell,
    ) -> Result<Self, BackendError> {
        let program =
            claim.program.as_ref().expect("the node attaches before it starts its workers");
        let sockets = MioBackend::new(listeners, bell).map_err(BackendError::Mio)?;
        let bind = |&queue: &u32| {
            let socket = Socket::bind(program, queue, &SocketConfig::default())?;
            sockets.wake_for(socket.as_fd()).map_err(BackendError::Mio)?;
            tracing::info!("worker {index} takes queue {queue} in {} mode", socket.copy_mode());
            Ok(socket)
        };
        Ok(Self {
            queues: claim
                .queues
                .iter()
                .skip(index)
                .step_by(workers)
                .map(bind)
                .collect::<Result<_, BackendError>>()?,
            sockets,
            replies: Replies {
                outbox: Outbox::with_capacity(OUTBOX_TRANSMITS),
                ways_back: Vec::with_capacity(BATCH),
            },
            has_unsent: false,
            next_socket_look: Duration::ZERO,
            next_drops_look: Duration::ZERO,
            kernel_drops: 0,
        })
    }

    fn receive_frames(&mut self, queue: usize, now: Now, pipeline: &mut Pipeline) -> usize {
        let (Socket { rx, tx, .. }, replies) = (&mut self.queues[queue], &mut self.replies);
        let mut batch = rx.receive(BATCH);
        replies.ways_back.clear();
        for datagram in batch.datagrams() {
            let mut listeners = self.sockets.listeners().iter().enumerate();
            let delivery = datagram.ok().and_then(|datagram| {
                Some((listeners.find(|(_, listener)| listener.takes(datagram.local))?, datagram))
            });
            let Some(((socket, listener), datagram)) = delivery else {
                pipeline.lanes().counters.outcome(Outcome::BadFrame).add(1);
                continue;
            };
            if replies.outbox.is_full() {
                replies.queue(tx, &pipeline.lanes().counters);
            }
            let (frame, local_ip) = (
                Some(replies.ways_back.len() as u8),
                listener.is_wildcard().then_some(datagram.local.ip()),
            );
            replies.ways_back.push((datagram.route, datagram.local));
            let path = Path { peer: datagram.peer, socket: Some(socket as u8), local_ip, frame };
            pipeline.receive(now, path, datagram.payload, &mut replies.outbox);
        }
        while !pipeline.finish_reads(now, &mut replies.outbox) {
            replies.queue(tx, &pipeline.lanes().counters);
        }
        replies.queue(tx, &pipeline.lanes().counters);
        batch.len()
    }

    /// Gives the number of frames that the device discarded.
    fn send_frames(&mut self) -> io::Result<u64> {
        self.has_unsent = false;
        let mut dropped = 0;
        for queue in &mut self.queues {
            match queue.tx.flush() {
                Ok(flushed) => {
                    self.has_unsent |= flushed.pending > 0;
                    dropped += u64::from(flushed.dropped);
                }
                // The frames leave once the link is back and the next request has come.
                Err(error) if error.kind() == io::ErrorKind::NetworkDown => {}
                Err(error) => return Err(error),
            }
        }
        Ok(dropped)
    }

    fn count_kernel_drops(&mut self, counters: &Counters) {
        let drops =
            self.queues.iter().flat_map(Socket::kernel_drops).map(|drops| drops.rx_overflow).sum();
        counters
            .incident(Incident::FrameOverflow)
            .add(u64::saturating_sub(drops, self.kernel_drops));
        self.kernel_drops = drops;
    }
}

impl Backend for XdpBackend {
    fn receive(&mut self, now: Now, pipeline: &mut Pipeline) -> io::Result<usize> {
        let mut count =
            (0..self.queues.len()).map(|queue| self.receive_frames(queue, now, pipeline)).sum();
        if self.sockets.has_input() || self.next_socket_look <= now.uptime {
            self.next_socket_look = now.uptime + SOCKET_INTERVAL;
            count += self.sockets.receive(now, pipeline)?;
        }
        if self.next_drops_look <= now.uptime {
            self.next_drops_look = now.uptime + DROPS_INTERVAL;
            self.count_kernel_drops(&pipeline.lanes().counters);
        }
        Ok(count)
    }

    fn outbox(&mut self) -> &mut Outbox {
        self.sockets.outbox()
    }

    fn flush(&mut self, counters: &Counters) -> io::Result<()> {
        counters.incident(Incident::SendFailed).add(self.send_frames()?);
        self.sockets.flush(counters)
    }

    fn wait(&mut self, timeout: Duration) -> io::Result<()> {
        if self.has_unsent {
            self.send_frames()?;
        }
        self.sockets.wait(if self.has_unsent { timeout.min(SEND_RETRY) } else { timeout })
    }
}
