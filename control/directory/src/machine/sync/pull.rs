//! One pass over what one peer holds for this node: down the ranges that differ, then the keys.

use std::collections::VecDeque;
use std::time::Duration;

use iacp_proto::call::OwnedRequest;
use iacp_proto::wire::{Holdings, KeyRange, Kind, Request, Summary};
use iacp_proto::{Eid, Key};

use super::Digests;

/// Answers to both fit a worker's upkeep lane.
const MAX_QUERIES: usize = 4;
const MAX_FETCHES: usize = 384;

#[derive(Clone, Copy, Debug)]
pub(in crate::machine) enum Asked {
    Range(KeyRange),
    Key(Key),
}

#[derive(Debug)]
struct Difference {
    range: KeyRange,
    ours: u64,
    /// Not known for the whole key space, with which a pull begins.
    theirs: Option<u64>,
}

#[derive(Debug)]
pub(super) struct Pull {
    pub peer: Eid,
    ranges: Vec<Difference>,
    keys: VecDeque<(Key, u64)>,
    pub queries: usize,
    /// Keys that are being fetched, and records on their way to the disk.
    pub fetches: usize,
    /// Set when it first gets the turn to go deeper than one question.
    pub turn_ends: Option<Duration>,
    /// The oldest standing that the peer has claimed on the way.
    pub caught_up_at: Option<u32>,
    /// Something that the peer holds could not be taken.
    pub is_flawed: bool,
    pub has_gained: bool,
}

impl Pull {
    pub fn new(peer: Eid) -> Self {
        let ranges = vec![Difference { range: KeyRange::ALL, ours: 0, theirs: None }];
        Self {
            peer,
            ranges,
            keys: VecDeque::new(),
            queries: 0,
            fetches: 0,
            turn_ends: None,
            caught_up_at: Some(u32::MAX),
            is_flawed: false,
            has_gained: false,
        }
    }

    pub fn has_more(&self) -> bool {
        !(self.ranges.is_empty() && self.keys.is_empty())
    }

    pub fn is_finished(&self) -> bool {
        !self.has_more() && self.queries + self.fetches == 0
    }

    /// Compares again just before it asks, since another peer may have filled the gap by now.
    pub fn next_request(&mut self, digests: &mut Digests) -> Option<(Asked, OwnedRequest)> {
        while let Some((key, theirs)) = self.keys.pop_front_if(|_| self.fetches < MAX_FETCHES) {
            if digests.is_holder(&key) && digests.fingerprint(self.peer, &key) != Some(theirs) {
                self.fetches += 1;
                return Some((Asked::Key(key), Request::Fetch(Kind::Locator, key)));
            }
        }
        while let Some(Difference { range, ours, theirs }) =
            self.ranges.pop_if(|_| self.queries < MAX_QUERIES && self.keys.len() < MAX_FETCHES)
        {
            let digest = digests.at_hand(self.peer, range).unwrap_or(ours);
            if theirs != Some(digest) {
                self.queries += 1;
                return Some((Asked::Range(range), Request::Sync { range, digest }));
            }
        }
        None
    }

    pub fn absorb(&mut self, range: KeyRange, summary: Summary, digests: &mut Digests) {
        self.caught_up_at = self.caught_up_at.min(summary.caught_up_at);
        match summary.holdings {
            Holdings::Same => {}
            Holdings::Keys(keys) => self.keys.extend(keys),
            Holdings::Children(children) => {
                let pairs =
                    digests.children(self.peer, range).into_iter().zip(*children).enumerate();
                for (index, (ours, theirs)) in
                    pairs.filter(|(_, (ours, theirs))| ours != theirs && *theirs != 0)
                {
                    match range.child(index) {
                        Some(range) => {
                            self.ranges.push(Difference { range, ours, theirs: Some(theirs) })
                        }
                        None => self.is_flawed = true,
                    }
                }
            }
        }
    }
}
