//! All public-key work that the network asks of a node: handshakes, signatures and votes.

mod evidence;
mod lagrix;
mod names;
mod routes;

use std::sync::Arc;
use std::time::Duration;

use iacp_planes::{
    Fabric, Fetched, HandshakeJob, Offer, Origin, Rejected, Requester, StoreJob, Tables, ToWorker,
    Verified, View, WorkerLanes,
};
use iacp_proto::record::{Policy, Record};
use iacp_proto::signature::Memo;
use iacp_proto::ticket::Responder;
use iacp_proto::wire::{Reason, Refusal, Reply};
use iacp_proto::{DEFAULT_REPLICAS, Eid, Identity, Key, Network, Now};

pub use self::routes::RouteRules;
use crate::QuorumConfig;

/// A signature costs less the larger its batch. This many take about as long as one disk commit.
const RECORD_BATCH: usize = 1024;
/// About as much work as a full batch of records, so that neither starves the other.
const HANDSHAKE_BATCH: usize = 64;
const EVIDENCE_BATCH: usize = 64;
const ROUTE_BATCH: usize = 64;

pub struct Verifier {
    network: Network,
    identity: Identity,
    eid: Eid,
    responder: Responder,
    /// Each member of a quorum posts the same lines.
    memo: Memo,
    policy: Policy,
    quorum: QuorumConfig,
    routes: Option<Arc<RouteRules>>,
    fabric: Arc<Fabric>,
    tables: Arc<Tables>,
    /// The worker whose lanes come first in the next round.
    turn: usize,
}

impl Verifier {
    pub fn new(
        network: Network,
        identity: &Identity,
        ticket_lifetime: Duration,
        policy: Policy,
        quorum: QuorumConfig,
        fabric: Arc<Fabric>,
        tables: Arc<Tables>,
    ) -> Self {
        let responder = Responder::new(&network, identity, ticket_lifetime);
        Self {
            network,
            identity: identity.clone(),
            eid: tables.view().membership.own_name(identity.eid()),
            responder,
            memo: Memo::default(),
            policy,
            quorum,
            routes: None,
            fabric,
            tables,
            turn: 0,
        }
    }

    pub fn fabric(&self) -> &Arc<Fabric> {
        &self.fabric
    }

    pub fn set_policy(&mut self, policy: Policy) {
        self.policy = policy;
    }

    pub fn has_work(&self) -> bool {
        let is_idle = |lanes: &WorkerLanes| {
            lanes.contact_handshakes.is_empty()
                && lanes.handshakes.is_empty()
                && lanes.stores.is_empty()
                && lanes.evidence.is_empty()
                && lanes.names.is_empty()
                && lanes.super_nodes.is_empty()
                && lanes.member_names.is_empty()
                && lanes.routes.is_empty()
        };
        !(self.fabric.copies.is_empty() && self.fabric.workers.iter().all(is_idle))
    }

    /// Takes one batch from the lanes.
    pub fn work(&mut self, now: Now) {
        self.turn = (self.turn + 1) % self.fabric.workers.len();
        let (later, first) = self.fabric.workers.split_at(self.turn);
        let workers = || first.iter().chain(later);
        for job in
            workers().flat_map(|lanes| lanes.evidence.drain(EVIDENCE_BATCH)).take(EVIDENCE_BATCH)
        {
            self.examine(now, &job);
        }
        let members = workers().flat_map(|lanes| lanes.member_names.drain(EVIDENCE_BATCH));
        let clients = workers().flat_map(|lanes| lanes.names.drain(EVIDENCE_BATCH));
        self.examine_names(now, members.take(EVIDENCE_BATCH).chain(clients.take(EVIDENCE_BATCH)));
        for lanes in workers().filter(|lanes| !lanes.routes.is_empty()) {
            let share = ROUTE_BATCH.div_ceil(self.fabric.workers.len());
            lanes.routes.drain(share).for_each(|job| self.examine_route(now, &job));
        }
        // Other nodes come first, but with a batch of their own, so they cannot starve clients.
        let contacts = workers().flat_map(|lanes| lanes.contact_handshakes.drain(HANDSHAKE_BATCH));
        let others = workers().flat_map(|lanes| lanes.handshakes.drain(HANDSHAKE_BATCH));
        for job in contacts.take(HANDSHAKE_BATCH).chain(others.take(HANDSHAKE_BATCH)) {
            self.shake_hands(&job);
            self.fabric.workers[usize::from(job.requester.worker)].bell.ring();
        }
        let jobs = workers().flat_map(|lanes| lanes.super_nodes.drain(HANDSHAKE_BATCH));
        jobs.take(HANDSHAKE_BATCH / 4).for_each(|job| self.serve_super_node(now, &job));
        let submitted =
            workers().flat_map(|lanes| lanes.stores.drain(RECORD_BATCH)).take(RECORD_BATCH);
        let submitted = submitted.filter_map(|job| {
            self.screen(now, &job)
                .map_err(|refusal| self.fabric.reply(job.requester, Reply::Error(refusal)))
                .ok()
        });
        let copies = self
            .fabric
            .copies
            .drain(RECORD_BATCH)
            .filter_map(|fetched| self.screen_fetched(now, fetched));
        let batch: Vec<_> = submitted.chain(copies).collect();
        if self.has_work() {
            self.fabric.ring_verifier();
        }
        if !batch.is_empty() {
            self.authenticate(batch);
            self.fabric.control_bell.ring();
        }
        self.fabric.ring_workers();
    }

