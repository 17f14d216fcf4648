//! A datagram's way through a worker, cheapest check first: header, network, ticket, replay
//! window, address, tag, [`Guard`]. What passes is a request for the [`Service`].
//!
//! Nothing here allocates, locks, logs or does public-key work.

mod guard;
mod requests;
mod service;
mod sessions;
mod tickets;
mod tuning;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use iacp_planes::sessions::{Exchange, Port};
use iacp_planes::{
    Datagram, Fabric, Follower, Incident, Outcome, Requester, Tables, ToWorker, Upkeep, WorkerLanes,
};
use iacp_proto::call::RequestIds;
use iacp_proto::ticket::TokenIssuer;
use iacp_proto::wire::{
    Envelope, Header, HeaderError, MAX_DATAGRAM_BYTES, MAX_MESSAGE_BYTES, Outbox, Path, Reason,
    Reassembler, Reply, TicketId, Token,
};
use iacp_proto::{Eid, Network, Now};
use iacp_session::FrameType;
use rand::rngs::StdRng;

use self::guard::Guard;
pub use self::guard::LimitsConfig;
use self::service::{Service, Wanted};
use self::sessions::Sessions;
use self::tickets::{TicketTable, owner_of};
pub use self::tuning::WorkerTuning;
use crate::DataplaneConfig;

const REASSEMBLY_SLOTS: usize = 64;
/// The most items taken from one lane between two batches of packets.
const LANE_BATCH: usize = 1024;
/// A ticketed read waits for this many later ones while its record comes from memory, or for the
/// end of its batch.
const READ_DELAY: usize = 6;

/// What all workers of a node have in common. Only what a [`WorkerTuning`] has ever changes.
#[derive(Clone)]
pub struct NodeFacts {
    pub network: Network,
    pub eid: Eid,
    pub generation: u64,
    /// Contacts in a reply to FIND_NODE.
    pub k: usize,
    pub work_bits: u8,
    pub limits: LimitsConfig,
    pub tokens: TokenIssuer,
    /// Recognises the replies to control's own requests.
    pub request_ids: RequestIds,
    pub fabric: Arc<Fabric>,
    pub tables: Arc<Tables>,
}

struct Read {
    envelope: Envelope,
    ticket: TicketId,
    wanted: Wanted,
}

pub struct Pipeline {
    service: Service,
    network: [u8; 4],
    guard: Guard,
    tickets: TicketTable,
    parts: Reassembler,
    reads: VecDeque<Read>,
    /// The body of the reply that is being made.
    body: Vec<u8>,
    next_sweep: Duration,
    has_handed_over: bool,
    sessions: Option<Box<Sessions>>,
    tunings: Follower<WorkerTuning>,
    next_retune: Duration,
}

impl Pipeline {
    pub fn new(index: u8, node: NodeFacts, config: &DataplaneConfig, mut rng: StdRng) -> Self {
        // Long requests are STOREs, so more slots than their lane has would be of no use.
        let stores = node.fabric.workers[usize::from(index)].stores.capacity();
        Self {
            network: node.network.tag(),
            guard: Guard::new(&node, &mut rng),
            service: Service::new(index, node, config),
            tickets: TicketTable::new(index, config.tickets, rng),
            parts: Reassembler::preallocated(REASSEMBLY_SLOTS.min(stores)),
            reads: VecDeque::with_capacity(READ_DELAY + 1),
            body: Vec::with_capacity(MAX_MESSAGE_BYTES),
            next_sweep: Duration::ZERO,
            has_handed_over: false,
            sessions: None,
            tunings: Follower::default(),
            next_retune: Duration::ZERO,
        }
    }

    /// Turns the session fast path on. `seed` keys its table.
    pub fn serve_sessions(&mut self, exchange: Arc<Exchange>, port: Port, seed: u64) {
        let node = self.service.node.clone();
        self.sessions = Some(Box::new(Sessions::new(self.index(), node, exchange, port, seed)));
    }

    /// Whether another thread has left it something to do.
    pub fn has_input(&self) -> bool {
        self.lanes().has_input() || self.sessions.as_ref().is_some_and(|it| it.has_work())
    }

    pub fn index(&self) -> usize {
        self.service.index.into()
    }

