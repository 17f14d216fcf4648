//! The host: what it is, where threads run, and which state it is in.
//!
//! A virtual machine's two cores may share a cache one second and not the next, which changes the
//! cost of every packet that passes between them. Figures from the two states are kept apart.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};
use std::{fs, hint, thread};

use anyhow::{Context, Result, anyhow, ensure};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;
use procfs::process::Process;
use procfs::{CpuInfo, Current, CurrentSI, KernelStats, Meminfo};
use serde::Serialize;

const THIS_THREAD: Pid = Pid::from_raw(0);

#[derive(Clone, Copy, Serialize)]
pub struct Cores {
    pub server: usize,
    pub generator: usize,
}

impl Cores {
    /// Fills what was not chosen with the first two CPUs that this process may use.
    pub fn choose(server: Option<usize>, generator: Option<usize>) -> Result<Self> {
        let allowed = sched_getaffinity(THIS_THREAD)?;
        let mut free = (0..CpuSet::count()).filter(|cpu| {
            allowed.is_set(*cpu) == Ok(true) && ![server, generator].contains(&Some(*cpu))
        });
        let mut fill =
            |chosen: Option<usize>| chosen.or_else(|| free.next()).context("two CPUs are needed");
        let cores = Self { server: fill(server)?, generator: fill(generator)? };
        ensure!(cores.server != cores.generator, "server and generator need a CPU each");
        for cpu in [cores.server, cores.generator] {
            ensure!(allowed.is_set(cpu) == Ok(true), "CPU {cpu} is missing or forbidden");
        }
        Ok(cores)
    }

    /// Pins the calling thread, and so those that it starts.
    pub fn take_generator_core(self) -> Result<()> {
        pin(THIS_THREAD, self.generator).context("pinning the generator")
    }

    pub fn both(self) -> [usize; 2] {
        [self.server, self.generator]
    }

    /// Gives the two to the calling thread, and so to the threads and processes that it starts.
    pub fn take_both(self) -> Result<()> {
        confine(THIS_THREAD, &self.both()).context("taking both CPUs")
    }
}

pub fn pin(thread: Pid, cpu: usize) -> nix::Result<()> {
    confine(thread, &[cpu])
}

fn confine(thread: Pid, cpus: &[usize]) -> nix::Result<()> {
    let mut only = CpuSet::new();
    cpus.iter().try_for_each(|&cpu| only.set(cpu))?;
    sched_setaffinity(thread, &only)
}

#[derive(Serialize)]
pub struct Hardware {
    pub processor: String,
    pub cpus: usize,
    pub memory_bytes: u64,
    pub kernel: String,
}

impl Hardware {
    pub fn read() -> Result<Self> {
        let cpus = CpuInfo::current()?;
        Ok(Self {
            processor: cpus.model_name(0).unwrap_or("unknown").to_owned(),
            cpus: cpus.num_cores(),
            memory_bytes: Meminfo::current()?.mem_total,
            kernel: fs::read_to_string("/proc/sys/kernel/osrelease")?.trim().to_owned(),
        })
    }
}

/// How long all of a process's threads have run.
pub fn cpu_time(process: &Process) -> Result<Duration> {
    let stat = process.stat()?;
    Ok(Duration::from_millis((stat.utime + stat.stime) * 1000 / procfs::ticks_per_second()))
}

/// How long a CPU has been idle since boot.
pub fn idle_time(cpu: usize) -> Result<Duration> {
    let all = KernelStats::current()?.cpu_time;
    let times = all.get(cpu).with_context(|| format!("no statistics for CPU {cpu}"))?;
    Ok(times.idle_duration() + times.iowait_duration().unwrap_or_default())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Fast,
    Slow,
    /// The state changed during the measurement.
    Mixed,
}

impl State {
    /// Judges a measurement by the round trips before and after it.
    pub fn between(round_trips_ns: [f64; 2], slow_above_ns: f64) -> Self {
        match round_trips_ns.map(|round_trip| round_trip > slow_above_ns) {
            [false, false] => Self::Fast,
            [true, true] => Self::Slow,
            _ => Self::Mixed,
        }
    }
}

/// The time for a cache line to go from the calling thread's core to `cpu` and back.
pub fn round_trip_ns(cpu: usize) -> Result<f64> {
    const BURSTS: u64 = 31;
    const TRIPS_PER_BURST: u64 = 200;
    /// The partner answers each odd number with the next even one, until this.
    const DONE: u64 = u64::MAX;

    let line = AtomicU64::new(0);
    let partner = || {
        let pinned = pin(THIS_THREAD, cpu);
        loop {
            match line.load(Ordering::Acquire) {
                DONE => return pinned,
                odd if odd % 2 == 1 => line.store(odd + 1, Ordering::Release),
                _ => hint::spin_loop(),
            }
        }
    };
    thread::scope(|scope| {
        let partner = scope.spawn(partner);
        let mut bursts_ns = Vec::new();
        for burst in 0..BURSTS {
            let start = Instant::now();
            for trip in burst * TRIPS_PER_BURST..(burst + 1) * TRIPS_PER_BURST {
                line.store(2 * trip + 1, Ordering::Release);
                while line.load(Ordering::Acquire) != 2 * trip + 2 {
                    // The partner starts out on our core and must get to run to leave it.
                    if trip == 0 { thread::yield_now() } else { hint::spin_loop() }
                }
            }
            bursts_ns.push(start.elapsed().as_nanos() as f64 / TRIPS_PER_BURST as f64);
        }
        line.store(DONE, Ordering::Release);
        let pinned = partner.join().map_err(|_| anyhow!("the probe's partner panicked"))?;
        pinned.with_context(|| format!("moving to CPU {cpu}"))?;
        crate::summary::median(bursts_ns).context("no bursts were timed")
    })
}
