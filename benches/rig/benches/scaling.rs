//! Whether two workers that share their tables do twice the work of one. From memory, so it shows
//! contention in the pipeline and says nothing about the kernel or a network card.

use std::sync::{Arc, Barrier};
use std::thread;
use std::time::Instant;

use core_affinity::CoreId;
use iacp_planes::Outcome;
use iacp_proto::Key;
use iacp_proto::wire::{Kind, Request};
use iacp_rig::{Node, Peer, Rig, Setup, samples};
use rand::seq::IndexedRandom;

const PEERS: u32 = 64;
/// Datagrams between two calls of `end_batch`.
const BATCH: usize = 64;

struct Workload {
    name: &'static str,
    outcome: Outcome,
    make: fn(&mut Peer, Key) -> Vec<u8>,
}

const WORKLOADS: [Workload; 2] = [
    Workload {
        name: "open FIND_NODE",
        outcome: Outcome::FindNode,
        make: |peer, key| peer.open(&Request::FindNode(key)),
    },
    Workload {
        name: "ticketed FIND_VALUE",
        outcome: Outcome::FindValue,
        make: |peer, key| peer.sealed(&Request::FindValue(Kind::Locator, key)),
    },
];

struct Trial<'a> {
    node: &'a Arc<Node>,
    workload: &'a Workload,
    requests_per_worker: usize,
}

impl Trial<'_> {
    /// Requests per second with a worker on each of `cores`, from the first start to the last end.
    fn rate(&self, cores: &[CoreId]) -> f64 {
        let line = &Barrier::new(cores.len());
        let (starts, ends): (Vec<_>, Vec<_>) = thread::scope(|scope| {
            let spawn = |(worker, &core)| scope.spawn(move || self.work(worker, core, line));
            let threads: Vec<_> = cores.iter().enumerate().map(spawn).collect();
            threads.into_iter().map(|thread| thread.join().expect("the worker finishes")).unzip()
        });
        let (start, end) = starts.iter().min().zip(ends.iter().max()).expect("there is a worker");
        (cores.len() * self.requests_per_worker) as f64 / (*end - *start).as_secs_f64()
    }

    fn work(&self, worker: usize, core: CoreId, line: &Barrier) -> (Instant, Instant) {
        assert!(core_affinity::set_for_current(core), "cannot pin to CPU {}", core.id);
        let mut rig = Rig::over(self.node.clone(), worker..worker + 1);
        let mut peers: Vec<_> = (0..PEERS).map(|number| rig.connect(number, None)).collect();
        let (mut rng, mut bytes) = (samples::rng(worker as u64), Vec::new());
        for turn in (0..peers.len()).cycle().take(self.requests_per_worker) {
            let key = *self.node.keys.choose(&mut rng).expect("there are records");
            bytes.extend((self.workload.make)(&mut peers[turn], key));
        }
        let datagram_bytes = bytes.len() / self.requests_per_worker;
        let mut senders = peers.iter().map(|peer| peer.address).cycle();
        line.wait();
        let start = Instant::now();
        for batch in bytes.chunks_mut(BATCH * datagram_bytes) {
            for (datagram, from) in batch.chunks_mut(datagram_bytes).zip(&mut senders) {
                assert_eq!(rig.receive(from, datagram), self.workload.outcome);
            }
            rig.end_batch();
        }
        let end = Instant::now();
        // Freeing memory interrupts the other worker, so none does before all have finished.
        line.wait();
        (start, end)
    }
}

fn sorted(values: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values
}

fn main() {
    // `cargo test --benches` passes no such flag, and only wants to see it run.
    let is_measuring = std::env::args().any(|argument| argument == "--bench");
    let (records, rounds, requests_per_worker) =
        if is_measuring { (100_000, 15, 1_000_000) } else { (100, 1, 1000) };
    let cores = core_affinity::get_core_ids().unwrap_or_default();
    let cores = cores.first_chunk::<2>().expect("this benchmark needs two CPUs");
    let node = Node::new(Setup { workers: 2, records, ..Setup::default() });
    println!("CPUs {} and {}, {records} records, medians of {rounds}", cores[0].id, cores[1].id);
    for workload in &WORKLOADS {
        let trial = Trial { node: &node, workload, requests_per_worker };
        // The lone worker takes each core in turn, in case one is slower.
        let round = |round: usize| (trial.rate(&[cores[round % 2]]), trial.rate(cores));
        let rates: Vec<_> = (0..rounds).map(round).collect();
        let one = sorted(rates.iter().map(|(one, _)| one / 1e6))[rounds / 2];
        let two = sorted(rates.iter().map(|(_, two)| two / 1e6))[rounds / 2];
        let ratios = sorted(rates.iter().map(|(one, two)| two / one));
        let (least, median, most) = (ratios[0], ratios[rounds / 2], ratios[rounds - 1]);
        println!(
            "{}: one worker {one:.2} M/s, two {two:.2} M/s, ratio {median:.2} ({least:.2} to {most:.2})",
            workload.name
        );
    }
}