    pub fn fabric(&self) -> &Arc<Fabric> {
        &self.service.node.fabric
    }

    pub fn lanes(&self) -> &WorkerLanes {
        self.service.lanes()
    }

    /// Takes one datagram and adds at most one message to `outbox`, which must not be full.
    /// [`Pipeline::finish_reads`] follows each batch.
    #[inline]
    pub fn receive(
        &mut self,
        now: Now,
        path: Path,
        datagram: &mut [u8],
        outbox: &mut Outbox,
    ) -> Outcome {
        let outcome = self.classify(now, path, datagram, outbox);
        self.lanes().counters.outcome(outcome).add(1);
        outcome
    }

    /// Answers the reads that still wait. Gives `false` if `outbox` must be flushed first.
    pub fn finish_reads(&mut self, now: Now, outbox: &mut Outbox) -> bool {
        let records = &self.service.node.tables.records;
        self.reads
            .iter()
            .rev()
            .take(READ_DELAY / 2)
            .for_each(|read| records.prefetch_items(&read.wanted.key));
        while !self.reads.is_empty() && !outbox.is_full() {
            self.answer_oldest_read(now, outbox);
        }
        self.reads.is_empty()
    }

    /// Takes in what other threads have sent while `outbox` has room, and says how much that was.
    pub fn serve_lanes(&mut self, now: Now, outbox: &mut Outbox) -> usize {
        if !self.has_input() && self.sessions.is_none() {
            return 0;
        }
        let mut served = 0;
        while served < LANE_BATCH && !outbox.is_full() {
            if let Some((path, datagram)) = self.lanes().requests.pop() {
                outbox.push(path, &datagram);
            } else if let Some(message) = self.lanes().replies.pop() {
                self.deliver(now, message, outbox);
            } else if let Some(mut datagram) = self
                .lanes()
                .handed_over
                .pop()
                .or_else(|| self.sessions.as_ref()?.next_handed_over())
            {
                self.receive(now, datagram.path, &mut datagram.bytes, outbox);
                // Either that added nothing to the outbox, or there is no read to finish.
                self.finish_reads(now, outbox);
            } else {
                break;
            }
            served += 1;
        }
        served + self.sessions.as_mut().map_or(0, |sessions| sessions.serve(now, outbox))
    }

    /// Wakes the threads that have been given work.
    pub fn end_batch(&mut self, now: Now) {
        self.service.ring_bells();
        self.sessions.iter_mut().for_each(|sessions| sessions.end_batch());
        if std::mem::take(&mut self.has_handed_over) {
            self.fabric().ring_workers();
        }
        if self.next_sweep <= now.uptime {
            self.next_sweep = self.tickets.sweep(now.uptime);
        }
        if self.next_retune <= now.uptime {
            self.retune(now);
        }
    }

    fn classify(
        &mut self,
        now: Now,
        path: Path,
        datagram: &mut [u8],
        outbox: &mut Outbox,
    ) -> Outcome {
        let header = match Header::parse(datagram) {
            Ok(header) if path.peer.port() != 0 => header,
            // No session frame passes for a request, so requests never pay for this test.
            Err(_)
                if let Some(sessions) = &mut self.sessions
                    && FrameType::of(datagram).is_some() =>
            {
                return sessions.receive(now, path, datagram, &mut self.guard, outbox);
            }
            Ok(_) | Err(HeaderError::Malformed) => return Outcome::Malformed,
            Err(HeaderError::UnknownVersion) => return Outcome::UnknownVersion,
            Err(HeaderError::UnknownType) => return Outcome::UnknownType,
        };
        // A reply is never answered, so two nodes cannot be made to bounce errors for ever.
        if !header.message_type.is_request() {
            return self.forward_reply(path, &header, datagram);
        }
        let envelope = Envelope {
            path,
            network: header.network,
            request_id: header.request_id,
            token: Token::NONE,
        };
        if header.network != self.network {
            let cause = (Outcome::WrongNetwork, Reason::WrongNetwork);
            return self.turn_away(now, &envelope, header.token, datagram, cause, outbox);
        }
        match header.sealing {
            None => self.open_request(now, envelope, &header, datagram, outbox),
            Some(sealing) if owner_of(sealing.ticket) == self.index() => {
                self.sealed_request(now, envelope, &header, sealing, datagram, outbox)
            }
            // The owner alone holds the replay window. The kernel keeps a peer on one worker, so
            // this happens only after its address has changed.
            Some(sealing) => match self.service.node.fabric.workers.get(owner_of(sealing.ticket)) {
                // Or anyone could fill the lane. The owner asks for the same token anyway.
                Some(_)
                    if let (token, false) =
                        self.service.node.tokens.check(now.uptime, path.peer, header.token) =>
                {
                    let cause = (Outcome::Unproven, Reason::TokenRequired);
                    self.turn_away(
                        now,
                        &Envelope { token, ..envelope },
                        Token::NONE,
                        datagram,
                        cause,
                        outbox,
                    )
                }
                Some(owner) => {
                    self.has_handed_over = true;
                    queued(
                        owner.handed_over.push(Datagram::new(path, datagram)),
                        Outcome::HandedOver,
                    )
                }
                None => {
                    let cause = (Outcome::UnknownTicket, Reason::UnknownTicket);
                    self.turn_away(now, &envelope, header.token, datagram, cause, outbox)
                }
            },
        }
    }

