//! Keeps agents published for as long as a program runs.

mod line;
mod schedule;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use iacp_proto::Now;
use iacp_proto::wire::Reason;

use self::line::Line;
use self::schedule::{Finding, Schedule};
use crate::publishing::Attempt;
use crate::{Agent, Client, Config, Eid, Error, Published, Record, Resolution, WriteError};

/// How soon an idle keeper notices that it is to stop.
const STOP_POLL: Duration = Duration::from_millis(100);
/// Slow replicas get this long after an audit to show that they need repair.
const REPAIR_PATIENCE: Duration = Duration::from_millis(100);

/// What became of an agent.
#[derive(Clone, Debug)]
pub enum Upkeep {
    /// For the first time, under a new generation.
    Published(Published),
    /// Half of its TTL had passed.
    Refreshed(Published),
    /// The replicas had lost it, or held it with less than an eighth of its TTL left.
    Restored(Published),
    /// After a failure, the replicas have shown that nothing is amiss.
    Recovered,
    /// It will be tried again after `wait`.
    Retrying { error: Error, wait: Duration },
    /// It is no longer kept: someone else has published under its key, or its first publication
    /// failed in a way that waiting will not mend.
    Dropped(Error),
}

/// Refreshes each record at half its TTL, audits it in between, and outlasts any outage. It signs
/// one generation for each agent, so it never fights another publisher of the same key.
///
/// ```no_run
/// use std::sync::atomic::AtomicBool;
/// use iacp_client::{Agent, Config, Content, DEFAULT_TTL, Identity, Keeper};
///
/// # fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let identity = Identity::load("agent.key")?;
/// let content = Content::at("192.0.2.7:443".parse()?);
/// let mut keeper = Keeper::new(Config::default(), DEFAULT_TTL)?;
/// println!("{:?}", keeper.adopt(vec![Agent { identity, content }]));
/// keeper.run(&AtomicBool::new(false), |eid, upkeep| println!("{eid}: {upkeep:?}"));
/// # Ok(())
/// # }
/// ```
pub struct Keeper {
    line: Line,
    schedule: Schedule,
    batch_size: usize,
    /// Each with the uptime at which it is next due.
    agents: BTreeMap<Eid, (Duration, Kept)>,
    queue: BTreeSet<(Duration, Eid)>,
}

struct Kept {
    agent: Agent,
    /// What the replicas have acknowledged, or before that, what they were first sent.
    record: Option<Record>,
    was_published: bool,
    failures: u32,
}

/// An audit that finds nothing to do gives `Ok(None)`.
type Outcome = Result<Option<Upkeep>, Error>;

impl Keeper {
    /// Fails on a bad TTL, or if the overlay is not the one that `config` describes. An overlay
    /// that does not answer is no failure.
    pub fn new(config: Config, ttl: Duration) -> Result<Self, Error> {
        Ok(Self {
            schedule: Schedule::new(ttl)?,
            batch_size: config.window.max(1),
            line: Line::open(config)?,
            agents: BTreeMap::new(),
            queue: BTreeSet::new(),
        })
    }

    /// How many agents [`Keeper::tend`] takes at once. Even in an outage, so few take only a few
    /// timeouts.
    pub fn batch_size(&self) -> usize {
        self.batch_size
    }

    pub fn is_empty(&self) -> bool {
        self.agents.is_empty()
    }

    /// Publishes `agents` now and keeps them, in place of any with the same key. There is one
    /// result for each, in order.
    pub fn adopt(&mut self, agents: Vec<Agent>) -> Vec<(Eid, Upkeep)> {
        let kept = |agent| Kept { agent, record: None, was_published: false, failures: 0 };
        self.serve(agents.into_iter().map(kept).collect())
    }

    /// How long until [`Keeper::tend`] has work. `None` if no agent is left.
    pub fn next_due(&self) -> Option<Duration> {
        self.queue.first().map(|(due, _)| due.saturating_sub(Now::read().uptime))
    }

    /// Serves one batch of the agents that are due.
    pub fn tend(&mut self) -> Vec<(Eid, Upkeep)> {
        let now = Now::read().uptime;
        let due =
            self.queue.extract_if(..=(now, Eid([u8::MAX; 32])), |_| true).take(self.batch_size);
        let batch = due.filter_map(|(_, eid)| Some(self.agents.remove(&eid)?.1)).collect();
        let events = self.serve(batch);
        if self.next_due() != Some(Duration::ZERO) {
            self.line.settle(REPAIR_PATIENCE);
        }
        events
    }

    /// Tends the agents until `stop` is set or none is left. Their records stay until they expire.
    pub fn run(&mut self, stop: &AtomicBool, mut report: impl FnMut(Eid, Upkeep)) {
        while !stop.load(Ordering::Relaxed)
            && let Some(wait) = self.next_due()
        {
            if wait.is_zero() {
                self.tend().into_iter().for_each(|(eid, upkeep)| report(eid, upkeep));
            } else {
                std::thread::sleep(wait.min(STOP_POLL));
            }
        }
    }

