//! One server, and the node that may be running on it: a worker, a verifier and control.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use iacp_control::{
    Admission, Charter, Commit, Control, ControlSetup, QuorumConfig, RepairConfig, Verifier,
};
use iacp_dataplane::{DataplaneConfig, LimitsConfig, NodeFacts, Pipeline};
use iacp_planes::{Fabric, RecordTable, Tables, View};
use iacp_proto::call::Caller;
use iacp_proto::names::Page;
use iacp_proto::record::{Policy, Versions};
use iacp_proto::routing::RoutingConfig;
use iacp_proto::ticket::TokenIssuer;
use iacp_proto::trust::Dossier;
use iacp_proto::wire::{Contact, Outbox, Path};
use iacp_proto::{Eid, Identity, Key, Network, Now};
use rand::rngs::{SmallRng, StdRng};
use rand::{RngExt, SeedableRng};

use super::{Disk, Liar, Perjurer, Turncoat};

/// What every node's config says.
#[derive(Clone, Debug)]
pub struct Settings {
    pub routing: RoutingConfig,
    pub repair: RepairConfig,
    pub quorum: QuorumConfig,
    pub records: Policy,
    pub dataplane: DataplaneConfig,
    pub limits: LimitsConfig,
    /// The longest lane.
    pub lanes: usize,
    /// For a client's bootstrap, and for each of its operations.
    pub client_timeout: Duration,
}

impl Default for Settings {
    /// The product's, but with small tables and without work stamps.
    fn default() -> Self {
        Self {
            routing: RoutingConfig::default(),
            repair: RepairConfig::default(),
            quorum: QuorumConfig { claim_bits: 0, ..QuorumConfig::default() },
            records: Policy { work_bits: 0, ..Policy::default() },
            dataplane: DataplaneConfig { tickets: 2048, ..DataplaneConfig::default() },
            limits: LimitsConfig { table_slots: 64, ..LimitsConfig::default() },
            lanes: 64,
            client_timeout: crate::secs(3),
        }
    }
}

pub struct Node {
    pub eid: Eid,
    pub address: SocketAddr,
    /// These three take effect at the next start.
    pub admission: Admission,
    pub seeds: Vec<SocketAddr>,
    pub advertise: Option<SocketAddr>,
    pub disk: Disk,
    /// How far its wall clock is ahead.
    pub skew_ms: i64,
    pub liar: Option<Box<Liar>>,
    pub perjurer: Option<Box<Perjurer>>,
    pub turncoat: Option<Box<Turncoat>>,
    pub identity: Identity,
    pub(super) process: Option<Box<Process>>,
}

pub(super) struct Process {
    pub started: Duration,
    /// The time of the earliest wake-up in the agenda, and of the end of the commit in flight.
    pub alarm: Duration,
    pub commit_ends: Option<Duration>,
    pub control: Control,
    /// Control's, as of its last step.
    pub deadline: Duration,
    pipeline: Pipeline,
    verifier: Verifier,
    pub tables: Arc<Tables>,
}

impl Node {
    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    pub fn contact(&self) -> Contact {
        Contact { eid: self.eid, address: self.address, generation: 0 }
    }

    pub fn tables(&self) -> Option<&Tables> {
        self.process.as_ref().map(|process| &*process.tables)
    }

    pub fn view(&self) -> Option<Arc<View>> {
        self.tables().map(Tables::view)
    }

    pub fn is_caught_up(&self) -> bool {
        self.view().is_some_and(|view| view.duty.is_caught_up())
    }

    pub fn held(&self, key: &Key) -> Option<Versions> {
        self.tables()?.records.read(key, |held| Versions::decode(held.items).ok())?
    }

    /// Empty if the node is down.
    pub fn dossier(&self, eid: &Eid) -> Dossier {
        self.dossier_at(&eid.key())
    }

    /// Likewise.
    pub fn page(&self, key: &Key) -> Page {
        self.dossier_at(key).page
    }

    fn dossier_at(&self, key: &Key) -> Dossier {
        let read = |it: &Tables| it.records.read(key, |it| Dossier::decode(it.items).ok())?;
        self.tables().and_then(read).unwrap_or_default()
    }

    /// Like the program, it does not start if its own store says that it is no member.
    pub(super) fn boot(
        &mut self,
        (started, now): (Duration, Now),
        network: &Network,
        settings: &Settings,
        rng: &mut SmallRng,
    ) {
        let records = RecordTable::new(rng.random());
        let saved = self.disk.load(&records);
        let charter = Charter::open(self.eid, self.admission.clone(), &saved, network);
        if !charter.view().membership.admits(&self.eid) {
            return;
        }
        let address = self.advertise.unwrap_or(self.address);
        let contact = Contact { eid: self.eid, address, generation: now.unix_ms };
        let tables = Arc::new(Tables::new(charter.view().clone(), records));
        let fabric = Arc::new(Fabric::with_lanes_of(settings.lanes, 1, 1));
        let caller = Caller::new(network.clone(), Some(self.identity.clone()), rng);
        let facts = NodeFacts {
            network: network.clone(),
            eid: self.eid,
            generation: contact.generation,
            k: settings.routing.k,
            work_bits: settings.records.work_bits,
            limits: settings.limits,
            tokens: TokenIssuer::new(rng.random()),
            request_ids: caller.request_ids().clone(),
            fabric: fabric.clone(),
            tables: tables.clone(),
        };
        let setup = ControlSetup {
            caller,
            contact,
            charter,
            saved,
            has_bootstrap: !self.seeds.is_empty(),
            routing: settings.routing,
            repair: settings.repair,
            quorum: settings.quorum,
            policy: settings.records,
            fabric: fabric.clone(),
            tables: tables.clone(),
            rng: StdRng::from_rng(rng),
        };
        let mut control = Control::new(now, setup);
        control.set_seeds(now, self.seeds.clone());
        self.process = Some(Box::new(Process {
            started,
            alarm: Duration::MAX,
            commit_ends: None,
            deadline: Duration::ZERO,
            control,
            pipeline: Pipeline::new(0, facts, &settings.dataplane, StdRng::from_rng(rng)),
            verifier: Verifier::new(
                network.clone(),
                &self.identity,
                settings.dataplane.ticket_lifetime,
                settings.records,
                settings.quorum,
                fabric,
                tables.clone(),
            ),
            tables,
        }));
    }
}

impl Process {
    pub fn receive(&mut self, now: Now, from: SocketAddr, datagram: &mut [u8], out: &mut Outbox) {
        // A real control thread wakes twice a second just for this.
        self.tables.beat(now.uptime);
        self.pipeline.receive(now, Path::to(from), datagram, out);
        self.pipeline.finish_reads(now, out);
        self.pipeline.end_batch(now);
    }

    /// Gives each thread that would be awake one turn. `None` if all would sleep.
    pub fn turn(&mut self, now: Now, is_woken: bool, out: &mut Outbox) -> Option<Option<Commit>> {
        let is_verifying = self.verifier.has_work();
        if is_verifying {
            self.verifier.work(now);
        }
        let is_stepping = is_woken || self.control.has_work();
        let commit = is_stepping.then(|| self.control.step(now)).flatten();
        if is_stepping {
            self.deadline = self.control.deadline();
        }
        let served = self.pipeline.serve_lanes(now, out);
        (is_verifying || is_stepping || served > 0).then_some(commit)
    }
}
