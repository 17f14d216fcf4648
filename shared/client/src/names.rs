//! Registering roots, delegating, binding, and resolving names.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use iacp_proto::call::{Posted, Task};
use iacp_proto::names::{Line, Question, Ruling, Survey};
use iacp_proto::record::stamp;
use iacp_proto::wire::Reason;
use iacp_proto::{Key, Now};

use crate::publishing::unbarred;
use crate::work::stamp_claim;
use crate::{
    Chain, Client, Completion, Error, Grant, GrantDraft, Identity, Journal, Name, Progress,
    Resolution, RootClaim, Standing, Target, WriteError, parallel,
};

/// How long a claim may take once its work is done, in units of [`Config::timeout`](crate::Config::timeout).
const DECISION_TIMEOUTS: u32 = 10;
const REPEAT_INTERVAL: Duration = Duration::from_secs(1);
const FIRST_LOOK: Duration = Duration::from_millis(2);
const SLOWEST_LOOK: Duration = Duration::from_millis(250);
/// Grants in flight. Each makes its replicas read, so more would only wait there.
const GRANT_WINDOW: usize = 96;

/// A root that its quorum has decided.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Registered {
    pub claim: RootClaim,
    pub escrow_index: Key,
    /// `false` if the key had it already.
    pub is_new: bool,
    pub votes: usize,
    pub replicas: usize,
}

/// A grant that enough replicas have on disk.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Granted {
    pub grant: Grant,
    pub replicas: usize,
    pub needed: usize,
}

/// What enough replicas have confirmed about a name, and about each key on its chain.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NameResolution {
    pub name: Name,
    /// From the root to the agent. Without a sound binding it has the root alone.
    pub chain: Chain,
    /// Of each link's key, where that could be found.
    pub standings: Vec<Option<Standing>>,
    /// The agent's own standing is in its [`Resolution`].
    pub target: Target<Resolution>,
}

impl NameResolution {
    pub(crate) fn of(survey: &Survey, name: &Name) -> Result<Self, Error> {
        let (chain, target) = survey.target(name)?;
        let standings = chain.0.iter().map(|link| survey.standing(&link.key)).collect();
        Ok(Self { name: name.clone(), chain, standings, target })
    }
}

impl Client {
    /// Makes `curator` the owner of the root `name`, for good. The work takes seconds, and none is
    /// done for a name that is taken.
    ///
    /// ```no_run
    /// use iacp_client::{Client, GrantDraft, Identity, Target};
    ///
    /// # fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let mut client = Client::connect(Default::default())?;
    /// let (owner, agent) = (Identity::load("owner.key")?, Identity::load("agent.key")?);
    /// client.register(&owner, "org.example".parse()?, |_| {})?;
    /// client.grant(&owner, GrantDraft::binding("org.example.till".parse()?, Some(agent.eid())))?;
    /// if let Target::Agent(found) = client.resolve_name(&"org.example.till".parse()?)?.target {
    ///     println!("{} is {}", found.eid, found.standing);
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub fn register(
        &mut self,
        curator: &Identity,
        name: Name,
        report: impl FnMut(Progress),
    ) -> Result<Registered, Error> {
        self.submit_claim(RootClaim::sign(&self.config.network, curator, name), report)
    }

