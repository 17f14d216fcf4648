//! The control thread's state: sole owner of the routing table and the records.

mod neighbours;
mod records;
mod repair;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use iacp_planes::{Fabric, Tables, Upkeep, WorkerLanes};
use iacp_proto::call::{Caller, Event, Machine, Overlay, earliest};
use iacp_proto::record::Policy;
use iacp_proto::routing::RoutingConfig;
use iacp_proto::wire::{Contact, Outbox};
use iacp_proto::{Key, Now};
use rand::rngs::StdRng;

use self::neighbours::Neighbours;
use self::records::Records;
use self::repair::Repairs;
use crate::Commit;

/// The most items taken from one lane in one step.
const BATCH: usize = 2048;

/// What one of control's own calls is for.
#[derive(Debug)]
enum Errand {
    Neighbour(neighbours::Errand),
    Repair { key: Key, is_awaited: bool },
}

type Calls = Overlay<Errand>;

pub struct ControlSetup {
    /// Holds the node's identity.
    pub caller: Caller<()>,
    /// How the node describes itself to its peers.
    pub contact: Contact,
    pub routing: RoutingConfig,
    pub policy: Policy,
    /// From [`Store::load`](crate::Store::load).
    pub next_row: u64,
    pub fabric: Arc<Fabric>,
    pub tables: Arc<Tables>,
    pub rng: StdRng,
}

pub struct Control {
    fabric: Arc<Fabric>,
    tables: Arc<Tables>,
    calls: Calls,
    neighbours: Neighbours,
    records: Records,
    repairs: Repairs,
    outbox: Outbox,
    last_step: Duration,
}

impl Control {
    pub fn new(now: Now, setup: ControlSetup) -> Self {
        let ControlSetup { caller, contact, routing, policy, next_row, fabric, tables, rng } =
            setup;
        tables.beat(now.uptime);
        Self {
            calls: Overlay::new(caller, tables.view().roster.clone(), routing),
            neighbours: Neighbours::new(now, contact, routing, rng),
            records: Records::new(now, policy, next_row, fabric.clone(), tables.clone()),
            repairs: Repairs::new(contact.eid),
            outbox: Outbox::default(),
            last_step: now.uptime,
            fabric,
            tables,
        }
    }

    pub fn fabric(&self) -> &Arc<Fabric> {
        &self.fabric
    }

    /// Sets the addresses of the configured bootstrap nodes, whenever their names have resolved.
    pub fn set_seeds(&mut self, now: Now, seeds: Vec<SocketAddr>) {
        self.neighbours.set_seeds(now, seeds);
    }

    pub fn has_work(&self) -> bool {
        let is_quiet = |lanes: &WorkerLanes| {
            lanes.upkeep.is_empty() && (lanes.repairs.is_empty() || self.repairs.room() == 0)
        };
        let has_writes =
            !(self.fabric.verified.is_empty() && self.fabric.verified_copies.is_empty());
        (has_writes && self.records.room() > 0) || !self.fabric.workers.iter().all(is_quiet)
    }

    pub fn deadline(&self) -> Duration {
        let beat = self.last_step + Tables::HEARTBEAT;
        earliest([
            self.calls.deadline(),
            Some(self.neighbours.deadline()),
            Some(self.records.deadline()),
        ])
        .map_or(beat, |at| at.min(beat))
    }

    /// Takes one batch from each lane and acts on timers. A [`Commit`] that it gives must be
    /// written and then passed to [`Control::committed`]; until then it gives no other.
    pub fn step(&mut self, now: Now) -> Option<Commit> {
        self.last_step = now.uptime;
        self.tables.beat(now.uptime);
        self.take_upkeep(now);
        self.advance_calls(now);
        for lane in [&self.fabric.verified_copies, &self.fabric.verified] {
            lane.drain(self.records.room().min(BATCH))
                .for_each(|verified| self.records.offer(verified));
        }
        self.records.prune(now);
        self.fabric.ring_workers();
        self.records.begin_commit()
    }

    pub fn committed(&mut self, commit: Commit, is_durable: bool) {
        self.records.end_commit(commit, is_durable);
    }

    fn take_upkeep(&mut self, now: Now) {
        for lanes in &self.fabric.workers {
            for upkeep in lanes.upkeep.drain(BATCH) {
                match upkeep {
                    Upkeep::Reply(mut reply) => {
                        self.calls.receive(now, reply.path.peer, &mut reply.bytes)
                    }
                    Upkeep::Hello(contact) => {
                        self.neighbours.on_hello(now, contact, &mut self.calls)
                    }
                }
            }
            for key in lanes.repairs.drain(self.repairs.room()) {
                self.repairs.start(now, key, &mut self.calls);
            }
        }
    }

    fn advance_calls(&mut self, now: Now) {
        self.neighbours.advance(now, &mut self.calls);
        self.calls.advance(now, &mut self.outbox);
        while let Some(event) = self.calls.poll() {
            match event {
                Event::Answer(Errand::Neighbour(errand), answer) => {
                    self.neighbours.on_answer(now, errand, answer, &mut self.calls)
                }
                Event::Answer(Errand::Repair { key, is_awaited }, answer) => {
                    self.repairs.on_answer(key, is_awaited, answer, &self.tables, &self.fabric);
                }
                Event::LookupDone(Errand::Neighbour(errand), _) => {
                    self.neighbours.on_lookup_done(&errand, &mut self.calls)
                }
                Event::LookupDone(Errand::Repair { .. }, _) => {}
                Event::Heard(contact) => self.neighbours.on_heard(now, contact, &mut self.calls),
            }
        }
        if let Some(contacts) = self.neighbours.take_changes() {
            self.calls.set_seeds(contacts.clone());
            self.tables.publish(|view| view.contacts = contacts);
        }
        if !self.fabric.copies.is_empty() {
            self.fabric.ring_verifier();
        }
        // Any worker will do: all send from the same addresses.
        let requests = &self.fabric.workers[0].requests;
        for transmit in self.outbox.transmits() {
            transmit
                .datagrams()
                .for_each(|datagram| _ = requests.push((transmit.path, datagram.to_vec())));
        }
        self.outbox.clear();
    }
}
