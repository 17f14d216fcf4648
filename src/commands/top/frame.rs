//! What a node has done between two looks at its status.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use iacp_planes::{ClockState, LaneReport, LatencyReport, Outcome};
use iacp_proto::{Eid, Now};
use serde::Serialize;
use strum::IntoEnumIterator;

use crate::cores::CpuList;
use crate::node::admin::{self, Request};
use crate::node::{Status, federation};

const ROLES: [&str; 4] = ["workers", "verify", "control", "housekeeping"];

/// Per second, by name, without those that are zero.
pub type Rates = BTreeMap<String, f64>;

#[derive(Serialize)]
pub struct Frame {
    pub unix_ms: u64,
    pub interval_ms: u64,
    pub eid: Eid,
    pub network: String,
    pub backend: String,
    pub uptime_s: u64,
    pub peers: usize,
    pub records: usize,
    /// `None` in an open overlay.
    pub quorum: Option<Quorum>,
    /// `None` while it is off.
    pub federation: Option<Federation>,
    /// What an operator should act on or wait for.
    pub warnings: Vec<&'static str>,
    /// Of all workers. Its drops include the kernel's, and its queues those between other threads.
    pub total: Traffic,
    pub threads: Vec<Thread>,
}

#[derive(Serialize)]
pub struct Quorum {
    pub roster_version: u32,
    pub members: usize,
    pub replicas: usize,
    pub needed: usize,
}

#[derive(Serialize)]
pub struct Federation {
    pub peers: usize,
    pub records: usize,
    /// Each partner's state.
    pub sessions: BTreeMap<String, String>,
}

#[derive(Serialize)]
pub struct Thread {
    pub name: String,
    pub role: String,
    pub cpus: CpuList,
    /// Shares of the interval, from 0 to 1.
    pub busy: f64,
    pub blocked: f64,
    /// Only a worker has any.
    #[serde(flatten)]
    pub traffic: Option<Traffic>,
}

#[derive(Serialize)]
pub struct Traffic {
    pub packets_per_s: f64,
    pub drops_per_s: f64,
    pub served: Rates,
    pub drops: Rates,
    /// The bound of the bucket that holds it; the last bound for anything above that.
    pub p50_us: Option<u64>,
    pub p99_us: Option<u64>,
    pub queues: Vec<LaneReport>,
}

struct Look {
    at: Instant,
    status: Status,
    gateway: Option<iacp_federation::Status>,
}

impl Look {
    fn take(data_dir: &Path) -> anyhow::Result<Self> {
        let status: Status = admin::ask(data_dir, &Request::Status)?;
        let at = Instant::now();
        // The node's answer is an error if it has no gateway.
        let gateway: Result<_, String> =
            admin::ask(data_dir, &Request::Federation(federation::Request::Status))?;
        Ok(Self { at, status, gateway: gateway.ok() })
    }
}

/// One for each interval, for ever. It outlasts a restart of the node.
pub struct Frames {
    data_dir: PathBuf,
    interval: Duration,
    last: Option<Look>,
}

impl Frames {
    pub fn start(data_dir: PathBuf, interval: Duration) -> anyhow::Result<Self> {
        Ok(Self { last: Some(Look::take(&data_dir)?), data_dir, interval })
    }
}

impl Iterator for Frames {
    type Item = anyhow::Result<Frame>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            std::thread::sleep(self.interval);
            let before = self.last.take();
            let now = match Look::take(&self.data_dir) {
                Ok(look) => self.last.insert(look),
                Err(error) => return Some(Err(error)),
            };
            // After a restart the counters begin again. In a container the pid is the same.
            let is_same_run = |it: &Look| {
                it.status.pid == now.status.pid && it.status.uptime_s <= now.status.uptime_s
            };
            if let Some(before) = before.filter(is_same_run) {
                return Some(Ok(Frame::between(&before, now)));
            }
        }
    }
}

impl Frame {
    fn between(earlier: &Look, later: &Look) -> Self {
        let (interval, before, now) = (later.at - earlier.at, &earlier.status, &later.status);
        let seconds = interval.as_secs_f64();
        let mut threads = threads(before, now, seconds);
        threads.sort_by_key(|it| {
            ROLES.iter().position(|role| *role == it.role).unwrap_or(ROLES.len())
        });
        let quorum = now.roster.as_ref().map(|roster| Quorum {
            roster_version: roster.version,
            members: roster.members,
            replicas: roster.replicas,
            needed: roster.needed,
        });
        let federation = later.gateway.as_ref().map(|status| Federation {
            peers: status.gateway.peers,
            records: status.gateway.records,
            sessions: (status.gateway.sessions.iter())
                .map(|peer| (peer.gateway_id.clone(), peer.state.to_string()))
                .collect(),
        });
        Self {
            unix_ms: Now::read().unix_ms,
            interval_ms: interval.as_millis() as u64,
            eid: now.eid,
            network: now.network.clone(),
            backend: now.backend.to_string(),
            uptime_s: now.uptime_s,
            peers: now.peers,
            records: now.records,
            quorum,
            federation,
            warnings: warnings(later),
            total: total(before, now, seconds),
            threads,
        }
    }
}

