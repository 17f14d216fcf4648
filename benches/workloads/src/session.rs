//! Messages through a node's session fast path to a gateway that echoes them, and back.

use std::io;

use iacp_load::{Check, Reply, Request, Workload};
use iacp_proto::wire::{Outbox, Path, Token};
use iacp_proto::{Eid, Identity, Key, Network, Now};
use iacp_session::gateway::{Command, Event, Link};
use iacp_session::{Channel, Data, FrameType, Grant, Header, Initiator};

const ENVELOPE: &[u8] = &[0xe5; 32];
const PAYLOAD_BYTES: usize = 32;

/// Hosts `agent` at the node behind `link`. Gives the loop that echoes its messages.
pub fn echo_gateway(mut link: Link, agent: &Identity) -> io::Result<impl FnOnce() + Send + use<>> {
    link.register(agent, "", Grant::MAX_LIFETIME / 2);
    if let Event::Refused { reason, .. } = link.receive()?.0 {
        return Err(io::Error::other(reason));
    }
    Ok(move || {
        while let Ok((event, commands)) = link.receive() {
            match event {
                Event::Message { session, data, .. } => {
                    commands.push(&Command::Send { session, data })
                }
                Event::Pause { agent } => commands.push(&Command::Paused { agent }),
                _ => {}
            }
        }
    })
}

/// Each session has a caller of its own and a real handshake. Messages go to random ones.
pub struct Sessions {
    network: Network,
    agent: Eid,
    /// The first session's cookie. The others count up.
    first_cookie: u64,
    tokens: Vec<Token>,
    sessions: Vec<State>,
    outbox: Outbox,
}

#[derive(Default)]
enum State {
    #[default]
    Unborn,
    Opening(Box<Initiator>),
    Confirming(Channel),
    Open(Channel),
}

impl Sessions {
    /// There must be a session for each source, at least.
    pub fn new(network: Network, agent: Eid, count: usize) -> Self {
        let sessions = (0..count).map(|_| State::Unborn).collect();
        Self {
            network,
            agent,
            first_cookie: rand::random::<u64>() >> 1,
            tokens: Vec::new(),
            sessions,
            outbox: Outbox::default(),
        }
    }

    pub fn is_message(frame: &[u8]) -> bool {
        Header::parse(frame).is_ok_and(|header| header.frame_type == FrameType::Data)
    }

    /// Session `n` belongs to source `n % sources`.
    fn pick(&self, request: Request) -> usize {
        let sources = self.tokens.len();
        let own = (self.sessions.len() - request.source).div_ceil(sources);
        request.source + sources * (request.scatter() % own as u64) as usize
    }

    fn session_of(&self, datagram: &[u8]) -> Option<(Header, usize)> {
        let header = Header::parse(datagram).ok()?;
        let number = header.id.caller.wrapping_sub(self.first_cookie) as usize;
        (number < self.sessions.len()).then_some((header, number))
    }
}

/// The transport addresses the datagram.
fn nowhere() -> Path {
    Path::to(([0, 0, 0, 0], 0).into())
}

fn take_frame(outbox: &mut Outbox, buffer: &mut [u8]) -> Option<usize> {
    let frame = outbox.transmits().next()?.bytes;
    let length = frame.len();
    buffer[..length].copy_from_slice(frame);
    outbox.clear();
    Some(length)
}

fn payload_of(id: u32) -> [u8; PAYLOAD_BYTES] {
    std::array::from_fn(|at| id.to_be_bytes()[at % 4])
}

impl Workload for Sessions {
    fn request(&mut self, request: Request, buffer: &mut [u8]) -> Option<usize> {
        let number = self.pick(request);
        let State::Open(channel) = &mut self.sessions[number] else { return None };
        channel.send_data(
            nowhere(),
            Data::new(ENVELOPE, &payload_of(request.id)).ok()?,
            &mut self.outbox,
        );
        take_frame(&mut self.outbox, buffer)
    }

    /// The id is under the encryption, so every reply gets the full check.
    fn reply(&mut self, source: usize, datagram: &mut [u8], _: Check) -> Reply {
        let Some((header, number)) = self.session_of(datagram) else { return Reply::Unreadable };
        let (State::Open(channel), FrameType::Data) =
            (&mut self.sessions[number], header.frame_type)
        else {
            return Reply::Other;
        };
        let Some(Ok(data)) = channel.open(&header, datagram).map(Data::parse) else {
            return Reply::Unreadable;
        };
        let Some(id) = data.payload().first_chunk().copied().map(u32::from_be_bytes) else {
            return Reply::Unreadable;
        };
        Reply::judged(
            id,
            data.envelope() == ENVELOPE
                && data.payload() == payload_of(id)
                && number == self.pick(Request { source, id }),
        )
    }

    fn begin_setup(&mut self, sources: usize) {
        self.tokens.resize(sources, Token::NONE);
    }

    fn preload_items(&self) -> usize {
        self.sessions.len()
    }

    fn preload_request(
        &mut self,
        number: usize,
        source: usize,
        buffer: &mut [u8],
    ) -> Option<usize> {
        let (state, token) = (&mut self.sessions[number], self.tokens[source]);
        match state {
            State::Unborn => {
                let cookie = self.first_cookie + number as u64;
                let caller = Identity::from_seed(Key::of(&cookie.to_be_bytes()).0);
                *state = State::Opening(Box::new(Initiator::new(
                    &self.network,
                    &caller,
                    self.agent,
                    None,
                    cookie,
                )));
                return self.preload_request(number, source, buffer);
            }
            State::Opening(initiator) => self.outbox.push(nowhere(), &initiator.frame(token)),
            State::Confirming(channel) => {
                _ = channel.send(nowhere(), FrameType::Ack, &token.0, &mut self.outbox)
            }
            State::Open(_) => {}
        }
        take_frame(&mut self.outbox, buffer)
    }

    fn preload_reply(&mut self, source: usize, datagram: &mut [u8]) -> Option<usize> {
        let (header, number) = self.session_of(datagram)?;
        let state = &mut self.sessions[number];
        match (header.frame_type, &mut *state) {
            (FrameType::Retry, _) => {
                self.tokens[source] = Token(*datagram[Header::BYTES..].first_chunk()?)
            }
            (FrameType::Neg, State::Opening(initiator)) => {
                *state = State::Confirming(initiator.finish(Now::read().unix_ms, datagram)?.0)
            }
            (FrameType::Ack, State::Confirming(channel)) => {
                channel.open(&header, datagram)?;
                if let State::Confirming(channel) = std::mem::take(state) {
                    *state = State::Open(channel);
                }
            }
            _ => return None,
        }
        Some(number)
    }
}
