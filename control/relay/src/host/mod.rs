//! The sole owner of who is hosted, who is denied and which sessions exist. Messages only pass
//! through: the workers hold the keys.

mod admission;
mod gateways;
mod moves;
mod register;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use iacp_planes::sessions::{Exchange, Order, Port, Report};
use iacp_planes::{Fabric, Tables};
use iacp_proto::names::Name;
use iacp_proto::record::Record;
use iacp_proto::{Eid, Network, Now};
use iacp_session::Grant;
use iacp_session::gateway::{Cause, Event};
use iacp_session::stream::Queue;
use rand::Rng;
use rand::rngs::StdRng;

use self::admission::Waiting;
pub use self::gateways::GatewayId;
use self::gateways::Gateways;
use self::moves::Freeze;
use self::register::Register;
use crate::deny::DenyList;
use crate::standings::Standings;
use crate::{Greeters, SessionsConfig};

/// Beyond this many bytes of orders for one worker, nothing more is taken on.
const ORDER_BYTES: usize = 512 * 1024;
const MAX_AGENTS: usize = 65_536;

pub struct HostSetup {
    pub config: SessionsConfig,
    pub network: Network,
    pub node: Eid,
    pub fabric: Arc<Fabric>,
    pub tables: Arc<Tables>,
    pub exchange: Arc<Exchange>,
    pub greeters: Arc<Greeters>,
    pub rng: StdRng,
}

/// What `iacp status` shows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Tally {
    pub gateways: usize,
    pub agents: usize,
    pub sessions: usize,
    /// Callers that are shut out now.
    pub denied: usize,
    pub rejected: u64,
    /// Messages that found their gateway away or too far behind.
    pub undelivered: u64,
}

#[derive(Default)]
struct Agent {
    gateway: Option<GatewayId>,
    grant: Option<Grant>,
    /// The name that it has registered under, which decides how long its denials last.
    name: Option<Name>,
    /// Without a gateway, it is forgotten then.
    lapses_at: Duration,
    freeze: Option<Freeze>,
    /// Pauses that its gateway has yet to answer, those of abandoned moves included.
    unanswered_pauses: u64,
    /// The Forwarding Ticket of one that has moved.
    ticket: Option<Record>,
}

pub struct Host {
    setup: HostSetup,
    /// For each worker.
    orders: Vec<Queue>,
    gateways: Gateways,
    agents: HashMap<Eid, Agent>,
    register: Register,
    standings: Standings,
    deny_list: DenyList,
    waiting: VecDeque<Waiting>,
    greetings: usize,
    /// Open sessions, in the order in which their keys are due to be looked up again.
    rechecks: VecDeque<(Duration, u64)>,
    next_tick: Duration,
    last_round: u64,
    tally: Tally,
}

impl Host {
    /// [`Host::step`] is due at least this often.
    pub const TICK: Duration = Duration::from_millis(250);

    pub fn new(setup: HostSetup) -> Self {
        let HostSetup { config, fabric, tables, exchange, .. } = &setup;
        Self {
            orders: fabric.workers.iter().map(|_| Queue::default()).collect(),
            gateways: Gateways::new(config.limit * fabric.workers.len()),
            agents: HashMap::default(),
            register: Register::new(config, exchange.clone()),
            standings: Standings::new(fabric.clone(), tables.clone(), config.recheck),
            deny_list: DenyList::default(),
            waiting: VecDeque::new(),
            greetings: 0,
            rechecks: VecDeque::new(),
            next_tick: Duration::ZERO,
            last_round: 0,
            tally: Tally::default(),
            setup,
        }
    }

    pub fn fabric(&self) -> &Arc<Fabric> {
        &self.setup.fabric
    }

    /// `limit`, `idle` and `recheck` must be as they were. Sessions and denials stay.
    pub fn reconfigure(&mut self, config: SessionsConfig) {
        self.register.per_source = config.per_source;
        self.setup.config = config;
    }

    pub(crate) fn restore_denials(&mut self, now: Now, saved: &[u8]) {
        self.deny_list.restore(&self.setup.exchange.denied, now, saved);
    }

    pub(crate) fn take_unsaved_denials(&mut self, now: Now) -> Option<Vec<u8>> {
        self.deny_list.take_unsaved(now)
    }

