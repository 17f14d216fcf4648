//! The work on a claim to a root, on all cores.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{OnceLock, mpsc};
use std::thread;
use std::time::Duration;

use crate::{Network, RootClaim};

/// Nonces that a thread takes at once.
const STRETCH: u64 = 1 << 16;
const REPORT_INTERVAL: Duration = Duration::from_millis(250);

/// Each hash has the same chance, so `tried` may well pass `expected`.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    pub tried: u64,
    pub expected: u64,
}

/// `claim` with a stamp of at least `bits`. `report` is called as the work begins, and then four
/// times a second.
pub(crate) fn stamp_claim(
    claim: RootClaim,
    network: &Network,
    bits: u8,
    mut report: impl FnMut(Progress),
) -> RootClaim {
    if claim.work(network) >= bits.into() {
        return claim;
    }
    let (challenge, next, found) = (claim.challenge(network), AtomicU64::new(0), OnceLock::new());
    let (done, all_done) = mpsc::channel::<()>();
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            let (done, next, found) = (done.clone(), &next, &found);
            scope.spawn(move || {
                while found.get().is_none() {
                    let first = next.fetch_add(STRETCH, Ordering::Relaxed);
                    let strong = (first..first + STRETCH)
                        .find(|nonce| challenge.strength(*nonce) >= bits.into());
                    strong.into_iter().for_each(|nonce| _ = found.set(nonce));
                }
                drop(done);
            });
        }
        drop(done);
        loop {
            report(Progress { tried: next.load(Ordering::Relaxed), expected: 1 << bits.min(63) });
            if all_done.recv_timeout(REPORT_INTERVAL) != Err(mpsc::RecvTimeoutError::Timeout) {
                return;
            }
        }
    });
    claim.with_nonce(found.into_inner().expect("the threads end only with one"))
}
