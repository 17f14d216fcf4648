//! What agents have really done, and whether ledgers and resolves do them justice.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use iacp_proto::call::{Filed, Resolution};
use iacp_proto::trust::{Dossier, Entry, Evidence, Ledger, Slot, Standing};
use iacp_proto::{Eid, Placement};

use super::{Rule, Verdict};
use crate::world::{Node, World};

/// How much a run has had to judge.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Caseload {
    pub filings: u64,
    pub certified: u64,
    /// Resolves that began after a successful revoke.
    pub after_revoke: u64,
    /// Resolves that showed a slashed key.
    pub slashed: u64,
    /// Resolves that showed a certificate from an earlier roster.
    pub under_old_roster: u64,
}

#[derive(Default)]
struct Deeds {
    /// All that its key, or its successor's, has signed: each with the time of the first signature.
    signed: BTreeMap<Slot, u64>,
    /// When a submitter heard "done", and for which entry.
    filed: Vec<(Duration, Entry)>,
}

#[derive(Default)]
pub struct Conduct {
    pub caseload: Caseload,
    deeds: BTreeMap<Eid, Deeds>,
}

impl Conduct {
    /// For true evidence, when it is made.
    pub fn note(&mut self, evidence: &Evidence, now_ms: u64) {
        let signed = &mut self.deeds.entry(evidence.eid()).or_default().signed;
        signed.entry(evidence.slot()).or_insert(now_ms);
    }

    pub(super) fn note_filed(&mut self, filed: Option<&Filed>, ended: Duration) {
        self.caseload.filings += 1;
        let Some(Filed { entry, .. }) = filed else { return };
        self.caseload.certified += 1;
        self.deeds.entry(entry.evidence.eid()).or_default().filed.push((ended, entry.clone()));
    }

    pub(super) fn judge_answer(
        &mut self,
        Resolution { eid, standing, ledger, .. }: &Resolution,
        began: Duration,
        is_roster: bool,
        world: &World,
    ) -> Verdict {
        let who = || format!("a read of {eid:.8} at {began:?}");
        self.judge_ledger(eid, (*standing, ledger), is_roster, world, &who)?;
        self.caseload.slashed += u64::from(*standing == Standing::Slashed);
        let versions =
            world.nodes.iter().filter_map(|node| Some(node.view()?.membership.version()));
        let mut certificates = ledger.entries().filter_map(|entry| entry.certificate.as_ref());
        self.caseload.under_old_roster +=
            u64::from(certificates.any(|it| Some(it.roster_version) < versions.clone().min()));
        let Some(deeds) = self.deeds.get(eid).filter(|_| is_roster) else { return Ok(()) };
        let filed = deeds.filed.iter().filter(|(at, _)| *at <= began).map(|(_, entry)| entry);
        let is_final = |entry: &Entry| matches!(entry.evidence.slot(), Slot::Revocation(id) if !deeds.signed.contains_key(&Slot::Reversal(id)));
        if filed.clone().any(is_final) {
            self.caseload.after_revoke += 1;
            Rule::StaysRevoked.require(*standing == Standing::Revoked, || {
                format!("{} said {standing} after a revoke had succeeded", who())
            })?;
        }
        filed.into_iter().try_for_each(|entry| {
            Rule::Fresh.require(has_certified(ledger, entry), || {
                format!("{} lacked the certified {}", who(), entry.evidence.kind())
            })
        })
    }

    /// What a node holds and whom it bars must be just at any time.
    pub fn judge_nodes(&self, world: &World, eids: &[Eid], is_roster: bool) -> Verdict {
        for (index, node) in world.nodes.iter().enumerate() {
            let Some(tables) = node.tables() else { continue };
            for eid in eids {
                let (dossier, who) = (node.dossier(eid), || format!("node {index}"));
                let held = (dossier.standing(world.clock().unix_ms), &dossier.ledger);
                self.judge_ledger(eid, held, is_roster, world, &who)?;
                Rule::Innocent.require(
                    self.deeds.contains_key(eid) || !tables.barred.contains(eid),
                    || format!("node {index} bars the honest {eid:.8}"),
                )?;
            }
        }
        Ok(())
    }

