//! The reads behind an endorsement or a vote. Each begins after its request has come, so it sees
//! every change that was complete by then. Requests that wait together share their reads.

use std::collections::{BTreeMap, VecDeque};

use iacp_planes::EndorseRequest;
use iacp_proto::call::{Completion, Task};
use iacp_proto::names::{Question, RootClaim, Survey};
use iacp_proto::wire::{Reason, Reply};
use iacp_proto::{Key, Now};

use super::Purpose;
use crate::machine::Control;

/// The answers to two such surveys fit a worker's upkeep lane.
const BATCH: usize = 48;
const MAX_RUNNING: usize = 2;
/// Claims may wait beyond this, up to twice as many.
const MAX_WAITING: usize = 1024;

enum Matter {
    Grant(EndorseRequest),
    /// With its docket's registry key and epoch.
    Claim(Key, u64, RootClaim),
}

struct Running {
    survey: Survey,
    matters: Vec<Matter>,
    pending: usize,
}

#[derive(Default)]
pub(super) struct Surveys {
    waiting: VecDeque<Matter>,
    running: BTreeMap<u64, Running>,
    next_number: u64,
}

impl Control {
    pub(super) fn on_endorse_request(&mut self, request: EndorseRequest) {
        let Surveys { waiting, running, .. } = &mut self.names.surveys;
        let mut known = waiting.iter().chain(running.values().flat_map(|it| &it.matters));
        if known
            .any(|it| matches!(it, Matter::Grant(other) if other.requester == request.requester))
        {
            return;
        }
        if waiting.len() < MAX_WAITING {
            waiting.push_back(Matter::Grant(request));
        } else {
            self.fabric.reply(request.requester, Reason::Busy.into());
        }
    }

    /// They go before the grants, since a round's timer is running.
    pub(super) fn survey_claims(&mut self, registry: Key) {
        let Some(docket) = self.names.dockets.get_mut(&registry) else { return };
        if docket.sitting().is_some() {
            let room = (2 * MAX_WAITING).saturating_sub(self.names.surveys.waiting.len());
            let new = docket.claims.iter_mut().rev().filter(|waiting| !waiting.is_surveyed);
            for waiting in new.take(room) {
                waiting.is_surveyed = true;
                self.names.surveys.waiting.push_front(Matter::Claim(
                    registry,
                    docket.epoch,
                    waiting.claim.clone(),
                ));
            }
        }
    }

    pub(super) fn begin_surveys(&mut self) {
        while let Surveys { waiting, running, next_number } = &mut self.names.surveys
            && !waiting.is_empty()
            && running.len() < MAX_RUNNING
        {
            let matters: Vec<_> = waiting.drain(..waiting.len().min(BATCH)).collect();
            let question = |matter: &Matter| match matter {
                Matter::Grant(EndorseRequest { grant, .. }) => {
                    Question::Sign(grant.name().clone(), grant.role(), grant.signer())
                }
                Matter::Claim(.., claim) => Question::Claim(claim.name().clone()),
            };
            let (survey, tasks) = Survey::begin(matters.iter().map(question).collect());
            *next_number += 1;
            let number = *next_number;
            running.insert(number, Running { survey, matters, pending: tasks.len() });
            self.begin_reads(number, tasks);
        }
    }

    pub(super) fn on_surveyed(
        &mut self,
        now: Now,
        number: u64,
        task: &Task,
        completion: Completion,
    ) {
        let Some(running) = self.names.surveys.running.get_mut(&number) else { return };
        running.survey.absorb(task, completion);
        running.pending -= 1;
        if running.pending > 0 {
            return;
        }
        let tasks = running.survey.next_tasks(now.unix_ms);
        running.pending = tasks.len();
        if !tasks.is_empty() {
            return self.begin_reads(number, tasks);
        }
        let Some(Running { survey, matters, .. }) = self.names.surveys.running.remove(&number)
        else {
            return;
        };
        for matter in matters {
            match matter {
                Matter::Grant(request) => {
                    let reply = self.endorse(now, &survey, &request).unwrap_or_else(Into::into);
                    self.fabric.reply(request.requester, reply);
                }
                Matter::Claim(registry, epoch, claim) => {
                    self.on_claim_surveyed(registry, epoch, claim, &survey)
                }
            }
        }
    }

    fn begin_reads(&mut self, number: u64, tasks: Vec<Task>) {
        tasks
            .into_iter()
            .for_each(|task| self.begin_for_names(task.clone(), Purpose::Survey(number, task)));
    }

    fn endorse(
        &mut self,
        now: Now,
        survey: &Survey,
        request: &EndorseRequest,
    ) -> Result<Reply<Vec<u8>>, Reason> {
        let EndorseRequest { ref grant, roster_version, signature, .. } = *request;
        let page = survey.page(grant.name()).map_err(|_| Reason::Unavailable)?;
        if let Some(offence) = page.offence_with(grant) {
            self.report(now, offence);
            return Err(Reason::Contradiction);
        }
        match survey.may_sign(grant.name(), grant.role(), grant.signer()) {
            Err(_) => Err(Reason::Unavailable),
            Ok(Err(_) | Ok(false)) => Err(Reason::NotCurator),
            Ok(Ok(true)) if page.supersedes(grant) => Err(Reason::Outdated),
            Ok(Ok(true)) => Ok(Reply::Endorsement { roster_version, signature }),
        }
    }

    /// After a failure the claim waits no longer, and its claimant's repeat brings it back.
    fn on_claim_surveyed(&mut self, registry: Key, epoch: u64, claim: RootClaim, survey: &Survey) {
        let Some(docket) = self.docket(&registry, epoch) else { return };
        match (survey.obstacle(&claim), docket.sitting()) {
            (Ok(None), Some(sitting)) => sitting.offer(claim),
            _ => docket.dismiss(claim.id()),
        }
    }
}

#[cfg(test)]
mod tests {
    use iacp_planes::ToWorker;
    use iacp_proto::Network;
    use iacp_proto::names::GrantDraft;
    use iacp_rig::samples::identity;

    use super::*;
    use crate::machine::samples::{member_of, requester};

    #[test]
    fn the_most_grants_wait_for_their_checks_and_the_next_hears_busy() {
        let mut control = member_of(1);
        let draft = GrantDraft::binding("org.example".parse().unwrap(), None);
        let grant = draft.sign(&Network::default(), &identity(1), 1, 1);
        let mut reply_to = |number| {
            let (requester, grant) = (requester(number), grant.clone());
            control.on_endorse_request(EndorseRequest {
                requester,
                grant,
                roster_version: 1,
                signature: [0; 64],
            });
            match control.fabric.workers[0].replies.pop()? {
                ToWorker::Reply(_, reply) => Some(reply),
                ticket => panic!("{ticket:?}"),
            }
        };
        assert_eq!((1..=1024).find_map(&mut reply_to), None);
        assert_eq!([1025, 1024].map(reply_to), [Some(Reason::Busy.into()), None]);
    }
}
