//! Revocations and offences while two nodes lie and the rest crash and split, and then peace.

use std::sync::Arc;

use clap::ValueEnum;
use iacp_proto::call::Task;
use iacp_proto::trust::{Cause, Evidence, Ledger, Offence};
use iacp_proto::wire::Kind;
use iacp_proto::{DEFAULT_REPLICAS, Eid, Identity};
use rand::RngExt;
use rand::seq::{IndexedRandom, SliceRandom};

use super::{Report, Stage};
use crate::check::{Rule, Verdict};
use crate::world::{Gang, Host, Partition, Perjury, Settings, Verbosity, Weather, World};
use crate::{millis, secs};

/// The agents. One offends too seldom to be slashed, and its tickets are filed again and again.
const HONEST: usize = 0;
const PETTY: usize = 1;
const HABITUAL: usize = 2;
const RETIRING: usize = 3;
/// It revokes with a successor, who takes that back.
const WAVERING: usize = 4;
/// It revokes once all is healed, while the liars still lie.
const LATE: usize = 5;
const AGENTS: usize = 6;

const STEPS: usize = 40;
const MAX_NODES: usize = 24;
const LIARS: usize = 2;
const MAX_OFFENCES: usize = 5;

type Move = fn(&mut Trial, usize);

/// Each takes a client.
const DEEDS: [Move; 7] = [
    Trial::publish,
    Trial::offend,
    Trial::offend,
    Trial::accuse_again,
    Trial::revoke,
    Trial::waver,
    Trial::slander,
];

/// Each takes a member. A run uses a random part of them.
const FAULTS: [Move; 8] = [
    |trial, node| trial.stage.world.crash(node),
    |trial, node| trial.doom(Host::Node(node)),
    |trial, _| trial.stage.power_cut(),
    Trial::split,
    Trial::split,
    Trial::change_weather,
    Trial::grow,
    Trial::shrink,
];

struct Trial {
    stage: Stage,
    clients: [usize; 2],
    liars: Vec<usize>,
    gang: Arc<Gang>,
    /// It has the key of a liar, and so a member's rights.
    accomplice: usize,
    /// Whether it is a roster of seven that stays as it is.
    is_fixed: bool,
    offences: Vec<Offence>,
    successor: Identity,
    reversible: Vec<Evidence>,
}

/// Of eight seeds, five are a roster of seven, two a larger roster that changes, and one is open.
pub fn run_trial(seed: u64, verbosity: Verbosity) -> Report {
    let mut world = World::new(seed, Settings::default(), verbosity);
    let World { rng, settings: Settings { repair, quorum, .. }, .. } = &mut world;
    repair.sync_interval = secs(rng.random_range(5..20));
    repair.stand_in_after = secs(rng.random_range(2..20));
    repair.heartbeat_interval = secs(rng.random_range(3..10));
    quorum.challenge_window = secs(rng.random_range(1..15));
    quorum.reversal_window = secs(rng.random_range(3..40));
    quorum.recovery_wait = secs(rng.random_range(1..10));
    (quorum.consensus_timeout, quorum.last_retry) = (secs(5), secs(8));
    quorum.filter_interval = secs(200);
    let larger = if rng.random_ratio(1, 16) { 21..=22 } else { 8..=11 };
    let larger = rng.random_range(larger);
    let mut stage = match seed % 8 {
        0..5 => Stage::roster(world, DEFAULT_REPLICAS.into()),
        5 | 6 => Stage::roster(world, larger),
        _ => Stage::open(world, larger),
    };
    stage.gives_old_rosters = stage.world.rng.random();

    let liars: Vec<_> = stage.members().sample(&mut stage.world.rng, LIARS).copied().collect();
    let count = stage.world.pick(&[1, 1, 2, 3, usize::MAX]);
    let ways =
        Vec::from_iter(Perjury::value_variants().sample(&mut stage.world.rng, count).copied());
    let victims = (0..AGENTS).map(|agent| stage.key(agent).eid()).collect();
    let (gang, entrances) = (stage.suborn(&liars, &ways, victims), stage.entrances());
    let mut trial = Trial {
        clients: [stage.add_client(), stage.add_client()],
        accomplice: stage.world.add_client_as(Some(gang.keys[0].clone()), &entrances),
        successor: stage.world.new_identity(),
        is_fixed: seed % 8 < 5,
        offences: Vec::new(),
        reversible: Vec::new(),
        stage,
        liars,
        gang,
    };
    let verdict = trial.storm().and_then(|()| trial.peace());
    trial.stage.report(seed, verdict)
}