    pub fn tally(&self) -> Tally {
        let (gateways, agents, sessions) =
            (self.gateways.len(), self.agents.len(), self.register.len());
        Tally { gateways, agents, sessions, denied: self.deny_list.len(), ..self.tally }
    }

    /// While a worker is behind with its orders, gateways must wait.
    pub fn takes_commands(&self) -> bool {
        self.orders.iter().all(|orders| orders.len() < ORDER_BYTES)
    }

    pub fn has_work(&self, ports: &[Port]) -> bool {
        ports
            .iter()
            .zip(&self.orders)
            .any(|(port, orders)| port.has_input() || port.can_flush(orders))
            || !(self.setup.fabric.verdicts.is_empty() && self.setup.greeters.answered.is_empty())
    }

    /// Takes a batch from each worker, acts on timers, and gives the workers their orders.
    pub fn step(&mut self, now: Now, ports: &mut [Port]) {
        for (worker, port) in ports.iter_mut().enumerate() {
            if port.fill() {
                self.setup.fabric.workers[worker].bell.ring();
            }
            while let Some(report) = port.inbox.pop() {
                self.on_report(now, worker, report.expect("a worker writes only reports"));
            }
        }
        let is_tick = self.next_tick <= now.uptime;
        if is_tick {
            self.tick(now);
        }
        if self.standings.listen(now.uptime) || is_tick {
            self.decide_waiting(now);
            self.recheck(now);
        }
        self.admit_greeted(now);
        self.deny_list.tend(&self.setup.exchange.denied, || self.setup.rng.next_u64());
        for (worker, (port, orders)) in ports.iter_mut().zip(&mut self.orders).enumerate() {
            if port.flush(orders) {
                self.setup.fabric.workers[worker].bell.ring();
            }
        }
    }

    fn tick(&mut self, now: Now) {
        self.next_tick = now.uptime + Self::TICK;
        self.deny_list.expire(&self.setup.exchange.denied, now.uptime);
        self.standings.forget_lost_questions(now.uptime);
        let has_lapsed = |agent: &Agent| {
            agent.gateway.is_none() && agent.freeze.is_none() && agent.lapses_at <= now.uptime
        };
        let lapsed: Vec<_> = self
            .agents
            .iter()
            .filter(|(_, agent)| has_lapsed(agent))
            .map(|(eid, _)| *eid)
            .collect();
        // In silence, so that callers look the agent up again.
        lapsed.into_iter().for_each(|agent| self.remove_agent(agent, Cause::Idle));
    }

    fn on_report(&mut self, now: Now, worker: usize, report: Report<'_>) {
        let is_behind = self.orders[worker].len() >= ORDER_BYTES;
        match report {
            Report::Message { agent, session, flags, data } => {
                let gateway = self.agents.get(&agent).and_then(|agent| agent.gateway);
                let is_delivered = gateway.is_some_and(|to| {
                    self.gateways.offer(to, &Event::Message { session, flags, data })
                });
                self.tally.undelivered += u64::from(!is_delivered);
            }
            Report::Init { .. } | Report::Stray { .. } if is_behind => {}
            Report::Init { path, init } => self.on_init(now, worker, path, init),
            Report::Opened { session } => self.on_opened(now, session),
            Report::Closed { session, cause } => self.forget(session, cause),
            Report::Exported { round, session } => self.on_exported(round, session),
            Report::Marked { round, agent } => self.on_marked(round, agent),
            Report::Stray { agent, path, frame } => self.on_stray(now, worker, agent, path, frame),
        }
    }

    fn order(&mut self, session: u64, order: &Order<'_>) {
        self.orders[self.setup.exchange.owner_of(session)].push(order);
    }

    fn tell(&mut self, agent: Eid, event: &Event<'_>) {
        if let Some(gateway) = self.agents.get(&agent).and_then(|agent| agent.gateway) {
            self.gateways.tell(gateway, event);
        }
    }

    fn end(&mut self, session: u64, cause: Cause) {
        self.order(session, &Order::End { session, cause });
        self.forget(session, cause);
    }

    fn forget(&mut self, session: u64, cause: Cause) {
        if let Some(entry) = self.register.remove(session).filter(|entry| entry.is_open) {
            self.tell(entry.agent, &Event::Closed { session, cause });
        }
    }

    fn remove_agent(&mut self, agent: Eid, cause: Cause) {
        self.register.of_agent(agent).into_iter().for_each(|session| self.end(session, cause));
        self.agents.remove(&agent);
    }
}
