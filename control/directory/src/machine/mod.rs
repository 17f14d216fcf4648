//! The control thread's state: sole owner of the routing table, the roster and the records.

mod charter;
mod departure;
mod events;
mod hold_down;
mod intake;
mod lagrix;
mod liveness;
mod names;
mod neighbours;
mod offers;
mod peers;
mod records;
mod repair;
mod requests;
mod route_room;
#[cfg(test)]
mod samples;
mod strays;
mod sync;
mod trust;
mod tuning;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use iacp_planes::{Fabric, Tables, View, WorkerLanes};
use iacp_proto::call::{Caller, Machine, Operations, Overlay, Step, earliest};
use iacp_proto::record::Policy;
use iacp_proto::routing::RoutingConfig;
use iacp_proto::wire::{Contact, Outbox};
use iacp_proto::{Eid, Key, Now, Roster};
use rand::SeedableRng;
use rand::rngs::StdRng;

pub use self::charter::{Admission, Charter};
use self::departure::Departures;
use self::intake::Intake;
use self::lagrix::Lagrix;
use self::liveness::Liveness;
use self::names::Names;
use self::neighbours::{Neighbours, Origins};
use self::peers::Circle;
use self::records::Records;
use self::repair::Repairs;
use self::strays::Strays;
use self::sync::{Asked, Digests, Sync};
use self::trust::{FilterDownload, Trust};
pub use self::tuning::ControlTuning;
use crate::{Commit, Note, QuorumConfig, RepairConfig, Saved};

const HAND_OVER_TIMEOUT: Duration = Duration::from_secs(3);

/// What one of control's own calls is for.
#[derive(Debug)]
enum Errand {
    Neighbour(neighbours::Errand),
    Lagrix(lagrix::Errand),
    Heartbeat(Eid),
    Pull(u32, Asked),
    Repair(Key),
    Operation(Step),
    Leave(Eid),
    Filter(Box<FilterDownload>),
    /// Its answer does not matter.
    Tell,
}

impl From<Step> for Errand {
    fn from(step: Step) -> Self {
        Self::Operation(step)
    }
}

type Calls = Overlay<Errand>;

pub struct ControlSetup {
    /// Holds the node's identity.
    pub caller: Caller<()>,
    /// How the node describes itself to its peers.
    pub contact: Contact,
    pub charter: Charter,
    pub saved: Saved,
    /// Whether the config names nodes to join through. If not, an open overlay may begin here.
    pub has_bootstrap: bool,
    pub routing: RoutingConfig,
    pub repair: RepairConfig,
    pub quorum: QuorumConfig,
    pub policy: Policy,
    pub fabric: Arc<Fabric>,
    /// Made from the charter's view, and filled from the store.
    pub tables: Arc<Tables>,
    pub rng: StdRng,
}

pub struct Control {
    own: Contact,
    routing: RoutingConfig,
    repair: RepairConfig,
    fabric: Arc<Fabric>,
    tables: Arc<Tables>,
    calls: Calls,
    operations: Operations,
    outbox: Outbox,
    rng: StdRng,
    charter: Charter,
    /// On its way to the disk.
    arriving_roster: Option<Arc<Roster>>,
    amendments_wait_until: Duration,
    is_view_stale: bool,
    /// Something has happened since the last look at what follows from it.
    has_news: bool,
    neighbours: Neighbours,
    liveness: Liveness,
    departures: Departures,
    circle: Circle,
    records: Records,
    intake: Intake,
    repairs: Repairs,
    digests: Digests,
    sync: Sync,
    strays: Strays,
    trust: Trust,
    names: Names,
    /// Under `evm` admission.
    lagrix: Option<Lagrix>,
}

