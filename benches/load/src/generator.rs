//! Takes a workload through set-up, preloading and timed runs.

use std::time::{Duration, Instant};

use crate::dialogue::converse;
use crate::ledger::Ledger;
use crate::outcome::Tally;
use crate::run::Leg;
use crate::{Error, Outcome, Phase, Plan, Transport, Workload};

/// Items loaded between looks at whether the set-up needs renewing.
const PRELOAD_CHUNK: usize = 8192;

/// Drives one workload over one transport, on the calling thread.
pub struct Generator {
    transport: Box<dyn Transport>,
    workload: Box<dyn Workload>,
    /// Outlives a run, so that one run's late replies cannot pass for answers in the next.
    ledger: Ledger,
    set_up_at: Option<Instant>,
    preloaded: usize,
}

impl Generator {
    pub fn new(transport: Box<dyn Transport>, workload: Box<dyn Workload>) -> Self {
        let ledger = Ledger::new(transport.sources(), workload.id_bits());
        Self { transport, workload, ledger, set_up_at: None, preloaded: 0 }
    }

    pub fn transport(&self) -> &dyn Transport {
        &*self.transport
    }

    /// Does whatever must precede a run of `duration` and is not yet done: preloading, stocking
    /// up and set-up. [`Generator::run`] does so itself; call this to keep that work out of
    /// something that you measure around the run.
    pub fn prepare(&mut self, duration: Duration) -> Result<(), Error> {
        let items = self.workload.preload_items();
        while self.preloaded < items {
            self.keep_set_up()?;
            let chunk = self.preloaded..items.min(self.preloaded + PRELOAD_CHUNK);
            self.converse(Phase::Preload, chunk.clone())?;
            self.preloaded = chunk.end;
        }
        self.workload.stock_up(duration);
        self.keep_set_up()
    }

    pub fn run(&mut self, plan: &Plan) -> Result<Outcome, Error> {
        plan.validate()?;
        self.prepare(plan.duration)?;
        // A leg starts in the first half of a set-up's life, so this leaves a quarter to spare.
        let longest_leg = self.workload.setup_lifetime().map_or(Duration::MAX, |life| life / 4);
        let mut tally = Tally::new();
        let mut remaining = plan.duration;
        while !remaining.is_zero() && !tally.counts.ran_dry {
            self.keep_set_up()?;
            let duration = remaining.min(longest_leg.max(Duration::from_millis(1)));
            remaining -= duration;
            let leg = Leg {
                transport: &mut *self.transport,
                workload: &mut *self.workload,
                ledger: &mut self.ledger,
                tally: &mut tally,
                plan: Plan { duration, ..*plan },
            };
            leg.run()?;
        }
        Ok(tally.outcome(plan.load))
    }

    fn keep_set_up(&mut self) -> Result<(), Error> {
        let now = self.transport.now();
        let lifetime = self.workload.setup_lifetime().unwrap_or(Duration::MAX);
        if self.set_up_at.is_some_and(|at| now - at < lifetime / 2) {
            return Ok(());
        }
        let sources = self.transport.sources();
        self.workload.begin_setup(sources);
        self.converse(Phase::Setup, 0..sources)?;
        self.set_up_at = Some(now);
        Ok(())
    }

    fn converse(&mut self, phase: Phase, indices: std::ops::Range<usize>) -> Result<(), Error> {
        converse(&mut *self.transport, &mut *self.workload, phase, indices)
    }
}
