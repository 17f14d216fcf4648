//! The keys that have changed most lately. Control appends, and workers read without waiting.

use std::sync::OnceLock;

use crossbeam::utils::CachePadded;
use iacp_proto::Key;
use iacp_proto::wire::Hint;

use crate::atomic::{AtomicU32, AtomicU64, Ordering, sized};

const BLOCK: usize = sized(4096, 2);
const BLOCKS: usize = sized(32, 2);

/// A ring, whose blocks are allocated as it first reaches them.
#[derive(Default)]
pub struct ChangeLog {
    blocks: [OnceLock<Box<[AtomicU32]>>; BLOCKS],
    end: CachePadded<AtomicU64>,
}

impl ChangeLog {
    /// Seconds of writes at the highest rate that a node takes.
    pub const CAPACITY: u64 = (BLOCK * BLOCKS) as u64;

    /// For control only, and only once readers of the record table can see the change.
    pub fn append(&self, key: &Key) {
        let position = self.end.load(Ordering::Relaxed);
        let (block, slot) = place(position);
        let empty = || (0..BLOCK).map(|_| AtomicU32::new(0)).collect();
        self.blocks[block].get_or_init(empty)[slot].store(Hint::of(key).0, Ordering::Release);
        self.end.store(position + 1, Ordering::Release);
    }

    /// The position that the next change will have.
    pub fn end(&self) -> u64 {
        self.end.load(Ordering::Acquire)
    }

    /// Visits a page of hints from `position` on. `false` if the log does not reach there, or has
    /// stopped doing so meanwhile; what was visited is then worthless.
    pub fn read(&self, position: u64, mut visit: impl FnMut(Hint)) -> bool {
        let holds = |end: u64| end.checked_sub(position).is_some_and(|it| it < Self::CAPACITY);
        let end = self.end();
        if !holds(end) {
            return false;
        }
        for (block, slot) in (position..end).take(Hint::PER_PAGE).map(place) {
            let block = self.blocks[block].get().expect("the end has passed it");
            visit(Hint(block[slot].load(Ordering::Acquire)));
        }
        // A slot is overwritten only once the end is a whole ring past it.
        holds(self.end())
    }
}

fn place(position: u64) -> (usize, usize) {
    let index = (position % ChangeLog::CAPACITY) as usize;
    (index / BLOCK, index % BLOCK)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn append(log: &ChangeLog, count: u64) {
        for position in log.end()..log.end() + count {
            let mut key = Key::default();
            key.0[24..].copy_from_slice(&position.to_be_bytes());
            log.append(&key);
        }
    }

    fn page(log: &ChangeLog, position: u64) -> Option<Vec<u64>> {
        let mut hints = Vec::new();
        log.read(position, |hint| hints.push(hint.0.into())).then_some(hints)
    }

    #[test]
    fn it_gives_pages_of_what_it_still_holds_and_nothing_else() {
        let log = ChangeLog::default();
        assert_eq!((page(&log, 0), page(&log, 1)), (Some(Vec::new()), None));
        append(&log, ChangeLog::CAPACITY + 10);
        assert_eq!((page(&log, 10), page(&log, u64::MAX)), (None, None));
        assert_eq!(page(&log, 11), Some((11..11 + 1024).collect()));
        assert_eq!(page(&log, log.end() - 20), Some((log.end() - 20..log.end()).collect()));
    }

    #[test]
    fn a_reader_that_the_writer_overtakes_is_told() {
        let log = ChangeLog::default();
        append(&log, ChangeLog::CAPACITY - 1);
        assert!(log.read(0, |_| ()));
        assert!(!log.read(0, |_| append(&log, 2)));
    }
}
