//! Answers a request from the published tables, or passes it to the thread that can.

mod changes;
mod lagrix;
mod members;
mod names;
mod routes;
mod trust;

use std::sync::Arc;
use std::time::Duration;

use arc_swap::{ArcSwap, Cache};
use iacp_planes::{
    AmendJob, ClockState, EvidenceStep, HandshakeJob, NameStep, Outcome, Requester, RouteStep,
    StoreJob, Upkeep, View, WorkerLanes,
};
use iacp_proto::wire::{
    Envelope, Items, Kind, MessageType, Pong, ROSTER_CHUNK_BYTES, Reason, Refusal, Reply, Request,
    TicketId,
};
use iacp_proto::{Eid, Key, Membership, Now};

use super::NodeFacts;
use crate::DataplaneConfig;

/// What is known about the sender of a request.
pub struct Asker<'a> {
    pub envelope: &'a Envelope,
    pub ticket: Option<TicketId>,
    pub holder: Option<&'a Eid>,
    pub is_proven: bool,
}

pub struct Response {
    pub outcome: Outcome,
    pub reply: Reaction,
}

pub enum Reaction {
    /// The body of a reply of this type has been written.
    Now(MessageType),
    /// The reply comes from [`Service::write_value`].
    Read(Wanted),
    /// Another thread will reply.
    Later,
}

/// A key, with the roster version under which the node agreed to answer for it.
#[derive(Clone, Copy)]
pub struct Wanted {
    pub key: Key,
    roster_version: u32,
}

pub struct Service {
    pub index: u8,
    pub node: NodeFacts,
    views: Cache<Arc<ArcSwap<View>>, Arc<View>>,
    /// One request sees one view.
    view: Arc<View>,
    control_stall: Duration,
    has_work_for_verify: bool,
    has_work_for_control: bool,
}

impl Service {
    pub fn new(index: u8, node: NodeFacts, config: &DataplaneConfig) -> Self {
        let (views, view, control_stall) =
            (node.tables.view_reader(), node.tables.view(), config.control_stall);
        // A thread's first read may allocate its reclamation slot; better now than on a packet.
        node.tables.records.read(&Key::default(), |_| ());
        Self {
            index,
            node,
            views,
            view,
            control_stall,
            has_work_for_verify: false,
            has_work_for_control: false,
        }
    }

    #[inline]
    pub fn lanes(&self) -> &WorkerLanes {
        &self.node.fabric.workers[usize::from(self.index)]
    }

    pub fn is_open(&self) -> bool {
        self.view.membership.is_open()
    }

    pub fn send_upkeep(&mut self, upkeep: Upkeep) -> bool {
        self.has_work_for_control = true;
        self.lanes().upkeep.push(upkeep)
    }

    pub fn ring_bells(&mut self) {
        if std::mem::take(&mut self.has_work_for_verify) {
            self.node.fabric.ring_verifier();
        }
        if std::mem::take(&mut self.has_work_for_control) {
            self.node.fabric.control_bell.ring();
        }
    }

    #[inline]
    pub fn serve(
        &mut self,
        now: Now,
        asker: &Asker<'_>,
        message_type: MessageType,
        request: &[u8],
        body: &mut Vec<u8>,
    ) -> Response {
        body.clear();
        let latest = self.views.load();
        if !Arc::ptr_eq(latest, &self.view) {
            self.view = latest.clone();
        }
        let Ok(request) = Request::<&[u8]>::parse(message_type, request) else {
            return malformed(body);
        };
        match request {
            Request::Ping => self.pong(Outcome::Ping, asker, None, body),
            Request::FindNode(target) => self.nodes(Outcome::FindNode, target, body),
            Request::FindValue(Kind::Locator | Kind::Name | Kind::Route, key) => {
                self.value(now, key, body)
            }
            Request::Handshake(message) => self.handshake(asker, message, body),
            Request::GetCredential => self.credential(body),
            _ if asker.ticket.is_none() => {
                refuse(Outcome::TicketRequired, Reason::TicketRequired, body)
            }
            Request::Store(Kind::Locator, record) => self.store(now, asker, record, false, body),
            Request::GetRoster { version, offset } => self.roster(version, offset as usize, body),
            Request::Repair(Kind::Locator, key) => self.repair(key, body),
            Request::Amend(amendment) => self.amend(asker, amendment, body),
            Request::Submit(filing) => {
                self.evidence(now, asker, EvidenceStep::Submit, filing, body)
            }
            Request::Commit(entry) => self.evidence(now, asker, EvidenceStep::Commit, entry, body),
            Request::SubmitDeed(deed) => self.deed(now, asker, deed, body),
            Request::Post(line) => self.name_job(now, asker, NameStep::Post, line, body),
            Request::GetChanges { position } => self.changes(now, position, body),
            Request::Store(Kind::Route, route) => {
                self.route_job(now, asker, RouteStep::Submit, route, body)
            }
            Request::AskMeshline(question) => {
                self.route_job(now, asker, RouteStep::Ask, question, body)
            }
            Request::GetReputation(eid) => self.reputation(asker, eid, body),
            Request::Vouch(credential) => self.vouch(asker, credential, body),
            Request::FindValue(Kind::SuperNode, key) => self.routing_record(now, key, body),
            request => self.serve_member(now, asker, request, body),
        }
    }

