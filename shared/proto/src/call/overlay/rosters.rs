//! The roster versions that an overlay knows, and how it fetches those that it lacks.

use std::sync::Arc;
use std::time::Duration;

use super::{Errand, Event, Overlay, PATIENCE};
use crate::call::{Answer, Peer, RosterDownload};
use crate::trust::Authority;
use crate::{Eid, Membership, Now, Roster};

/// More than a quorum can have liars, so that those cannot keep a new roster away.
const MAX_DOWNLOADS: usize = 8;
/// A member is asked for its roster no more often than this.
const DOWNLOAD_INTERVAL: Duration = Duration::from_millis(200);
/// For a client: more than one ledger can name.
const MAX_VERSIONS: usize = 32;

impl<T> Overlay<T> {
    /// The node has `rosters` already.
    #[must_use]
    pub fn for_a_node(self, rosters: Vec<Arc<Roster>>) -> Self {
        Self { is_node: true, rosters, ..self }
    }

    pub fn authority(&self) -> Authority<'_> {
        let Self { membership, rosters, memo, .. } = self;
        Authority { network: self.network(), membership, rosters, memo: Some(memo) }
    }

    pub fn set_roster(&mut self, roster: Arc<Roster>) {
        if roster.version() > self.membership.version() {
            self.members.retain(|eid, _| roster.member(eid).is_some());
            self.membership = Membership::Roster(roster.clone());
            self.keep(roster);
        }
    }

    /// Fetches `member`'s roster, if `version` is news.
    pub fn hear_of_roster(&mut self, now: Now, member: Eid, version: u32) {
        let own = self.membership.version();
        if !self.membership.is_open() && version > own {
            self.fetch_roster(now, member, if self.is_node { own + 1 } else { 0 });
        }
    }

    /// Asks `member` for its oldest roster from `version` on; for zero, its newest.
    pub fn fetch_roster(&mut self, now: Now, member: Eid, version: u32) {
        self.downloads
            .retain(|_, ended| ended.is_none_or(|at| now.uptime < at + DOWNLOAD_INTERVAL));
        if self.downloads.len() < MAX_DOWNLOADS && !self.downloads.contains_key(&member) {
            self.download(now, member, RosterDownload::from_version(version));
        }
    }

    fn download(&mut self, now: Now, member: Eid, download: RosterDownload) {
        let reached =
            self.members.get(&member).filter(|at| !at.is_missing).and_then(|at| at.address);
        let Some(address) = reached.or_else(|| self.known_addresses(&member).pop()) else { return };
        self.downloads.insert(member, None);
        let (peer, request) = (Peer::ticketed(member, address), download.next_request());
        self.caller.call(now, peer, request, PATIENCE, Errand::Download(member, download));
    }

    pub(super) fn on_chunk(
        &mut self,
        now: Now,
        member: Eid,
        mut download: RosterDownload,
        answer: Answer,
    ) {
        self.downloads.insert(member, Some(now.uptime));
        let admin = self.membership.roster().map(|own| own.admin());
        match download.absorb(answer, self.caller.network()) {
            Ok(None) => self.download(now, member, download),
            Ok(Some(roster)) if Some(roster.admin()) == admin => self.on_roster(Arc::new(roster)),
            Ok(Some(_)) | Err(_) => {}
        }
    }

    fn on_roster(&mut self, roster: Arc<Roster>) {
        if roster.version() > self.membership.version() {
            self.events.push_back(Event::NewerRoster(roster));
        } else if self.rosters.iter().all(|held| held.version() != roster.version()) {
            self.keep(roster.clone());
            self.events.push_back(Event::PastRoster(roster));
        }
    }

    fn keep(&mut self, roster: Arc<Roster>) {
        if !self.is_node && self.rosters.len() == MAX_VERSIONS {
            let is_current = self.rosters[0].version() == self.membership.version();
            self.rosters.remove(is_current.into());
        }
        self.rosters.push(roster);
    }
}
