//! Servers, clients and the network between them. Work takes no time; only waiting does.

mod agenda;
mod client;
mod disk;
mod engine;
mod gang;
mod liar;
mod net;
mod node;
mod perjurer;
mod primitives;
mod trace;
mod turncoat;
mod wiretap;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Arguments;
use std::net::SocketAddr;
use std::time::Duration;

use iacp_control::Admission;
use iacp_proto::call::{Answer, Entrance, OwnedRequest, Task};
use iacp_proto::wire::Outbox;
use iacp_proto::{Eid, Identity, Network, Now};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use self::agenda::Agenda;
use self::client::Client;
pub use self::client::Finished;
pub use self::disk::{Disk, DiskHealth};
use self::engine::Event;
pub use self::gang::Gang;
pub use self::liar::{Liar, Lie};
pub use self::net::{Host, Partition, Traffic, Volume, Weather};
pub use self::node::{Node, Settings};
pub use self::perjurer::{Perjurer, Perjury};
use self::trace::Trace;
pub use self::trace::Verbosity;
pub use self::turncoat::{Keeping, Turncoat};
pub use self::wiretap::{Overheard, Wiretap};

/// The wall time at which every run begins.
const EPOCH_MS: u64 = 1_800_000_000_000;

/// What no correct program does, whatever the scenario.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    /// Its deadline does not move, or it always has work.
    BusyLoop(Host),
    /// Every host has a public address, so it can only have this one from a public peer.
    SentToPrivate(Host, SocketAddr),
}

pub struct World {
    pub network: Network,
    pub settings: Settings,
    pub rng: SmallRng,
    pub nodes: Vec<Node>,
    pub weather: Weather,
    /// Applies when a datagram arrives.
    pub partition: Option<Partition>,
    /// These reach nobody but themselves, whatever the partition.
    pub unplugged: BTreeSet<Host>,
    /// Each of these dies when it has sent so many commits and is about to send another.
    pub fuses: BTreeMap<Host, usize>,
    pub blown_fuses: u64,
    pub traffic: Traffic,
    pub wiretap: Wiretap,
    /// In the order of their ends. The scenario takes them.
    pub finished: Vec<Finished>,
    /// The first one.
    pub mishap: Option<Mishap>,
    now: Duration,
    clients: Vec<Option<Box<Client>>>,
    agenda: Agenda<Event>,
    outbox: Outbox,
    trace: Trace,
}

impl World {
    pub fn new(seed: u64, settings: Settings, verbosity: Verbosity) -> Self {
        Self {
            network: primitives::network(),
            settings,
            rng: SmallRng::seed_from_u64(seed),
            nodes: Vec::new(),
            weather: Weather::default(),
            partition: None,
            unplugged: BTreeSet::new(),
            fuses: BTreeMap::new(),
            blown_fuses: 0,
            traffic: Traffic::default(),
            wiretap: Wiretap::default(),
            finished: Vec::new(),
            mishap: None,
            now: Duration::ZERO,
            clients: Vec::new(),
            agenda: Agenda::new(),
            outbox: Outbox::with_capacity(256),
            trace: Trace { hash: 0, verbosity },
        }
    }

    pub fn now(&self) -> Duration {
        self.now
    }

    /// The true time, which clients have.
    pub fn clock(&self) -> Now {
        Now { uptime: Duration::ZERO, unix_ms: EPOCH_MS }.after(self.now)
    }

    /// Of every datagram so far, with its time and its ends.
    pub fn trace_hash(&self) -> u64 {
        self.trace.hash
    }

    pub fn log(&self, what: Arguments<'_>) {
        self.trace.event(self.now, what);
    }

