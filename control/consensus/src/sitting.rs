//! The rounds for one height of one first label, under one roster.

use std::collections::VecDeque;
use std::time::Duration;

use iacp_proto::names::{ClaimVote, Message, RootClaim, Ruling, Step};
use iacp_proto::{Eid, Identity, Key, Network, faulty_of, needed_of};
use malachite_driver::{Driver, Input, Output, ThresholdParams};
use malachite_types::{
    Context, NilOrVal, PolkaCertificate, PolkaSignature, Round, SignedMessage, ThresholdParam,
    Timeout, TimeoutKind, Validity, VoteType,
};

use crate::context::{ClaimId, Claims, Height, Member, Members, Proposal, Vote};
use crate::minutes::{Minutes, oldest_kept};

/// Timeouts grow with the round up to this one, so that a slow network is outwaited.
const LAST_SLOWER_ROUND: u32 = 16;
/// Several times what a docket holds, so the oldest has long stopped waiting when it is dropped.
const MAX_FREE_CLAIMS: usize = 256;
/// How far a member can have been ahead of what it hears from a quorum. Nobody enters a round before
/// q have spoken in the one below, and each of those repeats its last two rounds.
const FORGOTTEN_LEAD: u32 = 2;

/// Which decision this is, and who takes part.
#[derive(Clone)]
pub struct Seat {
    pub network: Network,
    pub identity: Identity,
    /// It includes `identity`.
    pub quorum: Vec<Eid>,
    pub registry: Key,
    pub roster_version: u32,
    pub height: u64,
    /// How long the first round waits for its proposal.
    pub timeout: Duration,
    /// The member was restored from a backup, so it may have said more than it has saved.
    pub may_have_forgotten: bool,
}

#[derive(Debug)]
pub enum Action {
    /// Find out whether this claim is free, and if so pass it to [`Sitting::offer`].
    Check(RootClaim),
    /// Post the lock if there is one, then save the message, and only then send it and pass it to
    /// [`Sitting::receive`].
    Cast(Box<Message>, Option<Ruling>),
    Decide(Ruling),
}

pub struct Sitting {
    seat: Seat,
    driver: Driver<Claims>,
    minutes: Minutes,
    round: u32,
    round_ends: Duration,
    timers: Vec<(Duration, Timeout)>,
    /// An earlier process has spoken in this round, so this one says nothing new up to it.
    silent_through: Option<u32>,
    /// A member that may have forgotten its votes backs no claim up to this round, which is `None`
    /// until it has heard a quorum. It votes nil, which is in no proof and lets the rounds go on.
    abstains_through: Option<u32>,
    /// The lock that the sitting began with, which may be behind an earlier decision.
    inherited: Option<Ruling>,
    /// The latest that is known, which is what this member proposes.
    lock: Option<Ruling>,
    /// In the order of their arrival.
    free_claims: Vec<RootClaim>,
    owes_proposal: bool,
    has_judged_proposal: bool,
    is_decided: bool,
    actions: VecDeque<Action>,
}

impl Sitting {
    /// `lock` comes from a confirmed read under the seat's roster version, and `saved` are this
    /// member's messages of the last round in which it has spoken.
    pub fn new(now: Duration, seat: Seat, lock: Option<&Ruling>, saved: &[Message]) -> Self {
        let (size, needed) = (seat.quorum.len() as u64, needed_of(seat.quorum.len()) as u64);
        // Malachite wants more than these shares.
        let thresholds = ThresholdParams {
            quorum: ThresholdParam::new(needed - 1, size),
            honest: ThresholdParam::new(faulty_of(seat.quorum.len()) as u64, size),
        };
        let members = Members(seat.quorum.iter().copied().map(Member).collect());
        let mut sitting = Self {
            driver: Driver::new(
                Claims,
                Height(seat.height),
                members,
                Member(seat.identity.eid()),
                thresholds,
            ),
            seat,
            minutes: Minutes::default(),
            round: 0,
            round_ends: now,
            timers: Vec::new(),
            silent_through: None,
            abstains_through: None,
            inherited: None,
            lock: None,
            free_claims: Vec::new(),
            owes_proposal: false,
            has_judged_proposal: false,
            is_decided: false,
            actions: VecDeque::new(),
        };
        let saved: Vec<_> = saved.iter().filter(|message| sitting.concerns(message)).collect();
        sitting.silent_through = saved.iter().map(|message| message.vote.round).max();
        lock.into_iter().for_each(|lock| sitting.learn(lock));
        sitting.inherited = sitting.lock.clone();
        sitting.enter(now, sitting.silent_through.unwrap_or(0));
        saved.into_iter().for_each(|message| sitting.receive(now, message));
        sitting.advance(now);
        sitting
    }

    pub fn height(&self) -> u64 {
        self.seat.height
    }

