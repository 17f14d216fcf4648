//! Turns requests into datagrams, and datagrams into exactly one answer for each request.

mod gate;
mod replies;

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Duration;

use rand::{Rng, RngExt};

use self::gate::{Gate, Inquiry};
use super::link::Link;
use super::{Answer, Failure, Machine, OwnedRequest, Peer, RequestIds};
use crate::ticket::Initiator;
use crate::wire::{Envelope, Outbox, Path, Reason, Reassembler, Reply, Request, TicketId, Token};
use crate::{Identity, Network, Now, SeededMap, seeded_map};

const MAX_CALLS: usize = 1 << 18;
const REASSEMBLY_SLOTS: usize = 64;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(2);
/// Timers are checked by one scan of all calls, and no more often than this.
const SCAN_INTERVAL: Duration = Duration::from_millis(10);
/// By then a link's token and ticket are of no more use.
const LINK_IDLE: Duration = Duration::from_secs(600);

#[derive(Debug)]
enum Purpose<T> {
    Ask(T, OwnedRequest),
    /// Done as soon as there is a ticket.
    Connect(T),
    /// The caller's own request for a ticket.
    Handshake(OwnedRequest),
    /// Its own question about a peer's wallet.
    Inquiry(Inquiry, OwnedRequest),
}

/// What a request last left with, which tells a stale refusal from a current one.
#[derive(Clone, Copy, Debug)]
struct Sending {
    at: Duration,
    token: Token,
    ticket: Option<TicketId>,
}

#[derive(Debug)]
struct Call<T> {
    purpose: Purpose<T>,
    peer: Peer,
    started: Duration,
    deadline: Duration,
    /// `None` while the call is in its link's `unsent` list.
    resend_at: Option<Duration>,
    sends: u32,
    last: Option<Sending>,
    /// What to report if the deadline comes first.
    failure: Failure,
}

/// Each call carries a tag `T`, which comes back with its answer from [`Caller::poll`].
pub struct Caller<T> {
    network: Network,
    identity: Option<Identity>,
    gate: Option<Gate>,
    ids: RequestIds,
    next_sequence: u32,
    links: SeededMap<Peer, Link>,
    calls: SeededMap<u32, Call<T>>,
    /// Peers that may have something to send. Sending peer by peer makes long segmented runs.
    stirred: Vec<Peer>,
    answers: VecDeque<(T, Answer)>,
    parts: Reassembler,
    scratch: Vec<u8>,
    next_scan: Option<Duration>,
    next_sweep: Duration,
}

impl<T> Caller<T> {
    /// With an `identity`, nodes learn who calls; without one, the caller is anonymous.
    pub fn new(network: Network, identity: Option<Identity>, rng: &mut impl Rng) -> Self {
        Self {
            network,
            identity,
            gate: None,
            ids: RequestIds::new(rng.random()),
            next_sequence: rng.random(),
            links: seeded_map(rng),
            calls: seeded_map(rng),
            stirred: Vec::new(),
            answers: VecDeque::new(),
            parts: Reassembler::new(REASSEMBLY_SLOTS),
            scratch: Vec::new(),
            next_scan: None,
            next_sweep: Duration::ZERO,
        }
    }

    /// Abandons every call, and keeps the tokens and tickets for calls with another tag type.
    pub fn retag<U>(mut self) -> Caller<U> {
        for link in self.links.values_mut() {
            (link.unsent, link.open_calls, link.handshake) = (Vec::new(), 0, None);
        }
        self.gate.iter_mut().for_each(Gate::abandon_inquiries);
        Caller {
            calls: SeededMap::with_hasher(self.calls.hasher().clone()),
            answers: VecDeque::new(),
            stirred: Vec::new(),
            next_scan: None,
            network: self.network,
            identity: self.identity,
            gate: self.gate,
            ids: self.ids,
            next_sequence: self.next_sequence,
            links: self.links,
            parts: self.parts,
            scratch: self.scratch,
            next_sweep: self.next_sweep,
        }
    }

    pub fn network(&self) -> &Network {
        &self.network
    }

    pub fn identity(&self) -> Option<&Identity> {
        self.identity.as_ref()
    }

    /// For the layers above, whose choices need to be unforeseeable but not secret.
    pub(super) fn seed(&self) -> u64 {
        self.ids.base(([0, 0, 0, 0], 0).into())
    }

    pub fn request_ids(&self) -> &RequestIds {
        &self.ids
    }