impl Control {
    /// # Panics
    /// If the caller has no identity.
    pub fn new(now: Now, setup: ControlSetup) -> Self {
        let identity = setup.caller.identity().expect("a node has a key").clone();
        let trust = Trust::new(now, identity.clone(), &setup);
        let names = Names::new(identity.clone(), &setup.quorum, &setup.saved);
        let ControlSetup {
            caller,
            contact,
            charter,
            saved,
            has_bootstrap,
            mut routing,
            repair,
            quorum: _,
            policy,
            fabric,
            tables,
            mut rng,
        } = setup;
        let View { membership, rosters, .. } = charter.view().clone();
        routing.ids = membership.ids();
        let lagrix = membership.super_nodes().map(|book| Lagrix::new(book, &identity, &saved));
        if !membership.is_open() {
            // The admin has chosen the members, and they may well share a rack.
            (routing.subnet_per_bucket, routing.subnet_per_table) = (usize::MAX, usize::MAX);
        }
        // A key that is new has had no peers, which is not the same as having forgotten them.
        let no_peers = saved.notes.contains_key(&Note::Newborn).then_some(&[][..]);
        let saved_peers = saved.notes.get(&Note::Peers).map(Vec::as_slice).or(no_peers);
        let origins = Origins {
            saved_peers,
            solitude: (!has_bootstrap).then_some(repair.solitude),
            is_open: membership.is_open(),
        };
        let mut control = Self {
            digests: Digests::new(identity, caller.network().clone(), tables.clone()),
            calls: Overlay::new(caller, membership, routing).for_a_node(rosters),
            operations: Operations::new(HAND_OVER_TIMEOUT),
            outbox: Outbox::default(),
            arriving_roster: None,
            amendments_wait_until: Duration::ZERO,
            is_view_stale: true,
            has_news: true,
            neighbours: Neighbours::new(
                now,
                contact,
                routing,
                origins,
                tables.clone(),
                StdRng::from_rng(&mut rng),
            ),
            liveness: Liveness::new(repair, routing.ping_timeout),
            departures: Departures::default(),
            circle: Circle::default(),
            records: Records::new(now, policy, &saved, fabric.clone(), tables.clone()),
            intake: Intake { policy, fabric: fabric.clone(), tables: tables.clone() },
            repairs: Repairs::default(),
            sync: Sync::new(repair.sync_interval),
            strays: Strays::new(repair.sync_interval, policy),
            trust,
            names,
            lagrix,
            own: contact,
            routing,
            repair,
            fabric,
            tables,
            rng,
            charter,
        };
        if no_peers.is_some() {
            control.records.note(Note::Peers, saved_peers.map(<[u8]>::to_vec));
        }
        control.tables.beat(now.uptime);
        control.strays.put_off(now);
        control.follow_placement(now, false);
        control.catch_up_if_possible(now);
        control.review_all(now, &saved.ledgers);
        control.publish_view();
        control
    }

    pub fn fabric(&self) -> &Arc<Fabric> {
        &self.fabric
    }

    /// Sets the addresses of the configured bootstrap nodes, whenever their names have resolved.
    pub fn set_seeds(&mut self, now: Now, seeds: Vec<SocketAddr>) {
        self.neighbours.set_seeds(now, seeds);
    }

    /// Says how far off the wall clock can be. `None` if no time daemon has it in step.
    pub fn set_clock_error(&mut self, error: Option<Duration>) {
        self.trust.clock.kernel_error = error;
    }

    /// Begins a clean stop. The node goes on serving until [`Control::has_left`].
    pub fn leave(&mut self, now: Now) {
        if !self.charter.view().is_leaving {
            self.charter.leave();
            self.is_view_stale = true;
            let peers = self
                .circle
                .watched
                .iter()
                .copied()
                .filter(|peer| self.neighbours.has(peer) && !self.liveness.has_failed(peer));
            self.departures.begin(now, self.repair.leave_timeout, peers.collect(), &mut self.calls);
        }
    }

    pub fn has_left(&self, now: Now) -> bool {
        self.departures.has_left(now)
    }

    pub fn has_work(&self) -> bool {
        let is_quiet = |lanes: &WorkerLanes| {
            let has_requests = !(lanes.upkeep.is_empty()
                && lanes.peer_requests.is_empty()
                && lanes.amendments.is_empty()
                && lanes.opinions.is_empty());
            !has_requests && (lanes.repairs.is_empty() || self.repairs.room() == 0)
        };
        let has_writes = !(self.fabric.verified.is_empty()
            && self.fabric.verified_evidence.is_empty()
            && self.fabric.verified_copies.is_empty());
        (has_writes && self.records.room() > 0)
            || self.has_news
            || !self.fabric.screenings.is_empty()
            || self.has_filter_work()
            || !self.fabric.verified_names.is_empty()
            || !self.digests.is_ready()
            || !self.fabric.workers.iter().all(is_quiet)
    }

