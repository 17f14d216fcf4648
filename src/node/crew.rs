//! A node's threads: each is pinned before it starts, and none may die alone.

use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, JoinHandle};

use anyhow::Context;
use iacp_planes::Fabric;

use super::reload::Dials;
use super::timesheet::{Meter, Timesheet};
use crate::cores::{CpuList, pin, thread_id};
use crate::logging;

#[derive(Clone, Debug)]
pub struct Hand {
    pub role: &'static str,
    pub name: String,
    pub thread_id: i32,
    pub timesheet: Timesheet,
}

impl Hand {
    fn new(role: &'static str, name: &str, thread_id: i32) -> Self {
        Self { role, name: name.to_owned(), thread_id, timesheet: Timesheet::start() }
    }
}

pub type Roll = Arc<Mutex<Vec<Hand>>>;

/// Dropping it stops the threads and waits for them.
pub struct Crew {
    /// Threads that take a reload subscribe here as they start.
    pub dials: Dials,
    fabric: Arc<Fabric>,
    roll: Roll,
    handles: Vec<JoinHandle<()>>,
}

impl Crew {
    /// Enrols the calling thread and the log's as housekeeping.
    pub fn new(fabric: Arc<Fabric>, housekeeping: &CpuList) -> anyhow::Result<Self> {
        pin(housekeeping).context("cores.housekeeping")?;
        // A node without one of its threads would answer wrongly, which is worse than not at all.
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            report(panic);
            std::process::abort();
        }));
        let main = Hand::new("housekeeping", "main", thread_id());
        let log = logging::writer().map(|id| Hand::new("housekeeping", "log", id));
        let roll = Arc::new(Mutex::new([main].into_iter().chain(log).collect()));
        Ok(Self { dials: Dials::default(), fabric, roll, handles: Vec::new() })
    }

    pub fn roll(&self) -> Roll {
        self.roll.clone()
    }

    /// Returns when `prepare` has run on the new thread, with its error if it failed.
    pub fn spawn<S>(
        &mut self,
        role: &'static str,
        name: &str,
        cpus: &CpuList,
        prepare: impl FnOnce() -> anyhow::Result<S> + Send + 'static,
        run: impl FnOnce(S) -> anyhow::Result<()> + Send + 'static,
    ) -> anyhow::Result<()> {
        let (report, outcome) = mpsc::channel();
        let cpus = cpus.clone();
        let body = move || match pin(&cpus)
            .with_context(|| format!("cores.{role}"))
            .and_then(|()| prepare())
        {
            Err(error) => _ = report.send(Err(error)),
            Ok(state) => {
                _ = report.send(Ok(thread_id()));
                if let Err(error) = run(state) {
                    tracing::error!("a {role} thread has failed, so the node stops: {error:#}");
                    logging::flush();
                    std::process::exit(1);
                }
            }
        };
        self.handles.push(thread::Builder::new().name(name.to_owned()).spawn(body)?);
        let hand = Hand::new(role, name, outcome.recv()??);
        self.roll.lock().expect("a panic aborts").push(hand);
        Ok(())
    }

    /// For a thread that has nothing to prepare and cannot fail.
    pub fn start(
        &mut self,
        role: &'static str,
        name: &str,
        cpus: &CpuList,
        run: impl FnOnce() + Send + 'static,
    ) -> anyhow::Result<()> {
        let run = |()| {
            run();
            Ok(())
        };
        self.spawn(role, name, cpus, || Ok(()), run)
    }

    /// Says how to time the thread that was started last.
    pub fn meter(&mut self, meter: Meter) {
        if let Some(hand) = self.roll.lock().expect("a panic aborts").last_mut() {
            hand.timesheet.meter = meter;
        }
    }

    /// A housekeeping thread that blocks in the kernel, and that a stop does not wait for.
    pub fn detach(
        &mut self,
        name: &str,
        cpus: &CpuList,
        run: impl FnOnce() + Send + 'static,
    ) -> anyhow::Result<()> {
        self.detach_as("housekeeping", name, cpus, run)
    }

    /// The same in any role.
    pub fn detach_as(
        &mut self,
        role: &'static str,
        name: &str,
        cpus: &CpuList,
        run: impl FnOnce() + Send + 'static,
    ) -> anyhow::Result<()> {
        self.start(role, name, cpus, run)?;
        self.handles.pop();
        Ok(())
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        self.fabric.stop();
        self.handles.drain(..).for_each(|handle| _ = handle.join());
    }
}
