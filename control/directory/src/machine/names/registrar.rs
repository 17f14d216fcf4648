//! Takes each docket from claim to decision: read the last decision, post it, sit, and go round.

use std::time::Duration;

use iacp_consensus::{Action, Seat, Sitting};
use iacp_proto::call::{OwnedRequest, Task};
use iacp_proto::names::{ClaimVote, Line, Message, Page, RootClaim, Ruling};
use iacp_proto::wire::{Reason, Request};
use iacp_proto::{Eid, Key, Now};

use super::docket::{Docket, Phase};
use super::{Purpose, decode_votes, encode_votes};
use crate::machine::{Control, Errand};
use crate::{Commit, Note};

/// First labels with a claim under way at one node.
const MAX_DOCKETS: usize = 64;
/// A read shows a decision that the others have reached without this member.
const READ_INTERVAL: Duration = Duration::from_secs(1);

impl Control {
    pub(super) fn on_claim(&mut self, now: Now, claim: RootClaim) -> Result<(), Reason> {
        let registry = claim.name().first_label().registry_key();
        if !self.names.dockets.contains_key(&registry) {
            (self.names.dockets.len() < MAX_DOCKETS).then_some(()).ok_or(Reason::Busy)?;
            let docket = self.new_docket(now, &registry).ok_or(Reason::NotReplica)?;
            self.names.dockets.insert(registry, docket);
        }
        let docket = self.names.dockets.get_mut(&registry).expect("it is there by now");
        docket.admit(now, claim, true).then_some(()).ok_or(Reason::Busy)
    }

    /// Unless it has moved on since `epoch`, or the roster has.
    pub(super) fn docket(&mut self, registry: &Key, epoch: u64) -> Option<&mut Docket> {
        let current = (epoch, self.charter.view().membership.version());
        self.names.dockets.get_mut(registry).filter(|it| (it.epoch, it.roster_version) == current)
    }

    pub(super) fn advance_docket(&mut self, now: Now, registry: Key) {
        let Some(mut docket) = self.names.dockets.remove(&registry) else { return };
        if docket.roster_version != self.charter.view().membership.version() {
            let Some(renewed) = self.new_docket(now, &registry) else { return };
            docket = Docket { claims: docket.claims, ..renewed };
        }
        if docket.is_idle(now) {
            return;
        }
        let epoch = docket.epoch;
        if docket.next_read.take_if(|at| *at <= now.uptime).is_some() {
            self.begin_for_names(Task::Read(registry), Purpose::Head(registry, epoch));
        }
        if docket.next_repeat <= now.uptime {
            docket.next_repeat = now.uptime + self.names.round_timeout;
            if let Phase::Sitting(sitting) = &docket.phase {
                sitting.spoken().for_each(|message| self.broadcast(now, &docket.quorum, message));
            }
        }
        docket.sitting().into_iter().for_each(|sitting| sitting.advance(now.uptime));
        self.names.dockets.insert(registry, docket);
        while let Some(action) = self.docket(&registry, epoch).and_then(|it| it.sitting()?.poll()) {
            self.act(now, registry, epoch, action);
        }
        self.survey_claims(registry);
    }

    /// `None` if the read has failed.
    pub(super) fn on_head(&mut self, now: Now, registry: Key, epoch: u64, page: Option<Page>) {
        let Some(docket) = self.docket(&registry, epoch) else { return };
        docket.next_read = Some(now.uptime + READ_INTERVAL);
        let Some(page) = page.filter(|page| !straddles_a_decision(page)) else { return };
        docket.lock = page.lock().cloned();
        match (page.registered().next(), &mut docket.phase) {
            (Some(latest), Phase::Reading) => self.post_decision(now, registry, latest),
            (Some(latest), _) if latest.height > docket.decided => {
                self.post_decision(now, registry, latest)
            }
            (None, Phase::Reading) => self.sit(now, registry),
            (_, Phase::Sitting(sitting)) => docket.lock.iter().for_each(|lock| sitting.learn(lock)),
            (_, Phase::Posting(_)) => {}
        }
    }

    pub(super) fn on_decision_posted(
        &mut self,
        now: Now,
        registry: Key,
        epoch: u64,
        is_posted: bool,
    ) {
        let next_epoch = self.next_epoch();
        let Some(docket) = self.docket(&registry, epoch) else { return };
        match &mut docket.phase {
            _ if !is_posted => {
                (docket.phase, docket.epoch) = (Phase::Reading, next_epoch);
                docket.next_read = Some(now.uptime + READ_INTERVAL);
            }
            Phase::Posting(left @ 2..) => *left -= 1,
            _ => self.sit(now, registry),
        }
    }

    /// Nothing is sent before [`Control::release_votes`].
    pub(super) fn save_vote(&mut self, message: Message) {
        let registry = message.vote.registry;
        let spoken = self.names.spoken.entry(registry).or_default();
        spoken.push(message.clone());
        let latest = spoken.iter().map(progress).max();
        spoken.retain(|message| Some(progress(message)) == latest);
        self.records.note(Note::Votes(registry), Some(encode_votes(spoken)));
        self.names.unsaved.insert(registry);
        self.names.dockets.entry(registry).and_modify(|docket| docket.unsaved.push(message));
    }

