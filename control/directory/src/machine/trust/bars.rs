//! Which keys this node shuts out: those whose ledger here says so, and those that matter here
//! and whose replicas have shown it.

use std::collections::{BTreeSet, VecDeque};

use iacp_planes::{BarredWriter, Lane, Tables};
use iacp_proto::call::Resolution;
use iacp_proto::trust::Dossier;
use iacp_proto::wire::{MAX_CONTACTS, Request};
use iacp_proto::{Eid, Now};
use rand::Rng;
use rand::seq::IteratorRandom;

use crate::machine::{Control, Errand};
use crate::{Note, Saved};

const MAX_RECENT_HOLDERS: usize = 4096;
/// Beyond this many, only nodes and listed publishers are still barred from elsewhere.
const MAX_ELSEWHERE: usize = 65_536;
/// Contacts that hear of a change beside those near the key: enough to reach a whole roster.
const FAN_OUT: usize = 8;

pub(super) struct Bars {
    writer: BarredWriter,
    pub elsewhere: BTreeSet<Eid>,
    /// The keys that have got a ticket here lately, oldest first.
    pub recent_holders: VecDeque<Eid>,
}

impl Bars {
    pub fn new(saved: &Saved, tables: &Tables) -> Self {
        let (writer, elsewhere, recent_holders) = Default::default();
        let mut bars = Self { writer, elsewhere, recent_holders };
        for note in saved.notes.keys() {
            if let Note::Barred(eid) = note {
                bars.elsewhere.insert(*eid);
                bars.writer.set(&tables.barred, eid, true);
            }
        }
        bars
    }

    pub fn note_holders(&mut self, holders: &Lane<Eid>) {
        self.recent_holders.extend(holders.drain(MAX_RECENT_HOLDERS));
        self.recent_holders.drain(..self.recent_holders.len().saturating_sub(MAX_RECENT_HOLDERS));
    }
}

impl Control {
    pub(in crate::machine) fn has_filter_work(&self) -> bool {
        self.trust.bars.writer.has_work(&self.tables.barred)
    }

    pub(super) fn rebuild_filter(&mut self) {
        self.trust.bars.writer.work(&self.tables.barred, || self.rng.next_u64());
    }

    /// Whether its key gives it rights in the overlay, so that all nodes should hear of its end.
    fn is_notable(&self, eid: &Eid) -> bool {
        let membership = &self.charter.view().membership;
        let (roster, book) = (membership.roster(), membership.super_nodes());
        self.neighbours.has(eid)
            || book.is_some_and(|book| book.members().iter().any(|it| it.node_key == *eid))
            || roster.is_some_and(|it| it.member(eid).is_some() || it.lists_publisher(Some(eid)))
    }

    pub(super) fn cares_about(&self, eid: &Eid) -> bool {
        let Bars { elsewhere, recent_holders, .. } = &self.trust.bars;
        self.is_notable(eid) || elsewhere.contains(eid) || recent_holders.contains(eid)
    }

    pub(super) fn bar_by_own_ledger(&mut self, now: Now, eid: Eid, is_barred: bool) {
        self.set_elsewhere(eid, false);
        self.set_bar(now, eid, is_barred);
    }

    /// The key has gone to other replicas, or its old offences have been forgotten.
    pub(super) fn on_ledger_gone(&mut self, eid: Eid) {
        if self.tables.barred.contains(&eid) && self.cares_about(&eid) {
            self.set_elsewhere(eid, true);
        } else {
            self.trust.bars.writer.set(&self.tables.barred, &eid, false);
        }
    }

    /// A member says that this key is worth a look.
    pub(in crate::machine) fn on_notice(&mut self, eid: Eid) {
        if !self.digests.is_holder(&eid.key()) {
            let is_urgent = self.cares_about(&eid);
            self.trust.inquiries.push(eid, is_urgent);
        }
    }

    /// An inquiry has brought checked evidence. Its absence frees nobody.
    pub(in crate::machine) fn on_resolution(&mut self, now: Now, resolution: Resolution) {
        let Resolution { eid, standing, versions, ledger, .. } = resolution;
        if ledger.is_empty() || self.digests.is_holder(&eid.key()) {
            return;
        }
        let has_room = self.trust.bars.elsewhere.len() < MAX_ELSEWHERE || self.is_notable(&eid);
        if self.cares_about(&eid) && (has_room || !standing.is_barred()) {
            self.set_elsewhere(eid, standing.is_barred());
            self.set_bar(now, eid, standing.is_barred());
        }
        let is_held_here = |control: &Self, host: &Eid| control.digests.is_holder(&host.key());
        self.blame_hosts(&Dossier { versions, ledger, ..Dossier::default() }, is_held_here);
    }

    fn set_elsewhere(&mut self, eid: Eid, is_barred: bool) {
        let elsewhere = &mut self.trust.bars.elsewhere;
        if if is_barred { elsewhere.insert(eid) } else { elsewhere.remove(&eid) } {
            self.records.note(Note::Barred(eid), is_barred.then(Vec::new));
        }
    }

    fn set_bar(&mut self, now: Now, eid: Eid, is_barred: bool) {
        if !self.trust.bars.writer.set(&self.tables.barred, &eid, is_barred) {
            return;
        }
        if is_barred && eid == self.own.eid {
            tracing::error!("this node's own key is revoked or slashed; its peers shut it out");
        }
        // A node that was barred is in no table here, so every reversal is passed on.
        if !is_barred || self.is_notable(&eid) {
            let contacts = self.tables.view().contacts.clone();
            let mut told: Vec<_> = contacts.closest(eid.key(), MAX_CONTACTS).collect();
            told.extend(contacts.all().sample(&mut self.rng, FAN_OUT));
            let deadline = now.uptime + self.trust.config.consensus_timeout;
            for peer in BTreeSet::from_iter(told.iter().map(|contact| contact.eid)) {
                self.calls.ask(now, peer, Request::Notice(eid), deadline, Errand::Tell);
            }
        }
        if is_barred {
            self.liveness.fail(now, &eid);
            self.neighbours.evict(now, &eid);
        }
    }
}

#[cfg(test)]
mod tests {
    use iacp_proto::trust::{Evidence, Offence, Standing};
    use iacp_rig::samples::{START, contact, identity, largest_record};

    use super::*;
    use crate::machine::samples::member_of;

    /// The replicas of a key that has had a ticket here show that it is slashed.
    fn bars(control: &mut Control, agent: u32) -> bool {
        let offence = Offence::new(largest_record(agent, 'a'), largest_record(agent, 'b')).unwrap();
        let eid = offence.eid();
        control.trust.bars.recent_holders.push_back(eid);
        let resolution = Resolution {
            eid,
            standing: Standing::Slashed,
            record: None,
            versions: Default::default(),
            ledger: [Evidence::Offence(offence).into()].into_iter().collect(),
            successor: None,
            answered: 4,
            needed: 4,
        };
        control.on_resolution(START, resolution);
        control.tables.barred.contains(&eid)
    }

    #[test]
    fn past_the_most_keys_barred_elsewhere_a_member_is_still_added_and_a_stranger_is_not() {
        let mut control = member_of(40);
        let is_elsewhere = |n: &u32| !control.digests.is_holder(&identity(*n).eid().key());
        let member = (1..40).find(is_elsewhere).unwrap();
        let strangers = Vec::from_iter((40..).filter(is_elsewhere).take(2));
        control.trust.bars.elsewhere.extend((1..65_536).map(|n| contact(n).eid));
        let barred = [strangers[0], strangers[1], member].map(|n| bars(&mut control, n));
        assert_eq!(barred, [true, false, true]);
    }
}
