//! The node's rosters, and the keys that it may vouch for.
//!
//! An acknowledged write is on q replicas, so at most n - q of those that vouch can lack it. That
//! stays true as nodes come and go, because one that gains a key is silent about it until it has
//! pulled from q others that vouch for it, or from everyone near.

mod versions;

use std::collections::BTreeMap;
use std::sync::Arc;

use iacp_planes::{Duty, View};
use iacp_proto::lagrix::SuperNodes;
use iacp_proto::{Eid, Key, Membership, Network, Placement, Roster};

use self::versions::merge;
use crate::{Note, Saved};

/// Each costs every read a little, so past this many the node vouches for nothing instead.
const MAX_EARLIER: usize = 8;

pub type Notes = BTreeMap<Note, Option<Vec<u8>>>;

/// How the config says that nodes are admitted.
#[derive(Clone, Debug)]
pub enum Admission {
    /// The versions in the roster file, oldest first. There is at least one.
    Roster(Vec<Arc<Roster>>),
    Open {
        key_bits: u8,
    },
    Evm(Arc<SuperNodes>),
}

impl Admission {
    /// As the config has it. The store may know of a newer roster.
    pub fn membership(&self) -> Membership {
        match self {
            Self::Roster(versions) => Membership::Roster(versions[versions.len() - 1].clone()),
            Self::Open { key_bits } => Membership::Open { key_bits: *key_bits },
            Self::Evm(book) => Membership::Evm(book.clone()),
        }
    }
}

pub struct Charter {
    own: Eid,
    view: View,
    /// The roster version under which it last caught up, if `view.duty` says that it ever has.
    caught_up_at: u32,
    /// After a restore or a wipe, the last roster version under which it may have cast votes that it
    /// has forgotten. That is known once it has caught up, and until then it is the highest there is.
    forgotten_through: Option<u32>,
    /// It is known to have had another store, so it is founding nothing.
    pub(super) has_had_a_store: bool,
    /// Not on disk yet.
    unsaved: Notes,
}

impl Charter {
    /// Joins what the config says with what the store remembers.
    pub fn open(own: Eid, admission: Admission, saved: &Saved, network: &Network) -> Self {
        let (membership, rosters) = match admission {
            Admission::Open { key_bits } => (Membership::Open { key_bits }, Vec::new()),
            Admission::Evm(book) => (Membership::Evm(book), Vec::new()),
            Admission::Roster(configured) => {
                let rosters = merge(&own, configured, saved, network);
                (Membership::Roster(rosters[0].clone()), rosters)
            }
        };
        // All that is still true is written again below.
        let is_own =
            |note: &&Note| matches!(note, Note::Newborn | Note::Roster(_) | Note::CaughtUp);
        let unsaved = saved.notes.keys().filter(is_own).map(|note| (note.clone(), None)).collect();
        let version_in =
            |bytes: &Vec<u8>| bytes[..].try_into().map_or(u32::MAX, u32::from_be_bytes);
        let restored = saved.notes.get(&Note::Restored).map(version_in);
        let has_no_past = |note| !saved.notes.contains_key(note);
        let may_be_wiped = [Note::Newborn, Note::CaughtUp].iter().all(has_no_past);
        let (forgotten_through, has_had_a_store) =
            (restored.or(may_be_wiped.then_some(u32::MAX)), restored.is_some());
        let view = View::new(membership, own);
        let mut charter =
            Self { own, view, caught_up_at: 0, forgotten_through, has_had_a_store, unsaved };
        for roster in rosters {
            let is_founder = roster.version() == 1
                && saved.notes.contains_key(&Note::Newborn)
                && roster.member(&own).is_some();
            let had_caught_up = saved
                .notes
                .get(&Note::CaughtUp)
                .is_some_and(|digest| *digest == Key::of(roster.as_bytes()).0);
            charter
                .unsaved
                .insert(Note::Roster(roster.version()), Some(roster.as_bytes().to_vec()));
            charter.adopt(roster);
            if is_founder || had_caught_up {
                charter.catch_up();
            }
        }
        charter.unsaved.retain(|note, bytes| saved.notes.get(note) != bytes.as_ref());
        charter
    }

    /// All but the contacts, which are the routing table's.
    pub fn view(&self) -> &View {
        &self.view
    }

    pub(super) fn duty(&self) -> &Duty {
        &self.view.duty
    }

    pub(super) fn caught_up_at(&self) -> Option<u32> {
        self.duty().earlier.as_ref().map(|_| self.caught_up_at)
    }

    /// Votes name their roster version, so none under a later one can contradict a forgotten one.
    pub(super) fn may_have_forgotten_votes(&self) -> bool {
        self.forgotten_through >= Some(self.view.membership.version())
    }