    pub fn poll(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    pub fn deadline(&self) -> Option<Duration> {
        let round_ends = self.may_leave_round().then_some(self.round_ends);
        self.timers.iter().map(|(at, _)| *at).chain(round_ends).min().filter(|_| !self.is_decided)
    }

    /// This member's latest messages, to be repeated until the decision.
    pub fn spoken(&self) -> impl Iterator<Item = &Message> {
        let own = self.seat.identity.eid();
        self.minutes.all().filter(move |it| it.voter == own && it.vote.round + 1 >= self.round)
    }

    /// No earlier decision stands against `claim`.
    pub fn offer(&mut self, claim: RootClaim) {
        if self.free_claims.iter().all(|other| other.id() != claim.id()) {
            if self.free_claims.len() == MAX_FREE_CLAIMS {
                self.free_claims.remove(0);
            }
            self.free_claims.push(claim);
        }
    }

    /// Takes a checked lock. It does not bind this member, or liars could stop every round by
    /// showing one member a lock that they have kept from the rest.
    pub fn learn(&mut self, lock: &Ruling) {
        let is_later = self.lock.as_ref().is_none_or(|own| own.progress() < lock.progress());
        if lock.height == self.seat.height && is_later {
            self.lock = Some(lock.clone());
        }
    }

    /// Takes an authentic message. Follow it with [`Sitting::advance`].
    pub fn receive(&mut self, now: Duration, message: &Message) {
        let ClaimVote { step, round, value, .. } = message.vote;
        if !self.concerns(message) || self.is_decided {
            return;
        }
        // One of f + 1 is honest, and skipping rounds is always safe.
        self.minutes.note_round(message);
        if self.minutes.reached_by(needed_of(self.seat.quorum.len())).is_some() {
            let furthest = self.minutes.reached_by(1).unwrap_or(round);
            self.abstains_through.get_or_insert(furthest.saturating_add(FORGOTTEN_LEAD));
        }
        let ahead = self.minutes.reached_by(faulty_of(self.seat.quorum.len()) + 1);
        ahead.into_iter().for_each(|round| self.skip_to(now, round));
        let is_out_of_turn = step == Step::Propose && message.voter != self.proposer(round);
        if is_out_of_turn || !self.minutes.keep(message, self.round) {
            return;
        }
        message.lock.iter().for_each(|lock| self.learn(lock));
        self.ruling(round, Step::Prevote).iter().for_each(|lock| self.learn(lock));
        if let Some(decision) = self.ruling(round, Step::Precommit) {
            self.is_decided = true;
            return self.actions.push_back(Action::Decide(decision));
        }
        let vote_type = match step {
            Step::Propose => return self.actions.extend(message.claim.clone().map(Action::Check)),
            Step::Prevote => VoteType::Prevote,
            Step::Precommit => VoteType::Precommit,
        };
        let value = value.map_or(NilOrVal::Nil, |id| NilOrVal::Val(ClaimId(id)));
        let (height, round, voter) =
            (Height(self.seat.height), Round::new(round), Member(message.voter));
        self.drive(
            now,
            Input::Vote(SignedMessage::new(Vote { vote_type, height, round, value, voter }, ())),
        );
    }

    pub fn advance(&mut self, now: Duration) {
        if self.is_decided {
            return;
        }
        while let Some(at) = self.timers.iter().position(|(at, _)| *at <= now) {
            let (_, timeout) = self.timers.remove(at);
            self.drive(now, Input::TimeoutElapsed(timeout));
        }
        // Tendermint counts on every vote reaching everyone. Here one may be lost with a restart.
        if self.round_ends <= now && self.may_leave_round() {
            self.skip_to(now, self.round + 1);
        }
        self.propose();
        self.judge_proposal(now);
    }

    fn concerns(&self, Message { vote, .. }: &Message) -> bool {
        let Seat { registry, roster_version, height, .. } = self.seat;
        (vote.registry, vote.roster_version, vote.height) == (registry, roster_version, height)
    }

    /// What a quorum of one has forgotten, no other member has heard.
    fn abstains_in(&self, round: u32) -> bool {
        self.seat.may_have_forgotten
            && self.seat.quorum.len() > 1
            && self.abstains_through.is_none_or(|last| round <= last)
    }

    /// So that a minority does not run ahead.
    fn may_leave_round(&self) -> bool {
        self.minutes.reached_by(needed_of(self.seat.quorum.len())) >= Some(self.round)
    }

    fn proposer(&self, round: u32) -> Eid {
        Claims
            .select_proposer(self.driver.validator_set(), self.driver.height(), Round::new(round))
            .0
    }

    fn known_claims(&self) -> impl Iterator<Item = &RootClaim> {
        self.free_claims.iter().chain(self.lock.iter().map(|lock| &lock.claim))
    }

    fn ruling(&self, round: u32, step: Step) -> Option<Ruling> {
        self.minutes.ruling(round, step, needed_of(self.seat.quorum.len()), self.known_claims())
    }

    fn timeout(&self) -> Duration {
        self.seat.timeout + self.seat.timeout * self.round.min(LAST_SLOWER_ROUND) / 2
    }

    fn skip_to(&mut self, now: Duration, round: u32) {
        if round > self.round {
            _ = self.driver.process(Input::TimeoutElapsed(Timeout::precommit(self.driver.round())));
            self.enter(now, round);
        }
    }

    fn enter(&mut self, now: Duration, round: u32) {
        (self.round, self.owes_proposal, self.has_judged_proposal) = (round, false, false);
        self.round_ends = now + self.timeout() * 3;
        self.timers.clear();
        self.minutes.forget_before(round);
        self.driver.prune_votes_and_certificates(Round::new(oldest_kept(round)));
        let (height, proposer) = (self.driver.height(), Member(self.proposer(round)));
        self.drive(now, Input::NewRound(height, Round::new(round), proposer));
    }

    fn drive(&mut self, now: Duration, input: Input<Claims>) {
        // Its errors are all about other heights and strangers, which never get this far.
        for output in self.driver.process(input).unwrap_or_default() {
            match output {
                Output::NewRound(_, round) => self.enter(now, round.as_u32().unwrap_or(0)),
                Output::GetValue(..) => self.owes_proposal = true,
                // The latest lock may be later than the one that Malachite has seen.
                Output::Propose(proposal) => {
                    self.owes_proposal = true;
                    self.timers.push((now + self.timeout(), Timeout::propose(proposal.round)));
                }
                Output::Vote(vote) => self.vote(&vote),
                Output::ScheduleTimeout(timeout) => {
                    let share = if timeout.kind == TimeoutKind::Propose { 1 } else { 2 };
                    self.timers.push((now + self.timeout() / share, timeout));
                }
                // The minutes show that first, with its proof.
                Output::Decide(..) => {}
            }
        }
    }

    fn vote(&mut self, Vote { vote_type, round, value, .. }: &Vote) {
        let round = round.as_u32().unwrap_or(0);
        let id = if let NilOrVal::Val(ClaimId(id)) = value { Some(*id) } else { None };
        let id = id.filter(|_| !self.abstains_in(round));
        let (step, lock) = match (vote_type, id) {
            (VoteType::Prevote, _) => (Step::Prevote, None),
            (VoteType::Precommit, None) => (Step::Precommit, None),
            (VoteType::Precommit, Some(_)) => match self.ruling(round, Step::Prevote) {
                None => return,
                lock => (Step::Precommit, lock),
            },
        };
        self.actions.extend(self.sign(step, round, id).map(|it| Action::Cast(Box::new(it), lock)));
    }

    fn sign(&self, step: Step, round: u32, value: Option<Key>) -> Option<Message> {
        let Seat { ref network, ref identity, registry, roster_version, height, .. } = self.seat;
        let vote = ClaimVote { step, registry, roster_version, height, round, value };
        (Some(round) > self.silent_through).then(|| Message::sign(network, identity, vote))
    }

    fn propose(&mut self) {
        let here = (self.seat.height, self.seat.roster_version, self.round);
        let claim = self.lock.as_ref().map(|lock| &lock.claim).or(self.free_claims.first());
        if self.owes_proposal
            && !self.abstains_in(self.round)
            && self.lock.as_ref().is_none_or(|lock| lock.progress() < here)
            && let Some(claim) = claim
            && let Some(signed) = self.sign(Step::Propose, self.round, Some(claim.id()))
        {
            let message = Message { claim: Some(claim.clone()), lock: self.lock.clone(), ..signed };
            self.actions.push_back(Action::Cast(Box::new(message), None));
            self.owes_proposal = false;
        }
    }

    /// A claim with a lock is known to be free, since honest members have voted for it.
    fn judge_proposal(&mut self, now: Duration) {
        let (height, round, proposer) =
            (self.driver.height(), Round::new(self.round), self.proposer(self.round));
        let proposal = self
            .minutes
            .get(self.round, Step::Propose, proposer)
            .filter(|_| !self.has_judged_proposal);
        let Some(Message { claim: Some(claim), lock, .. }) = proposal else { return };
        let value = ClaimId(claim.id());
        let is_free = lock.is_some() || self.known_claims().any(|known| known.id() == value.0);
        let validity = match &self.inherited {
            Some(inherited) => Validity::from_bool(
                inherited.claim.id() == value.0
                    || lock.as_ref().is_some_and(|lock| lock.progress() > inherited.progress()),
            ),
            None if is_free => Validity::Valid,
            None => return,
        };
        // To Malachite a lock from an earlier roster is none, since it has seen no round of that.
        let lock = lock
            .as_ref()
            .filter(|lock| lock.attestation.roster_version == self.seat.roster_version);
        let polka = lock.map(|lock| {
            let voters = lock
                .attestation
                .signatures
                .iter()
                .filter(|(voter, _)| self.seat.quorum.contains(voter));
            let polka_signatures =
                voters.map(|(voter, _)| PolkaSignature::new(Member(*voter), ())).collect();
            PolkaCertificate {
                height,
                round: Round::new(lock.round),
                value_id: value,
                polka_signatures,
            }
        });
        let lock_round = polka.as_ref().map_or(Round::Nil, |polka| polka.round);
        self.has_judged_proposal = true;
        polka.into_iter().for_each(|polka| self.drive(now, Input::PolkaCertificate(polka)));
        let proposal = Proposal { height, round, value, lock_round, proposer: Member(proposer) };
        self.drive(now, Input::Proposal(SignedMessage::new(proposal, ()), validity));
    }
}
