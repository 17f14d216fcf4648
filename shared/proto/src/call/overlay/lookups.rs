//! An overlay's lookups: whom each asks, and what it believes of the answers.

use rand::seq::IteratorRandom;

use super::{Errand, Event, Overlay};
use crate::call::{Answer, Failure, Peer};
use crate::routing::{Lookup, RoutingConfig, Scope};
use crate::wire::{Contact, Reply, Request};
use crate::{Eid, Key, Now};

#[derive(Debug)]
pub(super) enum Goal<T> {
    Report(T),
    /// The same, but a node counts only if it proves its key.
    Prove(T),
    Find(Eid),
}

impl<T> Goal<T> {
    fn is_wary(&self) -> bool {
        matches!(self, Self::Prove(_))
    }

    pub(super) fn is_finding(&self, member: Eid) -> bool {
        matches!(self, Self::Find(eid) if *eid == member)
    }
}

impl<T> Overlay<T> {
    pub fn lookup(&mut self, target: Key, tag: T) {
        self.start_lookup(target, Goal::Report(tag));
    }

    /// Anyone can answer a plain lookup in the name of an invented node. This one is ticketed, and
    /// asks k nodes at a time, so that impostors are soon found out.
    pub fn wary_lookup(&mut self, target: Key, tag: T) {
        self.start_lookup(target, Goal::Prove(tag));
    }

    pub(super) fn start_lookup(&mut self, target: Key, goal: Goal<T>) {
        let reached = self.members.iter().filter(|(_, at)| !at.is_missing);
        let reached = reached
            .filter_map(|(&eid, at)| Some(Contact { eid, address: at.address?, generation: 0 }));
        let RoutingConfig { k, alpha, .. } = self.config;
        // A client's closest seeds may all be impostors from an earlier lookup.
        let (alpha, count) = if goal.is_wary() { (k, self.seeds.len()) } else { (alpha, k) };
        let seeds = self.seeds.closest(target, count).chain(reached);
        let mut lookup = Lookup::new(target, &RoutingConfig { alpha, ..self.config }, seeds);
        if self.membership.is_open()
            && let Some(any) = self.seeds.closest(target, self.config.k).choose(&mut self.rng)
        {
            lookup.ask_first(any);
        }
        self.lookups.insert(self.next_lookup, (lookup, goal));
        self.next_lookup += 1;
    }

    pub(super) fn advance_lookups(&mut self, now: Now) {
        for (&id, (lookup, goal)) in &mut self.lookups {
            // A handshake takes round trips of its own.
            let timeout = self.config.ping_timeout * if goal.is_wary() { 2 } else { 1 };
            while let Some(contact) = lookup.next_query(now.uptime) {
                let eid = goal.is_wary().then_some(contact.eid);
                let peer = Peer { address: contact.address, eid };
                let request = Request::FindNode(lookup.target());
                self.caller.call(now, peer, request, timeout, Errand::Query(id, contact));
            }
        }
        for (_, (lookup, goal)) in
            self.lookups.extract_if(.., |_, (lookup, _)| lookup.is_finished())
        {
            if let Goal::Report(tag) | Goal::Prove(tag) = goal {
                self.events.push_back(Event::LookupDone(tag, lookup));
            }
        }
    }

    pub(super) fn on_query(&mut self, now: Now, id: u64, peer: &Contact, answer: Answer) {
        if answer == Err(Failure::Silent) {
            self.events.push_back(Event::Silent(*peer));
        }
        let Some((lookup, _)) = self.lookups.get_mut(&id) else { return };
        lookup.is_in_doubt |= answer == Err(Failure::Unchecked);
        let Ok(Reply::Nodes(contacts)) = answer else { return lookup.failed(peer) };
        let own = self.caller.name();
        let admitted = |c: &Contact| {
            let is_in_scope =
                !self.membership.is_open() || Scope::may_name(peer.address.ip(), c.address.ip());
            c.is_unicast() && is_in_scope && self.membership.may_admit(&c.eid)
        };
        let named = Contact::list(&contacts).count();
        let contacts: Vec<_> = Contact::list(&contacts).filter(admitted).collect();
        // One or two may only be members under another roster version.
        if contacts.len() + 2 < named {
            self.events.push_back(Event::Misled(peer.eid));
        }
        lookup.answered(peer, contacts.iter().copied().filter(|contact| Some(contact.eid) != own));
        for contact in contacts {
            self.probe(now, contact.eid, contact.address);
            self.events.push_back(Event::Heard(contact));
        }
    }
}
