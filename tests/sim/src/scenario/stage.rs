//! A world with an overlay, agents and a history, and the moves that scenarios have in common.

use std::time::Duration;

use iacp_control::Admission;
use iacp_proto::call::Task;
use iacp_proto::record::{Content, Record};
use iacp_proto::{Identity, Roster};
use rand::seq::IndexedRandom;

use super::Report;
use super::admin::Admin;
use crate::check::{self, History, Rule, Verdict};
use crate::world::{DiskHealth, Liar, Lie, Partition, Weather, World};
use crate::{millis, secs};

/// An hour short of the longest, so that a node whose clock is a little behind takes it.
const TTL: Duration = secs(47 * 3600);
const SETTLING: Duration = secs(900);
/// Addresses that a client or a new node of an open overlay is given.
const ENTRANCES: usize = 3;
/// Datagrams a second from each node, well above what upkeep needs.
const CALM_RATE: u64 = 40;

pub struct Stage {
    pub world: World,
    pub history: History,
    /// Whether a roster file has the earlier versions too.
    pub gives_old_rosters: bool,
    /// `None` in an open overlay.
    admin: Option<Admin>,
    /// Each with the last generation that it signed.
    agents: Vec<(Identity, u64)>,
}

impl Stage {
    /// Founders that all start at once.
    pub fn roster(mut world: World, size: usize) -> Self {
        (0..size).for_each(|_| _ = world.add_node(None));
        let admin = Admin::found(&mut world);
        for node in 0..size {
            world.nodes[node].admission = admin.admission();
            world.start(node);
        }
        let (history, agents) = (History::new(true), Vec::new());
        Self { world, history, gives_old_rosters: true, admin: Some(admin), agents }
    }

    /// Grows from one node, doubling every two seconds.
    pub fn open(world: World, size: usize) -> Self {
        Self::open_slowly(world, size, Duration::ZERO)
    }

    /// The same with at least `gap` between joins.
    pub fn open_slowly(world: World, size: usize, gap: Duration) -> Self {
        let (history, agents) = (History::new(false), Vec::new());
        let mut stage = Self { world, history, gives_old_rosters: true, admin: None, agents };
        for count in 1..=size {
            stage.join(None);
            stage.world.run_for(gap.max(secs(2) / count as u32));
        }
        stage
    }

    pub fn current_roster(&self) -> Option<&Roster> {
        self.admin.as_ref().map(|admin| &**admin.roster())
    }

    /// Running or not. In an open overlay, every server that there has been.
    pub fn members(&self) -> Vec<usize> {
        let (roster, nodes) = (self.current_roster(), &self.world.nodes);
        let is_listed = |&n: &usize| roster.is_none_or(|r| r.member(&nodes[n].eid).is_some());
        (0..nodes.len()).filter(is_listed).collect()
    }

    /// Starts a new node, which the admin lists if there is one.
    pub fn join(&mut self, subnet: Option<u16>) -> usize {
        let (entrances, node) = (self.entrances(), self.world.add_node(subnet));
        let nodes = &mut self.world.nodes;
        nodes[node].seeds = entrances.iter().map(|&seed| nodes[seed].address).collect();
        if let Some(admin) = &mut self.admin {
            admin.add(&self.world, node);
        }
        self.update_config(node);
        self.world.start(node);
        node
    }

    /// Gives `node` the newest roster file.
    pub fn update_config(&mut self, node: usize) {
        let Some(admin) = &self.admin else { return };
        self.world.nodes[node].admission = match self.gives_old_rosters {
            true => admin.admission(),
            false => Admission::Roster(vec![admin.roster().clone()]),
        };
    }

    /// Signs a roster without `node`. Nobody knows until [`Stage::amend`].
    pub fn delist(&mut self, node: usize) {
        self.admin.iter_mut().for_each(|admin| admin.remove(&self.world, node));
    }

    pub fn amend(&mut self, client: usize, node: usize) {
        self.admin.iter().for_each(|admin| admin.amend(&mut self.world, client, node));
    }

    pub fn corrupt(&mut self, gang: &[usize], lie: Lie) {
        self.world.log(format_args!("{gang:?} lie: {lie:?}"));
        let World { nodes, rng, .. } = &mut self.world;
        let contacts: Vec<_> = gang.iter().map(|&node| nodes[node].contact()).collect();
        let named = lie.contacts(&contacts, nodes.len(), rng);
        gang.iter().for_each(|&node| nodes[node].liar = Some(Liar::new(lie, named.clone())));
    }

    pub fn partition(&mut self, partition: Option<Partition>) {
        self.world.log(format_args!("partition: {partition:?}"));
        self.world.partition = partition;
        self.history.note_partition(&self.world);
    }

    /// All members lose power at once, and start again.
    pub fn power_cut(&mut self) {
        for node in self.members() {
            self.world.crash(node);
            self.world.start(node);
        }
    }

    pub fn spoil_disk(&mut self, node: usize) {
        let health = self.world.pick(&[DiskHealth::Slow, DiskHealth::Flaky, DiskHealth::Full]);
        self.world.log(format_args!("the disk of {node} is {health:?}"));
        self.world.nodes[node].disk.health = health;
    }

