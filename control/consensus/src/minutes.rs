//! The signed messages of the last few rounds, and the proofs that can be made of them.

use std::collections::BTreeMap;

use iacp_proto::Eid;
use iacp_proto::names::{Attestation, Message, RootClaim, Ruling, Step};

/// Rounds before the current one whose votes still count.
const HINDSIGHT: u32 = 4;

#[derive(Default)]
pub(crate) struct Minutes {
    /// A member's first message in each step, so a liar takes no more room than anyone else.
    messages: BTreeMap<(u32, Step, Eid), Message>,
    /// The highest round in which each member has been heard.
    reached: BTreeMap<Eid, u32>,
}

impl Minutes {
    pub fn note_round(&mut self, Message { voter, vote, .. }: &Message) {
        let reached = self.reached.entry(*voter).or_default();
        *reached = vote.round.max(*reached);
    }

    /// The highest round that `count` members have reached.
    pub fn reached_by(&self, count: usize) -> Option<u32> {
        let mut rounds: Vec<_> = self.reached.values().copied().collect();
        rounds.sort_unstable();
        rounds.into_iter().nth_back(count - 1)
    }

    /// Says whether it is new and near enough to be kept. Its sender will repeat one that is not.
    pub fn keep(&mut self, message: &Message, current_round: u32) -> bool {
        let at = (message.vote.round, message.vote.step, message.voter);
        let is_wanted = (oldest_kept(current_round)..=current_round.saturating_add(1))
            .contains(&at.0)
            && !self.messages.contains_key(&at);
        if is_wanted {
            self.messages.insert(at, message.clone());
        }
        is_wanted
    }

    pub fn forget_before(&mut self, current_round: u32) {
        self.messages.retain(|(round, ..), _| *round >= oldest_kept(current_round));
    }

    pub fn get(&self, round: u32, step: Step, voter: Eid) -> Option<&Message> {
        self.messages.get(&(round, step, voter))
    }

    pub fn all(&self) -> impl Iterator<Item = &Message> {
        self.messages.values()
    }

    /// The proof, if `needed` members have voted for one claim in this step. The claim must have
    /// been proposed here, or be among `others`.
    pub fn ruling<'a>(
        &'a self,
        round: u32,
        step: Step,
        needed: usize,
        others: impl Iterator<Item = &'a RootClaim>,
    ) -> Option<Ruling> {
        let votes = || self.all().filter(|it| (it.vote.round, it.vote.step) == (round, step));
        let like = |first: &Message| {
            Vec::from_iter(votes().filter(|it| it.vote == first.vote).take(needed))
        };
        let agreeing = votes().map(like).find(|agreeing| agreeing.len() == needed)?;
        let (vote, id) = (agreeing[0].vote, agreeing[0].vote.value?);
        let claim =
            self.all().filter_map(|it| it.claim.as_ref()).chain(others).find(|it| it.id() == id)?;
        let signatures = agreeing.iter().map(|it| (it.voter, it.signature)).collect();
        let attestation = Attestation { roster_version: vote.roster_version, signatures };
        Some(Ruling { claim: claim.clone(), height: vote.height, round, attestation })
    }
}

pub(crate) fn oldest_kept(current_round: u32) -> u32 {
    current_round.saturating_sub(HINDSIGHT)
}