    /// [`Client::register`] with a claim that was signed elsewhere.
    pub fn submit_claim(
        &mut self,
        mut claim: RootClaim,
        mut report: impl FnMut(Progress),
    ) -> Result<Registered, Error> {
        let network = self.config.network.clone();
        claim
            .is_authentic(&network)
            .then_some(())
            .ok_or_else(|| Error::NotAuthentic(network.clone()))?;
        if let Some(decision) = self.decision_on(&claim)? {
            return self.complete(decision, false);
        }
        unbarred(self.resolve(claim.curator())?)?;
        let (mut began, mut repeated, mut pause) = (Instant::now(), None, FIRST_LOOK);
        while began.elapsed() < self.config.timeout.saturating_mul(DECISION_TIMEOUTS) {
            if repeated.is_none_or(|at: Instant| at.elapsed() >= REPEAT_INTERVAL) {
                match self.perform(Task::Claim(Box::new(claim.clone())))? {
                    Completion::Delivered(Err(WriteError::Refused(refusal)))
                        if refusal.reason == Reason::WeakStamp
                            && (claim.work(&network) + 1..=stamp::MAX_BITS.into())
                                .contains(&refusal.detail.into()) =>
                    {
                        claim = stamp_claim(claim, &network, refusal.detail as u8, &mut report);
                        began = Instant::now();
                        continue;
                    }
                    // Once the quorum has had it, the claim may win whatever happens here.
                    Completion::Delivered(Err(error)) if repeated.is_none() => {
                        return Err(error.into());
                    }
                    _ => repeated = Some(Instant::now()),
                }
            }
            std::thread::sleep(pause);
            pause = (pause * 3 / 2).min(SLOWEST_LOOK);
            match self.decision_on(&claim) {
                Ok(Some(decision)) => return self.complete(decision, true),
                Err(error) if !error.is_unavailable() => return Err(error),
                _ => {}
            }
        }
        Err(Error::Undecided(claim.name().clone()))
    }

    /// Signs a new generation of a delegation or a binding, and returns once enough replicas have it.
    pub fn grant(&mut self, curator: &Identity, draft: GrantDraft) -> Result<Granted, Error> {
        self.grant_all(curator, &[draft]).remove(0)
    }

    /// [`Client::grant`] for each, pipelined. Results come in order. If a name comes twice, the
    /// later entry wins.
    pub fn grant_all(
        &mut self,
        curator: &Identity,
        drafts: &[GrantDraft],
    ) -> Vec<Result<Granted, Error>> {
        let mut results = Vec::with_capacity(drafts.len());
        while results.len() < drafts.len() {
            // One round shares one generation, so no name may be in it twice.
            let (rest, mut names) = (&drafts[results.len()..], HashSet::new());
            let count = rest
                .iter()
                .take(GRANT_WINDOW)
                .take_while(|draft| names.insert(&draft.name))
                .count();
            let round = self.grant_round(curator, &rest[..count]);
            results.extend(round.unwrap_or_else(|error| vec![Err(error); count]));
        }
        results
    }

    /// Submits a grant that was signed elsewhere, and stamps it if it needs that.
    pub fn submit_grant(&mut self, grant: Grant) -> Result<Granted, Error> {
        let network = &self.config.network;
        grant
            .is_authentic(network)
            .then_some(())
            .ok_or_else(|| Error::NotAuthentic(network.clone()))?;
        self.roster().ok_or(Error::NamesNeedRoster)?;
        let result = self.post_grants(vec![grant.clone()])?.remove(0);
        // The replicas say only that they refuse, so find the link that has failed.
        if matches!(result, Err(Error::Write(WriteError::Refused(it))) if it.reason == Reason::NotCurator)
        {
            let survey = self.survey(vec![Question::Sign(
                grant.name().clone(),
                grant.role(),
                grant.signer(),
            )])?;
            check_authority(&survey, grant.says(), grant.signer())?;
        }
        result
    }

    /// Checks the whole chain from the root, each curator's standing, and then the agent's.
    pub fn resolve_name(&mut self, name: &Name) -> Result<NameResolution, Error> {
        self.resolve_names(std::slice::from_ref(name))?.remove(0)
    }

    /// [`Client::resolve_name`] for each, with the reads that they have in common made once.
    pub fn resolve_names(
        &mut self,
        names: &[Name],
    ) -> Result<Vec<Result<NameResolution, Error>>, Error> {
        let survey = self.survey(names.iter().cloned().map(Question::Resolve).collect())?;
        Ok(names.iter().map(|name| NameResolution::of(&survey, name)).collect())
    }

