//! What the lying members of a quorum say. They hear every vote, and speak through clients.

use std::collections::BTreeMap;
use std::time::Duration;

use iacp_proto::call::Task;
use iacp_proto::names::{Attestation, ClaimVote, Line, Message, Page, RootClaim, Ruling, Step};
use iacp_proto::wire::Request;
use iacp_proto::{Eid, Identity, Key, needed_of};
use rand::RngExt;
use rand::seq::IndexedRandom;

use super::Stage;
use crate::millis;
use crate::world::{Overheard, World};

/// A proposal may come before its round, so it is made a few times.
const PROPOSALS: u8 = 3;
const PROPOSAL_INTERVAL: Duration = millis(150);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Trick {
    /// Proposes another claim to each member, whether it is free or not.
    Propose,
    /// Tells each member another vote, and most often what that one wants to hear.
    Vote,
    /// Makes locks and decisions from the honest votes, and shows or posts them late and in part.
    Withhold,
    /// Votes in rounds and at heights that nobody has reached.
    Stray,
}

pub(super) struct Cabal {
    tricks: Vec<Trick>,
    /// Each with its client.
    liars: Vec<(Identity, usize)>,
    /// How much of the wiretap it has acted on.
    heard: usize,
    locks: Vec<Ruling>,
    withheld: Vec<(Duration, Line)>,
    /// By roster version, height and round.
    proposals: BTreeMap<(u32, u64, u32), u8>,
    next_proposal: Duration,
}

impl Cabal {
    pub fn new(stage: &mut Stage, nodes: &[usize], tricks: Vec<Trick>) -> Self {
        stage.world.log(format_args!("their tricks: {tricks:?}"));
        let enter = |&node: &usize| {
            let (key, entrances) = (stage.world.nodes[node].identity.clone(), stage.entrances());
            (key.clone(), stage.world.add_client_as(Some(key), &entrances))
        };
        let (locks, withheld, proposals, next_proposal) = Default::default();
        let liars = nodes.iter().map(enter).collect();
        Self { tricks, liars, heard: 0, locks, withheld, proposals, next_proposal }
    }

    pub fn disband(&mut self, world: &mut World) {
        self.liars.drain(..).for_each(|(_, client)| world.remove_client(client));
        world.nodes.iter_mut().for_each(|node| node.turncoat = None);
    }

    /// `claims` are all that have been made so far, and at least one.
    pub fn act(&mut self, stage: &mut Stage, claims: &[RootClaim]) {
        if self.liars.is_empty() {
            return;
        }
        let world = &mut stage.world;
        while let Some(heard) = world.wiretap.heard.get(self.heard).cloned() {
            self.heard += 1;
            self.answer(world, &heard, claims);
        }
        let now = world.now();
        for (_, line) in Vec::from_iter(self.withheld.extract_if(.., |(at, _)| *at <= now)) {
            self.reveal(world, line);
        }
        if self.tricks.contains(&Trick::Propose) && self.next_proposal <= now {
            self.next_proposal = now + PROPOSAL_INTERVAL;
            self.propose(stage, claims);
        }
    }

    fn answer(&mut self, world: &mut World, heard: &Overheard, claims: &[RootClaim]) {
        let Message { vote, voter, .. } = heard.message;
        if vote.step == Step::Propose {
            return;
        }
        let other = claims.choose(&mut world.rng).map(RootClaim::id);
        // Half of their precommits are kept back, so that they alone know of a decision.
        let is_mute = world.chance(if vote.step == Step::Precommit { 2 } else { 5 });
        if self.tricks.contains(&Trick::Vote) && !is_mute {
            let value = world.pick(&[vote.value, vote.value, vote.value, None, other]);
            self.tell(world, voter, ClaimVote { value, ..vote });
        }
        if self.tricks.contains(&Trick::Stray) && world.chance(4) {
            let round = world.pick(&[0, vote.round + 1, vote.round + 2, u32::MAX]);
            let height = world.pick(&[0, vote.height, vote.height, vote.height + 1, u64::MAX]);
            let value = world.pick(&[other, Some(Key::of(b"no claim"))]);
            self.tell(world, voter, ClaimVote { height, round, value, ..vote });
        }
        let Some(ruling) = self.assemble(world, heard, claims) else { return };
        let lines = match vote.step {
            Step::Precommit => Line::of_decision(&ruling),
            _ => vec![Line::Lock(ruling.clone())],
        };
        self.locks.extend((vote.step == Step::Prevote).then_some(ruling));
        for line in lines.into_iter().filter(|_| self.tricks.contains(&Trick::Withhold)) {
            self.withheld.push((world.now() + millis(world.rng.random_range(0..8000)), line));
        }
    }

