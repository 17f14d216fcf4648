//! Which sessions exist and between whom, within the limits for a worker and for a source.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use iacp_planes::sessions::Exchange;
use iacp_proto::Eid;
use iacp_proto::routing::source_of;
use iacp_session::Portable;
use iacp_session::gateway::Event;

use crate::SessionsConfig;

/// Ended sessions whose callers can still be denied, so that hanging up quickly is no escape.
const MAX_DEPARTED: usize = 16_384;

#[derive(Clone, Copy)]
pub struct Entry {
    pub agent: Eid,
    pub caller: Eid,
    pub addressed: Eid,
    /// Where the session began.
    pub address: SocketAddr,
    /// The caller has proven its key.
    pub is_open: bool,
    /// When it may next be told that its agent has moved.
    pub next_vector: Duration,
    /// In a row.
    pub failed_rechecks: u8,
}

impl Entry {
    pub fn opened(&self, session: u64) -> Event<'static> {
        let Self { agent, caller, addressed, address, .. } = *self;
        Event::Opened { session, agent, caller, addressed, address }
    }
}

pub struct Register {
    exchange: Arc<Exchange>,
    pub per_source: usize,
    /// Boxed, so that the map's spare room costs little.
    entries: HashMap<u64, Box<Entry>>,
    by_agent: HashMap<Eid, BTreeSet<u64>>,
    by_source: HashMap<IpAddr, usize>,
    by_worker: Vec<usize>,
    /// Session, agent and caller.
    departed: VecDeque<(u64, Eid, Eid)>,
}

impl Register {
    pub fn new(config: &SessionsConfig, exchange: Arc<Exchange>) -> Self {
        let (entries, by_agent, by_source, departed) = Default::default();
        let by_worker = vec![0; exchange.handed_over.len()];
        Self {
            exchange,
            per_source: config.per_source,
            entries,
            by_agent,
            by_source,
            by_worker,
            departed,
        }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn get(&mut self, session: u64) -> Option<&mut Entry> {
        self.entries.get_mut(&session).map(Box::as_mut)
    }

    pub fn of_agent(&self, agent: Eid) -> Vec<u64> {
        self.by_agent.get(&agent).into_iter().flatten().copied().collect()
    }

    /// The agent and the proven caller of a session that is open, or was until lately.
    pub fn parties(&self, session: u64) -> Option<(Eid, Eid)> {
        match self.entries.get(&session) {
            Some(entry) => entry.is_open.then_some((entry.agent, entry.caller)),
            None => self.departed.iter().rfind(|it| it.0 == session).map(|it| (it.1, it.2)),
        }
    }

    pub fn has_room(&self, worker: usize, address: SocketAddr) -> bool {
        self.by_worker[worker] < self.exchange.limits.sessions
            && self
                .by_source
                .get(&source_of(address.ip()))
                .is_none_or(|count| *count < self.per_source)
    }

    /// Says whether there was room, and the number was free.
    pub fn insert(&mut self, session: &Portable) -> bool {
        let Portable { agent, caller, addressed, address, .. } = *session;
        let id = session.channel.id.host;
        let worker = self.exchange.owner_of(id);
        if !self.has_room(worker, address) || self.entries.contains_key(&id) {
            return false;
        }
        let entry = Entry {
            agent,
            caller,
            addressed,
            address,
            is_open: false,
            next_vector: Duration::ZERO,
            failed_rechecks: 0,
        };
        self.entries.insert(id, Box::new(entry));
        self.by_agent.entry(agent).or_default().insert(id);
        *self.by_source.entry(source_of(address.ip())).or_default() += 1;
        self.by_worker[worker] += 1;
        true
    }

    pub fn remove(&mut self, session: u64) -> Option<Entry> {
        let entry = *self.entries.remove(&session)?;
        self.by_worker[self.exchange.owner_of(session)] -= 1;
        let (siblings, source) =
            (self.by_agent.entry(entry.agent).or_default(), source_of(entry.address.ip()));
        if siblings.remove(&session) && siblings.is_empty() {
            self.by_agent.remove(&entry.agent);
        }
        if let Some(count) = self.by_source.remove(&source).filter(|count| *count > 1) {
            self.by_source.insert(source, count - 1);
        }
        if entry.is_open {
            self.departed.push_back((session, entry.agent, entry.caller));
            self.departed.drain(..self.departed.len().saturating_sub(MAX_DEPARTED));
        }
        Some(entry)
    }
}

#[cfg(test)]
mod tests {
    use iacp_rig::samples::{address, contact};
    use iacp_rig::{Node, Setup};
    use iacp_session::stream::{Field, Reader};

    use super::*;

    #[test]
    fn the_callers_of_the_latest_ended_sessions_are_remembered() {
        let (config, node) = (SessionsConfig::default(), Node::new(Setup::default()));
        let exchange = Exchange::new(config.limits(), &node.facts.tables, 1).0;
        let mut register = Register::new(&config, exchange);
        let (agent, caller) = (contact(1).eid, contact(2).eid);
        let mut bytes = [agent.0, caller.0, agent.0].concat();
        address(2).put(&mut bytes);
        // Its channel is never used.
        bytes.extend([0; 128]);
        let mut session = Portable::take(&mut Reader::new(&bytes)).unwrap();
        for number in 0..=16_384 {
            session.channel.id.host = number;
            assert!(register.insert(&session));
            register.get(number).unwrap().is_open = true;
            register.remove(number);
        }
        assert_eq!([0, 1].map(|number| register.parties(number)), [None, Some((agent, caller))]);
    }
}
