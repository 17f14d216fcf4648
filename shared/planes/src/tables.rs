//! What control publishes and workers read without locks.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use arc_swap::{ArcSwap, Cache};
use crossbeam::utils::CachePadded;

use crate::{RecordTable, View};

pub struct Tables {
    view: Arc<ArcSwap<View>>,
    pub records: RecordTable,
    heartbeat_ms: CachePadded<AtomicU64>,
    is_storage_failing: AtomicBool,
}

impl Tables {
    /// Control beats at least this often.
    pub const HEARTBEAT: Duration = Duration::from_millis(500);

    pub fn new(view: View, records: RecordTable) -> Self {
        Self {
            view: Arc::new(ArcSwap::from_pointee(view)),
            records,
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

    pub fn set_storage_failing(&self, is_failing: bool) {
        self.is_storage_failing.store(is_failing, Ordering::Relaxed);
    }

    /// Whether the last commit failed.
    pub fn is_storage_failing(&self) -> bool {
        self.is_storage_failing.load(Ordering::Relaxed)
    }
}
