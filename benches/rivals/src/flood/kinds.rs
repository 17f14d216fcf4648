//! What the floods consist of.

use std::cell::Cell;
use std::fmt;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;
use iacp_client::{Content, Identity, Key, Network, Record, expiry_after};
use iacp_load::{Check, Reply, Request, Workload};
use iacp_proto::ticket::Initiator;
use iacp_proto::wire::{self, MessageType};
use iacp_workloads::{Question, Target};

/// The default of a node is too much for the generator to make for each record.
pub const WORK_BITS: u8 = 4;
const JUNK_BYTES: usize = 128;
/// The agents of a flood that adds no keys as it goes on.
const AGENTS: usize = 10_000;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Kind {
    /// Random bytes
    Junk,
    /// Stamped records whose signatures fail only at the last step
    BadSignatures,
    /// Valid handshakes, each of which is granted a ticket
    Handshakes,
    /// Valid stamped records, in ever newer generations
    Updates,
    /// Valid stamped records, each of a new agent
    NewKeys,
}

/// The rate of the next run, so that its records can be signed before it.
pub type Supply = Rc<Cell<f64>>;

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().expect("none is skipped").get_name())
    }
}

impl Kind {
    pub fn workload(self, target: Target, supply: Supply) -> Result<Box<dyn Workload>> {
        Ok(match self {
            Self::Junk => Box::new(Junk),
            Self::Handshakes => {
                Handshakes(Initiator::start(&target.network, None, &target.node)?.1)
                    .aimed_at(target)
            }
            kind => Stores { kind, supply, stock: Vec::new(), next: 0, signed: 0 }.aimed_at(target),
        })
    }

    /// Well below any node's capacity.
    pub fn first_rate(self) -> f64 {
        if self == Self::Junk { 200_000.0 } else { 5000.0 }
    }

    /// Whether a packet with this outcome cost the node all the work that its kind can cause.
    pub fn is_taken_in_as(self, outcome: &str) -> bool {
        match self {
            Self::Junk => matches!(outcome, "malformed" | "unknown_version" | "unknown_type"),
            Self::Handshakes => outcome == "handshake",
            _ => outcome == "store",
        }
    }
}

struct Junk;

impl Workload for Junk {
    fn request(&mut self, request: Request, buffer: &mut [u8]) -> Option<usize> {
        buffer[..JUNK_BYTES].as_chunks_mut().0.fill(request.scatter().to_be_bytes());
        Some(JUNK_BYTES)
    }

    fn reply(&mut self, _: usize, _: &mut [u8], _: Check) -> Reply {
        Reply::Other
    }
}

/// One message serves for all: a node cannot tell it from a new one.
struct Handshakes(Vec<u8>);

impl Question for Handshakes {
    const IS_TICKETED: bool = false;
    const ANSWER: MessageType = MessageType::Ticket;

    fn ask(&mut self, _: Request) -> Option<wire::Request<&[u8]>> {
        Some(wire::Request::Handshake(&self.0))
    }

    fn least_body_bytes(&self) -> Option<usize> {
        Some(0)
    }

    fn is_right(&mut self, _: &Target, _: Request, reply: wire::Reply<&[u8]>) -> bool {
        matches!(reply, wire::Reply::Ticket { .. })
    }
}

struct Stores {
    kind: Kind,
    supply: Supply,
    stock: Vec<Vec<u8>>,
    next: usize,
    signed: usize,
}

impl Stores {
    fn sign_next(&mut self) -> Vec<u8> {
        let number = self.signed;
        self.signed += 1;
        let agent = if self.kind == Kind::NewKeys { number } else { number % AGENTS };
        let mut bytes =
            sign(&format!("{} {agent}", self.kind), number as u64 + 1).as_bytes().to_vec();
        if self.kind == Kind::BadSignatures {
            // The low byte of the signature's scalar, which the stamp does not cover.
            let at = Record::signed_part_of(&bytes).len() + 32;
            bytes[at] ^= 1;
        }
        bytes
    }
}

/// A stamped record of the agent whose key follows from `name`.
pub fn sign(name: &str, generation: u64) -> Record {
    let agent = &Identity::from_seed(Key::of(name.as_bytes()).0);
    let (network, content) = (Network::default(), Content::at(([192, 0, 2, 1], 443).into()));
    let expires_ms = expiry_after(Duration::from_secs(3600)).expect("an hour is a valid TTL");
    let record = Record::sign(&network, agent, generation, expires_ms, &content);
    record.expect("the content is valid").stamped(&network, WORK_BITS)
}

impl Question for Stores {
    const IS_TICKETED: bool = true;
    const ANSWER: MessageType = MessageType::StoreAck;
    // A node holds fewer tickets than there are sources.
    const MOST_TICKETS: usize = 4096;

    fn ask(&mut self, _: Request) -> Option<wire::Request<&[u8]>> {
        if self.kind == Kind::BadSignatures {
            self.next %= self.stock.len();
        }
        self.next += 1;
        Some(wire::Request::Store(wire::Kind::Locator, self.stock.get(self.next - 1)?))
    }

    fn least_body_bytes(&self) -> Option<usize> {
        Some(0)
    }

    fn is_right(&mut self, _: &Target, _: Request, _: wire::Reply<&[u8]>) -> bool {
        self.kind != Kind::BadSignatures
    }

    fn stock_up(&mut self, duration: Duration) {
        let wanted = if self.kind == Kind::BadSignatures {
            AGENTS
        } else {
            self.stock.drain(..std::mem::take(&mut self.next).min(self.stock.len()));
            (self.supply.get() * duration.as_secs_f64()) as usize + 2
        };
        while self.stock.len() < wanted {
            let record = self.sign_next();
            self.stock.push(record);
        }
    }
}