    /// `commit` is on disk. A restart says nothing new in or before the round that it holds.
    pub(in crate::machine) fn release_votes(&mut self, now: Now, commit: &Commit) {
        for (note, bytes) in &commit.notes {
            let (Note::Votes(registry), Some(bytes)) = (note, bytes) else { continue };
            let saved = decode_votes(bytes);
            if self.names.spoken.get(registry).is_none_or(|spoken| *spoken == saved) {
                self.names.unsaved.remove(registry);
            }
            let Some(mut docket) = self.names.dockets.remove(registry) else { continue };
            let is_covered = |message: &mut Message| {
                saved.contains(message) || saved.iter().any(|it| progress(it) > progress(message))
            };
            for message in Vec::from_iter(docket.unsaved.extract_if(.., is_covered)) {
                self.broadcast(now, &docket.quorum, &message);
                docket.receive(now, message);
            }
            self.names.dockets.insert(*registry, docket);
            self.has_news = true;
        }
    }

    /// `None` if this node is not in the quorum.
    fn new_docket(&mut self, now: Now, registry: &Key) -> Option<Docket> {
        let roster = self.charter.view().membership.roster()?.clone();
        let quorum = ClaimVote::quorum(&roster, registry);
        quorum
            .contains(&self.own.eid)
            .then(|| Docket::new(now, roster.version(), quorum, self.next_epoch()))
    }

    fn next_epoch(&mut self) -> u64 {
        self.names.next_epoch += 1;
        self.names.next_epoch
    }

    fn act(&mut self, now: Now, registry: Key, epoch: u64, action: Action) {
        match action {
            Action::Check(claim) => {
                _ = self.docket(&registry, epoch).map(|it| it.admit(now, claim, false))
            }
            Action::Cast(precommit, Some(lock)) => {
                let task = Task::Post(Box::new(Line::Lock(lock)));
                self.begin_for_names(task, Purpose::Lock(registry, epoch, precommit));
            }
            Action::Cast(message, None) => self.save_vote(*message),
            Action::Decide(decision) => self.post_decision(now, registry, &decision),
        }
    }

    fn post_decision(&mut self, now: Now, registry: Key, decision: &Ruling) {
        let (epoch, lines) = (self.next_epoch(), Line::of_decision(decision));
        let Some(docket) = self.names.dockets.get_mut(&registry) else { return };
        (docket.epoch, docket.phase, docket.decided) =
            (epoch, Phase::Posting(lines.len()), decision.height);
        docket.next_read = Some(now.uptime + READ_INTERVAL);
        docket.dismiss(decision.claim.id());
        for line in lines {
            self.begin_for_names(Task::Post(Box::new(line)), Purpose::Decision(registry, epoch));
        }
    }

    /// Nobody locks on a height before the decision below it is posted. So the docket's first read
    /// has shown every lock of an earlier roster or process, and later heights need no new read.
    fn sit(&mut self, now: Now, registry: Key) {
        let Some(docket) = self.names.dockets.get_mut(&registry) else { return };
        let (roster_version, height) = (docket.roster_version, docket.decided + 1);
        let spoken = self.names.spoken.get(&registry).map_or(&[][..], Vec::as_slice);
        // A sitting repeats what was said at its height, and that must be on disk.
        let is_unsaved = self.names.unsaved.contains(&registry);
        if spoken.iter().any(|it| it.vote.height > height || it.vote.height == height && is_unsaved)
        {
            docket.phase = Phase::Reading;
            return;
        }
        let seat = Seat {
            network: self.calls.network().clone(),
            identity: self.names.identity.clone(),
            quorum: docket.quorum.clone(),
            registry,
            roster_version,
            height,
            timeout: self.names.round_timeout,
            may_have_forgotten: self.charter.may_have_forgotten_votes(),
        };
        docket.phase =
            Phase::Sitting(Box::new(Sitting::new(now.uptime, seat, docket.lock.as_ref(), spoken)));
        docket.claims.iter_mut().for_each(|waiting| waiting.is_surveyed = false);
        std::mem::take(&mut docket.early)
            .into_iter()
            .for_each(|message| docket.receive(now, message));
        // Every read shows that decision from now on, so no vote can be asked for on it again.
        if spoken.first().is_some_and(|message| message.vote.height < height) {
            self.names.spoken.remove(&registry);
            self.names.unsaved.remove(&registry);
            self.records.note(Note::Votes(registry), None);
        }
    }

    fn broadcast(&mut self, now: Now, quorum: &[Eid], message: &Message) {
        let request: OwnedRequest = Request::Deliberate(message.encode().into());
        let deadline = now.uptime + self.names.round_timeout;
        for &member in quorum.iter().filter(|member| **member != self.own.eid) {
            self.calls.ask(now, member, request.clone(), deadline, Errand::Tell);
        }
    }
}

/// One late answer may bring the next height's lock without the decision below it. That lock hides
/// the one behind the decision, so whoever sat on this read would be free to decide otherwise.
fn straddles_a_decision(page: &Page) -> bool {
    let decided = page.registered().next().map_or(0, |latest| latest.height);
    page.lock().is_some_and(|lock| lock.height > decided.saturating_add(1))
}

fn progress(message: &Message) -> (u64, u32, u32) {
    (message.vote.height, message.vote.roster_version, message.vote.round)
}

#[cfg(test)]
mod tests {
    use iacp_proto::Network;
    use iacp_rig::samples::{START, identity};

    use super::*;
    use crate::machine::samples::member_of;

    #[test]
    fn a_node_decides_claims_under_its_most_first_labels() {
        let (mut control, owner) = (member_of(1), identity(1));
        let mut claim = |number: usize| {
            let name = format!("n{number}").parse().unwrap();
            control.on_claim(START, RootClaim::sign(&Network::default(), &owner, name))
        };
        assert_eq!((1..=64).try_for_each(&mut claim), Ok(()));
        assert_eq!([65, 64].map(claim), [Err(Reason::Busy), Ok(())]);
    }
}
