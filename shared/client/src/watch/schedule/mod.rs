//! Decides when each source is read again, and when each replica is asked what has changed.
//!
//! An acknowledged write is in the logs of q replicas, of which more than f are honest. So a key is
//! read at once when more than f have hinted at it, and again at each further hint, since the read
//! may have overtaken the write. Liars can neither hide a change nor cause reads at will.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use iacp_proto::call::earliest;
use iacp_proto::wire::{Changes, Hint};
use iacp_proto::{Eid, needed_of};

use super::Source;

/// Between two rounds of questions.
const ROUND: Duration = Duration::from_millis(200);
/// Pages that one replica is asked for in a round, which is more than a node can write.
const PAGES_PER_ROUND: u32 = 16;
/// Between the starts of two reads of one source.
const SHORTEST_GAP: Duration = Duration::from_millis(100);
/// Hints that are this close together may be of one write.
const HINT_LIFETIME: Duration = Duration::from_secs(5);
/// The wait for the read that too few have hinted at.
const LONE_HINT_WAIT: Duration = Duration::from_secs(10);
/// Between reads while fewer than q replicas show their logs.
const BLIND_GAP: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(16);
/// Every source is read again unprompted, one in this time, within the bounds of a whole sweep.
const SWEEP_PACE: Duration = Duration::from_millis(250);
const SHORTEST_SWEEP: Duration = Duration::from_secs(30);
const LONGEST_SWEEP: Duration = Duration::from_secs(600);

#[derive(Default)]
struct Entry {
    /// Each with the time of its last hint.
    replicas: BTreeMap<Eid, Option<Duration>>,
    due: Option<Duration>,
    /// Of the last read.
    began: Option<Duration>,
    is_reading: bool,
    /// Reads in a row.
    failures: u32,
}

/// How far one node's log has been followed.
#[derive(Default)]
struct Feed {
    sources: BTreeSet<Source>,
    /// The epoch and the roster version.
    era: Option<(u64, u32)>,
    /// `None` asks only where the log ends.
    position: Option<u64>,
    is_asking: bool,
    pages_left: u32,
    is_silent: bool,
}

#[derive(Default)]
pub(super) struct Schedule {
    entries: BTreeMap<Source, Entry>,
    by_hint: BTreeMap<Hint, Vec<Source>>,
    /// Those that are not being read.
    waiting: BTreeSet<(Duration, Source)>,
    feeds: BTreeMap<Eid, Feed>,
    to_ask: Vec<Eid>,
    next_round: Duration,
}

impl Schedule {
    pub fn add(&mut self, now: Duration, source: Source) {
        self.entries.insert(source, Entry::default());
        self.by_hint.entry(Hint::of(&source.key())).or_default().push(source);
        self.read_by(source, now);
    }

    pub fn remove(&mut self, source: Source) {
        let Some(entry) = self.entries.remove(&source) else { return };
        entry.due.iter().for_each(|due| _ = self.waiting.remove(&(*due, source)));
        entry.replicas.keys().for_each(|replica| self.leave_feed(replica, source));
        let hint = Hint::of(&source.key());
        let sharing = self.by_hint.entry(hint).or_default();
        sharing.retain(|other| *other != source);
        if sharing.is_empty() {
            self.by_hint.remove(&hint);
        }
    }

    /// `has_room` is for another read.
    pub fn deadline(&self, has_room: bool) -> Option<Duration> {
        earliest([
            self.waiting.first().filter(|_| has_room).map(|(due, _)| *due),
            (!self.feeds.is_empty()).then_some(self.next_round),
        ])
    }

    /// The caller reads it, and reports to [`Schedule::on_read`].
    pub fn next_read(&mut self, now: Duration) -> Option<Source> {
        self.waiting.first().filter(|(due, _)| *due <= now)?;
        let (_, source) = self.waiting.pop_first()?;
        let entry = self.entries.get_mut(&source)?;
        (entry.due, entry.began, entry.is_reading) = (None, Some(now), true);
        Some(source)
    }

    /// `replicas` were asked. `turns_at` is when the result goes out of date by itself.
    pub fn on_read(
        &mut self,
        now: Duration,
        source: Source,
        replicas: &[Eid],
        is_confirmed: bool,
        turns_at: Option<Duration>,
    ) {
        let has_moved = self.place(source, replicas);
        let (is_blind, sweep) = (self.is_blind(source), self.sweep(source));
        let Some(entry) = self.entries.get_mut(&source) else { return };
        entry.failures = if is_confirmed { 0 } else { entry.failures.saturating_add(1) };
        let wait = match entry.failures.checked_sub(1) {
            Some(earlier) => (BLIND_GAP * (1 << earlier.min(8))).min(LONGEST_RETRY),
            // Until now, hints from the new replicas were not looked for.
            None if has_moved => Duration::ZERO,
            None if is_blind => BLIND_GAP,
            None => sweep,
        };
        entry.is_reading = false;
        let due = [entry.due.take(), turns_at].into_iter().flatten().fold(now + wait, Ord::min);
        self.read_by(source, due);
    }

