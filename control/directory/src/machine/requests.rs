//! The requests that workers pass to control.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use iacp_planes::{AmendJob, PeerRequest, Requester};
use iacp_proto::wire::{Contact, KeyRange, Reason, Reply, Summary};
use iacp_proto::{Amendment, Eid, Now, Roster};

use super::Control;
use super::departure::Farewell;
use crate::Note;

/// Contacts from all over the table that hear of a new roster version.
const TOLD_AFAR: usize = 8;
/// What one SYNC costs a node of an open overlay, which may run up a second of debt.
const SYNC_COST: Duration = Duration::from_millis(5);
/// After a false amendment, for each member: about twenty times what checking one costs.
const AMENDMENT_PAUSE: Duration = Duration::from_micros(10);

impl Control {
    pub(super) fn on_hello(&mut self, now: Now, contact: Contact) {
        self.departures.on_hello(&contact.eid);
        self.hear_from(now, contact.eid);
        self.neighbours.on_hello(now, contact, &mut self.calls);
    }

    pub(super) fn hear_from(&mut self, now: Now, peer: Eid) {
        let is_welcome =
            !self.departures.has_just_left(now, &peer) && !self.tables.barred.contains(&peer);
        if is_welcome && self.liveness.revive(&peer) {
            self.follow_placement(now, false);
            self.sync.hurry(now, peer);
        }
    }

    pub(super) fn on_peer_request(
        &mut self,
        now: Now,
        requester: Requester,
        peer: Eid,
        request: PeerRequest,
    ) {
        let reply = match request {
            PeerRequest::Sync { range, digest } => self.summarise(now, peer, range, digest),
            PeerRequest::Leave if !self.circle.watched.contains(&peer) => {
                self.neighbours.remove(now, &peer);
                Reply::Accepted
            }
            PeerRequest::Leave => match self.departures.on_leave(now, peer) {
                Farewell::Done => Reply::Accepted,
                Farewell::Pulling => Reason::Busy.into(),
                Farewell::Begun => {
                    self.sync.hurry(now, peer);
                    Reason::Busy.into()
                }
            },
        };
        self.fabric.reply(requester, reply);
    }

    /// Never says less than is held for the asker, which may vouch on the strength of it.
    fn summarise(&mut self, now: Now, peer: Eid, range: KeyRange, digest: u64) -> Reply<Vec<u8>> {
        self.hear_from(now, peer);
        if !self.digests.is_ready() {
            return Reason::Busy.into();
        }
        let membership = &self.charter.view().membership;
        if self.digests.holders().position(&peer).is_none() {
            return Reason::NotReplica.into();
        }
        if membership.is_open() {
            let debt = self.circle.sync_debts.entry(peer).or_default();
            if *debt >= now.uptime + Duration::from_secs(1) {
                return Reason::Busy.into();
            }
            *debt = now.uptime.max(*debt) + SYNC_COST;
        }
        let (roster_version, holdings) =
            (membership.version(), self.digests.holdings(peer, range, digest));
        Reply::Summary(
            Summary { roster_version, caught_up_at: self.charter.caught_up_at(), holdings }
                .encode(),
        )
    }

    pub(super) fn on_amendment(&mut self, now: Now, job: &AmendJob) {
        let reply =
            match (self.charter.view().membership.roster(), Amendment::parse(&job.amendment)) {
                (None, _) => Reason::NoRoster.into(),
                (_, Err(_)) => Reason::Malformed.into(),
                (Some(own), Ok(amendment)) if amendment.version <= own.version() => {
                    let same_version = self.charter.view().roster_from(amendment.version);
                    if same_version.is_some_and(|roster| amendment.made(roster)) {
                        Reply::Accepted
                    } else {
                        Reason::BadAmendment.into()
                    }
                }
                _ if now.uptime < self.amendments_wait_until => Reason::Busy.into(),
                (Some(own), Ok(amendment)) => match own.amended(&amendment, self.calls.network()) {
                    Ok(roster) => {
                        self.save_roster(&Arc::new(roster));
                        Reply::Accepted
                    }
                    Err(_) => {
                        self.amendments_wait_until =
                            now.uptime + AMENDMENT_PAUSE * (own.members().len() as u32 + 200);
                        Reason::BadAmendment.into()
                    }
                },
            };
        self.fabric.reply(job.requester, reply);
    }

    /// It applies once it is on disk.
    pub(super) fn save_roster(&mut self, roster: &Arc<Roster>) {
        if self.arriving_roster.is_none()
            && roster.version() > self.charter.view().membership.version()
        {
            self.records.note(Note::Roster(roster.version()), Some(roster.as_bytes().to_vec()));
            self.arriving_roster = Some(roster.clone());
        }
    }

    pub(super) fn adopt_roster(&mut self, now: Now, roster: Arc<Roster>) {
        // Those that shared keys with this node hear at once, a removed member among them. They are
        // all near it, so the news would never leave its part of the key space without the others.
        let contacts = self.tables.view().contacts.clone();
        let afar = contacts.all().step_by(contacts.len() / TOLD_AFAR + 1).map(|it| it.eid);
        let told = BTreeSet::from_iter(self.circle.watched.iter().copied().chain(afar));
        for peer in told.into_iter().filter(|peer| !self.liveness.has_failed(peer)) {
            let request = iacp_proto::wire::Request::Announce { roster_version: roster.version() };
            self.calls.ask(
                now,
                peer,
                request,
                now.uptime + self.routing.ping_timeout,
                super::Errand::Tell,
            );
        }
        let (own, version) = (&self.own.eid, roster.version());
        if self.charter.view().membership.admits(own) && roster.member(own).is_none() {
            tracing::warn!("this node was removed in roster version {version}, and can be stopped");
        }
        self.calls.set_roster(roster.clone());
        self.charter.adopt(roster);
        self.follow_placement(now, false);
        self.publish_view();
    }
}

#[cfg(test)]
mod tests {
    use iacp_proto::Placement;
    use iacp_rig::samples::{START, identity};

    use super::*;
    use crate::Admission;
    use crate::machine::samples::control;

    #[test]
    fn each_peer_of_an_open_overlay_has_its_syncs_a_second() {
        let mut control = control(Admission::Open { key_bits: 0 });
        let nodes = [0, 1, 2].map(|n| identity(n).eid());
        control.digests.set_holders(Arc::new(Placement::new(nodes.map(|eid| (eid.key(), eid)), 7)));
        control.digests.recount();
        let mut served = |peer: usize, seconds| {
            let now = START.after(Duration::from_secs(seconds));
            let mut ask = || control.summarise(now, nodes[peer], KeyRange::ALL, 0);
            let count = (0..1000).take_while(|_| matches!(ask(), Reply::Summary(_))).count();
            assert_eq!(ask(), Reply::from(Reason::Busy));
            count
        };
        assert_eq!([served(1, 0), served(1, 1), served(1, 2), served(2, 2)], [200; 4]);
    }
}
