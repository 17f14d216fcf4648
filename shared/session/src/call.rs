//! The calling side of one session, without I/O.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Duration;

use iacp_proto::call::Machine;
use iacp_proto::record::{Form, Record};
use iacp_proto::wire::{Outbox, Path, Reassembler, Token};
use iacp_proto::{Eid, Identity, Network, Now};

use crate::{Channel, Data, FORWARDED, FrameType, Header, Initiator, Rejection};

/// INITs, probes or teardowns that go unanswered before the node counts as silent.
const TRIES: u32 = 8;
/// Beyond this many unread messages, new ones are dropped.
const MAX_UNREAD: usize = 1024;
const REASSEMBLY_SLOTS: usize = 8;
const SHORTEST_KEEPALIVE: Duration = Duration::from_millis(100);

/// Whom to call, and where.
#[derive(Clone, Copy, Debug)]
pub struct Dial {
    pub agent: Eid,
    /// The key that is to answer in place of a revoked `agent`.
    pub successor: Option<Eid>,
    pub address: SocketAddr,
    /// Of the record that gave the address. Only a newer one can move the session.
    pub generation: u64,
    /// How long the node may be silent.
    pub patience: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    pub envelope: Vec<u8>,
    pub payload: Vec<u8>,
    /// It comes from the successor of the agent that was called.
    pub is_forwarded: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// By either side, in good order.
    Closed,
    /// A party's key is no longer good. The directory has the evidence.
    Forced,
    Rejected(Rejection),
    /// The node is gone, has forgotten the session, or has shut the caller out.
    Silent,
}

enum State {
    Opening(Initiator),
    Open(Channel),
    Closing(Channel),
    Ended(End),
}

pub struct Call {
    network: Network,
    dial: Dial,
    cookie: u64,
    state: State,
    token: Token,
    keepalive: Duration,
    /// When the next INIT, probe or teardown is due.
    due: Duration,
    tries: u32,
    /// The last refusal that was worth waiting out.
    put_off: Option<Rejection>,
    /// RETRY is not authenticated, so only one between two timers may hurry the next frame.
    was_hurried: bool,
    parts: Reassembler,
    unread: VecDeque<Message>,
    pending: Outbox,
}

impl Call {
    pub fn new(network: &Network, caller: &Identity, dial: Dial, rng: &mut impl rand::Rng) -> Self {
        let cookie = rng.next_u64();
        Self {
            network: network.clone(),
            dial,
            cookie,
            state: State::Opening(Initiator::new(
                network,
                caller,
                dial.agent,
                dial.successor,
                cookie,
            )),
            token: Token::NONE,
            keepalive: Duration::ZERO,
            due: Duration::ZERO,
            tries: 0,
            put_off: None,
            was_hurried: false,
            parts: Data::reassembler(REASSEMBLY_SLOTS),
            unread: VecDeque::new(),
            pending: Outbox::default(),
        }
    }

    /// Where frames go now.
    pub fn address(&self) -> SocketAddr {
        self.dial.address
    }

    /// The agent that answers.
    pub fn peer(&self) -> Eid {
        self.dial.successor.unwrap_or(self.dial.agent)
    }

    /// The session's number at its gateway, while it is open.
    pub fn id(&self) -> Option<u64> {
        if let State::Open(channel) = &self.state { Some(channel.id.host) } else { None }
    }

    pub fn end(&self) -> Option<End> {
        if let State::Ended(end) = self.state { Some(end) } else { None }
    }

    pub fn has_unread(&self) -> bool {
        !self.unread.is_empty()
    }

    pub fn read(&mut self) -> Option<Message> {
        self.unread.pop_front()
    }

    /// Takes over what an earlier session with the same agent had left to read.
    pub fn inherit_unread(&mut self, earlier: &mut Self) {
        earlier.unread.append(&mut self.unread);
        earlier.unread.truncate(MAX_UNREAD);
        self.unread = std::mem::take(&mut earlier.unread);
    }

    /// It leaves with the next [`Machine::advance`]. Unless the session is open, it is lost.
    pub fn send(&mut self, now: Now, data: Data<'_>) {
        if let State::Open(channel) = &mut self.state {
            channel.send_data(Path::to(self.dial.address), data, &mut self.pending);
            self.due = self.due.min(now.uptime + self.dial.patience / TRIES);
        }
    }

    pub fn close(&mut self) {
        self.state = match std::mem::replace(&mut self.state, State::Ended(End::Closed)) {
            State::Open(channel) => State::Closing(channel),
            _ => return,
        };
        (self.due, self.tries) = (Duration::ZERO, 0);
    }

    /// Ends an open session at once, because the peer's key is no longer good.
    pub fn force_teardown(&mut self) {
        if let State::Open(channel) = &mut self.state {
            let path = Path::to(self.dial.address);
            channel.send(path, FrameType::ForcedTeardown, &[], &mut self.pending);
            self.state = State::Ended(End::Forced);
        }
    }

    fn on_sealed(&mut self, now: Now, header: &Header, datagram: &mut [u8]) {
        let is_open = self.id().is_some();
        let (State::Open(channel) | State::Closing(channel)) = &mut self.state else { return };
        let Some(body) = channel.open(header, datagram) else { return };
        match header.frame_type {
            FrameType::Teardown => {
                channel.send(
                    Path::to(self.dial.address),
                    FrameType::TeardownAck,
                    &[],
                    &mut self.pending,
                );
                self.state = State::Ended(End::Closed);
            }
            FrameType::TeardownAck => self.state = State::Ended(End::Closed),
            FrameType::ForcedTeardown => self.state = State::Ended(End::Forced),
            FrameType::Data => {
                if let Ok(Some(data)) = Data::join(&mut self.parts, now.uptime, header, body)
                    && self.unread.len() < MAX_UNREAD
                {
                    self.unread.push_back(Message {
                        envelope: data.envelope().to_vec(),
                        payload: data.payload().to_vec(),
                        is_forwarded: header.flags & FORWARDED != 0,
                    });
                }
            }
            // Only the answer to a probe shows that the node still hears this side.
            _ if is_open => {
                (self.due, self.tries, self.was_hurried) = (now.uptime + self.keepalive, 0, false)
            }
            _ => {}
        }
    }