    /// Sends `request` until it is answered or `timeout` has passed, and waits when told to.
    pub fn call(&mut self, now: Now, peer: Peer, request: OwnedRequest, timeout: Duration, tag: T) {
        self.begin(now.uptime, peer, Purpose::Ask(tag, request), timeout);
    }

    /// Answers [`Reply::Accepted`] once `peer` has proved its key and granted a ticket.
    pub fn connect(&mut self, now: Now, peer: Peer, timeout: Duration, tag: T) {
        self.begin(now.uptime, peer, Purpose::Connect(tag), timeout);
    }

    pub fn poll(&mut self) -> Option<(T, Answer)> {
        self.answers.pop_front()
    }

    fn begin(&mut self, now: Duration, peer: Peer, purpose: Purpose<T>, timeout: Duration) {
        let purpose = match purpose {
            Purpose::Ask(tag, _) | Purpose::Connect(tag) if self.calls.len() >= MAX_CALLS => {
                return self.answers.push_back((tag, Err(Failure::Overloaded)));
            }
            purpose => purpose,
        };
        if !self.links.contains_key(&peer) {
            let token = self.links.get(&Peer::open(peer.address)).map_or(Token::NONE, |l| l.token);
            self.links.insert(peer, Link::new(self.ids.base(peer.address), token));
        }
        let link = link_of(&mut self.links, &peer);
        link.open_calls += 1;
        link.last_used = now;
        let (sequence, deadline) = (self.next_sequence, now + timeout);
        self.next_sequence = sequence.wrapping_add(1);
        let failure = Failure::Silent;
        let call = Call {
            purpose,
            peer,
            started: now,
            deadline,
            resend_at: None,
            sends: 0,
            last: None,
            failure,
        };
        self.calls.insert(sequence, call);
        self.enqueue(peer, sequence);
        self.scan_by(deadline);
    }

    fn enqueue(&mut self, peer: Peer, sequence: u32) {
        let link = link_of(&mut self.links, &peer);
        if link.unsent.is_empty() || link.handshake.is_some() && self.stirred.last() != Some(&peer)
        {
            self.stirred.push(peer);
        }
        link.unsent.push(sequence);
    }

    fn resend(&mut self, sequence: u32) {
        if let Some(call) = self.calls.get_mut(&sequence)
            && call.resend_at.take().is_some()
        {
            let peer = call.peer;
            self.enqueue(peer, sequence);
        }
    }

    fn scan_by(&mut self, at: Duration) {
        self.next_scan = Some(self.next_scan.map_or(at, |scan| scan.min(at)));
    }

    fn finish(&mut self, sequence: u32, answer: Answer) {
        let Some(call) = self.calls.remove(&sequence) else { return };
        let link = link_of(&mut self.links, &call.peer);
        link.open_calls -= 1;
        match call.purpose {
            Purpose::Ask(tag, _) | Purpose::Connect(tag) => {
                // A peer that has said nothing for a whole call must prove its key again.
                let was_silent = answer.is_err() && link.last_heard < Some(call.started);
                // Only a handshake shows a super-node our credential, and has it ask the chain anew.
                let is_disowned = self.gate.is_some()
                    && answer == Err(Failure::Refused(Reason::NotMember.into()));
                if was_silent || is_disowned {
                    link.drop_ticket();
                }
                self.answers.push_back((tag, answer));
            }
            Purpose::Handshake(_) => {
                link.handshake = None;
                link.is_key_in_doubt =
                    answer == Err(Failure::Refused(Reason::HandshakeFailed.into()));
                self.stirred.push(call.peer);
                if let Err(failure @ Failure::Refused(_)) = answer {
                    self.fail_unsent(call.peer, failure);
                }
            }
            Purpose::Inquiry(inquiry, _) => self.end_inquiry(inquiry, call.peer, answer),
        }
    }

    fn fail_unsent(&mut self, peer: Peer, failure: Failure) {
        for sequence in std::mem::take(&mut link_of(&mut self.links, &peer).unsent) {
            self.finish(sequence, Err(failure));
        }
    }

    fn scan(&mut self, now: Duration) {
        let due_at = |call: &Call<T>| call.resend_at.unwrap_or(call.deadline).min(call.deadline);
        let due = self.calls.iter().filter(|(_, call)| due_at(call) <= now);
        let mut due: Vec<_> = due.map(|(&sequence, c)| (sequence, c.deadline, c.failure)).collect();
        due.sort_unstable_by_key(|&(sequence, ..)| sequence);
        for (sequence, deadline, failure) in due {
            if deadline <= now {
                self.finish(sequence, Err(failure));
            } else {
                self.resend(sequence);
            }
        }
        self.next_scan =
            self.calls.values().map(due_at).min().map(|at| at.max(now + SCAN_INTERVAL));
    }

