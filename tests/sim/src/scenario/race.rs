//! Rival claims under one first label, while members lie, crash, split and change, and then peace.

use std::time::Duration;

use iacp_proto::DEFAULT_REPLICAS;
use iacp_proto::call::Task;
use iacp_proto::names::{RootClaim, Step};
use iacp_proto::wire::MessageType;
use rand::RngExt;
use rand::seq::SliceRandom;

use super::cabal::{Cabal, Trick};
use super::{Report, Stage};
use crate::check::{Rule, Verdict};
use crate::world::{DiskHealth, Host, Keeping, Partition, Settings, Verbosity, Weather, World};
use crate::{millis, secs};

const LABEL: &str = "org";
const OWNERS: usize = 3;
const WAVES: usize = 3;
const STEPS_PER_WAVE: usize = 12;
const MAX_NODES: usize = 16;
/// How soon the liars and the faults can follow a vote.
const TICK: Duration = millis(5);
/// As a real client does.
const REPEAT: Duration = secs(1);
/// For all claims to be settled once the faults have ended.
const PATIENCE: Duration = secs(120);
/// Longer than a docket outlives its last claim.
const DOCKETS_END: Duration = secs(15);

type Fault = fn(&mut Race, usize);

/// Each takes a member of the quorum. A run uses a random part of them.
const FAULTS: [Fault; 8] = [
    |race, node| race.stage.world.crash(node),
    |race, _| race.stage.power_cut(),
    |race, node| race.stage.spoil_disk(node),
    Race::split,
    |race, _| race.stage.change_weather(),
    Race::grow,
    Race::shrink,
    Race::lull,
];

struct Race {
    stage: Stage,
    faults: Vec<Fault>,
    liars: Vec<usize>,
    cabal: Cabal,
    /// One for each owner.
    clients: [usize; OWNERS],
    admin: usize,
    claims: Vec<RootClaim>,
    /// The claims that are still wanted, each with its client and its next repeat.
    pending: Vec<(RootClaim, usize, Duration)>,
    /// How many more faults are to strike just as a member precommits.
    ambushes: usize,
    /// Whether the next decision is to be followed by an [`Race::upheaval`].
    is_upheaval_due: bool,
    is_lull_due: bool,
}

/// Three seeds of four have seven members or more, and so two liars.
pub fn run_race(seed: u64, verbosity: Verbosity) -> Report {
    let mut world = World::new(seed, Settings::default(), verbosity);
    let World { rng, settings, .. } = &mut world;
    settings.repair.sync_interval = secs(rng.random_range(5..20));
    settings.quorum.round_timeout = millis(rng.random_range(200..=500));
    settings.quorum.filter_interval = secs(200);
    let size = rng.random_range([1..=6, 7..=7, 7..=9, 8..=14][seed as usize % 4].clone());
    let mut stage = Stage::roster(world, size);
    stage.gives_old_rosters = stage.world.rng.random();

    let keeping =
        stage.world.pick(&[Keeping::Faithful, Keeping::Silent, Keeping::Hiding, Keeping::Hiding]);
    let liars = stage.turn_coats(&LABEL.parse().expect("it is a name"), keeping);
    let tricks = [Trick::Propose, Trick::Vote, Trick::Withhold, Trick::Stray];
    let tricks = tricks.into_iter().filter(|_| !stage.world.chance(3)).collect();
    let mut race = Race {
        faults: FAULTS.into_iter().filter(|_| stage.world.chance(2)).collect(),
        cabal: Cabal::new(&mut stage, &liars, tricks),
        clients: [(); OWNERS].map(|()| stage.add_client()),
        admin: stage.add_client(),
        claims: Vec::new(),
        pending: Vec::new(),
        ambushes: 0,
        is_upheaval_due: false,
        is_lull_due: false,
        liars,
        stage,
    };
    let verdict = race.storm().and_then(|()| race.peace());
    race.stage.report(seed, verdict)
}

impl Race {
    fn storm(&mut self) -> Verdict {
        self.stage.run_for(millis(500))?;
        let pace = self.stage.world.rng.random_range(3..12);
        for wave in 0..WAVES {
            self.enter_claims(wave);
            self.ambushes = self.stage.world.rng.random_range(0..3);
            self.is_upheaval_due = self.stage.world.chance(4);
            for _ in 0..STEPS_PER_WAVE {
                if self.stage.world.chance(pace) {
                    self.strike();
                } else if self.stage.world.chance(5) {
                    self.mend();
                }
                let pause = millis(self.stage.world.rng.random_range(0..600));
                self.run_for(pause)?;
                let Stage { world, history, .. } = &mut self.stage;
                self.pending
                    .retain(|(claim, ..)| !(history.contest.is_settled(claim) && world.chance(2)));
                if std::mem::take(&mut self.is_lull_due) {
                    self.stage.run_for(DOCKETS_END)?;
                }
            }
        }
        Ok(())
    }

    fn peace(&mut self) -> Verdict {
        (self.ambushes, self.is_upheaval_due) = (0, false);
        self.stage.world.weather = Weather::default();
        self.mend();
        let (deadline, judge) = (self.stage.world.now() + PATIENCE, self.stage.add_client());
        while !self.pending.is_empty() {
            Rule::Decides.require(self.stage.world.now() < deadline, || {
                format!("the claim to {} is still open", self.pending[0].0.name())
            })?;
            self.spread_roster();
            let wanted = Vec::from_iter(self.pending.iter().map(|(claim, ..)| claim.clone()));
            match self.stage.decisions(judge, &wanted)? {
                Some(_) => self.pending.clear(),
                None => self.run_for(REPEAT)?,
            }
        }
        self.stage.judge_pages()?;
        self.cabal.disband(&mut self.stage.world);
        let clients = self.clients.into_iter().chain([self.admin, judge]);
        clients.for_each(|client| self.stage.world.remove_client(client));
        self.stage.run_for(DOCKETS_END)?;
        self.stage.settle()?;
        self.stage.judge_pages()?;
        let before = self.docket_traffic();
        self.stage.rest()?;
        Rule::Calm.require(self.docket_traffic() == before, || "a docket has not ended".into())
    }