fn warnings(Look { status, gateway, .. }: &Look) -> Vec<&'static str> {
    let lacks_peers = status.roster.as_ref().is_some_and(|it| status.peers + 1 < it.needed);
    let all = [
        (status.stalled, "control stands still"),
        (status.barred, "its key is barred"),
        (status.removed, "removed from the roster"),
        (lacks_peers, "too few peers for a quorum"),
        (status.storage_failing, "storage is failing"),
        (gateway.as_ref().is_some_and(|it| it.storage_failing), "federation storage is failing"),
        (status.catching_up, "catching up"),
        (status.clock != ClockState::Sound, "not voting: clock"),
    ];
    all.into_iter().filter_map(|(holds, warning)| holds.then_some(warning)).collect()
}

fn threads(before: &Status, now: &Status, seconds: f64) -> Vec<Thread> {
    let share = |before_us: u64, now_us: u64| {
        (now_us.saturating_sub(before_us) as f64 / 1e6 / seconds).min(1.0)
    };
    let traffic = |name: &str| {
        let (before, worker) =
            before.workers.iter().zip(&now.workers).find(|it| it.1.name == name)?;
        let own = now.queues.iter().filter_map(|queue| {
            let name = queue.name.strip_prefix(name)?.strip_prefix('.')?.to_owned();
            Some(LaneReport { name, ..*queue })
        });
        let rates = rates(&before.packets, &worker.packets, seconds);
        Some(Traffic::of(rates, &[(&before.latency, &worker.latency)], own.collect()))
    };
    let threads = now.threads.iter().map(|thread| {
        let earlier = before.threads.iter().find(|it| it.tid == thread.tid).map(|it| it.times);
        let earlier = earlier.unwrap_or_default();
        Thread {
            name: thread.name.clone(),
            role: thread.role.clone(),
            cpus: thread.cpus.clone(),
            busy: share(earlier.busy_us, thread.times.busy_us),
            blocked: share(earlier.blocked_us, thread.times.blocked_us),
            traffic: traffic(&thread.name),
        }
    });
    threads.collect()
}

fn total(before: &Status, now: &Status, seconds: f64) -> Traffic {
    let pairs = before.workers.iter().zip(&now.workers);
    let latencies: Vec<_> = pairs.map(|(before, now)| (&before.latency, &now.latency)).collect();
    let mut total =
        Traffic::of(rates(&before.packets, &now.packets, seconds), &latencies, now.queues.clone());
    let lost = |status: &Status| {
        let in_sockets: u64 = status.sockets.iter().flat_map(|it| it.kernel_drops).sum();
        let in_rings = status.incidents.get("frame_overflow").copied().unwrap_or(0);
        BTreeMap::from([("kernel".to_owned(), in_sockets + in_rings)])
    };
    total.drops.extend(rates(&lost(before), &lost(now), seconds));
    total.drops_per_s = sum(&total.drops);
    total
}

fn rates(before: &BTreeMap<String, u64>, now: &BTreeMap<String, u64>, seconds: f64) -> Rates {
    let rate = |(name, count): (&String, &u64)| {
        let added = count.saturating_sub(before.get(name).copied().unwrap_or(0));
        (added > 0).then(|| (name.clone(), added as f64 / seconds))
    };
    now.iter().filter_map(rate).collect()
}

fn is_drop(name: &str) -> bool {
    Outcome::iter().any(|outcome| outcome.is_drop() && <&str>::from(outcome) == name)
}

/// The standard sum of no floats is a negative zero.
fn sum(rates: &Rates) -> f64 {
    rates.values().fold(0.0, |sum, rate| sum + rate)
}

impl Traffic {
    fn of(
        rates: Rates,
        latencies: &[(&LatencyReport, &LatencyReport)],
        queues: Vec<LaneReport>,
    ) -> Self {
        let packets_per_s = sum(&rates);
        let (drops, served): (Rates, Rates) =
            rates.into_iter().partition(|(name, _)| is_drop(name));
        let [p50_us, p99_us] = [50, 99].map(|percent| percentile(latencies, percent));
        Self { packets_per_s, drops_per_s: sum(&drops), served, drops, p50_us, p99_us, queues }
    }
}

/// Of what some histograms have gained, each given as it was and as it is.
fn percentile(latencies: &[(&LatencyReport, &LatencyReport)], percent: u64) -> Option<u64> {
    let bounds_us = &latencies.first()?.1.bounds_us;
    let mut gains = vec![0; bounds_us.len() + 1];
    for (before, now) in latencies {
        let counts = gains.iter_mut().zip(before.counts.iter().zip(&now.counts));
        counts.for_each(|(gain, (before, now))| *gain += now.saturating_sub(*before));
    }
    let (rank, mut seen) = ((gains.iter().sum::<u64>() * percent).div_ceil(100), 0);
    let bucket = gains.iter().position(|gain| {
        seen += gain;
        seen >= rank.max(1)
    })?;
    bounds_us.get(bucket).or(bounds_us.last()).copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_of_the_interval_alone_and_of_all_workers_together() {
        let report = |counts: [u64; 4]| LatencyReport {
            bounds_us: vec![10, 100, 1000],
            counts: counts.into(),
            sum_us: 0,
        };
        let (old, fast, slow) =
            (report([0, 0, 900, 0]), report([98, 0, 900, 0]), report([0, 1, 900, 1]));
        let both = [(&old, &fast), (&old, &slow)];
        assert_eq!([50, 99, 100].map(|it| percentile(&both, it)), [10, 100, 1000].map(Some));
        assert_eq!(percentile(&[(&old, &old)], 50), None);
    }
}
