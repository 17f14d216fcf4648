//! What gateways ask for, and the bounded queue of events that each has yet to read.

use std::collections::BTreeMap;

use iacp_planes::sessions::Order;
use iacp_proto::{Eid, Now};
use iacp_session::gateway::{Cause, Command, Event, VERSION};
use iacp_session::stream::Queue;
use iacp_session::{Grant, Reason};

use super::{Host, MAX_AGENTS};

const MAX_GATEWAYS: usize = 64;
/// A gateway with this much unread loses messages, and gets no new sessions.
const BEHIND_BYTES: usize = 4 << 20;
/// Room beyond that for the events that must not be lost. Past it the gateway is cut off.
const BYTES_PER_SESSION: usize = 512;

/// Never used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GatewayId(usize);

pub(super) struct Gateways {
    queues: BTreeMap<GatewayId, Queue>,
    last: usize,
    most_bytes: usize,
}

impl Gateways {
    pub fn new(sessions: usize) -> Self {
        Self {
            queues: BTreeMap::new(),
            last: 0,
            most_bytes: 2 * BEHIND_BYTES + sessions * BYTES_PER_SESSION,
        }
    }

    pub fn len(&self) -> usize {
        self.queues.len()
    }

    pub fn is_behind(&self, gateway: GatewayId) -> bool {
        self.queues.get(&gateway).is_none_or(|queue| queue.len() >= BEHIND_BYTES)
    }

    /// For an event that may be lost. Says whether it was taken.
    pub fn offer(&mut self, gateway: GatewayId, event: &Event<'_>) -> bool {
        let queue = self.queues.get_mut(&gateway).filter(|queue| queue.len() < BEHIND_BYTES);
        queue.map(|queue| queue.push(event)).is_some()
    }

    pub fn tell(&mut self, gateway: GatewayId, event: &Event<'_>) {
        match self.queues.get_mut(&gateway) {
            Some(queue) if queue.len() < self.most_bytes => queue.push(event),
            _ => _ = self.queues.remove(&gateway),
        }
    }
}

impl Host {
    /// `None` if there are too many.
    pub fn connect(&mut self) -> Option<GatewayId> {
        if self.gateways.len() >= MAX_GATEWAYS {
            tracing::warn!("a gateway is turned away: a node takes at most {MAX_GATEWAYS}");
            return None;
        }
        self.gateways.last += 1;
        let (gateway, mut queue) = (GatewayId(self.gateways.last), Queue::default());
        let (node, network) = (self.setup.node, self.setup.network.name().as_bytes());
        queue.push(&Event::Hello { version: VERSION, node, network });
        self.gateways.queues.insert(gateway, queue);
        Some(gateway)
    }

    /// `None` once the gateway has fallen too far behind, and must be disconnected.
    pub fn events(&mut self, gateway: GatewayId) -> Option<&mut Queue> {
        self.gateways.queues.get_mut(&gateway)
    }

    /// Its agents keep their sessions for a while, in case it comes back.
    pub fn disconnect(&mut self, now: Now, gateway: GatewayId) {
        self.gateways.queues.remove(&gateway);
        for agent in self.agents.values_mut().filter(|agent| agent.gateway == Some(gateway)) {
            (agent.gateway, agent.lapses_at) = (None, now.uptime + self.setup.config.gateway_grace);
        }
        self.mend_freezes(gateway);
    }

    pub fn command(&mut self, now: Now, from: GatewayId, command: Command<'_>) {
        let (agent, result) = match command {
            Command::Send { session, data } => {
                return self.order(session, &Order::Send { session, data });
            }
            Command::Close { session } => return self.end(session, Cause::Gateway),
            Command::Deny { session } => return self.deny(now, session),
            Command::Sync {} => return self.gateways.tell(from, &Event::Synced {}),
            Command::Paused { agent } => return self.on_paused(from, agent),
            Command::Import { session } => (session.agent, self.import(now, session)),
            Command::Register { grant, name } => (grant.agent, self.enrol(now, from, grant, name)),
            Command::Unregister { agent } => (agent, self.unregister(from, agent)),
            Command::Freeze { agent } => (agent, self.freeze(from, agent)),
            Command::Move { agent, ticket } => (agent, self.commit_move(now, from, agent, ticket)),
            Command::Adopt { agent } => (agent, self.adopt(now, agent)),
        };
        if let Err(reason) = result {
            self.gateways.tell(from, &Event::Refused { agent, reason });
        }
    }

    fn enrol(
        &mut self,
        now: Now,
        from: GatewayId,
        grant: Grant,
        name: &[u8],
    ) -> Result<(), Reason> {
        if grant.node != self.setup.node || !grant.is_valid(&self.setup.network, now.unix_ms) {
            return Err(Reason::BadGrant);
        }
        let name = (!name.is_empty()).then(|| String::from_utf8_lossy(name).parse());
        let name = name.transpose().map_err(|_| Reason::BadName)?;
        match self.agents.get(&grant.agent) {
            Some(agent) if agent.gateway == Some(from) => {}
            Some(agent) if agent.gateway.is_some() => return Err(Reason::Taken),
            Some(agent) if agent.ticket.is_some() => return Err(Reason::Moved),
            Some(agent) if agent.freeze.is_some() => return Err(Reason::Moving),
            None if self.agents.len() >= MAX_AGENTS => return Err(Reason::Busy),
            _ => {}
        }
        let agent = self.agents.entry(grant.agent).or_default();
        agent.grant = Some(grant);
        agent.name = name;
        self.gateways.tell(from, &Event::Registered { agent: grant.agent });
        if agent.gateway.replace(from).is_none() {
            agent.unanswered_pauses = 0;
            for session in self.register.of_agent(grant.agent) {
                if let Some(entry) = self.register.get(session).filter(|entry| entry.is_open) {
                    self.gateways.tell(from, &entry.opened(session));
                }
            }
        }
        Ok(())
    }

    fn unregister(&mut self, from: GatewayId, eid: Eid) -> Result<(), Reason> {
        let agent = self.agents.get(&eid).filter(|agent| agent.gateway == Some(from));
        if agent.ok_or(Reason::NotHosted)?.freeze.is_some() {
            return Err(Reason::Moving);
        }
        self.remove_agent(eid, Cause::Gateway);
        Ok(())
    }

    /// Only a caller that has proven its key, or anyone could get another shut out.
    fn deny(&mut self, now: Now, session: u64) {
        let Some((agent, caller)) = self.register.parties(session) else { return };
        let name = self.agents.get(&agent).and_then(|agent| agent.name.clone());
        let until = now.uptime + self.setup.config.deny_time(name);
        self.deny_list.add(&self.setup.exchange.denied, caller, until);
        self.end(session, Cause::Denied);
    }
}
