//! What happens to a world. A [`Stage`] has the moves, and [`run`], [`run_trial`] and
//! [`run_race`] play them at random.

mod admin;
mod cabal;
mod chaos;
mod evidence;
mod naming;
mod race;
mod stage;
mod trial;

use std::ops::Range;
use std::sync::Mutex;
use std::thread;

pub use self::chaos::run;
pub use self::race::run_race;
pub use self::stage::Stage;
pub use self::trial::run_trial;
use crate::check::{Caseload, Tally, Turnout, Verdict};
use crate::world::Verbosity;

pub type Scenario = fn(u64, Verbosity) -> Report;

pub struct Report {
    pub seed: u64,
    pub verdict: Verdict,
    pub tally: Tally,
    pub caseload: Caseload,
    pub turnout: Turnout,
    /// Submitters that have died between vote and commit.
    pub blown_fuses: u64,
    pub trace_hash: u64,
}

/// Runs each seed on one of all the cores. A failure is printed at once, and a panic names its seed.
pub fn run_all(run: Scenario, seeds: Range<u64>) -> Vec<Report> {
    let (seeds, reports) = (Mutex::new(seeds), Mutex::new(Vec::new()));
    let next = || seeds.lock().expect("it is held briefly").next();
    let work = || {
        while let Some(seed) = next() {
            let named = thread::Builder::new().name(format!("seed {seed}"));
            let thread = named.spawn(move || run(seed, Verbosity::Quiet)).expect("a thread starts");
            let report = thread.join().unwrap_or_else(|_| panic!("seed {seed} panicked"));
            if let Err(violation) = &report.verdict {
                println!("seed {seed}: {violation}");
            }
            reports.lock().expect("it is held briefly").push(report);
        }
    };
    let cores = thread::available_parallelism().map_or(1, usize::from);
    thread::scope(|scope| (0..cores).for_each(|_| _ = scope.spawn(work)));
    let mut reports = reports.into_inner().expect("no thread has panicked");
    reports.sort_by_key(|report| report.seed);
    reports
}
