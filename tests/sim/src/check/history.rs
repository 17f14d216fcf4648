//! What agents have signed and what clients have been told.

use std::collections::BTreeMap;
use std::time::Duration;

use iacp_proto::Eid;
use iacp_proto::call::{Completion, Resolution, Task};
use iacp_proto::record::{Record, Versions};

use super::{Conduct, Contest, Rule, Verdict};
use crate::world::{Finished, Host, Mishap, Partition, World};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub writes: u64,
    pub acknowledged: u64,
    pub reads: u64,
    pub confirmed: u64,
    /// Confirmed, and older than an acknowledged write. Only an open overlay may have any.
    pub stale: u64,
}

#[derive(Default)]
struct Agent {
    signed: Vec<Record>,
    /// When, and which generation.
    acknowledged: Vec<(Duration, u64)>,
}

struct Split {
    since: Duration,
    partition: Partition,
    /// Whether it was the island that confirmed something about each agent.
    confirmers: BTreeMap<Eid, bool>,
}

#[derive(Default)]
pub struct History {
    pub tally: Tally,
    pub conduct: Conduct,
    pub contest: Contest,
    is_roster: bool,
    agents: BTreeMap<Eid, Agent>,
    split: Option<Split>,
}

impl History {
    pub fn new(is_roster: bool) -> Self {
        Self { is_roster, ..Self::default() }
    }

    pub fn note_signed(&mut self, record: &Record) {
        self.agents.entry(record.eid()).or_default().signed.push(record.clone());
    }

    /// Call whenever the world's partition has changed.
    pub fn note_partition(&mut self, world: &World) {
        let split =
            |partition| Split { since: world.now(), partition, confirmers: BTreeMap::new() };
        self.split = world.partition.clone().filter(|_| self.is_roster).map(split);
    }

    /// Each agent, with its highest acknowledged generation.
    pub fn agents(&self) -> impl Iterator<Item = (Eid, Option<u64>)> {
        self.agents.keys().map(|eid| (*eid, self.floor(eid, Duration::MAX)))
    }

    pub fn are_signed(&self, versions: &Versions) -> bool {
        versions.records().iter().all(|record| {
            self.agents.get(&record.eid()).is_some_and(|agent| agent.signed.contains(record))
        })
    }

    /// Judges all that has ended in `world` since the last call.
    pub fn absorb(&mut self, world: &mut World) -> Verdict {
        if let Some(mishap) = world.mishap {
            let rule = if matches!(mishap, Mishap::BusyLoop(_)) { Rule::Calm } else { Rule::Wary };
            return rule.require(false, || format!("{mishap:?}"));
        }
        self.contest.absorb(world)?;
        std::mem::take(&mut world.finished).iter().try_for_each(|done| self.judge(done, world))
    }

    fn judge(&mut self, done: &Finished, world: &World) -> Verdict {
        let Finished { client, began, ended, .. } = *done;
        let log = |what: &str, eid: Eid, outcome: &dyn std::fmt::Debug| {
            let span = format_args!("{began:.3?} to {ended:.3?}");
            world.log(format_args!("client {client} {what} {eid:.8}, {span}: {outcome:?}"));
        };
        match (&done.task, &done.completion) {
            (Task::Store(record), Completion::Stored(result)) => {
                let (eid, generation) = (record.eid(), record.generation());
                log("wrote", eid, &result.as_ref().map(|stored| (generation, stored.replicas)));
                self.tally.writes += 1;
                let Ok(_) = result else { return Ok(()) };
                self.tally.acknowledged += 1;
                self.agents.entry(eid).or_default().acknowledged.push((ended, generation));
                self.judge_side(eid, done)
            }
            (Task::Resolve(eid), Completion::Resolved(result)) => {
                log(
                    "read",
                    *eid,
                    &result.as_ref().map(|it| (it.versions.generation(), it.standing)),
                );
                self.tally.reads += 1;
                let Ok(resolution) = result else { return Ok(()) };
                self.tally.confirmed += 1;
                self.judge_answer(*eid, resolution, began)?;
                self.conduct.judge_answer(resolution, began, self.is_roster, world)?;
                self.judge_side(*eid, done)
            }
            (Task::File(filing), Completion::Filed(result)) => {
                let (eid, kind) = (filing.evidence.eid(), filing.evidence.kind());
                log("filed", eid, &(kind, result.as_ref().map(|filed| filed.is_new)));
                self.conduct.note_filed(result.as_deref().ok(), ended);
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn judge_answer(&mut self, eid: Eid, answer: &Resolution, began: Duration) -> Verdict {
        let shown = answer.versions.records().iter().chain(&answer.record);
        let is_own = shown.clone().all(|r| r.eid() == eid && answer.versions.records().contains(r));
        Rule::Authentic.require(is_own && self.are_signed(&answer.versions), || {
            format!("a read of {eid:.8} at {began:?} was shown a forgery")
        })?;
        let (shown, floor) = (answer.versions.generation(), self.floor(&eid, began));
        self.tally.stale += u64::from(shown < floor);
        Rule::Fresh.require(shown >= floor || !self.is_roster, || {
            format!("a read of {eid:.8} at {began:?} gave {shown:?} after {floor:?}")
        })
    }

    fn judge_side(&mut self, eid: Eid, done: &Finished) -> Verdict {
        let Some(split) = self.split.as_mut().filter(|split| split.since <= done.began) else {
            return Ok(());
        };
        let side = split.partition.island.contains(&Host::Client(done.client));
        Rule::OneSide.require(*split.confirmers.entry(eid).or_insert(side) == side, || {
            format!("both sides of the partition of {:?} confirmed {eid:.8}", split.since)
        })
    }

    fn floor(&self, eid: &Eid, before: Duration) -> Option<u64> {
        let acknowledged = self.agents.get(eid)?.acknowledged.iter();
        acknowledged.filter(|(at, _)| *at <= before).map(|(_, generation)| *generation).max()
    }
}
