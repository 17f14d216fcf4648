//! Work that blocks, done on another thread.

use std::sync::Arc;

use tokio::sync::Semaphore;

use crate::reply::Rejection;

const MAX_WAITING: usize = 64;

/// Errands of one kind. They run one at a time, so no kind can take more than one CPU or hold up another.
pub struct Errands {
    kind: &'static str,
    places: Semaphore,
    turn: Arc<Semaphore>,
}

impl Errands {
    pub fn new(kind: &'static str) -> Self {
        Self { kind, places: Semaphore::new(MAX_WAITING), turn: Arc::new(Semaphore::new(1)) }
    }

    pub async fn run<R: Send + 'static>(
        &self,
        errand: impl FnOnce() -> R + Send + 'static,
    ) -> Result<R, Rejection> {
        let full = |_| {
            Rejection::unavailable(format_args!("{MAX_WAITING} {} are waiting already", self.kind))
        };
        let _place = self.places.try_acquire().map_err(full)?;
        let turn = self.turn.clone().acquire_owned().await;
        // The turn goes with the errand, which runs on if its caller leaves.
        let running = tokio::task::spawn_blocking(move || (errand(), turn).0);
        running.await.map_err(Rejection::unavailable)
    }
}