    fn start_handshake(&mut self, now: Duration, peer: Peer) {
        let Some(eid) = self.key_of(now, peer) else { return };
        let link = link_of(&mut self.links, &peer);
        if !link.wants_handshake(now) {
            return;
        }
        link.unsent.retain(|sequence| self.calls.contains_key(sequence));
        if link.unsent.is_empty() {
            return;
        }
        let credential = self.gate.as_ref().and_then(|gate| gate.book.own());
        let started = match self.identity.as_ref().zip(credential) {
            Some((own, credential)) => Initiator::start_with(&self.network, own, credential, &eid),
            None => Initiator::start(&self.network, self.identity.as_ref(), &eid),
        };
        match started {
            Ok((initiator, message)) => {
                link.handshake = Some(initiator);
                let purpose = Purpose::Handshake(Request::Handshake(message.into()));
                self.begin(now, peer, purpose, HANDSHAKE_TIMEOUT);
            }
            Err(_) => self.fail_unsent(peer, Failure::Refused(Reason::HandshakeFailed.into())),
        }
    }

    fn send_unsent(&mut self, now: Duration, peer: Peer, outbox: &mut Outbox) {
        let link = link_of(&mut self.links, &peer);
        let (ticket, token) = (link.ticket_id(now), link.token);
        let (mut connected, mut first_resend) = (Vec::new(), Duration::MAX);
        let mut unsent = std::mem::take(&mut link.unsent);
        unsent.retain(|&sequence| {
            let Some(call) = self.calls.get_mut(&sequence) else { return false };
            let (path, network) = (Path::to(peer.address), self.network.tag());
            let request_id = link.id_base | u64::from(sequence);
            let envelope = Envelope { path, network, request_id, token };
            match &call.purpose {
                Purpose::Handshake(request) => link.send_open(&envelope, request, outbox),
                Purpose::Ask(_, request) | Purpose::Inquiry(_, request) if peer.eid.is_none() => {
                    link.send_open(&envelope, request, outbox);
                }
                _ if ticket.is_none() => return true,
                Purpose::Ask(_, request) | Purpose::Inquiry(_, request) => {
                    link.send_sealed(&envelope, request, &mut self.scratch, outbox);
                }
                Purpose::Connect(_) => connected.push(sequence),
            }
            call.sends += 1;
            call.last = Some(Sending { at: now, token, ticket });
            first_resend =
                first_resend.min(*call.resend_at.insert(now + link.resend_after(call.sends)));
            false
        });
        link.unsent = unsent;
        if first_resend < Duration::MAX {
            self.scan_by(first_resend);
        }
        connected.into_iter().for_each(|sequence| self.finish(sequence, Ok(Reply::Accepted)));
    }
}

impl<T> Machine for Caller<T> {
    fn receive(&mut self, now: Now, from: SocketAddr, datagram: &mut [u8]) {
        self.on_datagram(now.uptime, from, datagram);
    }

    fn advance(&mut self, now: Now, outbox: &mut Outbox) {
        let now = now.uptime;
        if self.next_scan.is_some_and(|at| at <= now) {
            self.scan(now);
        }
        while let Some(peer) = self.stirred.pop() {
            self.start_handshake(now, peer);
            self.send_unsent(now, peer, outbox);
        }
        if self.next_sweep <= now {
            self.next_sweep = now + LINK_IDLE / 4;
            self.links.retain(|_, link| link.open_calls > 0 || now < link.last_used + LINK_IDLE);
            // A join needs many times the room that upkeep does.
            self.links.shrink_to(self.links.len() * 2);
            self.calls.shrink_to(self.calls.len() * 2);
        }
    }

    fn deadline(&self) -> Option<Duration> {
        if !self.stirred.is_empty() || !self.answers.is_empty() {
            return Some(Duration::ZERO);
        }
        self.next_scan.filter(|_| !self.calls.is_empty())
    }
}

fn link_of<'a>(links: &'a mut SeededMap<Peer, Link>, peer: &Peer) -> &'a mut Link {
    links.get_mut(peer).expect("a link outlives its calls")
}
