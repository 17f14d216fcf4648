//! A bounded lock-free queue that counts what it turns away.

use std::sync::atomic::{AtomicU64, Ordering};

use crossbeam::queue::ArrayQueue;

#[derive(Debug)]
pub struct Lane<T> {
    queue: ArrayQueue<T>,
    refused: AtomicU64,
}

impl<T> Lane<T> {
    pub fn new(capacity: usize) -> Self {
        Self { queue: ArrayQueue::new(capacity), refused: AtomicU64::new(0) }
    }

    /// Never waits, and says whether there was room. The producer rings the consumer's doorbell,
    /// once for each batch.
    pub fn push(&self, item: T) -> bool {
        let accepted = self.queue.push(item).is_ok();
        if !accepted {
            self.refused.fetch_add(1, Ordering::Relaxed);
        }
        accepted
    }

    pub fn pop(&self) -> Option<T> {
        self.queue.pop()
    }

    /// At most `most` items, so that one busy lane cannot starve the others.
    pub fn drain(&self, most: usize) -> impl Iterator<Item = T> {
        // Most lanes are empty most of the time, and a pop that fails costs a full fence.
        let most = if self.is_empty() { 0 } else { most };
        std::iter::from_fn(|| self.queue.pop()).take(most)
    }

    pub fn len(&self) -> usize {
        self.queue.len()
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn capacity(&self) -> usize {
        self.queue.capacity()
    }

    pub fn refused(&self) -> u64 {
        self.refused.load(Ordering::Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_takes_its_capacity_and_counts_what_it_refuses() {
        let lane = Lane::new(3);
        assert_eq!([1, 2, 3, 4].map(|item| lane.push(item)), [true, true, true, false]);
        assert_eq!((lane.refused(), lane.pop(), lane.push(5)), (1, Some(1), true));
        assert_eq!(Vec::from_iter(lane.drain(9)), [2, 3, 5]);
    }
}
