//! Who gets a session, and who keeps one.

use std::time::Duration;

use iacp_planes::Verdict;
use iacp_planes::sessions::{Exchange, Order, Phase};
use iacp_proto::wire::Path;
use iacp_proto::{Eid, Now};
use iacp_session::gateway::Cause;
use iacp_session::{
    FORWARDED, FrameType, Grant, Init, MAX_FAILED_RECHECKS, Portable, Reason, Rejection, Terms,
};
use rand::Rng;

use super::Host;
use super::register::Entry;
use crate::greeters::{Greeting, MAX_GREETINGS};

const MAX_WAITING: usize = 512;
/// How long an INIT waits for the standing of its keys.
const SCREENING: Duration = Duration::from_secs(2);
/// Sessions whose keys are being looked up at one time, which leaves room for new ones.
const RECHECK_WINDOW: usize = 32;
/// Sessions that one step finds good, at most.
const RECHECK_BATCH: usize = 4096;

pub(super) struct Waiting {
    worker: usize,
    path: Path,
    init: Init,
    until: Duration,
}

enum Ruling {
    /// The session is with this agent.
    Admit(Eid),
    Refuse(Rejection),
    /// Verdicts have been asked for.
    Wait,
}

impl Host {
    pub(super) fn on_init(&mut self, now: Now, worker: usize, path: Path, init: Init) {
        if let Some(waiting) =
            self.decide(now, Waiting { worker, path, init, until: now.uptime + SCREENING })
        {
            if self.waiting.len() >= MAX_WAITING {
                self.reject(worker, path, &init, Reason::Busy.into());
            } else if !self.waiting.iter().any(|other| other.init == init) {
                self.waiting.push_back(waiting);
            }
        }
    }

    pub(super) fn decide_waiting(&mut self, now: Now) {
        let waiting = std::mem::take(&mut self.waiting);
        self.waiting =
            waiting.into_iter().filter_map(|waiting| self.decide(now, waiting)).collect();
    }

    /// Gives it back if it must wait.
    fn decide(&mut self, now: Now, waiting: Waiting) -> Option<Waiting> {
        let Waiting { worker, path, init, until } = waiting;
        let may_forward = self.setup.config.forward && init.flags & FORWARDED != 0;
        let grant = match self.rule(now, init.agent, init.caller, may_forward) {
            Ruling::Wait if now.uptime < until => return Some(waiting),
            Ruling::Wait => Err(Reason::Unscreened.into()),
            Ruling::Refuse(rejection) => Err(rejection),
            Ruling::Admit(agent)
                if self.redirect(
                    worker,
                    path,
                    agent,
                    init.header(FrameType::MigrationVector, &self.setup.network),
                ) =>
            {
                return None;
            }
            Ruling::Admit(agent) => self.grant_of(now, agent).map_err(Rejection::from),
        };
        match grant {
            Ok(grant)
                if self.greetings < MAX_GREETINGS && self.register.has_room(worker, path.peer) =>
            {
                let cookie = Exchange::cookie(worker, self.setup.rng.next_u64());
                let terms = Terms { cookie, idle: self.setup.config.idle, grant };
                self.greetings += usize::from(self.setup.greeters.asked.push(Greeting {
                    path,
                    init,
                    terms,
                    answer: None,
                }));
                self.setup.greeters.ring();
            }
            Ok(_) => self.reject(worker, path, &init, Reason::Busy.into()),
            Err(rejection) => self.reject(worker, path, &init, rejection),
        }
        None
    }

    /// What the keys' standing allows.
    fn rule(&mut self, now: Now, addressed: Eid, caller: Eid, may_forward: bool) -> Ruling {
        let [of_addressed, of_caller] =
            [addressed, caller].map(|eid| self.standings.of(now.uptime, eid));
        let (agent, of_agent) = match of_addressed {
            Some(Verdict::Barred(Some(successor)))
                if may_forward && self.agents.contains_key(&successor) =>
            {
                (successor, self.standings.of(now.uptime, successor))
            }
            verdict => (addressed, verdict),
        };
        let refuse = |reason, successor| Ruling::Refuse(Rejection { reason, successor });
        match (of_agent, of_caller) {
            (Some(Verdict::Barred(successor)), _) => refuse(Reason::AgentBarred, successor),
            (_, Some(Verdict::Barred(successor))) => refuse(Reason::CallerBarred, successor),
            (Some(Verdict::Disgraced), _) | (_, Some(Verdict::Disgraced)) => {
                refuse(Reason::Disgraced, None)
            }
            (None, _) | (_, None) => Ruling::Wait,
            (Some(Verdict::Good), Some(Verdict::Good)) => Ruling::Admit(agent),
            _ => refuse(Reason::Unscreened, None),
        }
    }

