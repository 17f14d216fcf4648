//! Work that blocks, done on another thread.

use std::sync::Arc;

use tokio::sync::Semaphore;

use crate::gate::Pass;
use crate::reply::Rejection;

/// Of one kind from one source. A connection has one at a time, which bounds them all.
const MAX_WAITING: usize = 64;

#[derive(Clone, Copy, strum::Display, strum::EnumCount)]
#[strum(serialize_all = "lowercase")]
pub enum Kind {
    Searches,
    Scrapes,
    Stamps,
    Revocations,
}

/// One source's errands of one kind. Only the first of them waits among those of other sources.
pub struct Line {
    places: Semaphore,
    head: Semaphore,
}

impl Default for Line {
    fn default() -> Self {
        Self { places: Semaphore::new(MAX_WAITING), head: Semaphore::new(1) }
    }
}

/// Errands of one kind. They run one at a time, so no kind can take more than one CPU or hold up
/// another, and the sources take turns.
pub struct Errands {
    kind: Kind,
    turn: Arc<Semaphore>,
}

impl Errands {
    pub fn new(kind: Kind) -> Self {
        Self { kind, turn: Arc::new(Semaphore::new(1)) }
    }

    pub async fn run<R: Send + 'static>(
        &self,
        pass: &Pass,
        errand: impl FnOnce() -> R + Send + 'static,
    ) -> Result<R, Rejection> {
        let full = |_| {
            Rejection::unavailable(format_args!("{MAX_WAITING} {} are waiting already", self.kind))
        };
        let line = &pass.share.errands[self.kind as usize];
        let _place = line.places.try_acquire().map_err(full)?;
        let _head = line.head.acquire().await;
        let turn = self.turn.clone().acquire_owned().await;
        // The turn goes with the errand, which runs on if its caller leaves.
        let running = tokio::task::spawn_blocking(move || (errand(), turn).0);
        running.await.map_err(Rejection::unavailable)
    }
}
