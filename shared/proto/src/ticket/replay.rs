//! Refuses a counter that was seen before, while allowing for reordering.

const WORDS: usize = 16;
const WORD_BITS: u64 = u64::BITS as u64;

/// A ring of bits over the most recent counters.
#[derive(Debug, Default)]
pub struct ReplayWindow {
    highest: u64,
    seen: [u64; WORDS],
}

impl ReplayWindow {
    /// How far behind the highest a counter may be. The ring's last word is always being reused.
    pub const REACH: u64 = (WORDS as u64 - 1) * WORD_BITS;

    /// Takes every counter up to `highest` as seen.
    pub fn closed_at(highest: u64) -> Self {
        let mut seen = [u64::MAX; WORDS];
        seen[word(highest)] = bit(highest) | (bit(highest) - 1);
        Self { highest, seen }
    }

    pub fn highest(&self) -> u64 {
        self.highest
    }

    /// Ask before decrypting.
    pub fn is_fresh(&self, counter: u64) -> bool {
        counter > self.highest
            || (self.highest - counter <= Self::REACH
                && self.seen[word(counter)] & bit(counter) == 0)
    }

    /// Call only for an authentic datagram, or a forger could move the window.
    pub fn mark(&mut self, counter: u64) {
        if counter > self.highest {
            let (from, to) = (self.highest / WORD_BITS, counter / WORD_BITS);
            for passed in (from + 1..=to).take(WORDS) {
                self.seen[passed as usize % WORDS] = 0;
            }
            self.highest = counter;
        }
        self.seen[word(counter)] |= bit(counter);
    }
}

fn word(counter: u64) -> usize {
    (counter / WORD_BITS) as usize % WORDS
}

fn bit(counter: u64) -> u64 {
    1 << (counter % WORD_BITS)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn the_edges_are_exact() {
        for highest in [5000, 5055, 5056, u64::MAX] {
            let mut window = ReplayWindow::default();
            window.mark(highest);
            assert!(!window.is_fresh(highest));
            assert!(window.is_fresh(highest - ReplayWindow::REACH));
            assert!(!window.is_fresh(highest - ReplayWindow::REACH - 1));
        }
    }

    #[test]
    fn it_agrees_with_a_set_of_all_counters() {
        let mut rng = SmallRng::seed_from_u64(1);
        let (mut window, mut seen) = (ReplayWindow::default(), BTreeSet::<u64>::new());
        for _ in 0..100_000 {
            let highest = seen.last().copied().unwrap_or(0);
            let ahead = if rng.random_ratio(1, 500) { 3000 } else { 20 };
            let counter = rng.random_range(highest.saturating_sub(1100)..highest + ahead);
            let fresh = !seen.contains(&counter) && counter + ReplayWindow::REACH >= highest;
            assert_eq!(window.is_fresh(counter), fresh, "{counter} with {highest} seen");
            if fresh {
                window.mark(counter);
                seen.insert(counter);
            }
        }
    }
}
