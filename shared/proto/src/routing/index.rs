//! Finds the ids closest to a target without comparing a single distance.
//!
//! Sorted ids are the leaves of a binary trie, and each subtree is one run of the array. All ids
//! on the target's side of a fork are closer than any on the other, so the closest `count` are a
//! few whole runs, met on one walk from the root.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::Key;

/// The fork between ids `i - 1` and `i` is stored at `i`.
#[derive(Clone, Copy, Debug, Default)]
struct Fork {
    bit: u8,
    children: [u16; 2],
}

#[derive(Debug, Default)]
pub struct XorIndex {
    ids: Vec<Key>,
    forks: Vec<Fork>,
    root: u16,
}

impl XorIndex {
    /// # Panics
    /// Unless `ids` are strictly ascending and fewer than 65,536.
    pub fn new(ids: Vec<Key>) -> Self {
        assert!(ids.len() <= u16::MAX.into() && ids.is_sorted_by(|a, b| a < b));
        let mut index = Self { forks: vec![Fork::default(); ids.len()], ids, root: 0 };
        index.root = index.build(0..index.ids.len());
        index
    }

    fn build(&mut self, run: Range<usize>) -> u16 {
        let [first, .., last] = &self.ids[run.clone()] else { return 0 };
        let bit = first.shared_prefix(last) as u8;
        let middle = run.start + self.ids[run.clone()].partition_point(|id| !id.bit(bit));
        let children = [self.build(run.start..middle), self.build(middle..run.end)];
        self.forks[middle] = Fork { bit, children };
        middle as u16
    }

    pub fn position(&self, id: &Key) -> Option<usize> {
        self.ids.binary_search(id).ok()
    }

    /// Every set of positions that [`XorIndex::closest`] gives for some target and that has `own`.
    pub fn groups_with(&self, own: usize, count: usize) -> BTreeSet<Vec<usize>> {
        let mut groups = BTreeSet::new();
        let mut walks = vec![(Vec::new(), 0..self.ids.len(), self.root)];
        while let Some((mut taken, run, at)) = walks.pop() {
            let wanted = count - taken.len();
            if !run.contains(&own) && !taken.contains(&own) {
                continue;
            }
            if run.len() <= wanted {
                taken.extend(run);
                taken.sort_unstable();
                groups.insert(taken);
                continue;
            }
            let (middle, children) = (usize::from(at), self.forks[usize::from(at)].children);
            let halves = [run.start..middle, middle..run.end];
            for (near, far) in [(0, 1), (1, 0)] {
                let (whole, next) = if halves[near].len() >= wanted {
                    (0..0, near)
                } else {
                    (halves[near].clone(), far)
                };
                walks.push((
                    taken.iter().copied().chain(whole).collect(),
                    halves[next].clone(),
                    children[next],
                ));
            }
        }
        groups
    }

    /// The positions of the `count` closest ids, as runs from near to far. A run is in id order.
    #[inline]
    pub fn closest(&self, target: Key, count: usize) -> impl Iterator<Item = Range<usize>> {
        let (mut run, mut at, mut wanted) = (0..self.ids.len(), self.root, count);
        std::iter::from_fn(move || {
            while wanted > 0 {
                if run.len() <= wanted {
                    wanted = 0;
                    return Some(run.clone());
                }
                let (middle, fork) = (usize::from(at), self.forks[usize::from(at)]);
                let side = usize::from(target.bit(fork.bit));
                let halves = [run.start..middle, middle..run.end];
                let near = halves[side].clone();
                if near.len() >= wanted {
                    (run, at) = (near, fork.children[side]);
                } else {
                    (run, at) = (halves[1 - side].clone(), fork.children[1 - side]);
                    wanted -= near.len();
                    return Some(near);
                }
            }
            None
        })
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn it_agrees_with_sorting_by_distance_for_spread_and_clustered_ids() {
        let mut rng = SmallRng::seed_from_u64(1);
        for case in 0..500 {
            let centre = Key(rng.random());
            let near = |rng: &mut SmallRng| {
                let prefix = if case % 2 == 0 { rng.random() } else { rng.random_range(0..3) };
                centre.diverging_at(prefix, Key(rng.random()))
            };
            let mut ids: Vec<_> = (0..rng.random_range(0..200)).map(|_| near(&mut rng)).collect();
            ids.sort();
            ids.dedup();
            let (target, count) = (near(&mut rng), rng.random_range(0..30));
            let index = XorIndex::new(ids.clone());
            let mut found: Vec<_> =
                index.closest(target, count).flatten().map(|i| ids[i]).collect();
            found.sort_by_key(|id| id.distance(&target));
            ids.sort_by_key(|id| id.distance(&target));
            ids.truncate(count);
            assert_eq!(found, ids, "case {case}");
        }
    }
}
