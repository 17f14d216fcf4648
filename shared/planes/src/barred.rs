//! The keys that a node knows to be revoked or slashed. Workers ask it without a lock.
//!
//! The filter answers for nearly all good keys. A hit is confirmed in the exact set, which only
//! checked evidence puts a key into.

use std::sync::Arc;

use arc_swap::{ArcSwap, Guard};
use crossbeam::utils::CachePadded;
use iacp_proto::{Eid, Key};

use crate::atomic::{AtomicU64, Ordering};
use crate::{Filter, Held, RecordTable};

const LEAST_CAPACITY: usize = 1024;
/// Keys that one step of a rebuild adds, at least.
const REBUILD_SLICE: usize = 2048;

pub struct Barred {
    filter: ArcSwap<Filter>,
    /// By the EID's own bytes, with no items.
    exact: RecordTable,
    additions: CachePadded<AtomicU64>,
}

impl Barred {
    pub(crate) fn new(exact: RecordTable) -> Self {
        let filter = ArcSwap::from_pointee(Filter::new(LEAST_CAPACITY, 0));
        Self { filter, exact, additions: CachePadded::default() }
    }

    #[inline]
    pub fn contains(&self, eid: &Eid) -> bool {
        self.filter.load().may_contain(eid) && self.exact.read(&Key(eid.0), |_| ()).is_some()
    }

    /// While this stays the same, a key that was found good is still good.
    #[inline]
    pub fn additions(&self) -> u64 {
        self.additions.load(Ordering::Acquire)
    }

    pub fn len(&self) -> usize {
        self.exact.len()
    }

    pub fn is_empty(&self) -> bool {
        self.exact.is_empty()
    }

    pub fn filter(&self) -> Guard<Arc<Filter>> {
        self.filter.load()
    }
}

/// Control's side of a [`Barred`]. It rebuilds the filter in short steps, once that is full or
/// still has the bits of a key that is good again.
#[derive(Default)]
pub struct BarredWriter {
    /// With the next shard to add.
    rebuilding: Option<(Filter, usize)>,
    has_stale_bits: bool,
}

impl BarredWriter {
    /// Says whether that is news.
    pub fn set(&mut self, barred: &Barred, eid: &Eid, is_barred: bool) -> bool {
        let key = Key(eid.0);
        if barred.exact.read(&key, |_| ()).is_some() == is_barred {
            return false;
        }
        if is_barred {
            barred.exact.put(key, Held { row: 0, items: &[] });
            barred.filter().insert(eid);
            self.rebuilding.iter().for_each(|(next, _)| next.insert(eid));
            barred.additions.fetch_add(1, Ordering::Release);
        } else {
            barred.exact.remove(&key);
            self.has_stale_bits = true;
        }
        true
    }

    pub fn has_work(&self, barred: &Barred) -> bool {
        self.rebuilding.is_some()
            || self.has_stale_bits
            || barred.len() > barred.filter().capacity()
    }

    pub fn work(&mut self, barred: &Barred, salt: impl FnOnce() -> u64) {
        if !self.has_work(barred) {
            return;
        }
        // Half as much again is 22.5 bits an entry, which stays under three bytes.
        let (next, mut shard) = self.rebuilding.take().unwrap_or_else(|| {
            self.has_stale_bits = false;
            (Filter::new((barred.len() * 3 / 2).max(LEAST_CAPACITY), salt()), 0)
        });
        let mut added = 0;
        while shard < RecordTable::SHARDS && added < REBUILD_SLICE {
            barred.exact.scan(shard, |key, _| {
                next.insert(&Eid(key.0));
                added += 1;
            });
            shard += 1;
        }
        if shard < RecordTable::SHARDS {
            self.rebuilding = Some((next, shard));
        } else {
            barred.filter.store(Arc::new(next));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn eid(number: u32) -> Eid {
        Eid(Key::of(&number.to_be_bytes()).0)
    }

    fn settle(writer: &mut BarredWriter, barred: &Barred) {
        while writer.has_work(barred) {
            writer.work(barred, || barred.additions());
        }
    }

    #[test]
    fn it_costs_under_three_bytes_a_key_at_under_a_thousandth_of_false_hits() {
        let (barred, mut writer) = (Barred::new(RecordTable::new(1)), BarredWriter::default());
        for number in 0..50_000 {
            assert!(writer.set(&barred, &eid(number), true));
            // Keys arrive in the middle of rebuilds too.
            writer.work(&barred, || number.into());
            assert!(number < 1024 || barred.filter().len_bytes() <= 3 * barred.len());
        }
        settle(&mut writer, &barred);
        let capacity = barred.filter().capacity() as u32;
        (50_000..capacity).for_each(|number| _ = writer.set(&barred, &eid(number), true));
        assert!(!writer.has_work(&barred), "it is as full as it gets");
        assert!((0..capacity).all(|number| barred.contains(&eid(number))));

        let good = (1_000_000..1_300_000).map(eid);
        let collisions: Vec<_> = good.filter(|eid| barred.filter().may_contain(eid)).collect();
        assert!((100..300).contains(&collisions.len()), "{}", collisions.len());
        assert!(!collisions.iter().any(|eid| barred.contains(eid)), "a collision refuses nobody");
    }

    #[test]
    fn a_reversal_frees_the_key_at_once_and_clears_its_bits_with_the_rebuild() {
        let (barred, mut writer) = (Barred::new(RecordTable::new(1)), BarredWriter::default());
        (0..3).for_each(|number| _ = writer.set(&barred, &eid(number), true));
        assert!(writer.set(&barred, &eid(1), false));
        assert!(!barred.contains(&eid(1)) && barred.filter().may_contain(&eid(1)));
        settle(&mut writer, &barred);
        let copy = Vec::from_iter(barred.filter().bytes_from(0));
        let copy = Filter::from_bytes(barred.filter().salt(), &copy).unwrap();
        assert_eq!([0, 1, 2].map(|number| copy.may_contain(&eid(number))), [true, false, true]);
    }
}