impl Trial {
    fn storm(&mut self) -> Verdict {
        let faults: Vec<_> = FAULTS.into_iter().filter(|_| self.stage.world.chance(2)).collect();
        let pace = self.stage.world.rng.random_range(3..10);
        for _ in 0..STEPS {
            let members = self.stage.members();
            let (side, node) = (self.stage.world.pick(&[0, 1]), self.stage.world.pick(&members));
            if !self.stage.world.has_client(self.clients[side]) {
                self.replace_client(side);
            }
            let (client, world) = (self.clients[side], &mut self.stage.world);
            if world.chance(2) {
                world.pick(&DEEDS)(self, client);
            } else {
                let agent = world.rng.random_range(0..LATE);
                self.stage.read(client, agent);
            }
            let world = &mut self.stage.world;
            if world.chance(pace) && !faults.is_empty() {
                world.pick(&faults)(self, node);
            } else if world.chance(12) {
                self.doom(Host::Client(client));
            } else if world.chance(15) {
                self.heal();
            } else {
                members.sample(&mut world.rng, 2).for_each(|&node| world.start(node));
                self.stage.amend(client, node);
            }
            let pause = millis(self.stage.world.rng.random_range(0..900));
            self.stage.run_for(pause)?;
        }
        self.judge_nodes()
    }

    fn peace(&mut self) -> Verdict {
        self.heal();
        let (members, world) = (self.stage.members(), &mut self.stage.world);
        world.weather = Weather::default();
        world.fuses.clear();
        self.clients.into_iter().chain([self.accomplice]).for_each(|it| world.remove_client(it));
        members.iter().for_each(|&node| world.start(node));
        if self.is_fixed {
            self.outvote_the_liars()?;
        }
        self.stage.world.nodes.iter_mut().for_each(|node| node.perjurer = None);
        self.stage.settle()?;
        self.judge_nodes()?;
        self.stage.serve(AGENTS, Stage::read)?;
        self.stage.rest()
    }

    /// Five honest nodes are enough, whatever the other two do.
    fn outvote_the_liars(&mut self) -> Verdict {
        let (before, key) = (self.stage.history.conduct.caseload, self.stage.key(LATE));
        let revocation = self.stage.revocation(&key, Cause::Administrative, None, 1);
        let client = self.stage.add_client();
        self.stage.file(client, revocation);
        self.stage.run_for(secs(4))?;
        self.stage.read(client, LATE);
        self.stage.run_for(secs(1))?;
        self.stage.world.remove_client(client);
        let is_shown = self.stage.history.conduct.caseload.after_revoke > before.after_revoke;
        Rule::Available.require(is_shown, || "two liars have held up a revocation".into())
    }

    fn judge_nodes(&self) -> Verdict {
        let Stage { world, history, .. } = &self.stage;
        let nodes = world.nodes.iter().map(|node| node.eid);
        let eids: Vec<Eid> = self.gang.victims.iter().copied().chain(nodes).collect();
        history.conduct.judge_nodes(world, &eids, self.stage.current_roster().is_some())
    }

    fn publish(&mut self, client: usize) {
        let agent = self.stage.world.pick(&[HONEST, HONEST, RETIRING, WAVERING]);
        self.stage.write(client, agent);
    }

    /// Either a client accuses, or the replicas are left to see the conflict.
    fn offend(&mut self, client: usize) {
        let (agent, most) = match self.stage.world.chance(3) {
            true => (PETTY, usize::from(self.stage.world.settings.quorum.slash_after) - 1),
            false => (HABITUAL, MAX_OFFENCES),
        };
        let eid = self.stage.key(agent).eid();
        if self.offences.iter().filter(|offence| offence.eid() == eid).count() == most {
            return;
        }
        let offence = self.stage.offend(agent);
        self.offences.push(offence.clone());
        if self.stage.world.chance(2) {
            return self.stage.file(client, Evidence::Offence(offence));
        }
        for (client, record) in self.clients.into_iter().zip(offence.records()) {
            if self.stage.world.has_client(client) {
                self.stage.world.begin(client, Task::Store(record.clone()));
            }
        }
    }

    /// With the same ticket, or with a third record of the same generation.
    fn accuse_again(&mut self, client: usize) {
        let Some(mut offence) = self.offences.choose(&mut self.stage.world.rng).cloned() else {
            return;
        };
        if let Some(host) = self.stage.world.pick(&[None, Some("c"), Some("d")]) {
            let agent = if offence.eid() == self.stage.key(PETTY).eid() { PETTY } else { HABITUAL };
            let third = self.stage.sign(agent, Some(offence.generation()), host);
            offence = Offence::new(offence.records()[0].clone(), third).expect("they differ");
        }
        self.stage.file(client, Evidence::Offence(offence));
    }

