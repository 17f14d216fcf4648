//! Seven nodes beside seven members of etcd. Both clusters and their clients share two cores and
//! one disk, in a namespace with no route out.

mod etcd;
mod grpc;
mod iacp;
mod meter;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use iacp_xdp::testbed::{Host, Testbed, TestbedConfig};
use serde::Serialize;

use self::etcd::{Etcd, Tuning};
use self::iacp::Iacp;
pub use self::meter::Costs;
use self::meter::Meter;
use crate::interrupt::Interrupt;
use crate::lineup::Duel;
use crate::rounds::{Method, Sample};
use crate::servers::iacp::{built_program, ensure_on_disk};
use crate::summary::median;

/// The few keys are this many times fewer than the many.
const FEW_KEYS_DIVISOR: usize = 100;
const KEYS_PER_LOAD: usize = 8192;
const CALIBRATION_PASSES: usize = 3;

#[derive(clap::Args)]
pub struct Options {
    /// Keys in each cluster, besides the few. Up to 65,536 may fit the client's memory of signatures
    #[arg(long, default_value_t = 100_000, value_parser = clap::value_parser!(u32).range(100..=1_000_000))]
    cluster_keys: u32,
    /// The nodes' program in the cluster cases [default: built from this checkout]
    #[arg(long, value_name = "FILE")]
    cluster_program: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    /// A confirmed resolve, or a linearizable read.
    Read,
    /// A publish or a put, of a key that exists, so that both clusters keep the same keys.
    Write,
}

trait Cluster {
    /// Pipelines one operation for each index of a key, and checks every reply.
    fn run(&mut self, access: Access, keys: &mut dyn Iterator<Item = usize>) -> Result<Counts>;
    fn window(&self, access: Access) -> usize;
    fn process_ids(&self) -> Vec<u32>;
}

#[derive(Default)]
struct Counts {
    valid: u64,
    invalid: u64,
    first_error: Option<anyhow::Error>,
    /// Those that the client has checked.
    signatures: u64,
}

impl Counts {
    fn add(&mut self, verdict: Result<()>) {
        match verdict {
            Ok(()) => self.valid += 1,
            Err(error) => {
                self.invalid += 1;
                self.first_error.get_or_insert(error);
            }
        }
    }
}

/// What the samples do not say.
#[derive(Serialize)]
pub struct Setting {
    pub etcd_version: String,
    pub keys: usize,
    pub few_keys: usize,
    pub record_bytes: usize,
    pub etcd_calibration: Vec<Trial>,
}

#[derive(Serialize)]
pub struct Trial {
    pub access: Access,
    #[serde(flatten)]
    pub tuning: Tuning,
    pub replies_per_s: f64,
    pub chosen: bool,
}

pub struct Clusters {
    etcd: PathBuf,
    iacp: PathBuf,
    keys: usize,
}

impl Clusters {
    pub fn install(options: &Options, cache: &Path) -> Result<Self> {
        let iacp = options.cluster_program.clone().map_or_else(built_program, Ok)?;
        Ok(Self {
            iacp: iacp.canonicalize().with_context(|| format!("finding {}", iacp.display()))?,
            etcd: etcd::installed_in(cache)?,
            keys: options.cluster_keys.try_into()?,
        })
    }

    pub fn measure(
        &self,
        duels: &[&Duel],
        method: &Method,
        interrupt: &Interrupt,
    ) -> Result<(Setting, Vec<Sample>)> {
        let Testbed { server: host, .. } = &Testbed::new(&TestbedConfig::default())?;
        host.run(|| self.measure_on(host, duels, method, interrupt))?
    }

