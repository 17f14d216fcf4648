//! The loops of the verify, control and disk threads. Each returns when the node stops.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::park_timeout;
use std::time::Duration;

use iacp_planes::{Doorbell, Fabric, Follower, Lane, Tables};
use iacp_proto::Now;
use iacp_proto::record::Policy;

use crate::{Commit, Control, ControlTuning, Store, Verifier};

/// Doorbells do the waking; this only bounds a sleep.
const LONGEST_SLEEP: Duration = Duration::from_secs(5);
/// After a failure the store is reopened, which is slow, so it is not tried for every write.
const DISK_RETRY: Duration = Duration::from_secs(1);
const CLOCK_CHECK_INTERVAL: Duration = Duration::from_secs(10);

/// The lanes between control and the threads that may block.
#[derive(Debug)]
pub struct Backstage {
    /// Never full: one commit is in flight at a time.
    commits: Lane<Commit>,
    results: Lane<(Commit, bool)>,
    disk_bell: Doorbell,
    /// Full: dropped, and sent again after the next resolution.
    seeds: Lane<Vec<SocketAddr>>,
    is_leaving: AtomicBool,
}

impl Default for Backstage {
    fn default() -> Self {
        Self {
            commits: Lane::new(1),
            results: Lane::new(1),
            disk_bell: Doorbell::default(),
            seeds: Lane::new(4),
            is_leaving: AtomicBool::new(false),
        }
    }
}

impl Backstage {
    /// Begins a clean stop. Control stops every thread once the node has handed over.
    pub fn leave(&self, fabric: &Fabric) {
        self.is_leaving.store(true, Ordering::Relaxed);
        fabric.control_bell.ring();
    }

    pub fn send_seeds(&self, seeds: Vec<SocketAddr>, fabric: &Fabric) {
        self.seeds.push(seeds);
        fabric.control_bell.ring();
    }
}

pub fn verify(index: usize, mut verifier: Verifier, policies: &Follower<Policy>) {
    let fabric = verifier.fabric().clone();
    let bell = &fabric.verify_bells[index];
    bell.wire_to_this_thread();
    while !fabric.is_stopping() {
        policies.take().into_iter().for_each(|policy| verifier.set_policy(policy));
        verifier.work(Now::read());
        bell.sleep_unless(
            || verifier.has_work() || fabric.is_stopping(),
            || park_timeout(LONGEST_SLEEP),
        );
    }
}

/// `clock_error` asks the kernel how far off the wall clock can be, and must not block.
pub fn control(
    mut control: Control,
    backstage: &Backstage,
    tunings: &Follower<ControlTuning>,
    clock_error: fn() -> Option<Duration>,
) {
    let (fabric, mut next_clock_check) = (control.fabric().clone(), Duration::ZERO);
    fabric.control_bell.wire_to_this_thread();
    while !fabric.is_stopping() {
        let now = Now::read();
        if next_clock_check <= now.uptime {
            next_clock_check = now.uptime + CLOCK_CHECK_INTERVAL;
            control.set_clock_error(clock_error());
        }
        tunings.take().into_iter().for_each(|tuning| control.retune(tuning));
        if let Some(seeds) = backstage.seeds.pop() {
            control.set_seeds(now, seeds);
        }
        if let Some((commit, is_durable)) = backstage.results.pop() {
            control.committed(now, commit, is_durable);
        }
        let is_leaving = backstage.is_leaving.load(Ordering::Relaxed);
        if is_leaving {
            control.leave(now);
        }
        if let Some(commit) = control.step(now) {
            backstage.commits.push(commit);
            backstage.disk_bell.ring();
        }
        if control.has_left(now) {
            fabric.stop();
        }
        let has_mail = || {
            !(backstage.results.is_empty() && backstage.seeds.is_empty())
                || backstage.is_leaving.load(Ordering::Relaxed) != is_leaving
        };
        let timeout = control.deadline().saturating_sub(now.uptime).min(Tables::HEARTBEAT);
        let has_work =
            || timeout.is_zero() || control.has_work() || has_mail() || fabric.is_stopping();
        fabric.control_bell.sleep_unless(has_work, || park_timeout(timeout));
    }
    backstage.disk_bell.ring();
}

pub fn disk(mut store: Store, backstage: &Backstage, fabric: &Fabric) {
    backstage.disk_bell.wire_to_this_thread();
    let mut failed_at = None;
    while !fabric.is_stopping() {
        if let Some(commit) = backstage.commits.pop() {
            let is_durable = fabric.commit_time.time(|| write(&mut store, &commit, &mut failed_at));
            backstage.results.push((commit, is_durable));
            fabric.control_bell.ring();
        }
        let has_work = || !backstage.commits.is_empty() || fabric.is_stopping();
        backstage.disk_bell.sleep_unless(has_work, || park_timeout(LONGEST_SLEEP));
    }
}

/// Logs only when the disk's health changes.
fn write(store: &mut Store, commit: &Commit, failed_at: &mut Option<Duration>) -> bool {
    if failed_at.is_some_and(|at| Now::read().uptime < at + DISK_RETRY) {
        return false;
    }
    match (store.commit(commit), failed_at.take()) {
        (Ok(()), None) => {}
        (Ok(()), Some(_)) => tracing::info!("the store takes writes again"),
        (Err(error), earlier) => {
            if earlier.is_none() {
                tracing::error!("writes are refused until the store works again: {error}");
            }
            *failed_at = Some(Now::read().uptime);
        }
    }
    failed_at.is_none()
}
