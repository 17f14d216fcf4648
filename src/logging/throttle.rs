//! A rate for each logging statement, so that a flood of one kind of line hides no other.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tracing::Metadata;

/// Far more than the program has statements.
const SLOTS: usize = 1024;
const BURST: Duration = Duration::from_secs(10);

type Kind = &'static Metadata<'static>;

#[derive(Default)]
struct Slot {
    kind: OnceLock<Kind>,
    /// The uptime at which all its lines so far are paid for.
    paid_at_us: AtomicU64,
    unreported: AtomicU64,
}

pub struct Throttle {
    slots: Vec<Slot>,
    line_us: AtomicU64,
    suppressed: AtomicU64,
}

impl Default for Throttle {
    fn default() -> Self {
        let slots = (0..SLOTS).map(|_| Slot::default()).collect();
        Self { slots, line_us: AtomicU64::new(0), suppressed: AtomicU64::new(0) }
    }
}

impl Throttle {
    pub fn set_rate(&self, rate: u32) {
        self.line_us.store(1_000_000 / u64::from(rate), Ordering::Relaxed);
    }

    pub fn admits(&self, kind: Kind, uptime: Duration) -> bool {
        let is_its = |slot: &&Slot| std::ptr::eq(*slot.kind.get_or_init(|| kind), kind);
        let slot = self.slots.iter().find(is_its).unwrap_or(&self.slots[SLOTS - 1]);
        let (now_us, most_us) = (uptime.as_micros() as u64, (uptime + BURST).as_micros() as u64);
        let line_us = self.line_us.load(Ordering::Relaxed);
        let charge = |at: u64| Some(at.max(now_us) + line_us).filter(|&at| at <= most_us);
        let is_admitted =
            slot.paid_at_us.fetch_update(Ordering::Relaxed, Ordering::Relaxed, charge).is_ok();
        if !is_admitted {
            slot.unreported.fetch_add(1, Ordering::Relaxed);
            self.suppressed.fetch_add(1, Ordering::Relaxed);
        }
        is_admitted
    }

    pub fn suppressed(&self) -> u64 {
        self.suppressed.load(Ordering::Relaxed)
    }

    /// Each kind that has lost lines since the last call, and how many.
    pub fn take_news(&self) -> impl Iterator<Item = (Kind, u64)> {
        let take =
            |slot: &Slot| Some((*slot.kind.get()?, slot.unreported.swap(0, Ordering::Relaxed)));
        self.slots.iter().map_while(take).filter(|(_, count)| *count > 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_line_gets_its_burst_and_then_its_rate() {
        let kinds = tracing::subscriber::with_default(tracing_subscriber::registry(), || {
            [tracing::info_span!("one"), tracing::info_span!("other")]
                .map(|it| it.metadata().unwrap())
        });
        let throttle = Throttle::default();
        throttle.set_rate(5);
        let admitted = |kind: usize, second| {
            (0..100).filter(|_| throttle.admits(kinds[kind], Duration::from_secs(second))).count()
        };
        assert_eq!([admitted(0, 0), admitted(0, 1), admitted(1, 1)], [50, 5, 50]);
        assert_eq!(throttle.suppressed(), 300 - 105);
    }
}