    /// A founder has cast no vote yet.
    pub(super) fn take_for_founder(&mut self) {
        self.forgotten_through = None;
    }

    /// How many versions after `version` may have moved keys to a member that was there before.
    pub(super) fn removals_since(&self, version: u32) -> usize {
        let rosters = &self.view.rosters;
        let unknown = rosters.first().map_or(0, |oldest| oldest.version().saturating_sub(version));
        let steps = rosters.windows(2).filter(|pair| pair[1].version() > version).map(|pair| {
            match pair[1].version() - pair[0].version() {
                1 => (pair[1].members().len() < pair[0].members().len()).into(),
                gap => gap,
            }
        });
        steps.fold(unknown, u32::saturating_add) as usize
    }

    pub(super) fn take_unsaved(&mut self) -> Notes {
        std::mem::take(&mut self.unsaved)
    }

    /// Takes a newer roster, which must be on disk: after a crash the node may not go back.
    pub(super) fn adopt(&mut self, roster: Arc<Roster>) {
        let Some(previous) =
            self.view.membership.roster().filter(|own| own.version() < roster.version())
        else {
            return;
        };
        // Under each roster since it caught up, n - q replicas may have missed a write, and a smaller
        // roster's q must still outnumber them.
        let since = self.duty().earlier.iter().flatten().chain([previous.placement()]);
        let most_missing =
            since.map(|placement| placement.replica_count() - placement.needed()).max();
        let is_smooth =
            roster.amendment_of(previous).is_some() && Some(roster.needed()) > most_missing;
        let has_lost_a_node = roster.members().len() < previous.members().len();
        if !is_smooth {
            self.view.duty.earlier = None;
        }
        self.view.rosters.push(roster.clone());
        self.view.membership = Membership::Roster(roster.clone());
        self.place(roster.placement().clone(), has_lost_a_node);
    }

    /// An earlier version, which serves only to check certificates.
    pub(super) fn recall(&mut self, roster: Arc<Roster>) {
        let rosters = &mut self.view.rosters;
        if let Err(at) = rosters.binary_search_by_key(&roster.version(), |held| held.version()) {
            self.unsaved.insert(Note::Roster(roster.version()), Some(roster.as_bytes().to_vec()));
            rosters.insert(at, roster);
        }
    }

    /// Keys come to this node only when another goes.
    pub(super) fn place(&mut self, placement: Arc<Placement>, has_lost_a_node: bool) {
        // A node that took itself for a whole open overlay may only have been cut off from it.
        if self.view.membership.is_open() && self.duty().placement.nodes().len() == 1 {
            self.view.duty.earlier = None;
        }
        let was_caught_up = self.duty().is_caught_up();
        let duty = &mut self.view.duty;
        let previous = std::mem::replace(&mut duty.placement, placement);
        if let Some(earlier) = &mut duty.earlier {
            earlier.retain(|other| other.nodes() != previous.nodes());
            earlier.push(previous.clone());
        }
        duty.earlier.take_if(|earlier| earlier.len() > MAX_EARLIER);
        if was_caught_up && !has_lost_a_node && previous.position(&self.own).is_some() {
            self.catch_up();
        }
    }

    pub(super) fn catch_up(&mut self) {
        (self.view.duty.earlier, self.caught_up_at) =
            (Some(Vec::new()), self.view.membership.version());
        // An open overlay goes on without a node that is away, so there nothing outlasts a restart.
        if let Some(roster) = self.view.membership.roster() {
            self.unsaved.insert(Note::CaughtUp, Some(Key::of(roster.as_bytes()).0.to_vec()));
            if self.forgotten_through == Some(u32::MAX) {
                self.forgotten_through = Some(roster.version());
                self.unsaved.insert(Note::Restored, Some(roster.version().to_be_bytes().into()));
            }
        }
    }

    /// It vouches for nothing until it catches up again. Says whether that is new.
    pub(super) fn fall_behind(&mut self) -> bool {
        self.view.duty.earlier.take().is_some()
    }

    pub(super) fn leave(&mut self) {
        self.view.is_leaving = true;
    }
}

#[cfg(test)]
mod tests {
    use iacp_proto::{Change, Identity, Member, RosterDraft};

    use super::*;

    const OWN: Eid = Eid([0; 32]);

    fn sign(draft: RosterDraft) -> Arc<Roster> {
        Arc::new(draft.sign(&Identity::from_seed([1; 32]), &Network::default()).unwrap())
    }

    fn member(n: u8) -> Member {
        Member { eid: Eid([n; 32]), addresses: Vec::new() }
    }