    /// Now and then it is the habitual offender's rebuttal.
    fn revoke(&mut self, client: usize) {
        let agent = if self.stage.world.chance(8) { HABITUAL } else { RETIRING };
        let key = self.stage.key(agent);
        let revocation = self.stage.revocation(&key, Cause::KeyCompromise, None, 1);
        self.stage.file(client, revocation);
    }

    fn waver(&mut self, client: usize) {
        let (key, count) = (self.stage.key(WAVERING), self.reversible.len());
        let is_new = count < Ledger::MAX_REVERSIBLE && self.stage.world.chance(2);
        let evidence = match self.reversible.last().filter(|_| !is_new) {
            Some(last) => self.stage.reversal(last, &self.successor),
            None => {
                let (cause, heir) = (Cause::OperationalRotation, Some(&self.successor));
                self.reversible.push(self.stage.revocation(&key, cause, heir, count as u64));
                self.reversible[count].clone()
            }
        };
        self.stage.file(client, evidence);
    }

    /// The gang offers false evidence, or true evidence with a false date, by each way in.
    fn slander(&mut self, _: usize) {
        let version = self.stage.current_roster().map_or(0, |roster| roster.version());
        let (world, gang) = (&mut self.stage.world, &self.gang);
        let (now_ms, node) = (world.clock().unix_ms, world.rng.random_range(0..world.nodes.len()));
        let victim =
            world.pick(&[gang.victims[HONEST], gang.victims[PETTY], world.nodes[node].eid]);
        // Against its signer's own key, the evidence would be true.
        if victim == gang.keys[0].eid() {
            return;
        }
        let mut choices = gang.slander(victim, now_ms).to_vec();
        choices.extend(self.offences.last().cloned().map(Evidence::Offence));
        let evidence = choices.swap_remove(world.rng.random_range(0..choices.len()));
        let (eid, entry) = (evidence.eid(), gang.certify(evidence.clone(), version, now_ms));
        let task = match world.rng.random_range(0..5) {
            0 => Task::File(Box::new(gang.backdate(evidence, now_ms))),
            1 => Task::Commit(Box::new(entry)),
            2 => Task::HandOver(eid.key(), Kind::Evidence, entry.encode().into()),
            3 => Task::Notify(world.nodes[node].eid.key(), eid),
            _ => return self.stage.file(self.accomplice, evidence),
        };
        world.begin(self.accomplice, task);
    }

    /// It dies with its next certificate in hand, when some or none of the replicas have it.
    fn doom(&mut self, host: Host) {
        let commits = self.stage.world.pick(&[0, 0, 1, 3, 5]);
        self.stage.world.fuses.insert(host, commits);
    }

    /// The new one is on the same side of a partition.
    fn replace_client(&mut self, side: usize) {
        self.clients[side] = self.stage.add_client();
        if let Some(mut partition) = self.stage.world.partition.clone().filter(|_| side == 0) {
            partition.island.insert(Host::Client(self.clients[side]));
            self.stage.partition(Some(partition));
        }
    }

    /// Seven nodes split 4-3, 3-3-1 or 5-2, with a client on each larger side.
    fn split(&mut self, _: usize) {
        let (mut members, world) = (self.stage.members(), &mut self.stage.world);
        members.shuffle(&mut world.rng);
        let (sevenths, loners) = world.pick(&[(4, 0), (3, 1), (5, 0)]);
        let (island, rest) = members.split_at(members.len() * sevenths / 7);
        world.unplugged = rest[..loners].iter().copied().map(Host::Node).collect();
        let island = island.iter().copied().map(Host::Node).chain([Host::Client(self.clients[0])]);
        self.stage.partition(Some(Partition { island: island.collect(), is_one_way: false }));
    }

    fn heal(&mut self) {
        self.stage.world.unplugged.clear();
        self.stage.partition(None);
    }

    fn change_weather(&mut self, _: usize) {
        let world = &mut self.stage.world;
        world.weather.loss = world.pick(&[0.0, 0.05, 0.2]);
        world.weather.duplication = world.pick(&[0.0, 0.2]);
        world.weather.stragglers = world.pick(&[0.0, 0.05]);
    }

    fn grow(&mut self, _: usize) {
        if !self.is_fixed && self.stage.members().len() < MAX_NODES {
            self.stage.join(None);
        }
    }

    /// The liars use up all the tolerance, so the admin waits until every member has caught up.
    fn shrink(&mut self, node: usize) {
        if self.stage.members().len() > DEFAULT_REPLICAS.into()
            && self.stage.is_caught_up()
            && !self.liars.contains(&node)
        {
            self.stage.delist(node);
        }
    }
}