    fn serve(&mut self, mut batch: Vec<Kept>) -> Vec<(Eid, Upkeep)> {
        if batch.is_empty() {
            return Vec::new();
        }
        // An agent that has signed nothing yet is published; every other is audited.
        batch.sort_by_key(|kept| kept.record.is_some());
        let unsigned = batch.partition_point(|kept| kept.record.is_none());
        let (outcomes, is_connected) = match self.line.client() {
            Ok(client) => {
                let (new, old) = batch.split_at_mut(unsigned);
                let published = publish(client, self.schedule, new);
                ([published, audit(client, self.schedule, old)].concat(), true)
            }
            Err(error) => (vec![Err(error); batch.len()], false),
        };
        // One reading and one jitter, so that a batch stays together.
        let (now, jitter) = (Now::read(), rand::random());
        let conclude = |(mut kept, outcome): (Kept, Outcome)| {
            let eid = kept.agent.identity.eid();
            let (wait, upkeep) = match outcome {
                Err(error) if error.is_barred() || is_connected && kept.is_ended_by(&error) => {
                    return Some((eid, Upkeep::Dropped(error)));
                }
                Err(error) => {
                    self.line.suspect();
                    let wait = self.schedule.backoff(kept.failures, jitter);
                    kept.failures = kept.failures.saturating_add(1);
                    (wait, Some(Upkeep::Retrying { error, wait }))
                }
                Ok(upkeep) => {
                    let had_failed = std::mem::take(&mut kept.failures) > 0;
                    let wait = self.schedule.rest(now.unix_ms, kept.record.as_ref()?);
                    (wait, upkeep.or(had_failed.then_some(Upkeep::Recovered)))
                }
            };
            if let Some((due, _)) = self.agents.insert(eid, (now.uptime + wait, kept)) {
                self.queue.remove(&(due, eid));
            }
            self.queue.insert((now.uptime + wait, eid));
            Some((eid, upkeep?))
        };
        batch.into_iter().zip(outcomes).filter_map(conclude).collect()
    }
}

impl Kept {
    fn absorb(&mut self, attempt: Attempt, upkeep: fn(Published) -> Upkeep) -> Outcome {
        // Retries keep this generation: a new one might overtake another publisher's.
        self.record = self.record.take().or(attempt.sent);
        let published = attempt.result?;
        self.record = Some(published.record.clone());
        let is_first = !std::mem::replace(&mut self.was_published, true);
        Ok(Some(if is_first { Upkeep::Published(published) } else { upkeep(published) }))
    }

    fn is_ended_by(&self, error: &Error) -> bool {
        use Reason::{Expired, Full, NotReplica, StorageFailed, WeakStamp};
        match error {
            Error::Write(WriteError::Superseded(_) | WriteError::Conflict(_)) => true,
            Error::Write(WriteError::Refused(refusal))
                if matches!(
                    refusal.reason,
                    Expired | Full | NotReplica | StorageFailed | WeakStamp
                ) =>
            {
                false
            }
            _ => !self.was_published && !error.is_unavailable(),
        }
    }
}

fn publish(client: &mut Client, schedule: Schedule, batch: &mut [Kept]) -> Vec<Outcome> {
    let publications: Vec<_> =
        batch.iter().map(|kept| kept.agent.publication(schedule.ttl)).collect();
    let attempts = client.attempt_all(&publications);
    batch
        .iter_mut()
        .zip(attempts)
        .map(|(kept, attempt)| kept.absorb(attempt, Upkeep::Published))
        .collect()
}

/// Asking is enough to repair the odd replica that is behind. If a quorum is, the record is renewed.
fn audit(client: &mut Client, schedule: Schedule, batch: &mut [Kept]) -> Vec<Outcome> {
    let signed = || batch.iter().filter_map(|kept| Some((kept, kept.record.as_ref()?)));
    let resolutions = client.resolve_all(signed().map(|(_, record)| record.eid()));
    let judge = |((kept, own), found): ((&Kept, &Record), Result<Resolution, Error>)| {
        let finding =
            schedule.judge(Now::read().unix_ms, own, &crate::publishing::unbarred(found?)?)?;
        Ok(if kept.was_published { finding } else { Finding::Lost })
    };
    let findings: Vec<Result<_, Error>> = signed().zip(resolutions).map(judge).collect();
    let renewals: Vec<_> = (signed().zip(&findings))
        .filter(|(_, finding)| matches!(finding, Ok(Finding::HalfSpent | Finding::Lost)))
        .map(|((kept, own), _)| (kept.agent.publication(schedule.ttl), own))
        .collect();
    let mut attempts = client.renew_all(&renewals).into_iter();
    let conclude = |(kept, finding): (&mut Kept, Result<_, Error>)| {
        let upkeep = match finding? {
            Finding::Sound => return Ok(None),
            Finding::HalfSpent => Upkeep::Refreshed,
            Finding::Lost => Upkeep::Restored,
        };
        kept.absorb(attempts.next().expect("one for each renewal"), upkeep)
    };
    batch.iter_mut().zip(findings).map(conclude).collect()
}