    /// Whom to ask for the changes from which position on. Each goes to [`Schedule::on_changes`].
    pub fn questions(&mut self, now: Duration) -> Vec<(Eid, u64)> {
        if self.next_round <= now {
            self.next_round = now + ROUND;
            self.feeds.values_mut().for_each(|feed| feed.pages_left = PAGES_PER_ROUND);
            self.to_ask = self.feeds.keys().copied().collect();
        }
        let question = |node| {
            let feed = self.feeds.get_mut(&node).filter(|it| !it.is_asking && it.pages_left > 0)?;
            (feed.is_asking, feed.pages_left) = (true, feed.pages_left - 1);
            Some((node, feed.position.unwrap_or(u64::MAX)))
        };
        self.to_ask.drain(..).filter_map(question).collect()
    }

    /// `None` if the node has not answered.
    pub fn on_changes(&mut self, now: Duration, node: Eid, changes: Option<&Changes<Vec<u8>>>) {
        let Some(feed) = self.feeds.get_mut(&node) else { return };
        feed.is_asking = false;
        if std::mem::replace(&mut feed.is_silent, changes.is_none()) != changes.is_none() {
            self.on_liveness(now, node, changes.is_some());
        }
        let (Some(feed), Some(changes)) = (self.feeds.get_mut(&node), changes) else { return };
        let (era, next) =
            ((changes.epoch, changes.roster_version), changes.first + changes.hints().len() as u64);
        let is_unbroken =
            feed.era.replace(era) == Some(era) && feed.position == Some(changes.first);
        // On a busy node, reading a few sources costs less than following the log.
        let pages_behind = (changes.end - next) / Hint::PER_PAGE as u64;
        let hinted: Vec<_> = if is_unbroken && pages_behind <= feed.sources.len() as u64 {
            feed.position = Some(next);
            self.to_ask.extend((changes.hints().len() == Hint::PER_PAGE).then_some(node));
            changes.hints().filter_map(|hint| self.by_hint.get(&hint)).flatten().copied().collect()
        } else {
            feed.position = Some(changes.end);
            feed.sources.iter().copied().collect()
        };
        hinted.into_iter().for_each(|source| self.hint(now, node, source));
    }

    fn hint(&mut self, now: Duration, node: Eid, source: Source) {
        let Some(Entry { replicas, .. }) = self.entries.get_mut(&source) else { return };
        let Some(hinted) = replicas.get_mut(&node) else { return };
        *hinted = Some(now);
        let recent = replicas.values().flatten().filter(|at| now < **at + HINT_LIFETIME).count();
        let is_believed = recent > iacp_proto::faulty_of(replicas.len());
        self.read_by(source, if is_believed { now } else { now + LONE_HINT_WAIT });
    }

    /// Acts where `node` has just made or broken a quorum of logs.
    fn on_liveness(&mut self, now: Duration, node: Eid, is_live: bool) {
        let is_decided = |source: &&Source| {
            let (live, needed) = self.live_and_needed(**source);
            live + usize::from(!is_live) == needed
        };
        let decided: Vec<_> =
            self.feeds[&node].sources.iter().filter(is_decided).copied().collect();
        for source in decided {
            // A liar that comes and goes gets no more reads than one that stays away.
            let began = self.entries[&source].began.unwrap_or_default();
            self.read_by(source, now.max(began + BLIND_GAP));
        }
    }

    fn live_and_needed(&self, source: Source) -> (usize, usize) {
        let replicas = self.entries.get(&source).into_iter().flat_map(|it| it.replicas.keys());
        let live = replicas.clone().filter(|replica| !self.feeds[replica].is_silent).count();
        (live, needed_of(replicas.count()))
    }

    fn is_blind(&self, source: Source) -> bool {
        let (live, needed) = self.live_and_needed(source);
        live < needed
    }

    /// From a half to one and a half times the sweep, so that sources that came together drift apart.
    fn sweep(&self, source: Source) -> Duration {
        let count = u32::try_from(self.entries.len()).unwrap_or(u32::MAX);
        let share = f64::from(Hint::of(&source.key()).0) / f64::from(u32::MAX);
        (SWEEP_PACE * count).clamp(SHORTEST_SWEEP, LONGEST_SWEEP).mul_f64(0.5 + share)
    }

    /// Says whether any replica is new. A lookup that has found nobody changes nothing.
    fn place(&mut self, source: Source, replicas: &[Eid]) -> bool {
        let Some(entry) = self.entries.get_mut(&source).filter(|_| !replicas.is_empty()) else {
            return false;
        };
        let gone = Vec::from_iter(entry.replicas.extract_if(.., |it, _| !replicas.contains(it)));
        let kept = entry.replicas.len();
        for &replica in replicas {
            entry.replicas.entry(replica).or_default();
            self.feeds.entry(replica).or_default().sources.insert(source);
        }
        let has_moved = entry.replicas.len() > kept;
        gone.iter().for_each(|(replica, _)| self.leave_feed(replica, source));
        has_moved
    }

    fn leave_feed(&mut self, replica: &Eid, source: Source) {
        let Some(feed) = self.feeds.get_mut(replica) else { return };
        feed.sources.remove(&source);
        if feed.sources.is_empty() {
            self.feeds.remove(replica);
        }
    }

    fn read_by(&mut self, source: Source, at: Duration) {
        let Some(entry) = self.entries.get_mut(&source) else { return };
        let at = entry.began.map_or(at, |began| at.max(began + SHORTEST_GAP));
        if entry.due.is_none_or(|due| at < due) {
            entry.due.replace(at).iter().for_each(|due| _ = self.waiting.remove(&(*due, source)));
            self.waiting.extend((!entry.is_reading).then_some((at, source)));
        }
    }
}