    /// Each ledger is the same on all its `holders`, is nowhere else, and waits for nothing.
    pub(super) fn converged(
        &self,
        members: &[(usize, &Node)],
        holders: &Placement,
        is_roster: bool,
        world: &World,
    ) -> Verdict {
        let now_ms = world.clock().unix_ms;
        for (eid, deeds) in &self.deeds {
            let held: Vec<_> = members.iter().map(|(_, node)| node.dossier(eid)).collect();
            let mut all = Dossier::default();
            held.iter().for_each(|dossier| _ = all.merge_all(dossier));
            let (ledger, none) = (&all.ledger, Ledger::default());
            let is_barred = ledger.standing(now_ms).is_barred();
            for ((index, node), held) in members.iter().zip(&held) {
                let is_holder = holders.is_replica(&node.eid, &eid.key());
                Rule::Agreed
                    .require(held.ledger == *if is_holder { ledger } else { &none }, || {
                        format!("node {index} has another ledger of {eid:.8} than it should")
                    })?;
                let bars = node.tables().is_some_and(|tables| tables.barred.contains(eid));
                Rule::Agreed.require(bars == is_barred || !(is_holder || bars), || {
                    format!("whether node {index} bars {eid:.8} is {bars}, against its ledger")
                })?;
            }
            let waiting = ledger.next_to_file(now_ms).map(|evidence| evidence.kind());
            Rule::Agreed
                .require(waiting.is_none() && ledger.next_close(now_ms).is_none(), || {
                    format!("the ledger of {eid:.8} still waits, for votes on {waiting:?}")
                })?;
            // An open overlay's replicas take a commit's evidence, and may drop its certificate.
            let is_kept = |(_, entry): &(_, Entry)| match entry.evidence.slot() {
                _ if is_roster => has_certified(ledger, entry),
                slot => slot == Slot::Slash || ledger.get(&slot).is_some(),
            };
            Rule::Durable.require(deeds.filed.iter().all(is_kept), || {
                format!("no member holds an acknowledged entry of {eid:.8}")
            })?;
        }
        Ok(())
    }

    fn judge_ledger(
        &self,
        eid: &Eid,
        (standing, ledger): (Standing, &Ledger),
        is_roster: bool,
        world: &World,
        who: &dyn Fn() -> String,
    ) -> Verdict {
        let none = BTreeMap::new();
        let signed = self.deeds.get(eid).map_or(&none, |deeds| &deeds.signed);
        let offences = signed.keys().filter(|slot| matches!(slot, Slot::Offence(_))).count();
        let is_deserved = match standing {
            Standing::Nominal => true,
            Standing::Revoked => signed.keys().any(|slot| matches!(slot, Slot::Revocation(_))),
            Standing::Challenged | Standing::Conflict | Standing::Slashed => offences > 0,
        };
        Rule::Innocent.require(is_deserved, || format!("{} has {eid:.8} as {standing}", who()))?;

        let quorum = world.settings.quorum;
        let counted = ledger.offences();
        let distinct = BTreeSet::from_iter(counted.iter().map(|(offence, _)| offence.generation()));
        let is_early = offences < quorum.slash_after.into();
        let is_fair = counted.len() == distinct.len()
            && counted.len() <= offences
            && !(is_early && standing == Standing::Slashed);
        Rule::CountedOnce.require(is_fair, || {
            let count = counted.len();
            format!("{} counts {count} of {offences} offences of {eid:.8}, as {standing}", who())
        })?;

        let tolerance_ms =
            (quorum.freshness + world.settings.records.clock_skew).as_millis() as u64;
        let is_backdated = |entry: &Entry| {
            let dates = entry.date_ms().zip(signed.get(&entry.evidence.slot()));
            dates.is_some_and(|(date_ms, signed_ms)| date_ms + tolerance_ms < *signed_ms)
        };
        // In an open overlay a lying replica can sign a certificate alone, with any date.
        Rule::Dated.require(!(is_roster && ledger.entries().any(is_backdated)), || {
            format!("{} has a backdated entry of {eid:.8}", who())
        })
    }
}

fn has_certified(ledger: &Ledger, entry: &Entry) -> bool {
    ledger.get(&entry.evidence.slot()).is_some_and(|held| held.certificate.is_some())
}
