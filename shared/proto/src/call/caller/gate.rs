//! Under `evm` admission no ticketed request leaves for a NodeID, and so no answer counts, until
//! its credential is known and its wallet is active.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use super::{Caller, HANDSHAKE_TIMEOUT, Purpose, link_of};
use crate::Eid;
use crate::call::{Answer, Failure, Peer};
use crate::lagrix::{Credential, Judgement, SuperNodes};
use crate::wire::{Reason, Reply, Request, Token};

/// How long a voucher's word is taken before it is asked again.
const VOUCHED_FOR: Duration = Duration::from_secs(60);

pub(super) struct Gate {
    pub book: Arc<SuperNodes>,
    /// Nodes that are trusted to ask the chain, the one in use first. With none, the book's own
    /// checker asks it.
    vouchers: Vec<Peer>,
    /// When each was last put to a voucher.
    asked_at: BTreeMap<Eid, Duration>,
    under_inquiry: HashSet<Peer>,
}

#[derive(Debug)]
pub(super) enum Inquiry {
    Credential(Peer),
    Vouch(Peer, Box<Credential>),
}

impl<T> Caller<T> {
    /// From now on peers are named by NodeID, and must be active in `book`.
    pub fn admit_by(&mut self, book: Arc<SuperNodes>) {
        let (vouchers, asked_at, under_inquiry) = Default::default();
        self.gate.get_or_insert(Gate { book, vouchers, asked_at, under_inquiry });
    }

    pub fn super_nodes(&self) -> Option<&Arc<SuperNodes>> {
        self.gate.as_ref().map(|gate| &gate.book)
    }

    /// What its peers know it by.
    pub fn name(&self) -> Option<Eid> {
        let node_id = self.super_nodes().and_then(|book| book.own_id());
        node_id.or(self.identity.as_ref().map(crate::Identity::eid))
    }

    /// Takes this node's word on who is active.
    pub(in crate::call) fn add_voucher(&mut self, voucher: Peer) {
        self.gate.iter_mut().for_each(|gate| gate.vouchers.push(voucher));
    }

    /// Makes `voucher` the first to be asked.
    pub(in crate::call) fn prefer_voucher(&mut self, voucher: Peer) {
        self.gate.iter_mut().for_each(|gate| gate.vouchers.sort_by_key(|it| *it != voucher));
    }

    pub(in crate::call) fn remove_gate(&mut self) {
        self.gate = None;
    }

    /// The key that `peer` must prove. While there is none, its calls wait without a ticket.
    pub(super) fn key_of(&mut self, now: Duration, peer: Peer) -> Option<Eid> {
        let name = peer.eid?;
        let Some(gate) = &mut self.gate else { return Some(name) };
        let link = link_of(&mut self.links, &peer);
        let credential = gate.book.credential_of(&name).filter(|_| !link.is_key_in_doubt);
        let key = credential.map(|credential| credential.node_key);
        if std::mem::replace(&mut link.node_key, key) != key {
            link.drop_ticket();
        }
        link.unsent.retain(|sequence| self.calls.contains_key(sequence));
        match credential {
            _ if link.unsent.is_empty() => {}
            // A node that has lost its place calls nobody until it has one again.
            _ if gate.book.has_lapsed() => {
                link.drop_ticket();
                self.fail_unsent(peer, Failure::Stranger);
            }
            Some(credential) => {
                gate.book.note_use(&name);
                if gate.asked_at.get(&name).is_some_and(|at| *at + VOUCHED_FOR <= now) {
                    self.ask_voucher(now, peer, credential);
                }
            }
            None if gate.book.is_refused(&name) => self.fail_unsent(peer, Failure::Stranger),
            None if gate.under_inquiry.insert(peer) => {
                let purpose = Purpose::Inquiry(Inquiry::Credential(peer), Request::GetCredential);
                self.begin(now, Peer::open(peer.address), purpose, HANDSHAKE_TIMEOUT);
            }
            None => {}
        }
        key
    }