    fn survey(&mut self, questions: Vec<Question>) -> Result<Survey, Error> {
        self.roster().ok_or(Error::NamesNeedRoster)?;
        let (mut survey, mut tasks) = Survey::begin(questions);
        while !tasks.is_empty() {
            let ends = self.perform_all(tasks.iter().cloned())?;
            tasks.iter().zip(ends).for_each(|(task, end)| survey.absorb(task, end));
            tasks = survey.next_tasks(Now::read().unix_ms);
        }
        Ok(survey)
    }

    fn decision_on(&mut self, claim: &RootClaim) -> Result<Option<Ruling>, Error> {
        match self.survey(vec![Question::Claim(claim.name().clone())])?.obstacle(claim)? {
            Some(rival) if rival.claim.curator() != claim.curator() => {
                Err(Error::NameTaken { root: rival.name().clone(), owner: rival.claim.curator() })
            }
            own => Ok(own.cloned()),
        }
    }

    /// One replica may be all that has shown the decision, and every later read must see it.
    fn complete(&mut self, decision: Ruling, is_new: bool) -> Result<Registered, Error> {
        let posts = Line::of_decision(&decision).into_iter().map(|line| Task::Post(Box::new(line)));
        let mut replicas = 0;
        for end in self.perform_all(posts)? {
            replicas = posted(end)?.replicas;
        }
        let Ruling { claim, attestation, .. } = decision;
        let (escrow_index, votes) =
            (claim.escrow_index(&self.config.network), attestation.signatures.len());
        Ok(Registered { claim, escrow_index, is_new, votes, replicas })
    }

    fn grant_round(
        &mut self,
        curator: &Identity,
        drafts: &[GrantDraft],
    ) -> Result<Vec<Result<Granted, Error>>, Error> {
        let question =
            |draft: &GrantDraft| Question::Sign(draft.name.clone(), draft.role, curator.eid());
        let survey = self.survey(drafts.iter().map(question).collect())?;
        let seen = |draft: &GrantDraft| {
            check_authority(&survey, draft, curator.eid())?;
            Ok(survey.generation(&draft.name, draft.role)?)
        };
        let seen: Vec<Result<u64, Error>> = drafts.iter().map(seen).collect();
        let highest = seen.iter().flatten().max().copied().unwrap_or(0);
        let generation = Journal::new(self.config.state_dir.as_deref())?.next(highest)?;
        let allowed = drafts.iter().zip(&seen).filter(|(_, seen)| seen.is_ok());
        let sign = |(draft, _): (&GrantDraft, _)| {
            draft.clone().sign(&self.config.network, curator, generation, Now::read().unix_ms)
        };
        let mut results = self.post_grants(allowed.map(sign).collect())?.into_iter();
        Ok(seen
            .into_iter()
            .map(|seen| seen.and_then(|_| results.next().expect("one for each")))
            .collect())
    }

    fn post_grants(&mut self, unstamped: Vec<Grant>) -> Result<Vec<Result<Granted, Error>>, Error> {
        let (network, bits, mut grants) = (&self.config.network, self.work_bits(), Vec::new());
        parallel::map_in_runs(
            &unstamped,
            |grant| grant.clone().stamped(network, bits),
            |run| grants.extend(run),
        );
        let ends = self.perform_all(grants.iter().cloned().map(Task::Endorse))?;
        let granted = |(grant, end)| {
            posted(end).map(|Posted { replicas, needed }| Granted { grant, replicas, needed })
        };
        Ok(grants.into_iter().zip(ends).map(granted).collect())
    }
}

fn check_authority(survey: &Survey, draft: &GrantDraft, signer: crate::Eid) -> Result<(), Error> {
    let has_root = survey.may_sign(&draft.name, draft.role, signer)??;
    has_root.then_some(()).ok_or_else(|| Error::NoRoot(draft.name.clone()))
}

fn posted(end: Completion) -> Result<Posted, Error> {
    match end {
        Completion::Posted(result) => Ok(result?),
        other => unreachable!("a post ended in {other:?}"),
    }
}