    pub fn change_weather(&mut self) {
        let world = &mut self.world;
        world.weather = Weather {
            loss: world.pick(&[0.0, 0.02, 0.1, 0.3]),
            duplication: world.pick(&[0.0, 0.2]),
            delay: millis(1)..millis(world.pick(&[2, 40, 200])),
            stragglers: world.pick(&[0.0, 0.05]),
        };
        world.log(format_args!("{:?}", world.weather));
    }

    /// Whether every member has caught up under the newest roster. Never, in an open overlay.
    pub fn is_caught_up(&self) -> bool {
        let version = self.current_roster().map(Roster::version);
        self.members().into_iter().all(|node| {
            let view = self.world.nodes[node].view();
            view.is_some_and(|it| {
                it.duty.is_caught_up() && Some(it.membership.version()) == version
            })
        })
    }

    /// A few running members, or any if none is running.
    pub fn entrances(&mut self) -> Vec<usize> {
        let (mut members, nodes) = (self.members(), &self.world.nodes);
        if members.iter().any(|&node| nodes[node].is_running()) {
            members.retain(|&node| nodes[node].is_running());
        }
        members.sample(&mut self.world.rng, ENTRANCES).copied().collect()
    }

    pub fn add_client(&mut self) -> usize {
        let entrances = self.entrances();
        self.world.add_client(&entrances)
    }

    /// Publishes the next generation of the `agent`-th agent.
    pub fn write(&mut self, client: usize, agent: usize) {
        let record = self.sign(agent, None, "a");
        self.world.begin(client, Task::Store(record));
    }

    /// A record at `host`, for the agent's next generation unless one is given.
    pub fn sign(&mut self, agent: usize, generation: Option<u64>, host: &str) -> Record {
        let now_ms = self.world.clock().unix_ms;
        let network = self.world.network.clone();
        let (key, last) = self.agent(agent);
        let generation = generation.unwrap_or(now_ms.max(*last + 1));
        *last = generation.max(*last);
        let content =
            Content::default().with_endpoint(format!("https://{host}.example/{generation}"));
        let expires_ms = now_ms + TTL.as_millis() as u64;
        let record = Record::sign(&network, key, generation, expires_ms, &content);
        let record = record.expect("the content is valid");
        self.history.note_signed(&record);
        record
    }

    pub fn key(&mut self, agent: usize) -> Identity {
        self.agent(agent).0.clone()
    }

    pub fn read(&mut self, client: usize, agent: usize) {
        let eid = self.agent(agent).0.eid();
        self.world.begin(client, Task::Resolve(eid));
    }

    pub fn run_for(&mut self, span: Duration) -> Verdict {
        self.world.run_for(span);
        self.history.absorb(&mut self.world)
    }

    /// Waits until the nodes have [`check::converged`], and sends the AMENDs that are outstanding.
    pub fn settle(&mut self) -> Verdict {
        let (began, client) = (self.world.now(), self.add_client());
        loop {
            self.run_for(secs(2))?;
            let verdict = check::converged(&self.world, &self.history, self.current_roster());
            if verdict.is_ok() || self.world.now() > began + SETTLING {
                self.world.remove_client(client);
                return verdict;
            }
            // Only the oldest member is told, and the rest must hear of it from each other.
            let oldest = self.members().into_iter().find(|&n| self.world.nodes[n].is_running());
            oldest.into_iter().for_each(|node| self.amend(client, node));
        }
    }

    /// Makes a move for each of `agents` through a new client, and all must succeed.
    pub fn serve(&mut self, agents: usize, make: fn(&mut Self, usize, usize)) -> Verdict {
        // What has ended already must not count for these.
        self.history.absorb(&mut self.world)?;
        let (client, before) = (self.add_client(), self.history.tally);
        let successes = |tally: check::Tally| tally.acknowledged + tally.confirmed - tally.stale;
        for agent in 0..agents {
            make(self, client, agent);
            self.run_for(millis(5))?;
        }
        let (mut missing, deadline) = (agents as u64, self.world.now() + secs(30));
        while missing > 0 && self.world.now() < deadline {
            self.run_for(millis(100))?;
            let done = successes(self.history.tally) - successes(before);
            missing = (agents as u64).saturating_sub(done);
        }
        self.world.remove_client(client);
        Rule::Available.require(missing == 0, || format!("{missing} of {agents} operations failed"))
    }

    /// With nothing to do, the nodes must be quiet.
    pub fn rest(&mut self) -> Verdict {
        let (before, span) = (self.world.traffic.datagrams(), secs(10));
        self.run_for(span)?;
        let rate = (self.world.traffic.datagrams() - before) / span.as_secs();
        Rule::Calm.require(rate <= CALM_RATE * self.world.running().len() as u64, || {
            format!("{rate} datagrams a second at rest")
        })
    }

    pub(super) fn report(self, seed: u64, verdict: Verdict) -> Report {
        let Self { world, history: History { tally, conduct, contest, .. }, .. } = self;
        let (caseload, blown_fuses) = (conduct.caseload, world.blown_fuses);
        Report {
            seed,
            verdict,
            tally,
            caseload,
            turnout: contest.turnout(),
            blown_fuses,
            trace_hash: world.trace_hash(),
        }
    }

    fn agent(&mut self, index: usize) -> &mut (Identity, u64) {
        while self.agents.len() <= index {
            self.agents.push((self.world.new_identity(), 0));
        }
        &mut self.agents[index]
    }
}
