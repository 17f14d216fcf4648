//! Tokens, tickets and headers for many sources, around any one [`Question`].

use std::time::Duration;

use iacp_load::{Check, Request, Workload};
use iacp_proto::ticket::{Initiator, Ticket};
use iacp_proto::wire::{
    self, Envelope, Header, MAX_DATAGRAM_BYTES, MessageType, Outbox, Path, Reason, Reply, Token,
};
use iacp_proto::{Eid, Identity, Network};

/// A token lasts at least this long.
const TOKEN_LIFETIME: Duration = Duration::from_secs(300);
/// The high half of a set-up request's id. Timed requests have zero there.
const SETUP_ID: u64 = 1 << 32;

/// The node under load.
#[derive(Clone, Debug)]
pub struct Target {
    pub network: Network,
    pub node: Eid,
    /// Who the sources say they are, where that matters.
    pub caller: Option<Identity>,
}

/// What to ask, and how to tell a right answer.
pub trait Question: Sized + 'static {
    const IS_TICKETED: bool;
    const ANSWER: MessageType;
    /// Sources beyond this many share the tickets of the first, each with a token of its own.
    const MOST_TICKETS: usize = usize::MAX;

    fn ask(&mut self, request: Request) -> Option<wire::Request<&[u8]>>;

    /// The shortest body that a right answer has, if that is enough to pass one unread.
    fn least_body_bytes(&self) -> Option<usize>;

    fn is_right(&mut self, target: &Target, request: Request, reply: Reply<&[u8]>) -> bool;

    fn stock_up(&mut self, _duration: Duration) {}

    fn aimed_at(self, target: Target) -> Box<dyn Workload> {
        let (outbox, body) = Default::default();
        Box::new(Asking {
            question: self,
            target,
            sources: Vec::new(),
            lifetime: TOKEN_LIFETIME,
            outbox,
            body,
        })
    }
}

#[derive(Default)]
struct Source {
    token: Token,
    handshake: Option<(Initiator, Vec<u8>)>,
    ticket: Option<Ticket>,
}

struct Asking<Q> {
    question: Q,
    target: Target,
    sources: Vec<Source>,
    lifetime: Duration,
    outbox: Outbox,
    body: Vec<u8>,
}

impl Source {
    fn read<'a>(&self, header: &Header, datagram: &'a mut [u8]) -> Option<Reply<&'a [u8]>> {
        let body = match (header.sealing, &self.ticket) {
            (Some(sealing), Some(ticket)) => ticket.open(sealing.counter, datagram)?,
            _ => &datagram[Header::OPEN_BYTES..],
        };
        Reply::parse(header.message_type, body).ok()
    }
}

impl<Q: Question> Asking<Q> {
    /// Frames `self.body`, under the source's ticket if it has one.
    fn frame(
        &mut self,
        source: usize,
        request_id: u64,
        message_type: MessageType,
        buffer: &mut [u8],
    ) -> Option<usize> {
        let token = self.sources[source].token;
        let ticket = self.sources[source % Q::MOST_TICKETS].ticket.as_mut();
        // The transport addresses the datagram.
        let path = Path::to(([0, 0, 0, 0], 0).into());
        let envelope = Envelope { path, network: self.target.network.tag(), request_id, token };
        self.outbox.clear();
        match ticket.filter(|_| request_id != SETUP_ID) {
            Some(ticket) => self.outbox.push_sealed(&envelope, message_type, ticket, &self.body),
            None => {
                _ = self.outbox.push_open(&envelope, message_type, MAX_DATAGRAM_BYTES, |out| {
                    out.extend(&self.body)
                })
            }
        }
        let datagram = self.outbox.transmits().next()?.bytes;
        buffer[..datagram.len()].copy_from_slice(datagram);
        Some(datagram.len())
    }
}

impl<Q: Question> Workload for Asking<Q> {
    fn request(&mut self, request: Request, buffer: &mut [u8]) -> Option<usize> {
        let message = self.question.ask(request)?;
        self.body.clear();
        message.write(&mut self.body);
        let message_type = message.message_type();
        self.frame(request.source, request.id.into(), message_type, buffer)
    }

    fn reply(&mut self, source: usize, datagram: &mut [u8], check: Check) -> iacp_load::Reply {
        let Ok(header) = Header::parse(datagram) else { return iacp_load::Reply::Unreadable };
        let Ok(id) = u32::try_from(header.request_id) else { return iacp_load::Reply::Other };
        if header.message_type != Q::ANSWER || header.sealing.is_some() != Q::IS_TICKETED {
            return match self.sources[source % Q::MOST_TICKETS].read(&header, datagram) {
                Some(Reply::Error(refusal)) if refusal.reason == Reason::Busy => {
                    iacp_load::Reply::Busy(id)
                }
                _ => iacp_load::Reply::Wrong(id),
            };
        }
        if let (Check::Cheap, Some(least)) = (check, self.question.least_body_bytes()) {
            let framing = if Q::IS_TICKETED {
                Header::SEALED_BYTES + wire::TAG_BYTES
            } else {
                Header::OPEN_BYTES
            };
            return iacp_load::Reply::judged(id, datagram.len() >= framing + least);
        }
        let reply = self.sources[source % Q::MOST_TICKETS].read(&header, datagram);
        let is_right = |reply| self.question.is_right(&self.target, Request { source, id }, reply);
        iacp_load::Reply::judged(
            id,
            header.network == self.target.network.tag() && reply.is_some_and(is_right),
        )
    }

    fn stock_up(&mut self, duration: Duration) {
        self.question.stock_up(duration);
    }

    fn begin_setup(&mut self, sources: usize) {
        self.sources = (0..sources).map(|_| Source::default()).collect();
    }

    fn setup_request(&mut self, source: usize, buffer: &mut [u8]) -> Option<usize> {
        let Source { token, handshake, ticket } = &mut self.sources[source];
        self.body.clear();
        if *token == Token::NONE {
            // Padded, so that the node may answer.
            self.body.resize(96, 0);
            return self.frame(source, SETUP_ID, MessageType::Ping, buffer);
        }
        if !Q::IS_TICKETED || ticket.is_some() || source >= Q::MOST_TICKETS {
            return None;
        }
        if handshake.is_none() {
            let Target { network, node, caller } = &self.target;
            *handshake = Initiator::start(network, caller.as_ref(), node).ok();
        }
        wire::Request::Handshake(&handshake.as_ref()?.1).write(&mut self.body);
        self.frame(source, SETUP_ID, MessageType::Handshake, buffer)
    }

    fn setup_reply(&mut self, source: usize, datagram: &mut [u8]) -> bool {
        let Some(header) =
            Header::parse(datagram).ok().filter(|header| header.request_id == SETUP_ID)
        else {
            return false;
        };
        let source = &mut self.sources[source];
        match (
            Reply::<&[u8]>::parse(header.message_type, &datagram[Header::OPEN_BYTES..]),
            &mut source.handshake,
        ) {
            (Ok(Reply::Pong(_)), None) => source.token = header.token,
            (Ok(Reply::Ticket { id, noise }), Some((initiator, _))) => {
                let Ok((keys, lifetime)) = initiator.finish(noise) else { return false };
                (source.ticket, source.handshake) = (Some(Ticket::new(id, keys)), None);
                self.lifetime = self.lifetime.min(lifetime);
            }
            _ => return false,
        }
        true
    }

    fn setup_lifetime(&self) -> Option<Duration> {
        Some(self.lifetime)
    }
}
