//! A node's part in hot-docking: it freezes and exports an agent's sessions, takes them back if
//! the move fails, and sends frames after them if it succeeds.

use std::time::Duration;

use iacp_planes::sessions::{Order, Phase};
use iacp_proto::record::{Form, Record};
use iacp_proto::wire::Path;
use iacp_proto::{Eid, Now};
use iacp_session::gateway::{Cause, Event};
use iacp_session::{FrameType, Header, Portable, Reason};

use super::{Agent, GatewayId, Host, MAX_AGENTS};

/// Between two MIGRATION_VECTORs to one caller.
const VECTOR_INTERVAL: Duration = Duration::from_millis(200);

pub(super) struct Freeze {
    mover: GatewayId,
    /// Tells this freeze's reports from those of one that was abandoned.
    round: u64,
    stage: Stage,
    exports: Vec<Portable>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// This many workers may still report messages.
    Draining(usize),
    /// The gateway is saving the agent's state.
    Saving(GatewayId),
    Exported,
}

impl Host {
    /// An agent that has moved already can be exported again, to finish a move that was cut short.
    pub(super) fn freeze(&mut self, mover: GatewayId, eid: Eid) -> Result<(), Reason> {
        let agent = self.agents.get_mut(&eid).ok_or(Reason::NotHosted)?;
        if agent.freeze.is_some() {
            return Err(Reason::Moving);
        }
        self.last_round += 1;
        let (round, stage) = (self.last_round, Stage::Draining(self.orders.len()));
        agent.freeze = Some(Freeze { mover, round, stage, exports: Vec::new() });
        for session in self.register.of_agent(eid) {
            if self.register.get(session).is_some_and(|entry| entry.is_open) {
                self.order(session, &Order::Export { round, session });
            } else {
                self.end(session, Cause::Moved);
            }
        }
        self.orders.iter_mut().for_each(|orders| orders.push(&Order::Mark { round, agent: eid }));
        Ok(())
    }

    fn freeze_of(&mut self, agent: Eid) -> Option<&mut Freeze> {
        self.agents.get_mut(&agent)?.freeze.as_mut()
    }

    pub(super) fn on_exported(&mut self, round: u64, session: Portable) {
        if let Some(freeze) = self.freeze_of(session.agent).filter(|freeze| freeze.round == round) {
            freeze.exports.push(session);
        }
    }

    pub(super) fn on_marked(&mut self, round: u64, agent: Eid) {
        let gateway = self.agents.get(&agent).and_then(|agent| agent.gateway);
        let Some(freeze) = self.freeze_of(agent).filter(|freeze| freeze.round == round) else {
            return;
        };
        match (freeze.stage, gateway) {
            (Stage::Draining(1), Some(gateway)) => {
                freeze.stage = Stage::Saving(gateway);
                self.agents.entry(agent).and_modify(|it| it.unanswered_pauses += 1);
                self.gateways.tell(gateway, &Event::Pause { agent });
            }
            (Stage::Draining(1), None) => self.hand_out(agent),
            (Stage::Draining(workers), _) => freeze.stage = Stage::Draining(workers - 1),
            _ => {}
        }
    }

    /// Only the answer to the last Pause counts: after an earlier one, messages have come again.
    pub(super) fn on_paused(&mut self, from: GatewayId, eid: Eid) {
        let Some(agent) = self.agents.get_mut(&eid).filter(|it| it.gateway == Some(from)) else {
            return;
        };
        agent.unanswered_pauses = agent.unanswered_pauses.saturating_sub(1);
        if agent.unanswered_pauses == 0
            && agent.freeze.as_ref().is_some_and(|freeze| freeze.stage == Stage::Saving(from))
        {
            self.hand_out(eid);
        }
    }

    /// Leaves out the sessions that the gateway has cut while it finished its work.
    fn hand_out(&mut self, eid: Eid) {
        let Some(Agent { freeze: Some(freeze), ticket, .. }) = self.agents.get_mut(&eid) else {
            return;
        };
        freeze.stage = Stage::Exported;
        for session in std::mem::take(&mut freeze.exports) {
            if self.register.get(session.channel.id.host).is_some()
                && !self.setup.exchange.denied.contains(&session.caller)
            {
                self.gateways.tell(freeze.mover, &Event::Exported { session });
            }
        }
        let ticket = ticket.as_ref().map_or(&[][..], Record::as_bytes);
        self.gateways.tell(freeze.mover, &Event::Frozen { agent: eid, ticket });
    }