    fn forward_reply(&mut self, path: Path, header: &Header, datagram: &[u8]) -> Outcome {
        if !self.service.node.request_ids.was_sent_to(path.peer, header.request_id) {
            return Outcome::Unsolicited;
        }
        queued(
            self.service.send_upkeep(Upkeep::Reply(Datagram::new(path, datagram))),
            Outcome::Reply,
        )
    }

    fn delay_read(&mut self, now: Now, read: Read, outbox: &mut Outbox) {
        let records = &self.service.node.tables.records;
        records.prefetch_slot(&read.wanted.key);
        self.reads.push_back(read);
        if let Some(halfway) = self.reads.iter().nth_back(READ_DELAY / 2) {
            records.prefetch_items(&halfway.wanted.key);
        }
        if self.reads.len() > READ_DELAY {
            self.answer_oldest_read(now, outbox);
        }
    }

    fn answer_oldest_read(&mut self, now: Now, outbox: &mut Outbox) {
        if let Some(Read { envelope, ticket, wanted }) = self.reads.pop_front()
            && let Some(issued) = self.tickets.get(now.uptime, ticket)
        {
            let reply = self.service.write_value(&wanted, &mut self.body);
            outbox.push_sealed(&envelope, reply, &mut issued.ticket, &self.body);
        }
    }

    fn deliver(&mut self, now: Now, message: ToWorker, outbox: &mut Outbox) {
        match message {
            ToWorker::Reply(to, reply) => self.reply_late(now, &to, &reply, outbox),
            ToWorker::Grant(to, granted) => {
                self.lanes()
                    .counters
                    .incident(Incident::TicketEvicted)
                    .add(self.tickets.is_full().into());
                let id = self.tickets.insert(
                    granted.keys,
                    granted.holder,
                    granted.node_key,
                    self.guard.open_account(granted.holder.as_ref()),
                    to.path.peer,
                    now.uptime + granted.lifetime,
                );
                self.reply_late(now, &to, &Reply::Ticket { id, noise: granted.noise }, outbox);
            }
        }
    }

    /// Only requests from a proven address are ever queued, so these need no allowance.
    fn reply_late(
        &mut self,
        now: Now,
        to: &Requester,
        reply: &Reply<Vec<u8>>,
        outbox: &mut Outbox,
    ) {
        let envelope = Envelope {
            path: to.path,
            network: self.network,
            request_id: to.request_id,
            token: Token::NONE,
        };
        match to.ticket.map(|id| self.tickets.get(now.uptime, id)) {
            None => {
                _ = outbox.push_open(&envelope, reply.message_type(), MAX_DATAGRAM_BYTES, |out| {
                    reply.write(out)
                })
            }
            Some(Some(issued)) => {
                self.body.clear();
                reply.write(&mut self.body);
                outbox.push_sealed(&envelope, reply.message_type(), &mut issued.ticket, &self.body);
            }
            Some(None) => self.lanes().counters.incident(Incident::ReplyOrphaned).add(1),
        }
    }
}

fn queued(accepted: bool, outcome: Outcome) -> Outcome {
    if accepted { outcome } else { Outcome::QueueFull }
}
