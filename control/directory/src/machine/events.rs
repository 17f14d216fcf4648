//! What reaches control, from the lanes and from its own calls, and who deals with it.

use iacp_planes::{Rejected, Upkeep};
use iacp_proto::call::{Answer, Completion, Event, Failure, Machine};
use iacp_proto::wire::{Reason, Reply};
use iacp_proto::{Eid, Now};

use super::{Control, Errand};

/// The most items taken from one lane in one step.
const BATCH: usize = 2048;
/// Each may cost a scan of one shard.
const REQUEST_BATCH: usize = 8;

impl Control {
    pub(super) fn take_lanes(&mut self, now: Now) {
        let fabric = self.fabric.clone();
        for lanes in &fabric.workers {
            for upkeep in lanes.upkeep.drain(BATCH) {
                match upkeep {
                    Upkeep::Reply(mut reply) => {
                        self.calls.receive(now, reply.path.peer, &mut reply.bytes)
                    }
                    Upkeep::Notice(eid) => self.on_notice(eid),
                    Upkeep::Hello(contact) => self.on_hello(now, contact),
                    Upkeep::Announce(member, version) => {
                        self.calls.hear_of_roster(now, member, version)
                    }
                }
            }
            for (requester, peer, request) in lanes.peer_requests.drain(REQUEST_BATCH) {
                self.on_peer_request(now, requester, peer, request);
            }
            for (requester, eid) in lanes.opinions.drain(BATCH) {
                self.give_opinion(now, requester, eid);
            }
            lanes.amendments.drain(1).for_each(|job| self.on_amendment(now, &job));
            for key in lanes.repairs.drain(self.repairs.room()) {
                let others = self
                    .charter
                    .duty()
                    .placement
                    .replicas(&key)
                    .copied()
                    .filter(|eid| *eid != self.own.eid);
                self.repairs.start(now, key, others, &mut self.calls);
            }
        }
        fabric.verified_names.drain(BATCH).for_each(|work| self.on_name_work(now, *work));
        for verified in fabric.verified_evidence.drain(self.records.room().min(BATCH)) {
            self.offer(now, verified);
        }
        for checked in fabric.verified_copies.drain(self.records.room().min(BATCH)) {
            match checked {
                Ok(verified) => self.offer(now, verified),
                Err(Rejected { pull, is_forged }) => {
                    let forger = self.sync.on_taken(pull, false).filter(|_| is_forged);
                    forger.into_iter().for_each(|peer| self.trust.reputations.note_falsehood(peer));
                }
            }
        }
        for verified in fabric.verified.drain(self.records.room().min(BATCH)) {
            self.offer(now, verified);
        }
    }

    pub(super) fn advance_calls(&mut self, now: Now) {
        self.operations.advance(now, &mut self.calls);
        self.calls.advance(now, &mut self.outbox);
        while let Some(event) = self.calls.poll() {
            match event {
                Event::Answer(errand, answer) => self.on_answer(now, errand, answer),
                Event::LookupDone(Errand::Neighbour(errand), lookup) => {
                    self.neighbours.on_lookup_done(&errand, &lookup, &mut self.calls)
                }
                Event::LookupDone(Errand::Operation(step), lookup) => {
                    self.operations.on_lookup(now, step, lookup, &mut self.calls)
                }
                Event::LookupDone(..) => {}
                Event::Heard(contact) => self.neighbours.on_heard(now, contact, &mut self.calls),
                Event::Silent(contact) => self.neighbours.on_silence(now, contact, &mut self.calls),
                Event::NewerRoster(roster) => self.save_roster(&roster),
                Event::PastRoster(roster) => {
                    self.charter.recall(roster);
                    self.is_view_stale = true;
                }
                Event::Misled(peer) => self.trust.reputations.note_falsehood(peer),
            }
            self.has_news = true;
        }
    }

    fn on_answer(&mut self, now: Now, errand: Errand, answer: Answer) {
        match errand {
            Errand::Neighbour(errand) => {
                match self.neighbours.on_answer(now, errand, answer, &mut self.calls) {
                    Some(silent) if self.liveness.watches(&silent) => {
                        self.liveness.check_on(now, &silent)
                    }
                    Some(silent) => self.neighbours.evict(now, &silent),
                    None => {}
                }
            }
            Errand::Lagrix(errand) => self.on_lagrix_answer(now, errand, answer),
            Errand::Heartbeat(peer) => self.on_heartbeat(now, peer, &answer),
            Errand::Pull(id, asked) => self.sync.on_answer(
                now,
                (id, asked),
                answer,
                &mut self.digests,
                &self.intake,
                &mut self.calls,
            ),
            Errand::Repair(key) => self.repairs.on_answer(now, key, answer, &self.intake),
            Errand::Operation(step) => {
                self.operations.on_answer(now, step, answer, &mut self.calls)
            }
            Errand::Leave(peer) => self.departures.on_answer(now, peer, &answer, &mut self.calls),
            Errand::Filter(download) => self.on_filter_chunk(now, *download, answer),
            Errand::Tell => {}
        }
    }

    fn on_heartbeat(&mut self, now: Now, peer: Eid, answer: &Answer) {
        match answer {
            Ok(Reply::Pong(pong)) => {
                self.calls.hear_of_roster(now, peer, pong.roster_version);
                pong.unix_ms
                    .into_iter()
                    .for_each(|at| self.trust.clock.compare(now, peer, at, &self.tables));
            }
            // This node may have been removed.
            Err(Failure::Refused(refusal)) if refusal.reason == Reason::NotMember => {
                self.calls.hear_of_roster(now, peer, u32::MAX)
            }
            _ => {}
        }
        if answer.is_ok() {
            self.hear_from(now, peer);
        }
        let was_answered = !answer.as_ref().is_err_and(Failure::is_absence);
        self.trust.reputations.note_heartbeat(peer, was_answered);
        // A revoked or slashed node counts as down, so that a stand-in takes its keys.
        if self.liveness.on_heartbeat(
            now,
            &peer,
            was_answered && !self.tables.barred.contains(&peer),
        ) {
            self.neighbours.evict(now, &peer);
        }
    }

    pub(super) fn take_completions(&mut self, now: Now) {
        while let Some((id, completion)) = self.operations.poll() {
            let Some(completion) = self.on_name_completion(now, id, completion) else { continue };
            match completion {
                Completion::Delivered(result) => {
                    if let Some((key, dossier)) = self.strays.on_delivery(now, id, result)
                        && self.charter.duty().is_caught_up()
                        && !self.digests.is_holder(&key)
                    {
                        self.records.forget(key, &dossier);
                    }
                }
                Completion::Filed(result) => self.on_filed(now, id, result),
                Completion::Resolved(result) => {
                    self.on_screened(now, id, result.as_ref().ok());
                    result.into_iter().for_each(|resolution| self.on_resolution(now, resolution));
                }
                _ => {}
            }
        }
    }
}
