//! The one place where a node's tables are filled and its pipelines and workers are built.

use std::sync::Arc;
use std::time::Duration;

use iacp_dataplane::{
    BackendChoice, BackendKind, DataplaneConfig, LimitsConfig, Listener, NodeFacts, Pipeline,
    Worker,
};
use iacp_planes::{
    Fabric, Held, Incident, Outcome, RecordTable, Tables, ToWorker, View, WorkerLanes,
};
use iacp_proto::call::Caller;
use iacp_proto::record::{Record, Versions};
use iacp_proto::routing::{ContactIndex, RoutingConfig};
use iacp_proto::ticket::{Responder, TokenIssuer};
use iacp_proto::wire::Reason;
use iacp_proto::{Eid, Key, Member, Membership, Network, RosterDraft};

use crate::samples::{self, identity};

pub struct Setup {
    pub workers: usize,
    /// The roster lists `identity(0..members)`. The first is the node itself, and the admin.
    pub members: u32,
    pub publishers: Vec<Eid>,
    /// The routing table holds `contact(0..contacts)`.
    pub contacts: u32,
    /// The record table holds `record(0..records)`.
    pub records: u32,
    pub config: DataplaneConfig,
    pub work_bits: u8,
    pub limits: LimitsConfig,
}

impl Default for Setup {
    /// A replica of every key, which asks for no work and whose limits outlast a stopped clock.
    fn default() -> Self {
        let (publishers, config) = (Vec::new(), DataplaneConfig::default());
        let limits = LimitsConfig {
            prefix_rate: LimitsConfig::MAX_RATE,
            ticket_rate: LimitsConfig::MAX_RATE,
            unproven_rate: LimitsConfig::MAX_RATE,
            error_rate: LimitsConfig::MAX_RATE,
            burst: LimitsConfig::MAX_PERIOD,
            work_gamma: 0,
            ..LimitsConfig::default()
        };
        Self {
            workers: 1,
            members: 7,
            publishers,
            contacts: 200,
            records: 1,
            config,
            work_bits: 0,
            limits,
        }
    }
}

/// What the workers of a node share. Its user plays the verify and control threads.
pub struct Node {
    pub facts: NodeFacts,
    pub config: DataplaneConfig,
    pub responder: Responder,
    /// Of the records that it began with, by agent.
    pub keys: Vec<Key>,
}

impl Node {
    pub fn new(setup: Setup) -> Arc<Self> {
        let (network, own) = (Network::default(), identity(0));
        let member = |n| Member { eid: identity(n).eid(), addresses: vec![samples::address(n)] };
        let draft = RosterDraft::new((0..setup.members).map(member).collect());
        let roster = RosterDraft { publishers: setup.publishers, ..draft }.sign(&own, &network);
        let mut view = View::new(
            Membership::Roster(Arc::new(roster.expect("the roster is valid"))),
            own.eid(),
        );
        view.duty.earlier = Some(Vec::new());
        let tables = Tables::new(view, RecordTable::new(1));
        let contacts = (0..setup.contacts).map(samples::contact).map(|c| (c.eid.key(), c));
        tables.publish(|view| view.contacts = Arc::new(ContactIndex::new(contacts)));
        let responder = Responder::new(&network, &own, setup.config.ticket_lifetime);
        let facts = NodeFacts {
            network,
            eid: own.eid(),
            generation: 1,
            k: RoutingConfig::default().k,
            work_bits: setup.work_bits,
            limits: setup.limits,
            tokens: TokenIssuer::new([1; 32]),
            request_ids: Self::control_caller().request_ids().clone(),
            fabric: Arc::new(Fabric::new(setup.workers, 1)),
            tables: Arc::new(tables),
        };
        let mut node = Self { facts, config: setup.config, responder, keys: Vec::new() };
        node.keys = (0..setup.records).map(|agent| node.hold(&[samples::record(agent)])).collect();
        Arc::new(node)
    }

    /// The caller whose replies a node's workers pass on to control.
    pub fn control_caller() -> Caller<()> {
        Caller::new(Network::default(), Some(identity(0)), &mut samples::rng(0))
    }

    pub fn pipeline(&self, worker: usize) -> Pipeline {
        Pipeline::new(worker as u8, self.facts.clone(), &self.config, samples::rng(worker as u64))
    }

    /// Call on the thread that will run it. It never spins.
    pub fn worker(&self, index: usize, backend: BackendKind, listeners: Vec<Listener>) -> Worker {
        let choice = BackendChoice::probe(backend).expect("this host has the back end");
        Worker::new(&choice, listeners, self.pipeline(index), Duration::ZERO)
            .expect("the back end starts")
    }

    pub fn lanes(&self, worker: usize) -> &WorkerLanes {
        &self.facts.fabric.workers[worker]
    }

    /// Puts one agent's `records` in the table, and gives their key.
    pub fn hold(&self, records: &[Record]) -> Key {
        let (key, mut versions) = (records[0].eid().key(), Versions::default());
        records.iter().for_each(|record| _ = versions.merge(record));
        self.facts.tables.records.put(key, Held { row: 0, items: &versions.encode() });
        key
    }

    /// The items that the table has under `key`.
    pub fn held(&self, key: &Key) -> Option<Vec<u8>> {
        self.facts.tables.records.read(key, |held| held.items.to_vec())
    }

    /// Answers the handshakes that wait at `worker`, as a verify thread would.
    pub fn grant_tickets(&self, worker: usize) {
        let lanes = self.lanes(worker);
        while let Some(job) = lanes.contact_handshakes.pop().or_else(|| lanes.handshakes.pop()) {
            lanes.replies.push(match self.responder.respond(&job.message) {
                Ok(granted) => ToWorker::Grant(job.requester, Box::new(granted)),
                Err(_) => ToWorker::Reply(job.requester, Reason::HandshakeFailed.into()),
            });
            lanes.bell.ring();
        }
    }

    /// Over all workers.
    pub fn outcomes(&self, outcome: Outcome) -> u64 {
        self.facts.fabric.workers.iter().map(|lanes| lanes.counters.outcome(outcome).get()).sum()
    }

    /// Over all workers.
    pub fn incidents(&self, incident: Incident) -> u64 {
        self.facts.fabric.workers.iter().map(|lanes| lanes.counters.incident(incident).get()).sum()
    }
}
