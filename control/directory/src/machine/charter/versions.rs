//! Which roster versions a node starts with, given those in its file and those in its store.

use std::collections::BTreeMap;
use std::sync::Arc;

use iacp_proto::{Eid, Network, Roster};

use crate::{Note, Saved};

/// Both sets of versions, oldest first, unless the config names another overlay than the store's.
pub(super) fn merge(
    own: &Eid,
    mut configured: Vec<Arc<Roster>>,
    saved: &Saved,
    network: &Network,
) -> Vec<Arc<Roster>> {
    let stored = saved.notes.iter().filter(|(note, _)| matches!(note, Note::Roster(_)));
    let stored = stored.filter_map(|(_, bytes)| Roster::verify(bytes, network).ok());
    let mut versions: BTreeMap<_, _> =
        stored.map(|roster| (roster.version(), Arc::new(roster))).collect();
    let disagrees = |roster: &Arc<Roster>| {
        versions.values().any(|other| other.admin() != roster.admin())
            || versions
                .get(&roster.version())
                .is_some_and(|same| same.as_bytes() != roster.as_bytes())
    };
    if configured.iter().any(disagrees) {
        versions.clear();
    }
    let held = versions.values().next_back().map(Arc::as_ref);
    if let Some(last) = last_safe_version(own, &configured, held, saved)
        && configured.iter().any(|roster| roster.version() > last)
    {
        tracing::info!("roster versions after {last} are left to `iacp roster push` and the peers");
        configured.retain(|roster| roster.version() <= last);
    }
    versions.extend(configured.into_iter().map(|roster| (roster.version(), roster)));
    versions.into_values().collect()
}

/// A node spreads what it starts with at once, and nobody asks a removed member again. So versions
/// that may remove every holder of a record must come by a push, which waits after each.
fn last_safe_version(
    own: &Eid,
    configured: &[Arc<Roster>],
    held: Option<&Roster>,
    saved: &Saved,
) -> Option<u32> {
    // What it has caught up with may have been another overlay, or an earlier membership.
    if let Some(held) = held.filter(|held| held.member(own).is_some())
        && saved.notes.contains_key(&Note::CaughtUp)
    {
        let newest = configured.last()?;
        let gone = held.members().iter().filter(|member| newest.member(&member.eid).is_none());
        return (gone.count() >= held.needed()).then(|| held.version());
    }
    // A backup shows that it was a member, and those that it knew then may all have gone.
    if saved.notes.contains_key(&Note::Restored) && !saved.notes.contains_key(&Note::Storeless) {
        return None;
    }
    let last_without_it = configured.iter().rposition(|roster| roster.member(own).is_none())?;
    configured.get(last_without_it + 1).map(|admitting| admitting.version())
}
