//! What a key's dossier has to say to an offer, before it is stored and after.

use iacp_planes::{Offer, Verified, VoteRequest};
use iacp_proto::call::Task;
use iacp_proto::record::Record;
use iacp_proto::record::stamp::{self, require};
use iacp_proto::trust::{Ballot, Dossier, Entry, Evidence, Filing, Ledger, Slot, Standing, Status};
use iacp_proto::wire::{Kind, Reason, Refusal, Reply, StoreAck};
use iacp_proto::{Network, Now};

use super::Control;
use super::trust::Reputations;

/// What a sender waits to hear.
#[derive(Debug)]
pub(super) enum Awaited {
    /// Of a record with this generation.
    Verdict(u64),
    /// Of a route with this revision.
    Revision(u64),
    /// Of a copied ledger.
    Root,
    /// Of a line, or a copied page.
    Digest,
    /// With the roster version under which it was cast.
    Ballot(Slot, Option<Box<(u32, Ballot)>>),
    Commit(Slot),
}

impl Awaited {
    /// `held` is on disk.
    pub fn reply(
        self,
        Dossier { versions, ledger, page, routes }: &Dossier,
        roster_version: u32,
    ) -> Reply<Vec<u8>> {
        match self {
            Self::Verdict(submitted) => Reply::StoreAck(StoreAck {
                roster_version,
                verdict: versions.verdict(submitted),
                generation: versions.generation().unwrap_or(0),
            }),
            Self::Revision(submitted) => Reply::StoreAck(StoreAck {
                roster_version,
                verdict: routes.verdict(submitted),
                generation: routes.revision().unwrap_or(0),
            }),
            Self::Ballot(slot, _) if let Some(entry) = certified(ledger, &slot) => {
                Reply::Certified { roster_version, entry: entry.encode() }
            }
            Self::Ballot(_, Some(cast)) => {
                Reply::Ballot { roster_version: cast.0, ballot: cast.1.encode() }
            }
            Self::Ballot(_, None) => Reason::ClockUnsynchronised.into(),
            Self::Commit(slot) if let Some(reason) = futility(ledger, &slot) => reason.into(),
            Self::Digest => Reply::LedgerAck { roster_version, root: page.digest() },
            Self::Commit(_) | Self::Root => {
                Reply::LedgerAck { roster_version, root: ledger.root() }
            }
        }
    }
}

fn certified<'a>(ledger: &'a Ledger, slot: &Slot) -> Option<&'a Entry> {
    ledger.get(slot).filter(|entry| entry.certificate.is_some())
}

/// Why the evidence of `slot` has no effect, now that it has been merged.
fn futility(ledger: &Ledger, slot: &Slot) -> Option<Reason> {
    // No status that matters here depends on the time.
    match (slot, ledger.get(slot).map(|entry| ledger.status(entry, 0))) {
        (Slot::Revocation(_), Some(Status::Reversed)) => Some(Reason::Reversed),
        (Slot::Reversal(_), None | Some(Status::Void)) => Some(Reason::Irreversible),
        (Slot::Offence(_), None) => Some(Reason::LedgerFull),
        _ => None,
    }
}

struct Judge<'a> {
    now: Now,
    network: &'a Network,
    reputations: &'a Reputations,
    /// `None` for a sender that needs no stamp.
    work_bits: Option<u8>,
}

