//! Which claims have won, in the open or in a decision that only the liars could put together.

use std::collections::{BTreeMap, BTreeSet};

use iacp_proto::names::{ClaimVote, Name, Page, RootClaim, Step};
use iacp_proto::{Key, Placement, needed_of};

use super::{Rule, Verdict};
use crate::world::{Node, Overheard, World};

/// How much a run has had to judge. Each counts heights.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Turnout {
    pub decided: u64,
    /// Honest members went on to a later round after the liars could have made a decision.
    pub reopened: u64,
    /// Members sat under more than one roster version.
    pub across_rosters: u64,
}

/// A first label's registry key, and a height.
type Seat = (Key, u64);

#[derive(Default)]
pub struct Contest {
    claims: BTreeMap<Key, RootClaim>,
    /// Of all pages that there may be.
    keys: BTreeSet<Key>,
    /// Each with the roster version and round in which it was first seen to win.
    winners: BTreeMap<Seat, (RootClaim, (u32, u32))>,
    /// The winners whose root some node has held.
    published: BTreeSet<RootClaim>,
    reopened: BTreeSet<Seat>,
    across_rosters: BTreeSet<Seat>,
    /// How much of the wiretap has been judged.
    judged: usize,
}

fn are_rivals(a: &RootClaim, b: &RootClaim) -> bool {
    let covers = |a: &Name, b: &Name| format!("{b}.").starts_with(&format!("{a}."));
    a.curator() != b.curator() && (covers(a.name(), b.name()) || covers(b.name(), a.name()))
}

/// All that a vote says, apart from its value.
fn occasion(vote: ClaimVote) -> ClaimVote {
    ClaimVote { value: None, ..vote }
}

impl Contest {
    pub fn note_claim(&mut self, claim: &RootClaim) {
        self.claims.insert(claim.id(), claim.clone());
        self.note_name(claim.name());
    }

    pub fn note_name(&mut self, name: &Name) {
        self.keys.extend(name.prefixes().flat_map(|it| [it.key(), it.registry_key()]));
    }

    pub fn winners(&self) -> impl Iterator<Item = &RootClaim> {
        self.winners.values().map(|(claim, _)| claim)
    }

    /// Whether a node has held its root, or a rival's that overlaps it.
    pub fn is_settled(&self, claim: &RootClaim) -> bool {
        self.published.iter().any(|root| root == claim || are_rivals(root, claim))
    }

    pub fn turnout(&self) -> Turnout {
        Turnout {
            decided: self.winners.len() as u64,
            reopened: self.reopened.len() as u64,
            across_rosters: self.across_rosters.len() as u64,
        }
    }

    /// Judges the votes that have been sent since the last call. Liars' nodes send none.
    pub(super) fn absorb(&mut self, world: &World) -> Verdict {
        while self.judged < world.wiretap.heard.len() {
            self.judged += 1;
            let (latest, earlier) =
                world.wiretap.heard[..self.judged].split_last().expect("it is new");
            self.judge_vote(latest, earlier, world)?;
        }
        Ok(())
    }

    fn judge_vote(&mut self, heard: &Overheard, earlier: &[Overheard], world: &World) -> Verdict {
        let Overheard { message, quorum, saved } = heard;
        let (vote, voter) = (message.vote, message.voter);
        let ClaimVote { step, registry, roster_version, height, round, value } = vote;
        let (seat, at) = ((registry, height), (roster_version, round));
        let claim = value.map(|id| self.claims[&id].clone());
        let what = || {
            let claim = claim.as_ref().map(|it| format!("{} of {:.8}", it.name(), it.curator()));
            format!("{voter:.8}: {step:?} {claim:?} at height {height}, (version, round) {at:?}")
        };
        world.log(format_args!("{}", what()));

        let earlier = earlier.iter().map(|it| &it.message);
        let is_double =
            earlier.clone().any(|it| it.voter == voter && occasion(it.vote) == occasion(vote));
        Rule::OneVote.require(!is_double, || format!("{} is its second", what()))?;
        // A later round on disk closes this one, and a decision makes all its votes needless.
        let progress = |it: &ClaimVote| (it.height, it.roster_version, it.round);
        let is_saved = saved.iter().any(|it| it == message || progress(&it.vote) > progress(&vote));
        let won_at = self.winners.get(&seat).map(|(_, at)| *at);
        Rule::Saved.require(is_saved || (saved.is_empty() && won_at.is_some()), || {
            format!("{} is not on its disk", what())
        })?;

        self.reopened.extend(won_at.filter(|won_at| *won_at < at).map(|_| seat));
        let mut rivals = earlier.clone().filter(|it| (it.vote.registry, it.vote.height) == seat);
        self.across_rosters
            .extend(rivals.find(|it| it.vote.roster_version != roster_version).map(|_| seat));
        let liars =
            world.nodes.iter().filter(|it| it.turncoat.is_some() && quorum.contains(&it.eid));
        let votes = 1 + earlier.filter(|it| it.vote == vote).count() + liars.count();
        match claim.filter(|_| step == Step::Precommit && votes >= needed_of(quorum.len())) {
            Some(claim) => self.judge_winner(claim, height, at),
            None => Ok(()),
        }
    }

    /// For the decisions that nodes hold, since a quorum of one sends no vote.
    pub fn judge_nodes(&mut self, world: &World) -> Verdict {
        let pages = world.nodes.iter().flat_map(|node| self.keys.iter().map(|key| node.page(key)));
        for page in Vec::from_iter(pages) {
            self.published.extend(page.roots().map(|it| it.claim.clone()));
            for it in page.roots().chain(page.registered()) {
                self.judge_winner(
                    it.claim.clone(),
                    it.height,
                    (it.attestation.roster_version, it.round),
                )?;
            }
        }
        Ok(())
    }

    fn judge_winner(&mut self, claim: RootClaim, height: u64, at: (u32, u32)) -> Verdict {
        let seat = (claim.name().first_label().registry_key(), height);
        for (other_seat, (other, _)) in &self.winners {
            let clash = match *other_seat == seat {
                true => other.id() != claim.id(),
                false => are_rivals(other, &claim),
            };
            Rule::OneOwner.require(!clash, || {
                let [a, b] =
                    [other, &claim].map(|it| format!("{} of {:.8}", it.name(), it.curator()));
                format!("{a} has won at height {}, and {b} at {height}", other_seat.1)
            })?;
        }
        self.winners.entry(seat).or_insert((claim, at));
        Ok(())
    }

    /// Each page is the same on all its `holders`, and is nowhere else.
    pub(super) fn converged(&self, members: &[(usize, &Node)], holders: &Placement) -> Verdict {
        for key in &self.keys {
            let held: Vec<_> = members.iter().map(|(_, node)| node.page(key)).collect();
            let all = Page::from_iter(held.iter().flat_map(Page::lines).cloned());
            for ((index, node), held) in members.iter().zip(held) {
                let is_right =
                    if holders.is_replica(&node.eid, key) { held == all } else { held.is_empty() };
                Rule::Converges.require(is_right, || {
                    format!("node {index} has another page under {key:?} than it should")
                })?;
            }
        }
        Ok(())
    }
}
