//! A caller that does only what it is told, one datagram at a time.

use std::net::SocketAddr;
use std::time::Duration;

use iacp_proto::ticket::{Initiator, Ticket};
use iacp_proto::wire::{
    Envelope, Header, MAX_DATAGRAM_BYTES, MessageType, Outbox, Path, Reassembled, Reassembler,
    Reply, Request, Token,
};
use iacp_proto::{Identity, Network};

use crate::samples::identity;

pub type Question<'a> = Request<&'a [u8]>;
pub type Answer = Reply<Vec<u8>>;

pub struct Peer {
    pub address: SocketAddr,
    pub network: Network,
    /// The last one that a reply brought.
    pub token: Token,
    pub ticket: Option<Ticket>,
    /// That of the last request made.
    pub request_id: u64,
}

impl Peer {
    pub fn at(address: SocketAddr) -> Self {
        let network = Network::default();
        Self { address, network, token: Token::NONE, ticket: None, request_id: 0 }
    }

    /// An open request with no padding.
    pub fn open(&mut self, question: &Question<'_>) -> Vec<u8> {
        let Envelope { network, request_id, token, .. } = self.next_envelope();
        let (message_type, mut datagram) = (question.message_type(), Vec::new());
        Header { message_type, network, request_id, token, sealing: None }.write(&mut datagram);
        question.write(&mut datagram);
        datagram
    }

    /// An open request that is long enough for any open reply.
    pub fn padded(&mut self, question: &Question<'_>) -> Vec<u8> {
        let mut datagram = self.open(question);
        datagram.resize(MAX_DATAGRAM_BYTES, 0);
        datagram
    }

    /// A ticketed request that fits one datagram.
    pub fn sealed(&mut self, question: &Question<'_>) -> Vec<u8> {
        let mut body = Vec::new();
        question.write(&mut body);
        let [datagram] =
            self.sealed_parts(question.message_type(), &body).try_into().expect("it fits");
        datagram
    }

    /// A ticketed message with any body.
    pub fn sealed_parts(&mut self, message_type: MessageType, body: &[u8]) -> Vec<Vec<u8>> {
        let (envelope, mut outbox) = (self.next_envelope(), Outbox::default());
        let ticket = self.ticket.as_mut().expect("the peer has a ticket");
        outbox.push_sealed(&envelope, message_type, ticket, body);
        outbox.transmits().flat_map(|run| run.datagrams()).map(<[u8]>::to_vec).collect()
    }

    /// Sealed if the peer has a ticket, and otherwise padded.
    pub fn request(&mut self, question: &Question<'_>) -> Vec<u8> {
        if self.ticket.is_some() { self.sealed(question) } else { self.padded(question) }
    }

    /// The one reply that `datagrams` make up. Keeps its token.
    pub fn read(&mut self, datagrams: &[impl AsRef<[u8]>]) -> Answer {
        let (mut parts, mut answers) = (Reassembler::new(1), Vec::new());
        for datagram in datagrams {
            let mut datagram = datagram.as_ref().to_vec();
            let header = Header::parse(&datagram).expect("the header is valid");
            if header.token != Token::NONE {
                self.token = header.token;
            }
            let body = match header.sealing {
                Some(sealing) => (self.ticket.as_ref())
                    .and_then(|ticket| ticket.open(sealing.counter, &mut datagram))
                    .expect("the reply is sealed for this peer"),
                None => &datagram[Header::OPEN_BYTES..],
            };
            if let Reassembled::Whole(body) = parts.add(Duration::ZERO, &header, body) {
                answers.push(Reply::parse(header.message_type, body).expect("the body is valid"));
            }
        }
        let [answer] = answers.try_into().expect("there is exactly one reply");
        answer
    }

    /// Starts a handshake with a rig's node, and gives the body of its request.
    pub fn start_handshake(&self, holder: Option<&Identity>) -> (Initiator, Vec<u8>) {
        Initiator::start(&self.network, holder, &identity(0).eid()).expect("the node's key is good")
    }

    /// Gets a token and then a ticket. `exchange` sends a datagram and gives the one that answers.
    pub fn connect(
        &mut self,
        holder: Option<&Identity>,
        mut exchange: impl FnMut(&[u8]) -> Vec<u8>,
    ) {
        let pong = exchange(&self.padded(&Request::Ping));
        self.read(&[pong]);
        let (mut initiator, message) = self.start_handshake(holder);
        let granted = exchange(&self.open(&Request::Handshake(&message)));
        let Reply::Ticket { id, noise } = self.read(&[granted]) else {
            panic!("the node refused the handshake");
        };
        let (keys, _) = initiator.finish(&noise).expect("the node proves its key");
        self.ticket = Some(Ticket::new(id, keys));
    }

    fn next_envelope(&mut self) -> Envelope {
        self.request_id += 1;
        let Self { request_id, token, .. } = *self;
        Envelope { path: Path::to(self.address), network: self.network.tag(), request_id, token }
    }
}