    /// Version 1 with `size` members, and a version for each change.
    fn history(size: u8, changes: impl IntoIterator<Item = Change>) -> Vec<Arc<Roster>> {
        let mut versions = vec![sign(RosterDraft::new((0..size).map(member).collect()))];
        changes
            .into_iter()
            .for_each(|change| versions.push(sign(versions[versions.len() - 1].changed(&change))));
        versions
    }

    fn open(versions: &[Arc<Roster>], notes: &BTreeMap<Note, Vec<u8>>) -> Charter {
        let saved = Saved { notes: notes.clone(), ..Saved::default() };
        Charter::open(OWN, Admission::Roster(versions.to_vec()), &saved, &Network::default())
    }

    fn newborn() -> BTreeMap<Note, Vec<u8>> {
        [(Note::Newborn, Vec::new())].into()
    }

    fn notes_of(mut charter: Charter) -> BTreeMap<Note, Vec<u8>> {
        charter
            .take_unsaved()
            .into_iter()
            .filter_map(|(note, bytes)| Some((note, bytes?)))
            .collect()
    }

    #[test]
    fn a_founder_and_an_intact_disk_vouch_and_a_wiped_one_does_not() {
        let versions = history(7, [Change::SetMember(member(7))]);
        let founder = open(&versions, &newborn());
        assert!(founder.duty().is_caught_up());
        let notes = notes_of(founder);
        assert!(!notes.contains_key(&Note::Newborn));
        let restarted = open(&versions[..1], &notes);
        assert!(restarted.duty().is_caught_up());
        assert_eq!(restarted.view().membership.version(), 2, "the store's newer roster wins");
        assert_eq!(open(&versions, &BTreeMap::new()).caught_up_at(), None);
    }

    #[test]
    fn after_a_removal_it_vouches_for_exactly_the_keys_that_it_had() {
        let versions = history(8, [Change::RemoveMember(member(7).eid)]);
        let charter = open(&versions, &newborn());
        let keys: Vec<_> = (0..=u8::MAX).map(|n| Key::of(&[n])).collect();
        assert!(!charter.duty().is_caught_up());
        assert!(
            keys.iter()
                .all(|key| charter.duty().vouches(&OWN, key) == versions[0].is_replica(&OWN, key))
        );
    }

    #[test]
    fn it_vouches_for_nothing_once_those_that_missed_a_write_could_be_a_quorum() {
        let versions = history(7, (3..7).map(|n| Change::RemoveMember(member(n).eid)));
        assert_eq!(
            open(&versions[..4], &newborn()).caught_up_at(),
            Some(1),
            "four members need three"
        );
        assert_eq!(open(&versions, &newborn()).caught_up_at(), None, "three need only two");
    }

    #[test]
    fn a_restored_node_doubts_its_votes_until_a_version_after_the_one_that_it_catches_up_under() {
        let versions = history(7, [7, 8].map(|n| Change::SetMember(member(n))));
        assert!(!open(&versions, &newborn()).may_have_forgotten_votes());
        let mut restored = open(&versions[..1], &[(Note::Restored, Vec::new())].into());
        restored.adopt(versions[1].clone());
        assert!(restored.may_have_forgotten_votes() && restored.caught_up_at().is_none());
        restored.catch_up();
        let notes = notes_of(restored);
        assert!(open(&versions[..2], &notes).may_have_forgotten_votes());
        assert!(!open(&versions, &notes).may_have_forgotten_votes());
    }

    #[test]
    fn a_wiped_node_doubts_its_votes_like_a_restored_one() {
        let versions = history(7, [Change::SetMember(member(7))]);
        let unfinished = notes_of(open(&versions[..1], &BTreeMap::new()));
        let mut wiped = open(&versions[..1], &unfinished);
        assert!(wiped.may_have_forgotten_votes());
        wiped.catch_up();
        let notes = notes_of(wiped);
        assert!(open(&versions[..1], &notes).may_have_forgotten_votes());
        assert!(!open(&versions, &notes).may_have_forgotten_votes());
    }

    #[test]
    fn a_member_does_not_jump_to_a_file_without_a_quorum_of_those_that_it_knows() {
        let replace = |n| [Change::SetMember(member(10 + n)), Change::RemoveMember(member(n).eid)];
        let versions = history(7, (1..=5).flat_map(replace));
        let notes = notes_of(open(&versions[..1], &newborn()));
        assert_eq!(open(&versions[..10], &notes).view().membership.version(), 10);
        assert_eq!(open(&versions, &notes).view().membership.version(), 1);
    }

    #[test]
    fn a_skipped_version_ends_its_standing() {
        let versions = history(7, [7, 8].map(|n| Change::SetMember(member(n))));
        let notes = notes_of(open(&versions[..1], &newborn()));
        assert_eq!(open(&versions[2..], &notes).caught_up_at(), None);
    }
}