    fn measure_on(
        &self,
        host: &Host,
        duels: &[&Duel],
        method: &Method,
        interrupt: &Interrupt,
    ) -> Result<(Setting, Vec<Sample>)> {
        let (keys, few_keys) = (self.keys, self.keys / FEW_KEYS_DIVISOR);
        method.cores.take_both()?;
        eprintln!("starting and filling the clusters");
        let mut iacp = Iacp::start(&self.iacp, keys + few_keys)?;
        let folder = iacp.overlay.folder().to_owned();
        ensure_on_disk(&folder)?;
        fill(&mut iacp, keys + few_keys, interrupt).context("filling iacp")?;
        let records = Vec::from_iter(iacp.records.iter().flatten().cloned());
        let mut etcd = Etcd::start(&self.etcd, host, &folder, method.cores, &records)?;
        fill(&mut etcd, keys + few_keys, interrupt).context("filling etcd")?;

        let record_bytes = records[0].as_bytes().len();
        let process_ids = [iacp.process_ids(), etcd.process_ids()].concat();
        let meter = Meter { method, interrupt, process_ids, record_bytes };
        let mut etcd_calibration = Vec::new();
        for access in [Access::Read, Access::Write] {
            if duels.iter().any(|duel| duel.access == access) {
                etcd_calibration.extend(calibrate(&mut etcd, access, keys, &meter)?);
            }
        }
        let etcd_version = etcd.status.version.clone();

        // Each side goes round the keys, so it meets none again before it has met all the others.
        let cursors = || [0..keys, keys..keys + few_keys].map(Iterator::cycle);
        let mut sides: [(usize, &mut dyn Cluster, _); 2] =
            [(0, &mut iacp, cursors()), (1, &mut etcd, cursors())];
        let (mut samples, duration) = (Vec::new(), Duration::from_secs_f64(method.sample_s));
        for round in 1..=method.rounds {
            eprintln!("round {round} of {} for the clusters", method.rounds);
            for duel in duels {
                for (side, cluster, [many, few]) in &mut sides {
                    let (case, keys) = (duel.cases[*side], if duel.few_keys { few } else { many });
                    let sample = meter.sample((case, round), *cluster, duel.access, keys, duration);
                    samples.push(sample.with_context(|| format!("measuring {case}"))?);
                }
            }
            sides.reverse();
        }
        Ok((Setting { etcd_version, keys, few_keys, record_bytes, etcd_calibration }, samples))
    }
}

fn fill(cluster: &mut dyn Cluster, keys: usize, interrupt: &Interrupt) -> Result<()> {
    for first in (0..keys).step_by(KEYS_PER_LOAD) {
        let counts = cluster.run(Access::Write, &mut (first..keys).take(KEYS_PER_LOAD));
        interrupt.check()?;
        counts?.first_error.map_or(Ok(()), Err)?;
    }
    Ok(())
}

/// Tries each way to drive etcd in interleaved passes, and leaves it with the best.
fn calibrate(etcd: &mut Etcd, access: Access, keys: usize, meter: &Meter) -> Result<Vec<Trial>> {
    eprintln!("calibrating etcd's client: {access:?}");
    let duration = Duration::from_secs_f64(meter.method.sample_s / 2.0);
    let mut rates = Vec::from_iter(Tuning::candidates().map(|tuning| (tuning, Vec::new())));
    let mut keys = (0..keys).cycle();
    for pass in 1..=CALIBRATION_PASSES.min(meter.method.rounds) {
        for (tuning, rates) in &mut rates {
            etcd.tunings[access as usize] = *tuning;
            let sample = meter.sample(("calibration", pass), etcd, access, &mut keys, duration)?;
            rates.push(sample.outcome.replies_per_s);
        }
    }
    let trial = |(tuning, rates)| {
        Some(Trial { access, tuning, replies_per_s: median(rates)?, chosen: false })
    };
    let mut trials = Vec::from_iter(rates.into_iter().filter_map(trial));
    let best = trials.iter_mut().max_by(|a, b| a.replies_per_s.total_cmp(&b.replies_per_s));
    let best = best.context("nothing was tried")?;
    (best.chosen, etcd.tunings[access as usize]) = (true, best.tuning);
    Ok(trials)
}