    fn pong(
        &mut self,
        outcome: Outcome,
        asker: &Asker<'_>,
        unix_ms: Option<u64>,
        body: &mut Vec<u8>,
    ) -> Response {
        let NodeFacts { eid, generation, work_bits, .. } = self.node;
        let (view, observed) = (&self.view, asker.envelope.path.peer);
        let (roster_version, is_catching_up) =
            (view.membership.version(), !view.duty.is_caught_up());
        answer(
            outcome,
            &Reply::Pong(Pong {
                eid,
                generation,
                roster_version,
                work_bits,
                observed,
                is_catching_up,
                is_clock_unsynchronised: self.node.tables.clock() != ClockState::Sound,
                unix_ms,
                has_wallet: view.membership.super_nodes().is_some(),
            }),
            body,
        )
    }

    fn nodes(&mut self, outcome: Outcome, target: Key, body: &mut Vec<u8>) -> Response {
        self.view.contacts.write_closest(target, self.node.k, body);
        Response { outcome, reply: Reaction::Now(MessageType::Nodes) }
    }

    fn value(&mut self, now: Now, key: Key, body: &mut Vec<u8>) -> Response {
        if self.is_control_stalled(now) {
            return unavailable(body);
        }
        let duty = &self.view.duty;
        // Only a replica that has caught up may say what a key holds, or that it holds nothing.
        if !duty.placement.is_replica(&self.node.eid, &key) {
            return self.nodes(Outcome::FindValue, key, body);
        }
        if !duty.vouches(&self.node.eid, &key) {
            return unavailable(body);
        }
        self.read(Outcome::FindValue, key)
    }

    #[inline]
    fn read(&self, outcome: Outcome, key: Key) -> Response {
        Response {
            outcome,
            reply: Reaction::Read(Wanted { key, roster_version: self.view.membership.version() }),
        }
    }

    #[inline]
    pub fn write_value(
        &self,
        &Wanted { key, roster_version }: &Wanted,
        body: &mut Vec<u8>,
    ) -> MessageType {
        body.clear();
        let mut write = |items: &[u8]| Reply::Value { roster_version, items }.write(body);
        self.node
            .tables
            .records
            .read(&key, |held| write(held.items))
            .unwrap_or_else(|| write(Items::EMPTY.as_bytes()));
        MessageType::Value
    }

    fn roster(&mut self, version: u32, offset: usize, body: &mut Vec<u8>) -> Response {
        let Some(roster) = self.view.roster_from(version) else {
            let detail = match self.view.membership {
                Membership::Open { key_bits } => key_bits.into(),
                // A client that enters here would count this node, and take its word on the others.
                Membership::Evm(ref book) if !book.is_active(&self.node.eid) => {
                    return refuse(Outcome::GetRoster, Reason::NotMember, body);
                }
                Membership::Roster(_) | Membership::Evm(_) => 0,
            };
            return answer(
                Outcome::GetRoster,
                &Reply::Error(Refusal { reason: Reason::NoRoster, detail }),
                body,
            );
        };
        let rest = roster.as_bytes().get(offset..).unwrap_or_default();
        let chunk = &rest[..rest.len().min(ROSTER_CHUNK_BYTES)];
        let (version, total_bytes) = (roster.version(), roster.as_bytes().len() as u32);
        answer(Outcome::GetRoster, &Reply::Roster { version, total_bytes, chunk }, body)
    }