    fn docket_traffic(&self) -> [u64; 3] {
        let types = [MessageType::Deliberate, MessageType::Post, MessageType::FindValue];
        types.map(|it| self.stage.world.traffic.of(it).datagrams)
    }

    /// Two owners want one name, and the third wants the same, its child, or the whole label.
    fn enter_claims(&mut self, wave: usize) {
        let mut owners: [usize; OWNERS] = std::array::from_fn(|owner| owner);
        owners.shuffle(&mut self.stage.world.rng);
        let (name, child) = (format!("{LABEL}.n{wave}"), format!("{LABEL}.n{wave}.shop"));
        let third = self.stage.world.pick(&[&name[..], &child[..], &child[..], &child[..], LABEL]);
        // Now and then a claimant of an earlier wave has given up.
        self.pending.retain(|_| !self.stage.world.chance(3));
        for (owner, name) in owners.into_iter().zip([&name[..], &name[..], third]) {
            let claim = self.stage.claim(owner, name);
            let at = self.stage.world.now() + millis(self.stage.world.rng.random_range(0..30));
            self.claims.push(claim.clone());
            self.pending.push((claim, self.clients[owner], at));
        }
    }

    fn run_for(&mut self, span: Duration) -> Verdict {
        let end = self.stage.world.now() + span;
        while self.stage.world.now() < end {
            let (now, before) = (self.stage.world.now(), self.stage.world.wiretap.heard.len());
            for (claim, client, at) in self.pending.iter_mut().filter(|(.., at)| *at <= now) {
                *at = now + REPEAT - millis(self.stage.world.rng.random_range(0..100));
                self.stage.world.begin(*client, Task::Claim(Box::new(claim.clone())));
                // Looking for the decision is how a claimant hears of a new roster.
                self.stage.world.begin(*client, Task::Read(claim.name().key()));
            }
            let decided = self.stage.history.contest.turnout().decided;
            self.stage.run_for(TICK)?;
            if self.stage.history.contest.turnout().decided > decided && self.is_upheaval_due {
                self.upheaval();
            }
            self.cabal.act(&mut self.stage, &self.claims);
            let mut new = self.stage.world.wiretap.heard[before..].iter().map(|it| it.message.vote);
            let is_ripe = new.any(|vote| vote.step == Step::Precommit && vote.value.is_some());
            if is_ripe && self.ambushes > 0 && self.stage.world.chance(2) {
                self.ambushes -= 1;
                self.strike();
            }
        }
        self.stage.judge_pages()
    }

    fn strike(&mut self) {
        if !self.faults.is_empty() {
            let (quorum, world) = (self.stage.quorum(self.claims[0].name()), &mut self.stage.world);
            let (fault, node) = (world.pick(&self.faults), world.pick(&quorum));
            fault(self, node);
        }
    }

    /// Just as the liars could decide, all lose power, the roster changes, and the winners give up.
    /// Only the posted lock is then left to tell of the decision.
    fn upheaval(&mut self) {
        self.is_upheaval_due = false;
        self.stage.power_cut();
        self.grow(0);
        let contest = &self.stage.history.contest;
        self.pending.retain(|(claim, ..)| contest.winners().all(|winner| winner != claim));
    }

    fn mend(&mut self) {
        self.stage.partition(None);
        for node in self.stage.members() {
            self.stage.world.nodes[node].disk.health = DiskHealth::Sound;
            self.stage.world.start(node);
        }
        self.spread_roster();
    }

    fn spread_roster(&mut self) {
        let Some(version) = self.stage.current_roster().map(|it| it.version()) else { return };
        let lags = |&node: &usize| {
            self.stage.world.nodes[node].view().is_some_and(|it| it.membership.version() < version)
        };
        for node in Vec::from_iter(self.stage.members().into_iter().filter(lags)) {
            self.stage.amend(self.admin, node);
        }
    }

    /// Each owner and each of the liars' clients is on one side or the other.
    fn split(&mut self, _: usize) {
        let world = &mut self.stage.world;
        let (share, is_one_way) = (world.pick(&[0.3, 0.5]), world.chance(4));
        let hosts = (0..MAX_NODES).map(Host::Node).chain((0..=self.admin).map(Host::Client));
        let island = hosts.filter(|_| world.rng.random_bool(share)).collect();
        self.stage.partition(Some(Partition { island, is_one_way }));
    }

    fn grow(&mut self, _: usize) {
        if self.stage.members().len() < MAX_NODES {
            self.stage.join(None);
            self.spread_roster();
        }
    }

    /// The liars use up all the tolerance, so the admin waits until every member has caught up.
    fn shrink(&mut self, node: usize) {
        let left = (self.stage.members().len() - 1).min(DEFAULT_REPLICAS.into());
        if left > 3 * self.liars.len() && self.stage.is_caught_up() && !self.liars.contains(&node) {
            self.stage.delist(node);
            self.spread_roster();
        }
    }

    /// A member is down, and nobody claims until the dockets of the rest have ended.
    fn lull(&mut self, node: usize) {
        self.stage.world.crash(node);
        self.is_lull_due = true;
    }
}
