//! Notices when the node is cut off from most of its peers, and keeps the conflict log.

use std::sync::Arc;
use std::time::Duration;

use iacp_planes::{Conflict, ConflictEvent, Tables};
use iacp_proto::{Eid, Now};

use crate::machine::Control;
use crate::{Note, Saved};

/// Older lines are dropped.
const MAX_LINES: u64 = 1024;

pub(super) struct Partition {
    is_cut_off: bool,
    recovering_until: Duration,
    next_line: u64,
}

impl Partition {
    pub fn new(saved: &Saved, tables: &Tables) -> Self {
        let (mut lines, mut next_line) = (Vec::new(), 0);
        for (note, json) in &saved.notes {
            if let Note::Conflict(number) = note {
                lines.extend(serde_json::from_slice(json).ok().map(Arc::new));
                next_line = number + 1;
            }
        }
        tables.conflicts.store(Arc::new(lines));
        Self { is_cut_off: false, recovering_until: Duration::ZERO, next_line }
    }

    pub fn may_file(&self, now: Now) -> bool {
        !self.is_cut_off && self.recovering_until <= now.uptime
    }
}

impl Control {
    pub(super) fn watch_for_partition(&mut self, now: Now) {
        let peers = &self.circle.watched;
        let failed = self.liveness.failures();
        let is_cut_off = 2 * failed > peers.len();
        if std::mem::replace(&mut self.trust.partition.is_cut_off, is_cut_off) == is_cut_off {
            return;
        }
        if is_cut_off {
            tracing::warn!("cut off: {failed} of {} peers do not answer", peers.len());
            self.log_conflict(now, ConflictEvent::CutOff, None);
        } else {
            tracing::info!("most peers answer again");
            self.trust.partition.recovering_until = now.uptime + self.trust.config.recovery_wait;
            self.log_conflict(now, ConflictEvent::Healed, None);
        }
    }

    pub(super) fn log_uncertified(&mut self, now: Now, target: Eid) {
        self.log_conflict(now, ConflictEvent::Uncertified, Some(target));
    }

    fn log_conflict(&mut self, now: Now, event: ConflictEvent, target: Option<Eid>) {
        let (unreachable, reachable) =
            self.circle.watched.iter().partition(|peer| self.liveness.has_failed(peer));
        let line = Conflict { unix_ms: now.unix_ms, event, target, reachable, unreachable };
        let number = self.trust.partition.next_line;
        self.trust.partition.next_line += 1;
        self.records.note(Note::Conflict(number), serde_json::to_vec(&line).ok());
        let mut lines = Vec::clone(&self.tables.conflicts.load());
        if let Some(oldest) = number.checked_sub(MAX_LINES) {
            self.records.note(Note::Conflict(oldest), None);
        }
        lines.push(Arc::new(line));
        lines.drain(..lines.len().saturating_sub(MAX_LINES as usize));
        self.tables.conflicts.store(Arc::new(lines));
    }
}

#[cfg(test)]
mod tests {
    use iacp_rig::samples::{START, contact};

    use crate::Note;
    use crate::machine::samples::member_of;

    #[test]
    fn the_conflict_log_keeps_its_latest_lines_in_memory_and_on_disk() {
        let mut control = member_of(1);
        (0..1025).for_each(|n| control.log_uncertified(START, contact(n).eid));
        let lines = control.tables.conflicts.load_full();
        assert!(lines.iter().map(|line| line.target).eq((1..1025).map(|n| Some(contact(n).eid))));
        let notes = control.records.begin_commit(START).unwrap().notes;
        let is_saved = |number| notes[&Note::Conflict(number)].is_some();
        assert_eq!([0, 1, 1024].map(is_saved), [false, true, true]);
    }
}
