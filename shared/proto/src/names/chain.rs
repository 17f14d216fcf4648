//! Follows the authority over a name down from its root. Clients and replicas do it alike.

use std::collections::BTreeMap;
use std::fmt;

use super::{Grant, Name, Page, Role};
use crate::trust::Standing;
use crate::{Eid, timestamp};

/// One step of authority: `key` is the owner of a root, a delegate, or the agent of a binding.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Link {
    pub name: Name,
    pub key: Eid,
    /// `None` for the root.
    pub grant: Option<Grant>,
}

/// Which link has failed, and why.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Break {
    pub name: Name,
    /// `None` for the root.
    pub role: Option<Role>,
    /// The key that is at fault, or that has lost its authority.
    pub key: Eid,
    pub fault: Fault,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Fault {
    /// Two owners have overlapping roots, which takes more liars than a quorum bears.
    Disputed,
    Conflict,
    /// With the end, in Unix milliseconds.
    Expired(u64),
    NotYetValid(u64),
    Withdrawn,
    Unauthorised,
    TooDeep,
    Revoked,
    Slashed,
    /// It stops changes, and no resolve.
    Quarantined,
}

impl fmt::Display for Break {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, role, key, fault } = self;
        write!(f, "the {} of {name}", role.map_or("root".to_owned(), |role| role.to_string()))?;
        match *fault {
            Fault::Disputed => write!(f, " overlaps a root of another owner, {key}"),
            Fault::Conflict => {
                write!(f, " is in conflict: {key} has signed two for one generation")
            }
            Fault::Expired(at) => write!(f, " to {key} expired at {}", timestamp(at)),
            Fault::NotYetValid(at) => write!(f, " to {key} is not valid before {}", timestamp(at)),
            Fault::Withdrawn => write!(f, " has been withdrawn, so {key} has no authority there"),
            Fault::Unauthorised => write!(f, " is signed by {key}, which has no authority there"),
            Fault::TooDeep => write!(
                f,
                " is too deep: a chain has at most {} delegations",
                Chain::MAX_DELEGATIONS
            ),
            Fault::Revoked => write!(f, " is void: its curator {key} is revoked"),
            Fault::Slashed => write!(f, " is void: its curator {key} is slashed"),
            Fault::Quarantined => write!(f, " is in quarantine: its curator {key} is challenged"),
        }
    }
}

/// What a name leads to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target<T> {
    /// No root is at or above it.
    Unregistered,
    Unbound,
    Broken(Break),
    Agent(T),
}

/// The links from a root down to one key.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Chain(pub Vec<Link>);

impl Chain {
    pub const MAX_DELEGATIONS: usize = 8;

    /// The links whose keys have authority, which leaves out a binding's agent.
    pub fn curators(&self) -> impl Iterator<Item = &Link> {
        self.0.iter().filter(|link| link.grant.as_ref().is_none_or(|it| it.role() != Role::Binding))
    }

    /// The first curator whose standing is `least` or worse.
    pub(super) fn first_unfit(
        &self,
        least: Standing,
        standing_of: impl Fn(&Eid) -> Standing,
    ) -> Option<Break> {
        self.curators().find_map(|Link { name, key, grant }| {
            let fault = match standing_of(key) {
                standing if standing < least => return None,
                Standing::Revoked => Fault::Revoked,
                Standing::Slashed => Fault::Slashed,
                _ => Fault::Quarantined,
            };
            Some(Break {
                name: name.clone(),
                role: grant.as_ref().map(Grant::role),
                key: *key,
                fault,
            })
        })
    }
}

/// Every key that has authority at some point of a name. A curator keeps its own when it delegates.
pub(super) struct Curators {
    /// The root's comes first.
    chains: Vec<Chain>,
    /// Delegations that confer nothing, for explaining why a signer has no authority.
    lapses: Vec<Break>,
    now_ms: u64,
}

impl Curators {
    /// Those that may sign for `name` in `role`. `Ok(None)` if it has no root. A page that is
    /// missing from `pages` counts as empty.
    pub fn of(
        name: &Name,
        role: Role,
        pages: &BTreeMap<Name, &Page>,
        now_ms: u64,
    ) -> Result<Option<Self>, Break> {
        let roots: Vec<_> = pages.values().flat_map(|page| page.roots()).collect();
        let Some(root) = roots.last() else { return Ok(None) };
        let owner = Link { name: root.name().clone(), key: root.claim.curator(), grant: None };
        if let Some(rival) = roots.iter().find(|other| other.claim.curator() != owner.key) {
            let key = rival.claim.curator();
            return Err(Break { name: owner.name, role: None, key, fault: Fault::Disputed });
        }
        let below = pages.range(owner.name.clone()..);
        let mut curators = Self { chains: vec![Chain(vec![owner])], lapses: Vec::new(), now_ms };
        // A delegate cannot rewrite its own delegation.
        for (_, page) in below.filter(|(at, _)| *at != name || role == Role::Binding) {
            match curators.follow(page, Role::Delegation) {
                Ok(chain) => curators.chains.extend(chain),
                Err(lapse) => curators.lapses.push(lapse),
            }
        }
        Ok(Some(curators))
    }

    pub fn root(&self) -> &Chain {
        &self.chains[0]
    }

    /// The chain that entitles `signer`.
    pub fn entitle(&self, signer: Eid, name: &Name, role: Role) -> Result<&Chain, Break> {
        let broken = |fault| Break { name: name.clone(), role: Some(role), key: signer, fault };
        let is_signers = |chain: &&Chain| chain.0.last().is_some_and(|link| link.key == signer);
        match self.chains.iter().find(is_signers) {
            Some(chain) if role == Role::Delegation && chain.0.len() > Chain::MAX_DELEGATIONS => {
                Err(broken(Fault::TooDeep))
            }
            Some(chain) => Ok(chain),
            None => {
                // A withdrawal does not say whom it has dismissed.
                let own = self.lapses.iter().find(|lapse| lapse.key == signer);
                Err(match own.or(self.lapses.first()) {
                    Some(lapse) if lapse.fault == Fault::Withdrawn => {
                        Break { key: signer, ..lapse.clone() }
                    }
                    lapse => lapse.cloned().unwrap_or_else(|| broken(Fault::Unauthorised)),
                })
            }
        }
    }

    /// The chain through the page's grant in `role`. `Ok(None)` if there is none, or it unbinds.
    pub fn follow(&self, page: &Page, role: Role) -> Result<Option<Chain>, Break> {
        let mut grants = page.grants(role);
        let Some(grant) = grants.next() else { return Ok(None) };
        let (name, says, signer) = (grant.name().clone(), grant.says(), grant.signer());
        let broken = |key, fault| Err(Break { name: name.clone(), role: Some(role), key, fault });
        let key = match (says.to, role) {
            _ if grants.next().is_some() => return broken(signer, Fault::Conflict),
            (Some(key), _) => key,
            (None, Role::Binding) => return Ok(None),
            (None, Role::Delegation) => return broken(Eid::NOBODY, Fault::Withdrawn),
        };
        let mut chain = self.entitle(signer, &name, role)?.clone();
        if self.now_ms >= says.window.end {
            return broken(key, Fault::Expired(says.window.end));
        } else if self.now_ms < says.window.start {
            return broken(key, Fault::NotYetValid(says.window.start));
        }
        chain.0.push(Link { name, key, grant: Some(grant.clone()) });
        Ok(Some(chain))
    }
}
