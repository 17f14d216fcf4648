//! The local agents: when each is signed, refreshed (7.5) and withdrawn (7.2).

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use iacp_proto::{Eid, Now};
use rand::rngs::StdRng;

use crate::agent::{Agent, AgentError, Whereabouts};
use crate::config::{Config, MAX_CLOCK_SKEW};
use crate::directory::Directory;
use crate::jws::SigningKey;
use crate::pace;
use crate::record::{Flag, Record, Version, key_of};

/// Timestamps count seconds, so changes that come faster are sent as one.
const COALESCE: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Local {
    /// `None` once it has been removed.
    agent: Option<Agent>,
    whereabouts: Option<Whereabouts>,
    due_at: Duration,
    quiet_until: Duration,
}

impl Local {
    /// As peers may see it, or why they may not.
    fn public(&self, config: &Config) -> Result<Agent, String> {
        let mut agent = self.agent.clone().ok_or("it has been removed")?;
        match (agent.eid.take(), &self.whereabouts) {
            (None, _) => {}
            (_, None) => return Err("the overlay has not answered yet".into()),
            (_, Some(Whereabouts::Gone(why))) => return Err(why.clone()),
            (_, Some(Whereabouts::At(uris))) => {
                let new = Vec::from_iter(uris.iter().filter(|uri| !agent.endpoints.contains(uri)));
                agent.endpoints.extend(new.into_iter().cloned());
            }
        }
        agent.redact(&config.internal_domains).map_err(|error| error.to_string())?;
        if agent.endpoints.is_empty() {
            return Err(AgentError::NoPublicEndpoint.to_string());
        }
        Ok(agent)
    }
}

pub(crate) struct Origin {
    key: SigningKey,
    locals: BTreeMap<Arc<str>, Local>,
    agenda: BTreeSet<(Duration, Arc<str>)>,
    /// Agents whose last change has not been looked at.
    changed: BTreeSet<Arc<str>>,
    /// False from a start or a new key until every agent has been served once.
    is_signed: bool,
    /// Agents that are not exported, and why.
    pub withheld: BTreeMap<Arc<str>, String>,
    /// Followed agents of which the overlay has said nothing yet.
    unlocated: BTreeSet<Arc<str>>,
    /// A run that crashed in this second may have signed with it, and not saved that.
    started_at: u64,
}

impl Origin {
    pub fn new(now: Now, key: SigningKey) -> Self {
        Self {
            key,
            locals: BTreeMap::new(),
            agenda: BTreeSet::new(),
            changed: BTreeSet::new(),
            is_signed: false,
            withheld: BTreeMap::new(),
            unlocated: BTreeSet::new(),
            started_at: now.unix_ms / 1000,
        }
    }

    pub fn put(&mut self, agent: Agent) {
        let id = Arc::<str>::from(agent.id.as_str());
        let local = self.locals.entry(id.clone()).or_default();
        if local.agent.as_ref().and_then(|old| old.eid) != agent.eid {
            local.whereabouts = None;
        }
        if agent.eid.is_some() && local.whereabouts.is_none() {
            self.unlocated.insert(id.clone());
        } else {
            self.unlocated.remove(&id);
        }
        local.agent = Some(agent);
        self.touch(id);
    }

    pub fn remove(&mut self, id: &str) {
        if let Some(local) = self.locals.get_mut(id) {
            local.agent = None;
            self.unlocated.remove(id);
            self.touch(id.into());
        }
    }

    pub fn locate(&mut self, id: &str, eid: Eid, whereabouts: Whereabouts) {
        if let Some(local) = self.locals.get_mut(id)
            && local.agent.as_ref().is_some_and(|agent| agent.eid == Some(eid))
            && local.whereabouts.as_ref() != Some(&whereabouts)
        {
            local.whereabouts = Some(whereabouts);
            self.unlocated.remove(id);
            self.touch(id.into());
        }
    }

    pub fn rekey(&mut self, key: SigningKey) {
        (self.key, self.is_signed) = (key, false);
        self.sign_anew();
    }

    pub fn sign_anew(&mut self) {
        self.touch_all(|_| {});
    }

    pub fn sign_after(&mut self, timestamp: u64) {
        self.started_at = self.started_at.max(timestamp);
    }

    /// At once, since there is no later.
    pub fn withdraw_all(&mut self) {
        self.unlocated.clear();
        self.touch_all(|local| (local.agent, local.quiet_until) = (None, Duration::ZERO));
    }

    fn touch_all(&mut self, change: impl FnMut(&mut Local)) {
        self.locals.values_mut().for_each(change);
        Vec::from_iter(self.locals.keys().cloned()).into_iter().for_each(|id| self.touch(id));
    }

    fn touch(&mut self, id: Arc<str>) {
        self.schedule(id.clone(), self.locals[&id].quiet_until);
        self.changed.insert(id);
    }

    fn schedule(&mut self, id: Arc<str>, due_at: Duration) {
        let local = self.locals.get_mut(&id).expect("the caller has seen it");
        self.agenda.remove(&(std::mem::replace(&mut local.due_at, due_at), id.clone()));
        self.agenda.insert((due_at, id));
    }

    pub fn agents(&self) -> impl Iterator<Item = &Agent> {
        self.locals.values().filter_map(|local| local.agent.as_ref())
    }

    /// Whether the directory shows every change.
    pub fn is_settled(&self) -> bool {
        self.changed.is_empty()
    }

    pub fn is_signed(&self) -> bool {
        self.is_signed || self.is_settled()
    }

    pub fn is_located(&self) -> bool {
        self.unlocated.is_empty()
    }

    pub fn is_due(&self, now: Now) -> bool {
        self.agenda.first().is_some_and(|(due_at, _)| *due_at <= now.uptime)
    }

    /// Serves the agent that is due first, and gives its new record if it needs one.
    pub fn serve(
        &mut self,
        now: Now,
        config: &Config,
        directory: &Directory,
        rng: &mut StdRng,
    ) -> Option<Record> {
        let (_, id) = self.agenda.pop_first()?;
        self.changed.remove(&id);
        self.is_signed |= self.changed.is_empty();
        self.withheld.remove(&id);
        let (local, seconds) = (self.locals.get_mut(&id)?, now.unix_ms / 1000);
        let last = directory.find(&key_of(&config.gateway_id, &id));
        let (agent, flag, pause) = match local.public(config) {
            Ok(agent) => (agent, Flag::Announce, pace::within(config.ttl / 2, rng)),
            Err(why) => {
                self.withheld.extend(local.agent.as_ref().map(|_| (id.clone(), why)));
                let Some(record) = last.and_then(|entry| entry.announced(0)) else {
                    if local.agent.is_none() {
                        self.locals.remove(&id);
                    }
                    return None;
                };
                // A withdrawal needs every mandatory TLV, and must travel as far as the record did.
                (record.agent(), Flag::Withdraw, COALESCE)
            }
        };
        local.quiet_until = now.uptime + COALESCE;
        // No peer has taken what a clock that was far ahead signed, nor would take what follows it.
        let floors = [last.map_or(0, |entry| entry.timestamp), self.started_at];
        let floor =
            floors.into_iter().filter(|it| *it < seconds + MAX_CLOCK_SKEW).fold(0, u64::max);
        let (timestamp, ttl) = (seconds.max(floor + 1), config.ttl.as_secs() as u32);
        self.schedule(id, now.uptime + pause);
        Some(Record::sign(&agent, &config.gateway_id, Version { timestamp, ttl, flag }, &self.key))
    }
}
