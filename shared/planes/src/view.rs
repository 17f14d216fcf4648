//! What control tells workers about the overlay. It is replaced as a whole when any part changes.

use std::sync::Arc;

use iacp_proto::routing::ContactIndex;
use iacp_proto::wire::MAX_CONTACTS;
use iacp_proto::{Eid, Key, Membership, Placement, Roster};

#[derive(Clone, Debug)]
pub struct View {
    pub membership: Membership,
    /// Every version that the node has, oldest first.
    pub rosters: Vec<Arc<Roster>>,
    pub contacts: Arc<ContactIndex>,
    pub duty: Duty,
    /// It is handing over, and must not be taken back into routing tables.
    pub is_leaving: bool,
}

/// Which keys are this node's, and for which of them its word counts.
#[derive(Clone, Debug)]
pub struct Duty {
    pub placement: Arc<Placement>,
    /// The earlier placements since the node last caught up. It has missed writes to any key that
    /// one of them gave to others. `None` if it has never caught up.
    pub earlier: Option<Vec<Arc<Placement>>>,
}

impl Duty {
    pub fn is_caught_up(&self) -> bool {
        self.earlier.as_ref().is_some_and(Vec::is_empty)
    }

    /// For a key that it is a replica of now.
    #[inline]
    pub fn vouches(&self, node: &Eid, key: &Key) -> bool {
        self.earlier
            .as_ref()
            .is_some_and(|earlier| earlier.iter().all(|placement| placement.is_replica(node, key)))
    }
}

impl View {
    /// Of a node that knows no peer yet and vouches for nothing.
    pub fn new(membership: Membership, own: Eid) -> Self {
        let alone = || Arc::new(Placement::new([(membership.ids().of(&own), own)], 1));
        let placement = membership.roster().map_or_else(alone, |roster| roster.placement().clone());
        let (rosters, duty) =
            (membership.roster().into_iter().cloned().collect(), Duty { placement, earlier: None });
        Self { membership, rosters, contacts: Arc::default(), duty, is_leaving: false }
    }

    /// In an open overlay a writer may know of deaths that this node does not, so it is lenient.
    pub fn takes_writes(&self, node: &Eid, key: &Key) -> bool {
        let placement = &self.duty.placement;
        let count =
            if self.membership.is_open() { MAX_CONTACTS } else { placement.replica_count() };
        placement.closest(key, count).any(|other| other == node)
    }

    /// The oldest roster from `version` on; the newest if there is none, or for zero.
    pub fn roster_from(&self, version: u32) -> Option<&Arc<Roster>> {
        let at = self.rosters.partition_point(|roster| roster.version() < version);
        self.rosters.get(at).filter(|_| version > 0).or(self.rosters.last())
    }
}