    fn handshake(&mut self, asker: &Asker<'_>, message: &[u8], body: &mut Vec<u8>) -> Response {
        let (None, Ok(message)) = (asker.ticket, message.try_into()) else {
            return malformed(body);
        };
        if !asker.is_proven {
            return refuse(Outcome::Unproven, Reason::TokenRequired, body);
        }
        self.has_work_for_verify = true;
        let job = HandshakeJob { requester: self.requester(asker), message };
        let is_contact = self.view.contacts.has_address(asker.envelope.path.peer);
        let WorkerLanes { contact_handshakes, handshakes, .. } = self.lanes();
        let lane = if is_contact { contact_handshakes } else { handshakes };
        later(lane.push(job), Outcome::Handshake, body)
    }

    fn store(
        &mut self,
        now: Now,
        asker: &Asker<'_>,
        record: &[u8],
        is_copy: bool,
        body: &mut Vec<u8>,
    ) -> Response {
        let Ok(record) = record.try_into() else {
            return malformed(body);
        };
        if !self.takes_writes(now) {
            return unavailable(body);
        }
        self.has_work_for_verify = true;
        let job = StoreJob { requester: self.requester(asker), is_copy, record };
        later(
            self.lanes().stores.push(job),
            if is_copy { Outcome::Copy } else { Outcome::Store },
            body,
        )
    }

    fn repair(&mut self, key: Key, body: &mut Vec<u8>) -> Response {
        if !self.view.duty.placement.is_replica(&self.node.eid, &key) {
            return refuse(Outcome::Forbidden, Reason::NotReplica, body);
        }
        self.has_work_for_control = true;
        if !self.lanes().repairs.push(key) {
            return busy(body);
        }
        answer(Outcome::Repair, &Reply::Accepted, body)
    }

    fn amend(&mut self, asker: &Asker<'_>, amendment: &[u8], body: &mut Vec<u8>) -> Response {
        let Ok(amendment) = amendment.try_into() else {
            return malformed(body);
        };
        self.has_work_for_control = true;
        later(
            self.lanes().amendments.push(AmendJob { requester: self.requester(asker), amendment }),
            Outcome::Amend,
            body,
        )
    }

    fn takes_writes(&self, now: Now) -> bool {
        // A writer would take a node that has yet to find its open overlay for the whole of it.
        let is_lost =
            self.is_open() && self.view.contacts.is_empty() && !self.view.duty.is_caught_up();
        !is_lost && !self.is_control_stalled(now)
    }

    fn is_control_stalled(&self, now: Now) -> bool {
        self.node.tables.since_heartbeat(now.uptime) > self.control_stall
    }

    fn requester(&self, asker: &Asker<'_>) -> Requester {
        let Envelope { path, request_id, .. } = *asker.envelope;
        Requester { worker: self.index, path: path.lasting(), request_id, ticket: asker.ticket }
    }
}

#[inline]
fn answer(outcome: Outcome, reply: &Reply<&[u8]>, body: &mut Vec<u8>) -> Response {
    reply.write(body);
    Response { outcome, reply: Reaction::Now(reply.message_type()) }
}

fn refuse(outcome: Outcome, reason: Reason, body: &mut Vec<u8>) -> Response {
    answer(outcome, &reason.into(), body)
}

fn malformed(body: &mut Vec<u8>) -> Response {
    refuse(Outcome::Malformed, Reason::Malformed, body)
}

fn unavailable(body: &mut Vec<u8>) -> Response {
    refuse(Outcome::Unavailable, Reason::Unavailable, body)
}

fn busy(body: &mut Vec<u8>) -> Response {
    refuse(Outcome::QueueFull, Reason::Busy, body)
}

fn later(accepted: bool, outcome: Outcome, body: &mut Vec<u8>) -> Response {
    if accepted { Response { outcome, reply: Reaction::Later } } else { busy(body) }
}
