//! `iacp publish --keep`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Context;
use iacp_client::{Agent, Config, Eid, Keeper, Upkeep};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

use super::fleet::Fleet;
use super::report::Report;
use crate::output::{Exit, Failure, Output};

pub fn one(config: Config, ttl: Duration, agent: Agent, output: Output) -> Result<(), Failure> {
    let stop = stop_on_signal()?;
    let mut keeper = Keeper::new(config, ttl)?;
    keeper.adopt(vec![agent]).into_iter().for_each(|(eid, upkeep)| show(output, eid, upkeep));
    stay(keeper, &stop, output)
}

pub fn fleet(
    config: Config,
    ttl: Duration,
    mut fleet: Fleet,
    output: Output,
) -> Result<(), Failure> {
    let stop = stop_on_signal()?;
    let mut keeper = Keeper::new(config, ttl)?;
    while !fleet.is_done() && !stop.load(Ordering::Relaxed) {
        // The first agents of a long manifest may fall due before the last is read.
        keeper.tend().into_iter().for_each(|(eid, upkeep)| show(output, eid, upkeep));
        fleet.take_round(keeper.batch_size(), |agents| {
            let results = keeper.adopt(agents).into_iter();
            results.map(|(eid, upkeep)| Report::of_upkeep(eid, upkeep)).collect()
        });
    }
    stay(keeper, &stop, output)
}

fn stay(mut keeper: Keeper, stop: &AtomicBool, output: Output) -> Result<(), Failure> {
    keeper.run(stop, |eid, upkeep| show(output, eid, upkeep));
    if keeper.is_empty() && !stop.load(Ordering::Relaxed) {
        return Err(Failure::summary(Exit::Failed, "no agent is left to keep"));
    }
    Ok(())
}

fn show(output: Output, eid: Eid, upkeep: Upkeep) {
    Report::of_upkeep(eid, upkeep).print(output, None);
}

/// The first signal lets the requests in flight end. A second does not wait for them.
fn stop_on_signal() -> anyhow::Result<Arc<AtomicBool>> {
    let stop = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        flag::register_conditional_shutdown(signal, 0, stop.clone())
            .and_then(|_| flag::register(signal, stop.clone()))
            .context("cannot catch signals")?;
    }
    Ok(stop)
}