    pub fn chance(&mut self, one_in: u32) -> bool {
        self.rng.random_ratio(1, one_in)
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.rng).expect("there is a choice")
    }

    pub fn new_identity(&mut self) -> Identity {
        Identity::from_seed(self.rng.random())
    }

    /// A server with a new key, not yet started, for an open overlay unless it is given a roster.
    /// By default it has a subnet to itself.
    pub fn add_node(&mut self, subnet: Option<u16>) -> usize {
        let (index, identity) = (self.nodes.len(), self.new_identity());
        self.nodes.push(Node {
            eid: identity.eid(),
            address: Host::Node(index).address(subnet.unwrap_or(index as u16)),
            admission: Admission::Open { key_bits: 0 },
            seeds: Vec::new(),
            advertise: None,
            disk: Disk::newborn(),
            skew_ms: 0,
            liar: None,
            perjurer: None,
            turncoat: None,
            identity,
            process: None,
        });
        index
    }

    pub fn running(&self) -> Vec<usize> {
        (0..self.nodes.len()).filter(|&node| self.nodes[node].is_running()).collect()
    }

    pub fn start(&mut self, node: usize) {
        if !self.nodes[node].is_running() {
            self.log(format_args!("start {node}"));
            let times = (self.now, self.clock_of(node));
            self.nodes[node].boot(times, &self.network, &self.settings, &mut self.rng);
            self.drive_node(node, true);
        }
    }

    /// The commit in flight may or may not be on the disk.
    pub fn crash(&mut self, node: usize) {
        if self.nodes[node].process.take().is_some() {
            self.log(format_args!("down {node}"));
            self.nodes[node].disk.cut_power(&mut self.rng);
        }
    }

    /// It keeps only its key and its config.
    pub fn wipe(&mut self, node: usize) {
        self.crash(node);
        self.log(format_args!("wipe {node}"));
        self.nodes[node].disk = Disk::wiped();
    }

    /// Begins a clean stop.
    pub fn leave(&mut self, node: usize) {
        self.log(format_args!("leave {node}"));
        let now = self.clock_of(node);
        self.nodes[node].process.iter_mut().for_each(|process| process.control.leave(now));
        self.drive_node(node, true);
    }

    pub fn add_client(&mut self, entrances: &[usize]) -> usize {
        self.add_client_as(None, entrances)
    }

    pub fn add_client_as(&mut self, identity: Option<Identity>, entrances: &[usize]) -> usize {
        let entrance =
            |&node: &usize| Entrance { address: self.nodes[node].address, eid: None, admin: None };
        let (index, entrances) = (self.clients.len(), entrances.iter().map(entrance).collect());
        let client = Client::new(index, identity, entrances, self.settings.client_timeout);
        self.clients.push(Some(Box::new(client)));
        self.drive_client(index);
        index
    }

    pub fn has_client(&self, client: usize) -> bool {
        self.clients[client].is_some()
    }

    /// What it has in flight is never reported.
    pub fn remove_client(&mut self, client: usize) {
        self.clients[client] = None;
    }

    /// It begins as soon as the client is in, and ends in [`World::finished`].
    pub fn begin(&mut self, client: usize, task: Task) {
        self.clients[client].as_mut().expect("the client exists").waiting.push(task);
        self.drive_client(client);
    }

    /// One request to one member, if the client is in. See [`World::take_answer`].
    pub fn tell(&mut self, client: usize, member: Eid, request: OwnedRequest) {
        let (now, timeout) = (self.clock(), self.settings.client_timeout);
        if let Some(directory) = self.clients[client].as_mut().and_then(|c| c.directory()) {
            directory.ask(now, member, request, timeout);
            self.drive_client(client);
        }
    }

    /// The last answer to a [`World::tell`].
    pub fn take_answer(&mut self, client: usize) -> Option<Answer> {
        self.clients[client].as_mut()?.answer.take()
    }

    fn clock_of(&self, node: usize) -> Now {
        let Node { process, skew_ms, .. } = &self.nodes[node];
        let started = process.as_ref().map_or(self.now, |process| process.started);
        let unix_ms = self.clock().unix_ms.saturating_add_signed(*skew_ms);
        Now { uptime: self.now - started, unix_ms }
    }
}
