//! The four requests that are measured on the wire.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use iacp_load::Request;
use iacp_proto::record::{Record, Verdict, Versions};
use iacp_proto::wire::{self, Contact, Kind, MAX_CONTACTS, MessageType, Reply};
use iacp_proto::{Eid, Key, Membership};

use crate::{Population, Question, Recipe, Target, synthetic_contacts};

pub struct Ping;

impl Question for Ping {
    const IS_TICKETED: bool = false;
    const ANSWER: MessageType = MessageType::Pong;

    fn ask(&mut self, _: Request) -> Option<wire::Request<&[u8]>> {
        Some(wire::Request::Ping)
    }

    fn least_body_bytes(&self) -> Option<usize> {
        None
    }

    fn is_right(&mut self, target: &Target, _: Request, reply: Reply<&[u8]>) -> bool {
        matches!(reply, Reply::Pong(pong) if pong.eid == target.node)
    }
}

/// Random targets.
pub enum FindNode {
    /// The node's whole table is known, so a reply must hold exactly its closest contacts.
    Closest(Vec<(Key, Contact)>),
    /// Any distinct members will do.
    Members(Membership),
}

impl FindNode {
    /// For a node that serves [`synthetic_contacts`].
    pub fn synthetic(node: Eid) -> Self {
        Self::Closest(
            synthetic_contacts(node).entries().map(|entry| (entry.id, entry.contact)).collect(),
        )
    }

    fn target(request: Request) -> Key {
        let word = request.scatter().to_be_bytes();
        Key(std::array::from_fn(|i| word[i % word.len()]))
    }
}

impl Question for FindNode {
    const IS_TICKETED: bool = false;
    const ANSWER: MessageType = MessageType::Nodes;

    fn ask(&mut self, request: Request) -> Option<wire::Request<&[u8]>> {
        Some(wire::Request::FindNode(Self::target(request)))
    }

    fn least_body_bytes(&self) -> Option<usize> {
        Some(if matches!(self, Self::Closest(_)) { 1 + MAX_CONTACTS * Contact::BYTES } else { 1 })
    }

    fn is_right(&mut self, _: &Target, request: Request, reply: Reply<&[u8]>) -> bool {
        let Reply::Nodes(bytes) = reply else { return false };
        let contacts: Vec<_> = Contact::list(bytes).collect();
        match self {
            Self::Closest(table) => {
                let target = Self::target(request);
                table.select_nth_unstable_by_key(MAX_CONTACTS, |(id, _)| id.distance(&target));
                table[..MAX_CONTACTS].iter().all(|(_, contact)| contacts.contains(contact))
            }
            Self::Members(membership) => {
                let members =
                    contacts.iter().map(|contact| contact.eid).filter(|eid| membership.admits(eid));
                members.collect::<BTreeSet<_>>().len() == contacts.len()
            }
        }
    }
}

/// Random members of a population that the node holds.
pub struct FindValue(pub Arc<Population>);

impl Question for FindValue {
    const IS_TICKETED: bool = true;
    const ANSWER: MessageType = MessageType::Value;

    fn ask(&mut self, request: Request) -> Option<wire::Request<&[u8]>> {
        Some(wire::Request::FindValue(Kind::Locator, self.0.key(self.0.pick(request))))
    }

    fn least_body_bytes(&self) -> Option<usize> {
        Some(self.0.bytes(0).len())
    }

    fn is_right(&mut self, target: &Target, request: Request, reply: Reply<&[u8]>) -> bool {
        let Reply::Value { items, .. } = reply else { return false };
        let expected = self.0.record(self.0.pick(request));
        Versions::decode(items).is_ok_and(|held| held.records() == std::slice::from_ref(&expected))
            && expected.is_authentic(&target.network)
    }
}

/// A new key each time, signed before the clock starts.
pub struct Store {
    recipe: Recipe,
    stock: Vec<Record>,
    current: Option<Record>,
    stock_per_s: f64,
}

impl Store {
    /// Work stamps are slow to make, so a run of stamped records may end early.
    const LONGEST_STAMPING: Duration = Duration::from_secs(20);
    const MOST_STOCK: usize = 4 << 20;

    pub fn new(recipe: Recipe) -> Self {
        Self { recipe, stock: Vec::new(), current: None, stock_per_s: 60_000.0 }
    }
}

impl Question for Store {
    const IS_TICKETED: bool = true;
    const ANSWER: MessageType = MessageType::StoreAck;

    fn ask(&mut self, _: Request) -> Option<wire::Request<&[u8]>> {
        self.current = self.stock.pop();
        if self.current.is_none() {
            self.stock_per_s *= 2.0;
        }
        Some(wire::Request::Store(Kind::Locator, self.current.as_ref()?.as_bytes()))
    }

    fn least_body_bytes(&self) -> Option<usize> {
        None
    }

    fn is_right(&mut self, _: &Target, _: Request, reply: Reply<&[u8]>) -> bool {
        matches!(reply, Reply::StoreAck(ack) if ack.verdict == Verdict::Stored)
    }

    fn stock_up(&mut self, duration: Duration) {
        let wanted = ((self.stock_per_s * duration.as_secs_f64()) as usize).min(Self::MOST_STOCK);
        let (started, is_stamped) = (Instant::now(), self.recipe.work_bits > 0);
        let round = if is_stamped { 64 } else { 4096 };
        while self.stock.len() < wanted
            && !(is_stamped && started.elapsed() > Self::LONGEST_STAMPING)
        {
            self.stock.extend(self.recipe.sign(round));
        }
    }
}