    /// Undoes the freezes that a lost connection began, and goes on with those that waited for it.
    pub(super) fn mend_freezes(&mut self, gone: GatewayId) {
        let frozen = self
            .agents
            .iter()
            .filter_map(|(eid, agent)| agent.freeze.as_ref().map(|it| (*eid, it.mover, it.stage)));
        for (eid, mover, stage) in frozen.collect::<Vec<_>>() {
            if mover == gone {
                let agent = self.agents.get_mut(&eid).expect("it was just listed");
                agent.freeze = None;
                if agent.ticket.is_none() {
                    self.enter(eid, Phase::Open);
                    self.tell(eid, &Event::Resume { agent: eid });
                }
            } else if stage == Stage::Saving(gone) {
                self.hand_out(eid);
            }
        }
    }

    fn enter(&mut self, agent: Eid, phase: Phase) {
        for session in self.register.of_agent(agent) {
            self.order(session, &Order::Enter { session, phase });
        }
    }

    /// The point of no return.
    pub(super) fn commit_move(
        &mut self,
        now: Now,
        from: GatewayId,
        eid: Eid,
        ticket: &[u8],
    ) -> Result<(), Reason> {
        let is_sound = |ticket: &Record| {
            (ticket.eid(), ticket.form()) == (eid, Form::Migration)
                && ticket.content().locator.is_some()
                && ticket.is_authentic(&self.setup.network)
        };
        let ticket = Record::parse(ticket).ok().filter(is_sound).ok_or(Reason::BadMove)?;
        let agent = self.agents.get_mut(&eid).ok_or(Reason::NotHosted)?;
        agent
            .freeze
            .take_if(|it| it.mover == from && it.stage == Stage::Exported)
            .ok_or(Reason::BadMove)?;
        (agent.ticket, agent.grant) = (Some(ticket), None);
        agent.lapses_at = now.uptime + self.setup.config.invalidate_after;
        if let Some(gateway) = agent.gateway.take() {
            self.gateways.tell(gateway, &Event::Moved { agent: eid });
        }
        self.enter(eid, Phase::Moved);
        Ok(())
    }

    /// Sends a caller the agent's Forwarding Ticket, and says whether there is one.
    pub(super) fn redirect(
        &mut self,
        worker: usize,
        path: Path,
        agent: Eid,
        header: Header,
    ) -> bool {
        let Some(ticket) = self.agents.get(&agent).and_then(|agent| agent.ticket.as_ref()) else {
            return false;
        };
        self.orders[worker]
            .push(&Order::Transmit { path, frame: &header.with_body(ticket.as_bytes()) });
        true
    }

    /// The new host has the keys and the caller's address, so the frame goes on just as it came.
    pub(super) fn on_stray(
        &mut self,
        now: Now,
        worker: usize,
        agent: Eid,
        path: Path,
        frame: &[u8],
    ) {
        let locator =
            self.agents.get(&agent).and_then(|agent| agent.ticket.as_ref()?.content().locator);
        let (Some(locator), Ok(Header { network, id, .. })) = (locator, Header::parse(frame))
        else {
            return;
        };
        self.orders[worker].push(&Order::Transmit { path: Path::to(locator), frame });
        if let Some(entry) =
            self.register.get(id.host).filter(|entry| entry.next_vector <= now.uptime)
        {
            entry.next_vector = now.uptime + VECTOR_INTERVAL;
            self.redirect(
                worker,
                path,
                agent,
                Header::open(FrameType::MigrationVector, network, id),
            );
        }
    }

    /// An agent may come back before its departure is forgotten.
    pub(super) fn adopt(&mut self, now: Now, eid: Eid) -> Result<(), Reason> {
        match self.agents.get(&eid) {
            Some(agent) if agent.freeze.is_some() => return Err(Reason::Moving),
            Some(agent) if agent.ticket.is_some() => self.remove_agent(eid, Cause::Moved),
            None if self.agents.len() >= MAX_AGENTS => return Err(Reason::Busy),
            _ => {}
        }
        self.agents.entry(eid).or_default().lapses_at =
            now.uptime + self.setup.config.gateway_grace;
        Ok(())
    }

    pub(super) fn import(&mut self, now: Now, session: Portable) -> Result<(), Reason> {
        let agent = self.agents.get(&session.agent).ok_or(Reason::NotHosted)?;
        if agent.freeze.is_some() || agent.ticket.is_some() {
            return Err(Reason::Moving);
        }
        if !self.register.insert(&session) {
            return Err(Reason::Busy);
        }
        let (id, path) = (session.channel.id.host, Path::to(session.address));
        self.order(id, &Order::Admit { phase: Phase::Open, path, session });
        self.on_opened(now, id);
        Ok(())
    }
}
