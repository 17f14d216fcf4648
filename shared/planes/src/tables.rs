//! What control publishes and workers read without locks.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering};
use std::time::Duration;

use arc_swap::{ArcSwap, Cache};
use crossbeam::utils::CachePadded;

use crate::{Barred, ChangeLog, Conflict, RecordTable, View};

/// Whether the node's wall clock is fit to date evidence.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize, strum::FromRepr,
)]
#[serde(rename_all = "lowercase")]
#[repr(u8)]
pub enum ClockState {
    Sound,
    Unsynchronised,
    /// It is right again, and the node waits before it votes.
    Recovering,
}

pub struct Tables {
    view: Arc<ArcSwap<View>>,
    pub records: RecordTable,
    pub changes: ChangeLog,
    pub barred: Barred,
    /// Oldest first.
    pub conflicts: ArcSwap<Vec<Arc<Conflict>>>,
    clock: AtomicU8,
    heartbeat_ms: CachePadded<AtomicU64>,
    is_storage_failing: AtomicBool,
}

impl Tables {
    /// Control beats at least this often.
    pub const HEARTBEAT: Duration = Duration::from_millis(500);

    pub fn new(view: View, records: RecordTable) -> Self {
        Self {
            view: Arc::new(ArcSwap::from_pointee(view)),
            barred: Barred::new(records.sibling()),
            conflicts: ArcSwap::default(),
            clock: AtomicU8::new(ClockState::Sound as u8),
            records,
            changes: ChangeLog::default(),
            heartbeat_ms: CachePadded::default(),
            is_storage_failing: AtomicBool::new(false),
        }
    }

    pub fn view(&self) -> Arc<View> {
        self.view.load_full()
    }

    /// A reader for one thread. While the view stays the same, a load writes nothing.
    pub fn view_reader(&self) -> Cache<Arc<ArcSwap<View>>, Arc<View>> {
        Cache::new(self.view.clone())
    }

    /// For control only.
    pub fn publish(&self, change: impl FnOnce(&mut View)) {
        let mut view = View::clone(&self.view());
        change(&mut view);
        self.view.store(Arc::new(view));
    }

    /// Stores seldom, since each store costs every worker a cache miss.
    pub fn beat(&self, uptime: Duration) {
        if self.since_heartbeat(uptime) >= Self::HEARTBEAT / 4 {
            self.heartbeat_ms.store(uptime.as_millis() as u64, Ordering::Relaxed);
        }
    }

    #[inline]
    pub fn since_heartbeat(&self, uptime: Duration) -> Duration {
        uptime.saturating_sub(Duration::from_millis(self.heartbeat_ms.load(Ordering::Relaxed)))
    }

    pub fn set_clock(&self, state: ClockState) {
        self.clock.store(state as u8, Ordering::Relaxed);
    }

    #[inline]
    pub fn clock(&self) -> ClockState {
        ClockState::from_repr(self.clock.load(Ordering::Relaxed)).expect("only states are stored")
    }

    pub fn set_storage_failing(&self, is_failing: bool) {
        self.is_storage_failing.store(is_failing, Ordering::Relaxed);
    }

    /// Whether the last commit failed.
    pub fn is_storage_failing(&self) -> bool {
        self.is_storage_failing.load(Ordering::Relaxed)
    }
}
