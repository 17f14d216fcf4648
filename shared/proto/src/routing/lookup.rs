//! The iterative lookup: ask the closest nodes known for closer ones, until the closest have all
//! answered.

use std::time::Duration;

use super::RoutingConfig;
use crate::wire::Contact;
use crate::{Key, NodeIds};

/// After this long a peer stops holding up the others. Its late answer still counts.
const SLOW_AFTER: Duration = Duration::from_millis(250);
/// Those that were asked do not count, or contacts that liars invent would crowd out real ones.
const MAX_UNASKED: usize = 128;
/// Several, so that a false address for a node cannot hide its true one.
const MAX_ADDRESSES_PER_NODE: usize = 3;
/// Ends a lookup that lying peers would keep feeding with ever closer contacts.
const MAX_QUERIES: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Unasked,
    Waiting { slow_at: Duration },
    Slow,
    Answered,
    Failed,
}

#[derive(Debug)]
struct Candidate {
    distance: Key,
    contact: Contact,
    hops: u32,
    state: State,
}

#[derive(Debug)]
pub struct Lookup {
    target: Key,
    ids: NodeIds,
    k: usize,
    alpha: usize,
    /// Closest first.
    candidates: Vec<Candidate>,
    queries: usize,
    /// Asked first, however far it is.
    wild_card: Option<Contact>,
    longest_reply: usize,
    /// Under `evm`, it has passed over a node that the chain had yet to vouch for.
    pub is_in_doubt: bool,
}

impl Lookup {
    pub fn new(
        target: Key,
        config: &RoutingConfig,
        seeds: impl IntoIterator<Item = Contact>,
    ) -> Self {
        let (k, alpha) = (config.k, config.alpha);
        let mut lookup = Self {
            target,
            ids: config.ids,
            k,
            alpha,
            candidates: Vec::new(),
            queries: 0,
            wild_card: None,
            longest_reply: 0,
            is_in_doubt: false,
        };
        seeds.into_iter().for_each(|contact| lookup.learn(contact, 1));
        lookup
    }

    /// Makes sure that one of the seeds is asked, so that whoever holds the closest few cannot
    /// steer the whole lookup.
    pub fn ask_first(&mut self, seed: Contact) {
        self.wild_card = Some(seed);
    }

    pub fn id_of(&self, contact: &Contact) -> Key {
        self.ids.of(&contact.eid)
    }

    pub fn target(&self) -> Key {
        self.target
    }

    /// The next peer to ask. Call until it gives `None`, after each answer and at each deadline.
    pub fn next_query(&mut self, now: Duration) -> Option<Contact> {
        let mut in_flight = 0;
        for candidate in &mut self.candidates {
            match candidate.state {
                State::Waiting { slow_at } if slow_at <= now => candidate.state = State::Slow,
                State::Waiting { .. } => in_flight += 1,
                _ => {}
            }
        }
        if in_flight >= self.alpha || self.queries >= MAX_QUERIES {
            return None;
        }
        let wild_card = self
            .wild_card
            .take()
            .and_then(|seed| self.candidates.iter().position(|c| c.contact == seed));
        let at = wild_card.or_else(|| {
            let open = self
                .candidates
                .iter()
                .enumerate()
                .filter(|(_, c)| !matches!(c.state, State::Failed | State::Slow));
            Some(open.take(self.k).find(|(_, candidate)| candidate.state == State::Unasked)?.0)
        })?;
        let candidate = &mut self.candidates[at];
        candidate.state = State::Waiting { slow_at: now + SLOW_AFTER };
        self.queries += 1;
        Some(candidate.contact)
    }

    pub fn answered(&mut self, peer: &Contact, contacts: impl IntoIterator<Item = Contact>) {
        let Some(hops) = self.settle(peer, State::Answered) else { return };
        // One address for each node, so that one liar cannot use up all of a node's places.
        let mut named = Vec::new();
        for contact in contacts {
            if !named.contains(&contact.eid) {
                named.push(contact.eid);
                self.learn(contact, hops + 1);
            }
        }
        self.longest_reply = self.longest_reply.max(named.len());
    }

    pub fn failed(&mut self, peer: &Contact) {
        self.settle(peer, State::Failed);
    }

    pub fn deadline(&self) -> Option<Duration> {
        let slow_at = |candidate: &Candidate| match candidate.state {
            State::Waiting { slow_at } => Some(slow_at),
            _ => None,
        };
        self.candidates.iter().filter_map(slow_at).min()
    }

    pub fn is_finished(&self) -> bool {
        let settled = |candidate: &Candidate| match candidate.state {
            State::Unasked => self.queries >= MAX_QUERIES,
            state => state == State::Answered,
        };
        self.candidates.iter().filter(|c| c.state != State::Failed).take(self.k).all(settled)
    }

    /// The closest peers that answered, closest first.
    pub fn closest(&self) -> impl Iterator<Item = Contact> {
        self.answerers().map(|candidate| candidate.contact)
    }

    /// How many nodes lay on the way to the closest peer, itself included.
    pub fn hops(&self) -> u32 {
        self.answerers().next().map_or(0, |candidate| candidate.hops)
    }

    /// How many nodes it has heard of, alive or not.
    pub fn nodes_named(&self) -> usize {
        self.candidates.chunk_by(|a, b| a.contact.eid == b.contact.eid).count()
    }

    /// Whether the overlay is so small that one reply named all the others.
    pub fn has_met_everyone(&self) -> bool {
        self.nodes_named() <= self.longest_reply + 1 && self.nodes_named() < self.k
    }

    pub fn queries(&self) -> usize {
        self.queries
    }

    fn answerers(&self) -> impl Iterator<Item = &Candidate> {
        self.candidates.iter().filter(|candidate| candidate.state == State::Answered).take(self.k)
    }

    fn settle(&mut self, peer: &Contact, state: State) -> Option<u32> {
        let asked = |c: &&mut Candidate| matches!(c.state, State::Waiting { .. } | State::Slow);
        let candidate = self.candidates.iter_mut().filter(asked).find(|c| c.contact == *peer)?;
        candidate.state = state;
        Some(candidate.hops)
    }

    fn learn(&mut self, contact: Contact, hops: u32) {
        let same_node = || self.candidates.iter().filter(|known| known.contact.eid == contact.eid);
        if !contact.is_unicast()
            || same_node().any(|known| known.contact.address == contact.address)
            || same_node().count() >= MAX_ADDRESSES_PER_NODE
        {
            return;
        }
        let distance = self.id_of(&contact).distance(&self.target);
        let at = self.candidates.partition_point(|known| known.distance <= distance);
        self.candidates.insert(at, Candidate { distance, contact, hops, state: State::Unasked });
        if self.candidates.len() - self.queries > MAX_UNASKED
            && let Some(farthest) = self.candidates.iter().rposition(|c| c.state == State::Unasked)
        {
            self.candidates.remove(farthest);
        }
    }
}
