//! Times one cluster while the other rests, and says where the CPU time went.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use iacp_load::{Load, Outcome};
use procfs::process::Process;
use serde::Serialize;

use super::{Access, Cluster};
use crate::interrupt::Interrupt;
use crate::machine::{State, cpu_time, idle_time, round_trip_ns};
use crate::rounds::{Method, Sample};
use crate::stage::CpuUse;

/// Longer than etcd puts off a commit to its database.
const REST: Duration = Duration::from_millis(150);
/// All fourteen servers together take no more than this of a rest, once their work is done.
const RESTING_CPU_TIME: Duration = Duration::from_millis(30);
const MAX_RESTS: usize = 20;

/// For each valid reply.
#[derive(Clone, Copy, Serialize)]
pub struct Costs {
    pub servers_cpu_us: f64,
    pub client_cpu_us: f64,
    pub client_signature_checks: f64,
}

pub struct Meter<'a> {
    pub method: &'a Method,
    pub interrupt: &'a Interrupt,
    /// Of both clusters.
    pub process_ids: Vec<u32>,
    pub record_bytes: usize,
}

impl Meter<'_> {
    /// Begins operations for `duration`, and takes their rate up to the end of the last.
    pub fn sample(
        &self,
        (case, round): (&'static str, usize),
        cluster: &mut dyn Cluster,
        access: Access,
        keys: &mut dyn Iterator<Item = usize>,
        duration: Duration,
    ) -> Result<Sample> {
        self.await_rest()?;
        let first_round_trip_ns = self.round_trip_ns()?;
        let (before, start) = (self.cpu_clocks(cluster)?, Instant::now());
        let counts = cluster.run(access, &mut keys.take_while(|_| start.elapsed() < duration));
        let duration_s = start.elapsed().as_secs_f64();
        self.interrupt.check()?;
        let (counts, after) = (counts?, self.cpu_clocks(cluster)?);
        let round_trips_ns = [first_round_trip_ns, self.round_trip_ns()?];
        if let Some(error) = &counts.first_error {
            eprintln!("{case}: {} invalid, the first: {error:#}", counts.invalid);
        }

        let [servers_s, client_s, idle_s] =
            std::array::from_fn(|i| after[i].saturating_sub(before[i]).as_secs_f64());
        let share = |seconds: f64| (seconds / (2.0 * duration_s)).clamp(0.0, 1.0);
        let each = |total: f64| total / counts.valid.max(1) as f64;
        Ok(Sample {
            case,
            round,
            state: State::between(round_trips_ns, self.method.slow_above_ns),
            round_trips_ns,
            load: Load::Window(cluster.window(access)),
            cpu_use: CpuUse {
                server: share(servers_s),
                of_which_receiving: 0.0,
                unrelated: 1.0 - share(servers_s + client_s + idle_s),
            },
            costs: Some(Costs {
                servers_cpu_us: each(servers_s * 1e6),
                client_cpu_us: each(client_s * 1e6),
                client_signature_checks: each(counts.signatures as f64),
            }),
            outcome: Outcome {
                replies_per_s: counts.valid as f64 / duration_s,
                reply_bytes: self.record_bytes as u64,
                sent: counts.valid + counts.invalid,
                replies: counts.valid,
                invalid: counts.invalid,
                checked: counts.valid + counts.invalid,
                duration_s,
                ..Outcome::default()
            },
        })
    }

    /// What the last sample left to do must not fall into the next. If it does, that shows as
    /// unrelated use of the cores.
    fn await_rest(&self) -> Result<()> {
        for _ in 0..MAX_RESTS {
            let before = total_cpu_time(&self.process_ids)?;
            thread::sleep(REST);
            self.interrupt.check()?;
            if total_cpu_time(&self.process_ids)?.saturating_sub(before) <= RESTING_CPU_TIME {
                break;
            }
        }
        Ok(())
    }

    fn round_trip_ns(&self) -> Result<f64> {
        let cores = self.method.cores;
        cores.take_generator_core()?;
        let round_trip = round_trip_ns(cores.server);
        cores.take_both().and(round_trip)
    }

    fn cpu_clocks(&self, cluster: &dyn Cluster) -> Result<[Duration; 3]> {
        Ok([
            total_cpu_time(&cluster.process_ids())?,
            cpu_time(&Process::myself()?)?,
            self.method.cores.both().into_iter().map(idle_time).sum::<Result<_>>()?,
        ])
    }
}

fn total_cpu_time(process_ids: &[u32]) -> Result<Duration> {
    process_ids.iter().map(|&id| cpu_time(&Process::new(id.try_into()?)?)).sum()
}
