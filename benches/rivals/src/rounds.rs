//! Takes the measurements, each case once in every round, so that drift touches all alike.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result};
use iacp_load::{Load, Outcome, Plan};
use serde::Serialize;

use crate::clusters::Costs;
use crate::interrupt::Interrupt;
use crate::lineup::Paced;
use crate::machine::{Cores, State, round_trip_ns};
use crate::stage::{CpuUse, Stage};

#[derive(Clone, Copy, Serialize)]
pub struct Method {
    pub rounds: usize,
    pub sample_s: f64,
    pub slow_above_ns: f64,
    pub cores: Cores,
}

/// One case in one round.
#[derive(Serialize)]
pub struct Sample {
    pub case: &'static str,
    pub round: usize,
    pub state: State,
    /// Between the two cores, before and after.
    pub round_trips_ns: [f64; 2],
    pub load: Load,
    pub cpu_use: CpuUse,
    /// Of a cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub costs: Option<Costs>,
    #[serde(flatten)]
    pub outcome: Outcome,
}

pub fn run(
    stages: &mut [Stage],
    paced: &[&Paced],
    method: &Method,
    interrupt: &Interrupt,
) -> Result<Vec<Sample>> {
    let mut samples = Vec::new();
    for round in 1..=method.rounds {
        eprintln!("round {round} of {}", method.rounds);
        let take = |stage: &mut Stage, case, load| {
            let sample = sample(stage, case, round, load, method);
            interrupt.check()?;
            sample.with_context(|| format!("measuring {case}"))
        };
        let mut peaks = HashMap::new();
        for stage in stages.iter_mut() {
            let (name, window) = (stage.contender.name, stage.contender.client.window);
            let sample = samples.push_mut(take(stage, name, Load::Window(window))?);
            peaks.insert(name, sample.outcome.replies_per_s);
        }
        for case in paced {
            let stage = stages.iter_mut().find(|stage| stage.contender.name == case.contender);
            if let (Some(stage), Some(peak)) =
                (stage, peaks.get(case.of_peak).filter(|it| **it > 0.0))
            {
                let closed_loop = Load::Window(stage.contender.client.window);
                let load = case.share.map_or(closed_loop, |share| Load::Rate(peak * share));
                samples.push(case.condition.during(stage, |stage| take(stage, case.name, load))?);
            }
        }
        // Nobody keeps the place that follows the heaviest load.
        stages.rotate_left(1);
    }
    Ok(samples)
}

fn sample(
    stage: &mut Stage,
    case: &'static str,
    round: usize,
    load: Load,
    method: &Method,
) -> Result<Sample> {
    let plan = Plan::new(load, Duration::from_secs_f64(method.sample_s));
    stage.prepare(plan.duration)?;
    let before = round_trip_ns(method.cores.server)?;
    let (outcome, cpu_use) = stage.measure(&plan)?;
    let round_trips_ns = [before, round_trip_ns(method.cores.server)?];
    let state = State::between(round_trips_ns, method.slow_above_ns);
    Ok(Sample { case, round, state, round_trips_ns, load, cpu_use, costs: None, outcome })
}