    /// The next step is due then, and for the workers' sake within [`Tables::HEARTBEAT`].
    pub fn deadline(&self) -> Duration {
        let upkeep = self
            .departures
            .deadline()
            .unwrap_or_else(|| self.neighbours.deadline().min(self.liveness.deadline()));
        let strays = self.strays.deadline(&self.digests).filter(|_| self.may_hand_over());
        let timers = [
            self.calls.deadline(),
            self.operations.deadline(),
            Some(self.sync.deadline()),
            self.records.deadline(),
            strays,
            self.trust.deadline(),
            self.names.deadline(),
        ];
        earliest(timers).map_or(upkeep, |at| at.min(upkeep))
    }

    /// Takes one batch from each lane and acts on timers. A [`Commit`] that it gives must be
    /// written and then passed to [`Control::committed`]; until then it gives no other.
    pub fn step(&mut self, now: Now) -> Option<Commit> {
        self.tables.beat(now.uptime);
        self.take_lanes(now);
        if !self.charter.view().is_leaving {
            self.neighbours.advance(now, &mut self.calls);
            self.liveness.advance(now, self.own, &mut self.calls);
        }
        self.advance_calls(now);
        self.mend(now);
        self.advance_calls(now);
        self.has_news |= self.operations.has_completions();
        self.send();
        self.records.prune(now);
        self.fabric.ring_workers();
        self.records.begin_commit(now)
    }

    pub fn committed(&mut self, now: Now, commit: Commit, is_durable: bool) {
        let is_saved = |roster: &mut Arc<Roster>| {
            is_durable && commit.notes.contains_key(&Note::Roster(roster.version()))
        };
        let roster = self.arriving_roster.take_if(is_saved);
        // Not after any failure: a note that is retried every second would put them off for ever.
        if !is_durable && self.records.is_forgetting() {
            self.strays.put_off(now);
        }
        if is_durable {
            self.release_votes(now, &commit);
            self.lagrix.iter().for_each(|lagrix| lagrix.serve_committed(&commit));
        }
        self.records.end_commit(now, commit, is_durable, &mut self.digests);
        if let Some(roster) = roster {
            self.adopt_roster(now, roster);
        }
    }

    /// Brings the placement, the records and the workers' view up to date with what has happened.
    fn mend(&mut self, now: Now) {
        self.has_news = false;
        self.records
            .take_settled_copies()
            .for_each(|(pull, is_held)| _ = self.sync.on_taken(pull, is_held));
        self.tend_lagrix(now);
        let contacts = self.neighbours.take_changes();
        self.follow_placement(now, contacts.is_some());
        if let Some(contacts) = contacts {
            self.calls.set_seeds(contacts.clone());
            self.tables.publish(|view| view.contacts = contacts);
        }
        self.digests.recount();
        if self.digests.is_ready() {
            let is_catching_up = !self.charter.duty().is_caught_up();
            for pulled in self.sync.advance(
                now,
                is_catching_up,
                &mut self.digests,
                &mut self.calls,
                &mut self.rng,
            ) {
                self.on_pulled(now, pulled);
                self.has_news = true;
            }
        }
        self.catch_up_if_possible(now);
        self.take_completions(now);
        self.tend_trust(now);
        self.tend_names(now);
        if self.may_hand_over() {
            self.strays.advance(now, &mut self.digests, &self.tables, &mut self.operations);
        }
        if let Some(peers) = self.neighbours.take_unsaved(now) {
            self.records.note(Note::Peers, Some(peers));
        }
        self.publish_view();
    }

    fn may_hand_over(&self) -> bool {
        let view = self.charter.view();
        view.duty.is_caught_up()
            && self.digests.is_ready()
            && view.membership.admits(&self.own.eid)
            && !self.records.is_forgetting()
    }

    fn publish_view(&mut self) {
        if std::mem::take(&mut self.is_view_stale) {
            self.charter
                .take_unsaved()
                .into_iter()
                .for_each(|(note, bytes)| self.records.note(note, bytes));
            self.tables.publish(|view| {
                *view = View { contacts: view.contacts.clone(), ..self.charter.view().clone() }
            });
        }
    }

    fn send(&mut self) {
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