impl Control {
    pub(super) fn offer(&mut self, now: Now, Verified { key, offer, origin, owes_work }: Verified) {
        let awaited = match &offer {
            Offer::Publish(record) | Offer::Copy(record) => Awaited::Verdict(record.generation()),
            Offer::RoutingRecord(record) => return self.save_routing_record(origin, **record),
            Offer::Ledger(_) => Awaited::Root,
            Offer::Page(_) => Awaited::Digest,
            Offer::Routes(routes) => Awaited::Revision(routes.revision().unwrap_or(0)),
            Offer::Vote(request) => {
                let VoteRequest { filing, roster_version, ballot } = &**request;
                let cast = ballot.map(|ballot| Box::new((*roster_version, ballot)));
                let awaited = Awaited::Ballot(filing.evidence.slot(), cast);
                // To a voter that is no replica every key is a stranger. A flood of evidence about
                // strangers must not keep it from dating an agent's revocation.
                let is_unconditional = !matches!(filing.evidence, Evidence::Slash(_));
                if is_unconditional
                    && !self.records.has_room_for_a_stranger()
                    && !self.digests.is_holder(&key)
                {
                    return self
                        .records
                        .answer(origin, awaited.reply(&Dossier::default(), *roster_version));
                }
                awaited
            }
            Offer::Commit(entry) => Awaited::Commit(entry.evidence.slot()),
        };
        let judge = Judge {
            now,
            network: self.calls.network(),
            reputations: &self.trust.reputations,
            work_bits: owes_work.then_some(self.intake.policy.work_bits),
        };
        let (mut offence, mut rivals) = (None, Vec::new());
        self.records.amend(key, (origin, awaited), |held| match &offer {
            Offer::Page(page) => {
                let has_changed = held.page.merge(page.lines());
                offence = held.page.offence().filter(|_| has_changed);
                Ok(has_changed)
            }
            Offer::Routes(routes) => {
                let was_conflict = held.routes.is_conflict();
                let has_changed = held.routes.merge(routes);
                // Whoever brings both rivals has them from a replica that spreads them already.
                if held.routes.is_conflict() && !routes.is_conflict() && !was_conflict {
                    rivals.extend(held.routes.all().iter().map(|rival| rival.encode()));
                }
                Ok(has_changed)
            }
            Offer::RoutingRecord(_) => Ok(false),
            Offer::Publish(record) => judge.publish(record, held),
            Offer::Copy(record) => Ok(held.take_record(record)),
            Offer::Ledger(ledger) => judge.enter(ledger.entries(), held),
            Offer::Vote(request) => judge.vote(&request.filing, held),
            Offer::Commit(entry) => judge.enter([&**entry].into_iter(), held),
        });
        offence.into_iter().for_each(|offence| self.report(now, offence));
        for rival in rivals {
            self.operations.begin(Task::HandOver(key, Kind::Route, rival.into()));
        }
    }
}

impl Judge<'_> {
    /// The worker has checked the stamp that everyone owes. A poor reputation costs more.
    fn publish(&self, record: &Record, held: &mut Dossier) -> Result<bool, Refusal> {
        if held.ledger.standing(self.now.unix_ms).is_barred() {
            return Err(Reason::Barred.into());
        }
        if let Some(base) = self.work_bits {
            let extra = self.reputations.extra_bits(self.now, record, &held.ledger);
            if extra > 0 {
                require(record.work(self.network), (base + extra).min(stamp::MAX_BITS))?;
            }
        }
        Ok(held.take_record(record))
    }

    fn enter<'a>(
        &self,
        entries: impl Iterator<Item = &'a Entry> + Clone,
        held: &mut Dossier,
    ) -> Result<bool, Refusal> {
        if let Some(bits) = self.work_bits.filter(|_| held.is_empty()) {
            let works = entries.clone().map(|entry| entry.evidence.work(self.network));
            require(works.max().unwrap_or(0), bits)?;
        }
        Ok(held.ledger.merge(entries))
    }

    fn vote(
        &self,
        Filing { evidence, submission }: &Filing,
        held: &mut Dossier,
    ) -> Result<bool, Refusal> {
        let (slot, ledger, now_ms) = (evidence.slot(), &held.ledger, self.now.unix_ms);
        match evidence {
            _ if certified(ledger, &slot).is_some() => return Ok(false),
            Evidence::Slash(slash) if ledger.slash_due(now_ms).as_ref() == Some(slash) => {
                return Ok(false);
            }
            Evidence::Slash(_) => Err(Reason::NoSlashDue),
            Evidence::Offence(_) if ledger.standing(now_ms) == Standing::Slashed => {
                Err(Reason::AlreadySlashed)
            }
            Evidence::Reversal(reversal)
                if !ledger.may_reverse(reversal.revocation(), submission.date_ms) =>
            {
                Err(Reason::Irreversible)
            }
            _ => Ok(()),
        }?;
        let has_changed = self.enter([&evidence.clone().into()].into_iter(), held)?;
        futility(&held.ledger, &slot).map_or(Ok(has_changed), |reason| Err(reason.into()))
    }
}
