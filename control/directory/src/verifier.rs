//! All public-key work that the network asks of a node: handshakes and record signatures.

use std::sync::Arc;
use std::time::Duration;

use iacp_planes::{
    Fabric, Fetched, HandshakeJob, Origin, StoreJob, Tables, ToWorker, Verified, WorkerLanes,
};
use iacp_proto::record::{Policy, Record};
use iacp_proto::ticket::Responder;
use iacp_proto::wire::{Reason, Refusal, Reply};
use iacp_proto::{DEFAULT_REPLICAS, Eid, Identity, Key, Network, Now};

/// A signature costs less the larger its batch. This many take about as long as one disk commit.
const RECORD_BATCH: usize = 1024;
/// About as much work as a full batch of records, so that neither starves the other.
const HANDSHAKE_BATCH: usize = 64;

pub struct Verifier {
    network: Network,
    eid: Eid,
    responder: Responder,
    policy: Policy,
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
        fabric: Arc<Fabric>,
        tables: Arc<Tables>,
    ) -> Self {
        let responder = Responder::new(&network, identity, ticket_lifetime);
        Self { network, eid: identity.eid(), responder, policy, fabric, tables, turn: 0 }
    }

    pub fn fabric(&self) -> &Arc<Fabric> {
        &self.fabric
    }

    pub fn has_work(&self) -> bool {
        let is_idle = |lanes: &WorkerLanes| {
            lanes.contact_handshakes.is_empty()
                && lanes.handshakes.is_empty()
                && lanes.stores.is_empty()
        };
        !(self.fabric.copies.is_empty() && self.fabric.workers.iter().all(is_idle))
    }

    /// Takes one batch from the lanes.
    pub fn work(&mut self, now: Now) {
        self.turn = (self.turn + 1) % self.fabric.workers.len();
        let (later, first) = self.fabric.workers.split_at(self.turn);
        let workers = || first.iter().chain(later);
        // Other nodes come first, but with a batch of their own, so they cannot starve clients.
        let contacts = workers().flat_map(|lanes| lanes.contact_handshakes.drain(HANDSHAKE_BATCH));
        let others = workers().flat_map(|lanes| lanes.handshakes.drain(HANDSHAKE_BATCH));
        for job in contacts.take(HANDSHAKE_BATCH).chain(others.take(HANDSHAKE_BATCH)) {
            self.shake_hands(&job);
            self.fabric.workers[usize::from(job.requester.worker)].bell.ring();
        }
        let submitted =
            workers().flat_map(|lanes| lanes.stores.drain(RECORD_BATCH)).take(RECORD_BATCH);
        let submitted = submitted.filter_map(|job| {
            self.screen(now, &job)
                .map_err(|refusal| self.fabric.reply(job.requester, Reply::Error(refusal)))
                .ok()
        });
        let copies =
            self.fabric.copies.drain(RECORD_BATCH).filter_map(|Fetched { record, pull }| {
                let is_fit =
                    self.screen_copy(now, &record).inspect_err(|_| self.reject_copy(pull)).is_ok();
                is_fit.then(|| Verified {
                    key: record.eid().key(),
                    record,
                    origin: Origin::Fetched(pull),
                })
            });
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
        let message = match self.responder.respond(&job.message) {
            Ok(granted) => ToWorker::Grant(job.requester, Box::new(granted)),
            Err(_) => ToWorker::Reply(job.requester, Reason::HandshakeFailed.into()),
        };
        self.fabric.workers[usize::from(job.requester.worker)].replies.push(message);
    }

    /// Everything that is cheaper than the signature.
    fn screen(&self, now: Now, job: &StoreJob) -> Result<Verified, Refusal> {
        let record = Record::parse(&job.record).map_err(|_| Reason::Malformed)?;
        if job.is_copy {
            self.screen_copy(now, &record)?;
        } else {
            self.policy
                .check_new(&record, now.unix_ms)
                .map_err(|reason| self.policy.explain(reason))?;
        }
        let key = self.key_held_here(&record)?;
        Ok(Verified { key, record, origin: Origin::Submitted(job.requester) })
    }

    /// A roster's members are trusted to have asked for a stamp or a listed publisher. Strangers are not.
    fn screen_copy(&self, now: Now, record: &Record) -> Result<(), Refusal> {
        self.policy.check_copy(record, now.unix_ms)?;
        if self.tables.view().membership.is_open() {
            Record::stamp_of(record.as_bytes(), &self.network)
                .ok_or(Reason::Malformed)?
                .check(self.policy.work_bits)?;
        }
        Ok(())
    }

    fn reject_copy(&self, pull: Option<u32>) {
        if let Some(pull) = pull {
            self.fabric.verified_copies.push(Err(pull));
            self.fabric.control_bell.ring();
        }
    }

    fn key_held_here(&self, record: &Record) -> Result<Key, Reason> {
        let (key, view) = (record.eid().key(), self.tables.view());
        if !view.takes_writes(&self.eid, &key) {
            return Err(Reason::NotReplica);
        }
        // Or newcomers could make a quorum of their own, which no read of the old replicas meets.
        let may_acknowledge = if view.membership.is_open() {
            view.duty.earlier.is_some()
                || view.duty.placement.replica_count() == DEFAULT_REPLICAS.into()
        } else {
            view.duty.vouches(&self.eid, &key)
        };
        may_acknowledge.then_some(key).ok_or(Reason::Unavailable)
    }

    fn authenticate(&self, batch: Vec<Verified>) {
        let records = batch.iter().map(|candidate| &candidate.record);
        let verdicts = Record::check_all(records, &self.network);
        for (candidate, is_authentic) in batch.into_iter().zip(verdicts) {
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
                (Origin::Fetched(pull), false) => self.reject_copy(pull),
            }
        }
    }
}