    /// If the agent can take a new session now.
    fn grant_of(&self, now: Now, agent: Eid) -> Result<Grant, Reason> {
        let agent = self.agents.get(&agent).ok_or(Reason::NotHosted)?;
        if agent.freeze.is_some() || agent.ticket.is_some() {
            return Err(Reason::Moving);
        }
        if self.gateways.is_behind(agent.gateway.ok_or(Reason::NoGateway)?) {
            return Err(Reason::Busy);
        }
        agent.grant.filter(|grant| now.unix_ms < grant.expires_ms).ok_or(Reason::NoGateway)
    }

    fn reject(&mut self, worker: usize, path: Path, init: &Init, rejection: Rejection) {
        self.tally.rejected += 1;
        let frame =
            init.header(FrameType::Reject, &self.setup.network).with_body(&rejection.to_bytes());
        self.orders[worker].push(&Order::Transmit { path, frame: &frame });
    }

    /// A caller whose session no longer fits hears why when it repeats its INIT.
    pub(super) fn admit_greeted(&mut self, now: Now) {
        while let Some(Greeting { path, init, terms, answer }) = self.setup.greeters.answered.pop()
        {
            self.greetings -= 1;
            let (Some((channel, neg)), agent) = (answer, terms.grant.agent) else { continue };
            let session = Portable {
                agent,
                caller: init.caller,
                addressed: init.agent,
                address: path.peer,
                channel,
            };
            if self.grant_of(now, agent).is_ok() && self.register.insert(&session) {
                self.order(terms.cookie, &Order::Admit { phase: Phase::HalfOpen, path, session });
                self.order(terms.cookie, &Order::Transmit { path, frame: &neg });
            }
        }
    }

    pub(super) fn on_opened(&mut self, now: Now, session: u64) {
        let Some(entry) = self.register.get(session) else { return };
        entry.is_open = true;
        let entry = *entry;
        self.tell(entry.agent, &entry.opened(session));
        self.rechecks.push_back((now.uptime + self.setup.config.recheck, session));
        // Short sessions leave their numbers behind.
        if self.rechecks.len() > 2 * self.register.len() + RECHECK_BATCH {
            self.rechecks.retain(|(_, session)| self.register.get(*session).is_some());
        }
    }

    /// Workers see at once a bar that this node knows of. This finds those that only a key's
    /// replicas know, and the end of a forwarding. A session outlasts a short silence of theirs.
    pub(super) fn recheck(&mut self, now: Now) {
        let mut undecided = Vec::new();
        for _ in 0..RECHECK_BATCH {
            let is_next = |(due, _): &mut (Duration, u64)| {
                *due <= now.uptime && undecided.len() < RECHECK_WINDOW
            };
            let Some((due, session)) = self.rechecks.pop_front_if(is_next) else { break };
            let Some(&mut Entry { agent, caller, addressed, failed_rechecks, .. }) =
                self.register.get(session)
            else {
                continue;
            };
            match self.rule(now, addressed, caller, addressed != agent) {
                Ruling::Wait => undecided.push((due, session)),
                Ruling::Admit(other) if other != agent => self.end(session, Cause::Barred),
                Ruling::Refuse(it) if it.reason != Reason::Unscreened => {
                    self.end(session, Cause::Barred)
                }
                // In silence, so that the caller opens anew and hears why it cannot.
                Ruling::Refuse(_) if failed_rechecks + 1 >= MAX_FAILED_RECHECKS => {
                    self.end(session, Cause::Idle)
                }
                ruling => {
                    let entry = self.register.get(session).expect("it was there just now");
                    entry.failed_rechecks =
                        if matches!(ruling, Ruling::Admit(_)) { 0 } else { failed_rechecks + 1 };
                    self.rechecks.push_back((now.uptime + self.setup.config.recheck, session));
                }
            }
        }
        undecided.into_iter().rev().for_each(|session| self.rechecks.push_front(session));
    }
}
