//! A small overlay, a spell of random faults under reads and writes, and then peace.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use clap::ValueEnum;
use iacp_proto::DEFAULT_REPLICAS;
use rand::RngExt;

use super::{Report, Stage};
use crate::check::{self, Verdict};
use crate::world::{DiskHealth, Host, Lie, Partition, Settings, Verbosity, Weather, World};
use crate::{millis, secs};

const AGENTS: usize = 12;
const CLIENTS: usize = 4;
const STORM: Duration = secs(40);

type Fault = fn(&mut Chaos, usize);

/// Each takes a member. A run uses a random part of them, which finds more than always using all.
const FAULTS: [Fault; 11] = [
    |chaos, node| chaos.stage.world.crash(node),
    |chaos, node| chaos.stage.world.leave(node),
    Chaos::power_cut,
    Chaos::wipe,
    |chaos, node| chaos.stage.spoil_disk(node),
    Chaos::step_clock,
    |chaos, _| chaos.stage.change_weather(),
    Chaos::split,
    Chaos::corrupt,
    Chaos::grow,
    Chaos::shrink,
];

struct Chaos {
    stage: Stage,
    clients: Vec<usize>,
    /// Wiped and not yet caught up, each with the time before which it stays down.
    wiped: BTreeMap<usize, Duration>,
    /// Those that have ever caught up. A member that is only listed holds nothing.
    seasoned: BTreeSet<usize>,
    /// Gone from an open overlay for good.
    retired: BTreeSet<usize>,
}

/// Every fourth seed is an open overlay, and one in sixteen of either sort is large.
pub fn run(seed: u64, verbosity: Verbosity) -> Report {
    let mut world = World::new(seed, Settings::default(), verbosity);
    let World { rng, settings, .. } = &mut world;
    settings.repair.sync_interval = secs(rng.random_range(5..20));
    settings.repair.stand_in_after = secs(rng.random_range(2..20));
    let size = if rng.random_ratio(1, 16) { 13..=30 } else { 1..=12 };
    let size = rng.random_range(size);
    let stage = if seed % 4 == 3 { Stage::open(world, size) } else { Stage::roster(world, size) };
    let (clients, wiped, seasoned, retired) = Default::default();
    let mut chaos = Chaos { stage, clients, wiped, seasoned, retired };
    let verdict = chaos.storm().and_then(|()| chaos.peace());
    chaos.stage.report(seed, verdict)
}

impl Chaos {
    fn storm(&mut self) -> Verdict {
        let faults: Vec<_> = FAULTS.into_iter().filter(|_| self.chance(2)).collect();
        let pace = self.stage.world.rng.random_range(3..25);
        self.clients = (0..CLIENTS).map(|_| self.stage.add_client()).collect();
        let end = self.stage.world.now() + STORM;
        while self.stage.world.now() < end {
            let nodes = &self.stage.world.nodes;
            self.seasoned.extend((0..nodes.len()).filter(|&node| nodes[node].is_caught_up()));
            let (client, node) = (self.pick(&self.clients.clone()), self.pick(&self.members()));
            let agent = self.stage.world.rng.random_range(0..AGENTS);
            if self.chance(3) {
                self.stage.write(client, agent);
            } else {
                self.stage.read(client, agent);
            }
            if self.chance(pace) && !faults.is_empty() {
                self.pick(&faults)(self, node);
            } else if self.chance(4) {
                self.mend(node);
                self.stage.amend(client, node);
            } else if self.chance(30) && self.stage.world.partition.is_none() {
                self.stage.world.remove_client(self.clients.remove(0));
                self.clients.push(self.stage.add_client());
            }
            let pause = millis(self.stage.world.rng.random_range(0..400));
            self.stage.run_for(pause)?;
            self.wiped.retain(|&node, _| !self.stage.world.nodes[node].is_caught_up());
        }
        Ok(())
    }

    fn peace(&mut self) -> Verdict {
        self.stage.partition(None);
        self.stage.world.weather = Weather::default();
        self.stage.run_for(self.stage.world.settings.repair.leave_timeout)?;
        self.clients.drain(..).for_each(|client| self.stage.world.remove_client(client));
        for node in self.members() {
            self.stage.world.nodes[node].liar = None;
            self.mend(node);
        }
        self.stage.settle()?;
        self.stage.serve(AGENTS, Stage::read)?;
        if self.members().len() > DEFAULT_REPLICAS.into() && self.chance(2) {
            self.long_outage()?;
        }
        self.stage.serve(AGENTS, Stage::write)?;
        self.stage.rest()?;
        check::subnets_are_limited(&self.stage.world)
    }

