//! Wakes a sleeping thread, and costs a busy one nothing.

use std::sync::{Arc, OnceLock};
use std::task::{Wake, Waker};
use std::thread::{self, Thread};

use crossbeam::utils::CachePadded;

use crate::atomic::{AtomicBool, Ordering, fence};

#[derive(Debug, Default)]
pub struct Doorbell {
    is_asleep: CachePadded<AtomicBool>,
    waker: OnceLock<Waker>,
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

impl Doorbell {
    /// Says how to wake the owner. The owner calls it once, before it first sleeps.
    pub fn wire(&self, waker: Waker) {
        self.waker.set(waker).expect("a doorbell has one owner");
    }

    /// For an owner that sleeps in [`thread::park_timeout`].
    pub fn wire_to_this_thread(&self) {
        self.wire(Arc::new(Unpark(thread::current())).into());
    }

    /// Call after a batch of pushes. Says whether the owner was asleep.
    pub fn ring(&self) -> bool {
        // Pairs with the fence in `sleep_unless`: either the owner sees the work, or this sees it asleep.
        fence(Ordering::SeqCst);
        let was_asleep =
            self.is_asleep.load(Ordering::Relaxed) && self.is_asleep.swap(false, Ordering::Acquire);
        if was_asleep && let Some(waker) = self.waker.get() {
            waker.wake_by_ref();
        }
        was_asleep
    }

    /// Calls `sleep`, which the waker must interrupt, unless there is work.
    pub fn sleep_unless<R>(
        &self,
        has_work: impl FnOnce() -> bool,
        sleep: impl FnOnce() -> R,
    ) -> Option<R> {
        self.is_asleep.store(true, Ordering::Release);
        fence(Ordering::SeqCst);
        let slept = (!has_work()).then(sleep);
        self.is_asleep.store(false, Ordering::Relaxed);
        slept
    }
}
