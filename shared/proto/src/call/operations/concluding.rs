//! Turns the answers that an operation has gathered into its end, or into its next phase.

use super::{
    Completion, OPEN_RETRY, Operation, OperationId, Operations, Purpose, Step, Tally, Task,
    VERSION_RETRY,
};
use crate::call::poll::Outcome;
use crate::call::read::{Confirmed, Read};
use crate::call::{Failure, Overlay, WriteError};
use crate::wire::{Kind, Request};
use crate::{Eid, Now};

impl Operations {
    /// Ends the operation if its result is certain. Reads wait, to be checked in one batch.
    pub(super) fn conclude<T: From<Step>>(
        &mut self,
        now: Now,
        id: OperationId,
        overlay: &mut Overlay<T>,
    ) {
        let Some(operation) = self.open.get_mut(&id) else { return };
        match &mut operation.tally {
            Tally::Read(_) => self.stirred.push(id),
            Tally::Write(write) if write.is_finished(now.uptime, |eid| overlay.is_missing(eid)) => {
                let (result, out_of_step) = (write.result(), write.out_of_step().collect());
                self.repair(now, id, out_of_step, overlay);
                let is_unavailable = matches!(result, Err(WriteError::Unavailable(_)));
                if !(is_unavailable && self.tries_again(now, id, overlay))
                    && let Some(Operation { task, is_replay, .. }) = self.open.remove(&id)
                {
                    self.completions.push_back((id, task.written(!is_replay, result)));
                }
            }
            Tally::Poll(poll) if let Some(error) = poll.failure() => {
                self.conclude_poll(now, id, Outcome::Failed(error), overlay);
            }
            Tally::Endorsing(endorsing) if let Some(error) = endorsing.failure() => {
                self.complete(id, Completion::Posted(Err(error)));
            }
            Tally::Opinions(opinions) if let Some(median) = opinions.median() => {
                let is_over = median.is_ok() || !self.tries_again(now, id, overlay);
                if is_over {
                    self.complete(id, Completion::Reputation(median));
                }
            }
            Tally::Canvass(canvass) if let Some(result) = canvass.result() => {
                let is_unavailable = matches!(result, Err(WriteError::Unavailable(_)));
                if !(is_unavailable && self.tries_again(now, id, overlay)) {
                    self.complete(id, Completion::Meshline(result));
                }
            }
            _ => {}
        }
    }

    pub(super) fn conclude_poll<T: From<Step>>(
        &mut self,
        now: Now,
        id: OperationId,
        outcome: Outcome,
        overlay: &mut Overlay<T>,
    ) {
        let (entry, is_replay) = match outcome {
            Outcome::Certified(entry) => (entry, false),
            Outcome::Known(entry) => (entry, true),
            Outcome::Failed(WriteError::Unavailable(_)) if self.tries_again(now, id, overlay) => {
                return;
            }
            Outcome::Failed(error) => return self.complete(id, Completion::Filed(Err(error))),
        };
        self.open.entry(id).and_modify(|operation| operation.is_replay = is_replay);
        self.go_on(now, id, Task::Commit(Box::new(entry)), overlay);
    }

    /// Begins the write that follows a vote, at the same replicas.
    pub(super) fn go_on<T: From<Step>>(
        &mut self,
        now: Now,
        id: OperationId,
        write: Task,
        overlay: &mut Overlay<T>,
    ) {
        let Some(operation) = self.open.get_mut(&id) else { return };
        operation.task = write;
        operation.attempt += 1;
        operation.deadline = Some(now.uptime + operation.timeout);
        self.ask_all(now, id, [], overlay);
    }

    /// The signatures of all reads that have heard enough are checked in one batch.
    pub(super) fn conclude_reads<T: From<Step>>(&mut self, now: Now, overlay: &mut Overlay<T>) {
        let mut stirred = std::mem::take(&mut self.stirred);
        stirred.sort_unstable();
        stirred.dedup();
        let take_ripe = |id| {
            let tally = &mut self.open.get_mut(&id)?.tally;
            let is_ripe = matches!(tally, Tally::Read(read) if read.is_ripe());
            match is_ripe.then(|| std::mem::replace(tally, Tally::Unplaced))? {
                Tally::Read(read) => Some((id, read)),
                _ => None,
            }
        };
        let mut ripe: Vec<_> = stirred.into_iter().filter_map(take_ripe).collect();
        Read::authenticate(ripe.iter_mut().map(|(_, read)| read), overlay.authority());
        for (id, mut read) in ripe {
            if matches!(self.open[&id].task, Task::ReadRoutes(_)) && !read.is_reported {
                self.write_back(now, id, &mut read, overlay);
            }
            match read.report() {
                Some(Err(_)) if self.tries_again(now, id, overlay) => continue,
                Some(result) => {
                    let completion = match self.open[&id].task {
                        Task::Resolve(eid) => {
                            Completion::Resolved(result.map(|it| it.resolution(eid, now.unix_ms)))
                        }
                        Task::ReadRoutes(_) => Completion::Routes(result.map(Confirmed::routes)),
                        _ => Completion::Read(result.map(|it| it.dossier.page)),
                    };
                    self.completions.push_back((id, completion));
                }
                None => {}
            }
            self.repair(now, id, read.take_stale(), overlay);
            match self.open.get_mut(&id) {
                Some(operation) if read.pending > 0 => operation.tally = Tally::Read(read),
                _ => _ = self.open.remove(&id),
            }
        }
    }

    /// Meshline lets no revision be used before it is stored for good. So replicas that lack the
    /// best answer are repaired and asked again, and count only once they have it.
    fn write_back<T: From<Step>>(
        &mut self,
        now: Now,
        id: OperationId,
        read: &mut Read,
        overlay: &mut Overlay<T>,
    ) {
        let (Operation { attempt, deadline, .. }, again) =
            (&self.open[&id], now.uptime + VERSION_RETRY);
        let stale = read.recall_stale();
        for &replica in &stale {
            if Some(again) < *deadline {
                self.reasks.push_back((again, Purpose::Replica { id, attempt: *attempt, replica }));
            } else {
                read.absorb(now.unix_ms, replica, Err(Failure::Behind));
            }
        }
        self.repair(now, id, stale, overlay);
    }

    pub(super) fn complete(&mut self, id: OperationId, completion: Completion) {
        self.open.remove(&id);
        self.completions.push_back((id, completion));
    }

    fn repair<T: From<Step>>(
        &mut self,
        now: Now,
        id: OperationId,
        stale: Vec<Eid>,
        overlay: &mut Overlay<T>,
    ) {
        for replica in stale {
            let Some(operation) = self.open.get(&id) else { return };
            let request = Request::Repair(Kind::Locator, operation.key);
            operation.ask(now, replica, request, Purpose::Repair, overlay);
            self.repairs += 1;
        }
    }

    /// In an open overlay other nodes may be the closest by now. Says whether it will look again.
    fn tries_again<T>(&mut self, now: Now, id: OperationId, overlay: &Overlay<T>) -> bool {
        let has_time = |operation: &&mut Operation| {
            overlay.membership().is_open() && Some(now.uptime + OPEN_RETRY) < operation.deadline
        };
        let Some(operation) = self.open.get_mut(&id).filter(has_time) else { return false };
        (operation.attempt, operation.tally) = (operation.attempt + 1, Tally::Unplaced);
        self.regions.forget(&operation.key);
        self.restarts.push_back((now.uptime + OPEN_RETRY, id));
        true
    }
}
