//! The reads that answer questions about names: first all their pages, then all their keys.
//!
//! Questions that are asked together share their reads. Every read is confirmed by q replicas.

use std::collections::{BTreeMap, BTreeSet};

use super::chain::Curators;
use super::{Break, Chain, Line, Name, Page, Role, RootClaim, Ruling, Target};
use crate::call::{Completion, Resolution, Task, Unavailable};
use crate::trust::Standing;
use crate::{Eid, Key};

#[derive(Clone, Debug)]
pub enum Question {
    /// For [`Survey::target`].
    Resolve(Name),
    /// For [`Survey::may_sign`].
    Sign(Name, Role, Eid),
    /// For [`Survey::obstacle`].
    Claim(Name),
}

#[derive(Debug, Default)]
pub struct Survey {
    questions: Vec<Question>,
    /// When the pages were in. Both phases must judge windows alike.
    judged_ms: Option<u64>,
    pages: BTreeMap<Key, Result<Page, Unavailable>>,
    keys: BTreeMap<Eid, Result<Resolution, Unavailable>>,
}

impl Survey {
    /// Gives the first tasks to run.
    pub fn begin(questions: Vec<Question>) -> (Self, Vec<Task>) {
        let mut keys = BTreeSet::new();
        for question in &questions {
            let (Question::Resolve(name) | Question::Sign(name, ..) | Question::Claim(name)) =
                question;
            keys.extend(name.prefixes().map(|prefix| prefix.key()));
            keys.extend(matches!(question, Question::Claim(_)).then(|| name.registry_key()));
        }
        (Self { questions, ..Self::default() }, keys.into_iter().map(Task::Read).collect())
    }

    pub fn absorb(&mut self, task: &Task, completion: Completion) {
        match (task, completion) {
            (Task::Read(key), Completion::Read(page)) => _ = self.pages.insert(*key, page),
            (Task::Resolve(eid), Completion::Resolved(found)) => _ = self.keys.insert(*eid, found),
            _ => {}
        }
    }

    /// Call it once all tasks so far have been absorbed. With no more, the survey is complete.
    pub fn next_tasks(&mut self, now_ms: u64) -> Vec<Task> {
        if self.judged_ms.replace(self.judged_ms.unwrap_or(now_ms)).is_some() {
            return Vec::new();
        }
        let chains = self.questions.iter().filter_map(|question| match question {
            Question::Resolve(name) => Some(self.binding(name).ok()?.0),
            Question::Sign(name, role, signer) => {
                self.entitlement(name, *role, *signer).ok()?.ok()?
            }
            Question::Claim(_) => None,
        });
        let keys: BTreeSet<_> = chains.flat_map(|chain| chain.0).map(|link| link.key).collect();
        keys.into_iter().map(Task::Resolve).collect()
    }

    /// The page under `name` itself.
    pub fn page(&self, name: &Name) -> Result<&Page, Unavailable> {
        self.read(&name.key())
    }

    /// Of a key on a chain that this survey has given.
    pub fn standing(&self, key: &Eid) -> Option<Standing> {
        Some(self.keys.get(key)?.as_ref().ok()?.standing)
    }

    /// Checks the chain from the root, each curator's standing, and then the agent's. The chain
    /// goes as far as is known.
    pub fn target(&self, name: &Name) -> Result<(Chain, Target<Resolution>), Unavailable> {
        let (chain, target) = self.binding(name)?;
        let target = match (target, self.first_unfit(&chain, Standing::Slashed)?) {
            (_, Some(broken)) | (Target::Broken(broken), _) => Target::Broken(broken),
            (Target::Agent(eid), _) => Target::Agent(self.keys[&eid].clone()?),
            (Target::Unbound, _) => Target::Unbound,
            (Target::Unregistered, _) => Target::Unregistered,
        };
        Ok((chain, target))
    }

    /// `Ok(false)` if the name has no root. A challenged curator freezes all that is below it,
    /// since a thief may have delegated to a key of its own.
    pub fn may_sign(
        &self,
        name: &Name,
        role: Role,
        signer: Eid,
    ) -> Result<Result<bool, Break>, Unavailable> {
        Ok(match self.entitlement(name, role, signer)? {
            Ok(Some(chain)) => {
                self.first_unfit(&chain, Standing::Challenged)?.map_or(Ok(true), Err)
            }
            other => other.map(|_| false),
        })
    }

    /// A decision that settles `claim`: one for this very claim, or for another owner's root at,
    /// above or below its name.
    pub fn obstacle(&self, claim: &RootClaim) -> Result<Option<&Ruling>, Unavailable> {
        let mut near: Vec<_> = self.read(&claim.name().registry_key())?.registered().collect();
        for prefix in claim.name().prefixes() {
            near.extend(self.page(&prefix)?.roots());
        }
        let rival = near.iter().find(|it| it.claim.curator() != claim.curator());
        Ok(rival.or(near.iter().find(|it| it.name() == claim.name())).copied())
    }

    /// The highest generation that `name` has in `role`.
    pub fn generation(&self, name: &Name, role: Role) -> Result<u64, Unavailable> {
        Ok(self.page(name)?.grants(role).next().map_or(0, |grant| grant.generation()))
    }

    fn read(&self, key: &Key) -> Result<&Page, Unavailable> {
        self.pages[key].as_ref().map_err(|shortfall| *shortfall)
    }

    fn first_unfit(&self, chain: &Chain, least: Standing) -> Result<Option<Break>, Unavailable> {
        for link in chain.curators() {
            self.keys[&link.key].as_ref().map_err(|shortfall| *shortfall)?;
        }
        Ok(chain.first_unfit(least, |key| self.standing(key).expect("it was just seen")))
    }

    /// Pages above a root are not needed, so an outage at `org` does not stop `org.example`.
    fn curators(
        &self,
        name: &Name,
        role: Role,
    ) -> Result<Result<Option<Curators>, Break>, Unavailable> {
        let mut pages = BTreeMap::<_, &Page>::new();
        for prefix in name.prefixes().rev() {
            let has_root =
                pages.values().flat_map(|page| page.lines()).any(|it| matches!(it, Line::Root(_)));
            match self.page(&prefix) {
                Ok(page) => _ = pages.insert(prefix, page),
                Err(_) if has_root => {}
                Err(shortfall) => return Err(shortfall),
            }
        }
        Ok(Curators::of(name, role, &pages, self.judged_ms.expect("the pages are in")))
    }

    fn entitlement(
        &self,
        name: &Name,
        role: Role,
        signer: Eid,
    ) -> Result<Result<Option<Chain>, Break>, Unavailable> {
        let entitle = |curators: Curators| curators.entitle(signer, name, role).cloned();
        Ok(self.curators(name, role)?.and_then(|curators| curators.map(entitle).transpose()))
    }

    fn binding(&self, name: &Name) -> Result<(Chain, Target<Eid>), Unavailable> {
        let curators = match self.curators(name, Role::Binding)? {
            Ok(Some(curators)) => curators,
            Ok(None) => return Ok((Chain::default(), Target::Unregistered)),
            Err(broken) => return Ok((Chain::default(), Target::Broken(broken))),
        };
        Ok(match curators.follow(self.page(name)?, Role::Binding) {
            Ok(Some(chain)) => {
                let agent = chain.0[chain.0.len() - 1].key;
                (chain, Target::Agent(agent))
            }
            Ok(None) => (curators.root().clone(), Target::Unbound),
            Err(broken) => (curators.root().clone(), Target::Broken(broken)),
        })
    }
}
