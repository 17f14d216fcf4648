//! Floods a node that has the default limits, and watches what is left for honest callers.

mod kinds;
mod pair;
mod watch;

use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use iacp_load::{Generator, Load, Outcome, Plan};

use self::kinds::{Kind, Supply};
use self::pair::Pair;
use self::watch::{Reads, Timeline};
use crate::interrupt::Interrupt;
use crate::machine::Cores;
use crate::servers::iacp;

/// Each step of the search for a node's capacity offers this much more than the last.
const RAMP: f64 = 1.4;
/// Long enough for a few samples of the node's counters.
const SHORTEST_STEP: Duration = Duration::from_millis(300);

#[derive(clap::Args)]
pub struct Flood {
    /// The length of each flood
    #[arg(long, default_value = "10s", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// How many addresses the floods come from
    #[arg(long, default_value_t = 100_000, value_parser = clap::value_parser!(u32).range(2..=130_000))]
    sources: u32,
    /// The floods to run, in this order [default: all]
    #[arg(long, value_delimiter = ',', value_name = "KINDS")]
    only: Vec<Kind>,
    /// Sets a config key of the flooded node, such as dataplane.backend=af-xdp
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// The iacp program to run [default: build this checkout's]
    #[arg(long, value_name = "FILE")]
    program: Option<PathBuf>,
}

impl Flood {
    pub fn run(&self, cache: &Path, cores: Cores) -> Result<()> {
        ensure!(nix::unistd::geteuid().is_root(), "making network namespaces needs root");
        let program = self
            .program
            .as_ref()
            .map_or_else(iacp::built_program, |path| Ok(path.canonicalize()?))?;
        let interrupt = Interrupt::catch()?;
        cores.take_generator_core()?;
        let pair = Pair::start(&program, cache, cores, &self.set)?;
        let all = <Kind as clap::ValueEnum>::value_variants();
        println!(
            "| Flood | Capacity /s | Offered /s | Reads confirmed | p99 | Memory, MiB | Records added \
             | Heartbeats in, out | Evictions |\n|---|---|---|---|---|---|---|---|---|"
        );
        for &kind in if self.only.is_empty() { all } else { &self.only } {
            let supply = Supply::default();
            let transport = pair.network.transport(self.sources as usize)?;
            let generator =
                Generator::new(transport, kind.workload(pair.target(), supply.clone())?);
            let mut round = Round { kind, pair: &pair, generator, supply, interrupt: &interrupt };
            let capacity = round.find_capacity((self.duration / 10).max(SHORTEST_STEP))?;
            let (outcome, timeline, reads) = round.flood(2.0 * capacity, self.duration)?;
            ensure!(!outcome.ran_dry, "the flood ran out of records");
            let offered = outcome.sent as f64 / outcome.duration_s;
            println!("| {kind} | {capacity:.0} | {offered:.0} | {reads} | {timeline} |");
            eprintln!("{kind}: the node counted {}", timeline.outcomes());
        }
        Ok(())
    }
}

struct Round<'a> {
    kind: Kind,
    pair: &'a Pair,
    generator: Generator,
    supply: Supply,
    interrupt: &'a Interrupt,
}

impl Round<'_> {
    /// The highest rate at which the node takes this kind in, as the offered rate rises.
    fn find_capacity(&mut self, step: Duration) -> Result<f64> {
        let (mut rate, mut capacity) = (self.kind.first_rate(), 0.0_f64);
        loop {
            let (_, timeline, _) = self.flood(rate, step)?;
            let taken = timeline.settled_rate(|outcome| self.kind.is_taken_in_as(outcome));
            eprintln!("{}: took {taken:.0} a second of {rate:.0}", self.kind);
            capacity = capacity.max(taken);
            if rate > capacity * RAMP {
                ensure!(capacity > 0.0, "the node took in none of the {}", self.kind);
                return Ok(capacity);
            }
            rate *= RAMP;
        }
    }

    fn flood(&mut self, rate: f64, duration: Duration) -> Result<(Outcome, Timeline, Reads)> {
        self.interrupt.check()?;
        self.supply.set(rate);
        self.generator.prepare(duration)?;
        let (pair, client) = (self.pair, self.pair.connect()?);
        thread::scope(|scope| {
            let timeline = scope.spawn(|| Timeline::record(pair, duration));
            let reads = scope.spawn(|| Reads::make(client, &pair.records, duration));
            let outcome = self.generator.run(&Plan::new(Load::Rate(rate), duration));
            let joined = "the watchers do not panic";
            Ok((outcome?, timeline.join().expect(joined)?, reads.join().expect(joined)?))
        })
    }
}
