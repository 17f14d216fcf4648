//! Finds the nodes that an operation goes to, and asks them.

use super::{OperationId, Operations, Purpose, Step, Tally, Task};
use crate::call::canvass::Canvass;
use crate::call::endorsing::Endorsing;
use crate::call::opinions::Opinions;
use crate::call::poll::Poll;
use crate::call::read::Read;
use crate::call::regions::{REPLICAS, Region};
use crate::call::write::Write;
use crate::call::{Completion, Overlay, Peer};
use crate::names::Line;
use crate::routing::Lookup;
use crate::trust::Jury;
use crate::wire::Contact;
use crate::{Eid, Now, needed_of};

impl Task {
    /// How many of the closest nodes it needs to know, where each key has `replicas`.
    fn reach(&self, replicas: usize) -> usize {
        match self {
            Self::File(filing) => Jury::candidates_for(filing.evidence.kind(), replicas),
            Self::Claim(_) => Jury::CANDIDATES,
            _ => replicas,
        }
    }
}

impl Operations {
    pub fn on_lookup<T: From<Step>>(
        &mut self,
        now: Now,
        Step(purpose): Step,
        lookup: Lookup,
        overlay: &mut Overlay<T>,
    ) {
        let Purpose::Lookup(id) = purpose else { return };
        self.lookups -= 1;
        let Some(operation) = self.open.get_mut(&id) else { return };
        if matches!(operation.task, Task::FindNodes(_)) {
            return self.complete(id, Completion::Found(lookup));
        }
        let region = Region::of(&lookup, operation.is_wary());
        let found = region.closest(&operation.key, operation.task.reach(REPLICAS));
        self.ask_region(now, id, found, region.replicas, overlay);
        self.regions.add(now.uptime, region);
    }

    pub(super) fn place<T: From<Step>>(
        &mut self,
        now: Now,
        id: OperationId,
        overlay: &mut Overlay<T>,
    ) {
        let Some(operation) = self.open.get_mut(&id) else { return };
        operation.deadline.get_or_insert(now.uptime + operation.timeout);
        let (key, needs_replicas) = (operation.key, !matches!(operation.task, Task::FindNodes(_)));
        let reach = operation.task.reach(REPLICAS);
        if let Some(roster) = overlay.membership().roster().filter(|_| needs_replicas) {
            let placement = roster.placement().clone();
            let reach = operation.task.reach(placement.replica_count());
            operation.replicas = placement.replicas(&key).copied().collect();
            operation.needed = placement.needed();
            self.ask_all(now, id, placement.closest(&key, reach).copied(), overlay);
        } else if let Some(region) = self
            .regions
            .find(now.uptime, &key, reach, operation.is_wary())
            .filter(|_| needs_replicas)
        {
            let (found, replicas) = (region.closest(&key, reach), region.replicas);
            self.ask_region(now, id, found, replicas, overlay);
        } else {
            self.lookups += 1;
            let look_up = if operation.is_wary() { Overlay::wary_lookup } else { Overlay::lookup };
            look_up(overlay, key, Step(Purpose::Lookup(id)).into());
        }
    }

    /// `found` are in the order of their distance.
    fn ask_region<T: From<Step>>(
        &mut self,
        now: Now,
        id: OperationId,
        found: Vec<Contact>,
        replicas: usize,
        overlay: &mut Overlay<T>,
    ) {
        let Some(operation) = self.open.get_mut(&id) else { return };
        operation.found =
            found.iter().map(|contact| Peer::ticketed(contact.eid, contact.address)).collect();
        let mut eids: Vec<_> = found.iter().map(|contact| contact.eid).collect();
        eids.dedup();
        operation.replicas = eids.iter().copied().take(REPLICAS).collect();
        operation.needed = needed_of(replicas);
        self.ask_all(now, id, eids, overlay);
    }

    /// Filings and claims go to the quorum among the `candidates`, and all else to the replicas alone.
    pub(super) fn ask_all<T: From<Step>>(
        &mut self,
        now: Now,
        id: OperationId,
        candidates: impl IntoIterator<Item = Eid>,
        overlay: &mut Overlay<T>,
    ) {
        let Some(operation) = self.open.get_mut(&id) else { return };
        let (mut asked, needed) = (operation.replicas.clone(), operation.needed);
        self.traces.entry(id).and_modify(|trace| trace.clone_from(&asked));
        operation.tally = match &operation.task {
            Task::Resolve(_) | Task::Read(_) | Task::ReadRoutes(_) => Tally::Read(Read::new(
                operation.key,
                asked.len(),
                needed,
                overlay.membership().is_open(),
            )),
            Task::Claim(_) => {
                asked = Jury::pick(&operation.key, candidates).members().to_vec();
                Tally::Write(Write::new(true, asked.clone(), needed_of(asked.len())))
            }
            Task::Endorse(grant) => {
                let needed = Line::endorsements_needed(asked.len());
                Tally::Endorsing(Box::new(Endorsing::new(grant.clone(), asked.len(), needed)))
            }
            Task::AskMeshline(..) => Tally::Canvass(Canvass::new(asked.len(), needed)),
            Task::Reputation(_) => Tally::Opinions(Opinions::new(asked.len(), needed)),
            Task::File(filing) => {
                let jury = Jury::pick(&operation.key, candidates);
                let failed = jury.members().iter().filter(|eid| overlay.is_missing(eid)).count();
                let stand_ins = jury.stand_ins().iter().filter(|eid| !overlay.is_missing(eid));
                let voters = jury.members().iter().chain(stand_ins.take(failed));
                asked.extend(voters.filter(|voter| !operation.replicas.contains(voter)));
                Tally::Poll(Box::new(Poll::new((**filing).clone(), jury, asked.len())))
            }
            task => Tally::Write(Write::new(
                matches!(task, Task::HandOver(..) | Task::Notify(..)),
                asked.clone(),
                needed,
            )),
        };
        let (request, attempt) = (operation.task.request(operation.key), operation.attempt);
        for &replica in &asked {
            let purpose = Purpose::Replica { id, attempt, replica };
            operation.ask(now, replica, request.clone(), purpose, overlay);
        }
        if asked.is_empty() {
            self.conclude(now, id, overlay);
        }
    }
}