    fn shake_hands(&self, job: &HandshakeJob) {
        let message = match self.responder.respond_to_any(&job.message) {
            Ok((granted, _))
                if granted.holder.is_some_and(|eid| self.tables.barred.contains(&eid)) =>
            {
                ToWorker::Reply(job.requester, Reason::Barred.into())
            }
            Ok((granted, Some(credential))) => self.grant_to_wallet(job, granted, &credential),
            Ok((granted, None)) => {
                // Control knows of the nodes anyway.
                if let Some(holder) = granted.holder
                    && !self.tables.view().membership.admits(&holder)
                {
                    self.fabric.holders.push(holder);
                }
                ToWorker::Grant(job.requester, Box::new(granted))
            }
            Err(_) => ToWorker::Reply(job.requester, Reason::HandshakeFailed.into()),
        };
        self.fabric.workers[usize::from(job.requester.worker)].replies.push(message);
    }

    /// Everything that is cheaper than the signature.
    fn screen(&self, now: Now, job: &StoreJob) -> Result<Verified, Refusal> {
        let record = Record::parse(&job.record).map_err(|_| Reason::Malformed)?;
        if job.is_copy {
            self.policy.check_copy(&record, now.unix_ms)?;
            self.check_stamp_of_copy(&record)?;
        } else {
            self.policy
                .check_new(&record, now.unix_ms)
                .map_err(|reason| self.policy.explain(reason))?;
        }
        let (key, view) = (record.eid().key(), self.tables.view());
        self.check_duty(&view, &key)?;
        Ok(Verified {
            key,
            offer: if job.is_copy { Offer::Copy(record) } else { Offer::Publish(record) },
            origin: Origin::Submitted(job.requester),
            owes_work: view.membership.publishers().is_empty(),
        })
    }

    fn screen_fetched(&self, now: Now, Fetched { key, offer, pull }: Fetched) -> Option<Verified> {
        let offer = match offer {
            // One that has lapsed stays for the sake of its ledger, as control has seen.
            Offer::Copy(record) => (matches!(
                self.policy.check_copy(&record, now.unix_ms),
                Ok(()) | Err(Reason::Expired)
            ) && self.check_stamp_of_copy(&record).is_ok())
            .then_some(Offer::Copy(record))
            .ok_or(Reason::Malformed),
            Offer::Ledger(ledger) => self.check_fetched_ledger(now, &ledger).map(Offer::Ledger),
            Offer::Page(page) => self.check_fetched_page(page).map(Offer::Page),
            Offer::Routes(routes) => self.check_fetched_routes(now, routes).map(Offer::Routes),
            _ => Err(Reason::Malformed),
        };
        let offer = offer
            .inspect_err(|reason| self.reject_copy(pull, *reason == Reason::BadSignature))
            .ok()?;
        let owes_work = self.tables.view().membership.is_open();
        Some(Verified { key, offer, origin: Origin::Fetched(pull), owes_work })
    }

    /// A roster's members are trusted to have asked for a stamp or a listed publisher. Strangers are not.
    fn check_stamp_of_copy(&self, record: &Record) -> Result<(), Refusal> {
        if self.tables.view().membership.is_open() {
            Record::stamp_of(record.as_bytes(), &self.network)
                .ok_or(Reason::Malformed)?
                .check(self.policy.work_bits)?;
        }
        Ok(())
    }

    /// For an offer that owes no work. Control answers once it is on disk.
    fn send_offer(&self, requester: Requester, key: Key, offer: Offer) -> Result<(), Reason> {
        let origin = Origin::Submitted(requester);
        let has_room = self.fabric.verified.push(Verified { key, offer, origin, owes_work: false });
        self.fabric.control_bell.ring();
        has_room.then_some(()).ok_or(Reason::Busy)
    }

    fn reject_copy(&self, pull: Option<u32>, is_forged: bool) {
        if let Some(pull) = pull {
            self.fabric.verified_copies.push(Err(Rejected { pull, is_forged }));
            self.fabric.control_bell.ring();
        }
    }

    /// Whether this node may acknowledge a write to `key`.
    fn check_duty(&self, view: &View, key: &Key) -> Result<(), Reason> {
        if !view.takes_writes(&self.eid, key) {
            return Err(Reason::NotReplica);
        }
        // Or newcomers could make a quorum of their own, which no read of the old replicas meets.
        let may_acknowledge = if view.membership.is_open() {
            view.duty.earlier.is_some()
                || view.duty.placement.replica_count() == usize::from(DEFAULT_REPLICAS)
        } else {
            view.duty.vouches(&self.eid, key)
        };
        may_acknowledge.then_some(()).ok_or(Reason::Unavailable)
    }

    fn authenticate(&self, batch: Vec<Verified>) {
        let records = batch.iter().filter_map(|candidate| candidate.offer.record());
        let mut verdicts = Record::check_all(records, &self.network).into_iter();
        for candidate in batch {
            // All else has been checked already. A ledger is here only to stay behind its record.
            let is_authentic = candidate.offer.record().is_none() || verdicts.next() == Some(true);
            match (candidate.origin, is_authentic) {
                (Origin::Submitted(requester), true) => {
                    if !self.fabric.verified.push(candidate) {
                        self.fabric.reply(requester, Reason::Busy.into());
                    }
                }
                (Origin::Submitted(requester), false) => {
                    self.fabric.reply(requester, Reason::BadSignature.into())
                }
                (Origin::Fetched(_), true) => _ = self.fabric.verified_copies.push(Ok(candidate)),
                (Origin::Fetched(pull), false) => self.reject_copy(pull, true),
            }
        }
    }
}
