//! What goes on beside a flood: an honest client's reads, and samples of both nodes.

use std::collections::HashMap;
use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use iacp_client::{Client, Completion, Record};

use super::pair::{Pair, Status};

const READ_INTERVAL: Duration = Duration::from_millis(2);
const SAMPLES: u32 = 100;
const SHORTEST_SAMPLE_INTERVAL: Duration = Duration::from_millis(50);

pub struct Reads {
    /// From when each read was due, in ascending order. A failed one counts with its timeout.
    latencies: Vec<Duration>,
    confirmed: usize,
}

impl Reads {
    /// Begins reads on a schedule, whatever comes back, and waits for the end of each.
    pub fn make(mut client: Client, records: &[Record], duration: Duration) -> Result<Self> {
        let (started, mut open) = (Instant::now(), HashMap::new());
        let mut reads = Self { latencies: Vec::new(), confirmed: 0 };
        let times = (0..).map(|n| READ_INTERVAL * n).take_while(|due| *due < duration);
        let mut schedule = times.zip(records.iter().cycle()).peekable();
        while schedule.peek().is_some() || !open.is_empty() {
            while let Some(read) = schedule.next_if(|(due, _)| *due <= started.elapsed()) {
                open.insert(client.begin_resolve(read.1.eid()), read);
            }
            let wait = schedule
                .peek()
                .map_or(READ_INTERVAL, |(due, _)| due.saturating_sub(started.elapsed()));
            if let Some((id, completion)) = client.next_completion(wait)?
                && let Some((due, record)) = open.remove(&id)
            {
                reads.latencies.push(started.elapsed() - due);
                if let Completion::Resolved(Ok(found)) = completion {
                    ensure!(found.record.as_ref() == Some(record), "a wrong answer: {found:?}");
                    reads.confirmed += 1;
                }
            }
        }
        reads.latencies.sort();
        Ok(reads)
    }
}

impl fmt::Display for Reads {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = self.latencies.len();
        let percent = 100.0 * self.confirmed as f64 / count as f64;
        let p99_ms = self.latencies[count * 99 / 100].as_secs_f64() * 1e3;
        write!(f, "{percent:.2}% | {p99_ms:.0} ms")
    }
}

struct Sample {
    at: Duration,
    node: Status,
    peer: Status,
    resident_bytes: u64,
}

/// At least three samples, the last of them from the end of the flood.
pub struct Timeline(Vec<Sample>);

impl Timeline {
    pub fn record(pair: &Pair, duration: Duration) -> Result<Self> {
        let (started, mut samples) = (Instant::now(), Vec::new());
        let interval = (duration / SAMPLES).max(SHORTEST_SAMPLE_INTERVAL);
        loop {
            let ([node, peer], at) = (pair.statuses()?, started.elapsed());
            samples.push(Sample { at, node, peer, resident_bytes: pair.node.resident_bytes()? });
            if at >= duration && samples.len() >= 3 {
                return Ok(Self(samples));
            }
            std::thread::sleep(interval.min(duration.saturating_sub(at)));
        }
    }

    /// The start, the middle and the end.
    fn marks(&self) -> [&Sample; 3] {
        [0, (self.0.len() - 1) / 2, self.0.len() - 1].map(|at| &self.0[at])
    }

    /// The node's packets a second with these outcomes, once its queues have had time to fill.
    pub fn settled_rate(&self, is_counted: impl Fn(&str) -> bool) -> f64 {
        let [_, middle, end] = self.marks();
        let counts = growth(&middle.node, &end.node).filter(|(outcome, _)| is_counted(outcome));
        counts.map(|(_, count)| count).sum::<u64>() as f64 / (end.at - middle.at).as_secs_f64()
    }

    pub fn outcomes(&self) -> String {
        let [start, _, end] = self.marks();
        let counts = growth(&start.node, &end.node).filter(|(_, count)| *count > 0);
        counts.map(|(outcome, count)| format!("{outcome} {count}")).collect::<Vec<_>>().join(", ")
    }
}

fn growth<'a>(from: &'a Status, to: &'a Status) -> impl Iterator<Item = (&'a str, u64)> {
    to.packets.iter().map(|(outcome, count)| (outcome.as_str(), count - from.packets[outcome]))
}

impl fmt::Display for Timeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [start, _, end] = self.marks();
        let memory = self
            .marks()
            .map(|sample| format!("{:.0}", sample.resident_bytes as f64 / f64::from(1 << 20)));
        let hellos =
            |of: fn(&Sample) -> &Status| of(end).packets["hello"] - of(start).packets["hello"];
        let has_lost = |pair: &&[Sample]| {
            pair[1].node.peers < pair[0].node.peers || pair[1].peer.peers < pair[0].peer.peers
        };
        write!(
            f,
            "{} | {} | {}, {} | {}",
            memory.join(", "),
            end.node.records - start.node.records,
            hellos(|sample| &sample.node),
            hellos(|sample| &sample.peer),
            self.0.windows(2).filter(has_lost).count(),
        )
    }
}
