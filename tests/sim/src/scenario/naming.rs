//! The moves that claim names, read them, and lie about them.

use iacp_proto::call::{Completion, Task};
use iacp_proto::names::{ClaimVote, Name, Question, RootClaim, Ruling, Survey};
use rand::seq::SliceRandom;

use super::Stage;
use crate::check::{Rule, Verdict, Violation};
use crate::world::{Keeping, Turncoat};
use crate::{millis, secs};

impl Stage {
    /// By the `agent`-th agent. Nobody knows yet.
    ///
    /// # Panics
    /// If `name` is none.
    pub fn claim(&mut self, agent: usize, name: &str) -> RootClaim {
        let (key, name) = (self.key(agent), name.parse().expect("it is a name"));
        let claim = RootClaim::sign(&self.world.network, &key, name);
        self.history.contest.note_claim(&claim);
        claim
    }

    /// The nodes that decide on `name` under the newest roster.
    pub fn quorum(&self, name: &Name) -> Vec<usize> {
        let registry = name.first_label().registry_key();
        let quorum =
            self.current_roster().map(|it| ClaimVote::quorum(it, &registry)).unwrap_or_default();
        self.members()
            .into_iter()
            .filter(|&node| quorum.contains(&self.world.nodes[node].eid))
            .collect()
    }

    /// As many members of the quorum as it can bear turn into liars, its replicas for choice.
    pub fn turn_coats(&mut self, name: &Name, keeping: Keeping) -> Vec<usize> {
        let (mut liars, registry) = (self.quorum(name), name.first_label().registry_key());
        liars.shuffle(&mut self.world.rng);
        let is_replica =
            |eid| self.current_roster().is_some_and(|it| it.is_replica(eid, &registry));
        liars.sort_by_key(|&node| !is_replica(&self.world.nodes[node].eid));
        liars.truncate(liars.len().saturating_sub(1) / 3);
        self.world.log(format_args!("{liars:?} lie: {keeping:?}"));
        for &liar in &liars {
            let node = &mut self.world.nodes[liar];
            node.turncoat =
                Some(Turncoat::new(keeping, node.identity.clone(), self.world.network.clone()));
        }
        liars
    }

    /// Waits for all of `tasks`, through a client that has nothing else to do.
    pub fn perform(
        &mut self,
        client: usize,
        tasks: Vec<Task>,
    ) -> Result<Vec<(Task, Completion)>, Violation> {
        let (count, mut ends, deadline) = (tasks.len(), Vec::new(), self.world.now() + secs(30));
        tasks.into_iter().for_each(|task| self.world.begin(client, task));
        while ends.len() < count {
            Rule::Available
                .require(self.world.now() < deadline, || "an operation has not ended".into())?;
            self.world.run_for(millis(10));
            let own = self.world.finished.extract_if(.., |done| done.client == client);
            ends.extend(own.map(|done| (done.task, done.completion)));
            self.history.absorb(&mut self.world)?;
        }
        Ok(ends)
    }

    pub fn survey(&mut self, client: usize, questions: Vec<Question>) -> Result<Survey, Violation> {
        let (mut survey, mut tasks) = Survey::begin(questions);
        while !tasks.is_empty() {
            self.perform(client, tasks)?
                .into_iter()
                .for_each(|(task, end)| survey.absorb(&task, end));
            tasks = survey.next_tasks(self.world.clock().unix_ms);
        }
        Ok(survey)
    }

    /// The decision that settles each claim, if confirmed reads show one for all.
    pub fn decisions(
        &mut self,
        client: usize,
        claims: &[RootClaim],
    ) -> Result<Option<Vec<Ruling>>, Violation> {
        let questions = claims.iter().map(|claim| Question::Claim(claim.name().clone()));
        let survey = self.survey(client, questions.collect())?;
        Ok(claims.iter().map(|claim| survey.obstacle(claim).ok()?.cloned()).collect())
    }

    pub(super) fn judge_pages(&mut self) -> Verdict {
        self.history.contest.judge_nodes(&self.world)
    }
}