    fn on_vector(&mut self, now: Now, ticket: &[u8]) {
        if let Ok(ticket) = Record::parse(ticket)
            && ticket.form() == Form::Migration
            && ticket.eid() == self.peer()
            && ticket.generation() > self.dial.generation
            && ticket.expires_ms() > now.unix_ms
            && let Some(address) = ticket.content().locator
            && ticket.is_authentic(&self.network)
        {
            (self.dial.address, self.dial.generation) = (address, ticket.generation());
            (self.due, self.tries, self.was_hurried) = (Duration::ZERO, 0, false);
        }
    }
}

impl Machine for Call {
    fn receive(&mut self, now: Now, from: SocketAddr, datagram: &mut [u8]) {
        let is_ours = |header: &Header| {
            header.id.caller == self.cookie && header.network == self.network.tag()
        };
        let Some(header) = Header::parse(datagram).ok().filter(is_ours) else { return };
        let (body, is_from_node) = (&datagram[Header::BYTES..], from == self.dial.address);
        match (header.frame_type, &mut self.state) {
            (sealed, _) if sealed.is_sealed() => self.on_sealed(now, &header, datagram),
            (FrameType::MigrationVector, _) => self.on_vector(now, body),
            (FrameType::Retry, _) if is_from_node && let Some(token) = body.first_chunk() => {
                self.token = Token(*token);
                if !std::mem::replace(&mut self.was_hurried, true) {
                    self.due = Duration::ZERO;
                }
            }
            (FrameType::Neg, State::Opening(initiator)) => {
                if let Some((channel, terms)) = initiator.finish(now.unix_ms, datagram) {
                    self.keepalive = (terms.idle / 4).max(SHORTEST_KEEPALIVE);
                    (self.state, self.due, self.tries) = (State::Open(channel), Duration::ZERO, 0);
                }
            }
            (FrameType::Reject, State::Opening(_)) if is_from_node => {
                match Rejection::parse(body) {
                    Ok(rejection) if rejection.reason.is_passing() => {
                        self.put_off = Some(rejection)
                    }
                    Ok(rejection) => self.state = State::Ended(End::Rejected(rejection)),
                    Err(_) => {}
                }
            }
            _ => {}
        }
    }

    fn advance(&mut self, now: Now, outbox: &mut Outbox) {
        for run in self.pending.transmits() {
            run.datagrams().for_each(|datagram| outbox.push(run.path, datagram));
        }
        self.pending.clear();
        if now.uptime < self.due {
            return;
        }
        let (path, has_given_up) = (Path::to(self.dial.address), self.tries >= TRIES);
        match &mut self.state {
            State::Ended(_) => return,
            State::Opening(_) if has_given_up => {
                self.state = State::Ended(self.put_off.map_or(End::Silent, End::Rejected))
            }
            State::Open(_) if has_given_up => self.state = State::Ended(End::Silent),
            State::Closing(_) if has_given_up => self.state = State::Ended(End::Closed),
            State::Opening(initiator) => outbox.push(path, &initiator.frame(self.token)),
            State::Open(channel) => _ = channel.send(path, FrameType::Ack, &self.token.0, outbox),
            State::Closing(channel) => _ = channel.send(path, FrameType::Teardown, &[], outbox),
        }
        self.was_hurried &= self.due.is_zero();
        (self.due, self.tries) = (now.uptime + self.dial.patience / TRIES, self.tries + 1);
    }

    fn deadline(&self) -> Option<Duration> {
        self.end().is_none().then_some(self.due)
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand::rngs::StdRng;

    use super::*;
    use crate::{Grant, Responder, Terms};

    #[test]
    fn the_most_unread_messages_are_kept_and_later_ones_dropped() {
        let (network, now) = (Network::default(), Now { uptime: Duration::ZERO, unix_ms: 1 });
        let [caller, node, agent] = [1, 2, 3].map(|n| Identity::from_seed([n; 32]));
        let (address, patience) =
            (SocketAddr::from(([192, 0, 2, 1], 4700)), Duration::from_secs(1));
        let dial = Dial { agent: agent.eid(), successor: None, address, generation: 1, patience };
        let mut call = Call::new(&network, &caller, dial, &mut StdRng::seed_from_u64(1));
        let State::Opening(initiator) = &call.state else { panic!("a new call is opening") };
        let grant = Grant::sign(&network, &agent, node.eid(), 1000);
        let terms = Terms { cookie: 8, idle: patience, grant };
        let (mut channel, mut neg) =
            Responder::new(&network, &node).respond(initiator.init(), &terms).unwrap();
        call.receive(now, address, &mut neg);

        for number in 1..=1025u16 {
            let (mut outbox, payload) = (Outbox::default(), number.to_be_bytes());
            channel.send_data(Path::to(address), Data::new(&[], &payload).unwrap(), &mut outbox);
            let mut frame = outbox.transmits().next().unwrap().bytes.to_vec();
            call.receive(now, address, &mut frame);
        }
        let payloads = std::iter::from_fn(|| call.read()).map(|message| message.payload);
        assert!(payloads.eq((1..=1024).map(u16::to_be_bytes)));
    }
}