    /// Others take the member's keys, and drop them when it is back.
    fn long_outage(&mut self) -> Verdict {
        let node = self.pick(&self.members());
        self.stage.world.crash(node);
        self.stage.settle()?;
        self.stage.serve(AGENTS, Stage::write)?;
        self.stage.world.start(node);
        self.stage.settle()
    }

    fn mend(&mut self, node: usize) {
        let world = &mut self.stage.world;
        (world.nodes[node].disk.health, world.nodes[node].skew_ms) = (DiskHealth::Sound, 0);
        if self.wiped.get(&node).is_none_or(|until| *until <= world.now()) {
            world.start(node);
        }
    }

    fn power_cut(&mut self, _: usize) {
        for node in self.members() {
            self.stage.world.crash(node);
            self.mend(node);
        }
    }

    /// It stays down until the writes that it may have acknowledged have ended.
    fn wipe(&mut self, node: usize) {
        if self.tolerates(1, self.strength()) {
            let world = &mut self.stage.world;
            world.wipe(node);
            self.wiped.insert(node, world.now() + world.settings.client_timeout + secs(1));
            if self.chance(2) {
                self.stage.update_config(node);
            }
        }
    }

    fn step_clock(&mut self, node: usize) {
        let skew_s = self.pick(&[-86_400, -60, -2, 2, 60, 86_400]);
        self.stage.world.log(format_args!("the clock of {node} is off by {skew_s} s"));
        self.stage.world.nodes[node].skew_ms = skew_s * 1000;
    }

    /// Servers that do not exist yet get a side too.
    fn split(&mut self, _: usize) {
        let (share, is_one_way) = (self.pick(&[0.2, 0.5, 0.8]), self.chance(4));
        let nodes = (0..self.stage.world.nodes.len() + 4).map(Host::Node);
        let nodes = nodes.filter(|_| self.stage.world.rng.random_bool(share));
        let island =
            nodes.chain(self.clients.iter().step_by(2).map(|&c| Host::Client(c))).collect();
        let partition = Some(Partition { island, is_one_way }).filter(|_| !self.chance(4));
        self.stage.partition(partition);
    }

    fn corrupt(&mut self, node: usize) {
        if self.tolerates(1, self.strength()) {
            let lie = self.pick(Lie::value_variants());
            self.stage.corrupt(&[node], lie);
        }
    }

    fn grow(&mut self, _: usize) {
        self.stage.join(None);
    }

    /// A member that is delisted goes on running until it is stopped, which may be never.
    fn shrink(&mut self, node: usize) {
        let size = self.members().len();
        if let Some(roster) = self.stage.current_roster() {
            // An admin who removes members faster than the rest catch up can remove every holder.
            let lags = |&other: &usize| {
                let view = self.stage.world.nodes[other].view();
                let view = view.filter(|view| view.membership.version() == roster.version());
                other != node && view.is_none_or(|view| !view.duty.is_caught_up())
            };
            let laggards = self.members().into_iter().filter(lags).count();
            if size > 1 && self.tolerates(laggards, size - 1) {
                self.stage.delist(node);
            }
        } else if self.tolerates(1, size) {
            self.retired.insert(node);
            self.stage.world.leave(node);
        }
    }

    /// Whether an overlay of `size` would have at most f nodes that lie or have lost their records.
    fn tolerates(&self, more: usize, size: usize) -> bool {
        let liars = self.stage.world.nodes.iter().filter(|node| node.liar.is_some()).count();
        let faulty = liars + self.wiped.len() + self.retired.len() + more;
        faulty <= size.min(DEFAULT_REPLICAS.into()).saturating_sub(1) / 3
    }

    fn strength(&self) -> usize {
        self.members().iter().filter(|node| self.seasoned.contains(node)).count()
    }

    fn members(&self) -> Vec<usize> {
        self.stage.members().into_iter().filter(|node| !self.retired.contains(node)).collect()
    }

    fn chance(&mut self, one_in: u32) -> bool {
        self.stage.world.chance(one_in)
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        self.stage.world.pick(choices)
    }
}