    fn tell(&self, world: &mut World, member: Eid, vote: ClaimVote) {
        for (key, client) in &self.liars {
            let message = Message::sign(&world.network, key, vote);
            world.tell(*client, member, Request::Deliberate(message.encode().into()));
        }
    }

    /// If this vote is the one that makes q with the liars' own.
    fn assemble(&self, world: &World, heard: &Overheard, claims: &[RootClaim]) -> Option<Ruling> {
        let vote @ ClaimVote { roster_version, height, round, value, .. } = heard.message.vote;
        let claim = claims.iter().find(|claim| Some(claim.id()) == value)?.clone();
        let honest = world.wiretap.heard[..self.heard].iter().map(|it| &it.message);
        let honest = honest.filter(|it| it.vote == vote);
        let seated = self.liars.iter().filter(|(key, _)| heard.quorum.contains(&key.eid()));
        (honest.clone().count() + seated.clone().count() == needed_of(heard.quorum.len()))
            .then_some(())?;
        let own = seated.map(|(key, _)| Message::sign(&world.network, key, vote));
        let signatures = honest.cloned().chain(own).map(|it| (it.voter, it.signature)).collect();
        Some(Ruling {
            claim,
            height,
            round,
            attestation: Attestation { roster_version, signatures },
        })
    }

    /// To all replicas, to one node, or to whoever reads.
    fn reveal(&self, world: &mut World, line: Line) {
        let (client, node) = (self.liars[0].1, world.rng.random_range(0..world.nodes.len()));
        match world.rng.random_range(0..3) {
            0 => world.begin(client, Task::Post(Box::new(line))),
            1 => world.tell(client, world.nodes[node].eid, Request::Post(line.encode().into())),
            _ => {
                let turncoats = world.nodes.iter_mut().flat_map(|node| &mut node.turncoat);
                turncoats.for_each(|it| it.shown = Page::from_iter([line.clone()]));
            }
        }
    }

    /// For the round that was heard last, the one after, and the first of the next height.
    fn propose(&mut self, stage: &mut Stage, claims: &[RootClaim]) {
        let Some(roster) = stage.current_roster() else { return };
        let (version, registry) = (roster.version(), claims[0].name().first_label().registry_key());
        let next_height = stage.history.contest.turnout().decided + 1;
        let mut turns = vec![((version, next_height, 0), ClaimVote::quorum(roster, &registry))];
        if let Some(Overheard { message: Message { vote, .. }, quorum, .. }) =
            stage.world.wiretap.heard.last()
        {
            turns.extend([0, 1].map(|ahead| {
                ((vote.roster_version, vote.height, vote.round + ahead), quorum.clone())
            }));
        }
        let world = &mut stage.world;
        for (turn @ (roster_version, height, round), quorum) in turns {
            let is_out_of_turn = world.chance(20);
            let proposer = quorum
                [(height as usize + round as usize + usize::from(is_out_of_turn)) % quorum.len()];
            let Some((key, client)) = self.liars.iter().find(|(key, _)| key.eid() == proposer)
            else {
                continue;
            };
            let made = self.proposals.entry(turn).or_default();
            if *made == PROPOSALS {
                continue;
            }
            *made += 1;
            let two = Vec::from_iter(claims.sample(&mut world.rng, 2));
            for &member in &quorum {
                let claim = world.pick(&two);
                let justifies = |lock: &&Ruling| {
                    (lock.height, &lock.claim) == (height, claim)
                        && lock.progress() < (height, roster_version, round)
                };
                let lock = self.locks.iter().rfind(justifies).cloned();
                let (step, value) = (Step::Propose, Some(claim.id()));
                let vote = ClaimVote { step, registry, roster_version, height, round, value };
                let message = Message {
                    claim: Some(claim.clone()),
                    lock,
                    ..Message::sign(&world.network, key, vote)
                };
                world.tell(*client, member, Request::Deliberate(message.encode().into()));
            }
        }
    }
}