    /// Takes the reply to the GET_CREDENTIAL that was sent to `peer`.
    pub(super) fn on_credential(
        &mut self,
        now: Duration,
        sequence: u32,
        peer: Peer,
        reply: &Reply<Vec<u8>>,
    ) {
        let (Some(gate), Reply::Credential(bytes)) = (&self.gate, reply) else { return };
        let shown = Credential::parse(bytes).ok().filter(|it| Some(it.node_id()) == peer.eid);
        let Some(credential) = shown else {
            return self.finish(sequence, Err(Failure::Refused(Reason::HandshakeFailed.into())));
        };
        let judgement = if gate.vouchers.is_empty() {
            gate.book.judge(&credential, peer.address.ip())
        } else if credential.registry != gate.book.registry()
            || !credential.is_authentic(&self.network)
        {
            Judgement::Refused
        } else if gate.vouchers.iter().any(|voucher| voucher.eid == peer.eid) {
            gate.book.admit(credential);
            Judgement::Active
        } else {
            // The inquiry goes on, so this call ends without the usual steps.
            self.calls.remove(&sequence);
            link_of(&mut self.links, &Peer::open(peer.address)).open_calls -= 1;
            self.note_unchecked(peer);
            return self.ask_voucher(now, peer, credential);
        };
        match judgement {
            Judgement::Active => self.finish(sequence, Ok(Reply::Accepted)),
            Judgement::Refused => self.finish(sequence, Err(Failure::Stranger)),
            // Asking the peer again is the timer for looking again.
            Judgement::Pending => {
                self.note_unchecked(peer);
                self.on_refusal(now, sequence, Reason::Busy.into());
            }
        }
    }

    fn ask_voucher(&mut self, now: Duration, peer: Peer, credential: Credential) {
        let Some(gate) = &mut self.gate else { return };
        gate.asked_at.insert(credential.node_id(), now);
        let (voucher, request) = (gate.vouchers[0], Request::Vouch(credential.encode().into()));
        let purpose = Purpose::Inquiry(Inquiry::Vouch(peer, Box::new(credential)), request);
        self.begin(now, voucher, purpose, HANDSHAKE_TIMEOUT);
    }

    /// Says why the calls to `peer` have failed, should their time run out.
    fn note_unchecked(&mut self, peer: Peer) {
        for sequence in self.links.get(&peer).into_iter().flat_map(|link| &link.unsent) {
            self.calls.entry(*sequence).and_modify(|call| call.failure = Failure::Unchecked);
        }
    }

    /// `asked` has answered, or has failed to.
    pub(super) fn end_inquiry(&mut self, inquiry: Inquiry, asked: Peer, answer: Answer) {
        let Some(gate) = &mut self.gate else { return };
        let (Inquiry::Credential(peer) | Inquiry::Vouch(peer, _)) = inquiry;
        gate.under_inquiry.remove(&peer);
        let outcome = match (inquiry, answer) {
            (Inquiry::Vouch(_, credential), Ok(Reply::Accepted)) => {
                gate.book.admit(*credential);
                Ok(true)
            }
            (Inquiry::Vouch(_, credential), Err(Failure::Refused(refusal)))
                if refusal.reason == Reason::NotMember =>
            {
                gate.asked_at.remove(&credential.node_id());
                gate.book.forget(&[credential.node_id()]);
                Err(Failure::Stranger)
            }
            // A voucher that cannot say admits nobody and evicts nobody. The next one may know.
            (Inquiry::Vouch(..), _) => {
                if gate.vouchers[0] == asked {
                    gate.vouchers.rotate_left(1);
                }
                Ok(false)
            }
            (Inquiry::Credential(_), Ok(_)) => Ok(true),
            (Inquiry::Credential(_), Err(Failure::Silent)) => Ok(false),
            (Inquiry::Credential(_), Err(Failure::Refused(it))) if it.reason.is_passing() => {
                Ok(false)
            }
            (Inquiry::Credential(_), Err(failure)) if failure.is_absence() => Err(failure),
            (Inquiry::Credential(_), Err(_)) => Err(Failure::Stranger),
        };
        let token = self.links.get(&Peer::open(peer.address)).map(|link| link.token);
        let Some(link) = self.links.get_mut(&peer) else { return };
        match outcome {
            Ok(is_settled) => {
                link.is_key_in_doubt &= !is_settled;
                link.token = token.filter(|_| link.token == Token::NONE).unwrap_or(link.token);
                self.stirred.push(peer);
            }
            Err(failure) => self.fail_unsent(peer, failure),
        }
    }
}

impl Gate {
    pub fn abandon_inquiries(&mut self) {
        self.under_inquiry.clear();
    }
}
