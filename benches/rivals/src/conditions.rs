//! Circumstances that hold for one sample only.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use iacp_load::{Generator, Load, Plan};
use iacp_workloads::{Question, Recipe, Store};
use nix::sys::ptrace;
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;

use crate::command::run;
use crate::servers::iacp;
use crate::stage::Stage;

#[derive(Clone, Copy)]
pub enum Condition {
    Ordinary,
    /// The kernel thread that receives for the server runs only when the server does not, so an
    /// excess is dropped before it has cost the core anything.
    ReceiverYields,
    /// The node's disk thread stands still, and every queue before it is full of writes.
    DiskStalled,
}

impl Condition {
    pub fn during<R>(
        self,
        stage: &mut Stage,
        measure: impl FnOnce(&mut Stage) -> Result<R>,
    ) -> Result<R> {
        match self {
            Self::Ordinary => measure(stage),
            Self::ReceiverYields => {
                let receiver = stage.network.server_receiver().to_string();
                let renice = |to| {
                    run(std::process::Command::new("renice")
                        .args([to, "-p", &receiver])
                        .stdout(std::process::Stdio::null()))
                };
                renice("19")?;
                let result = measure(stage);
                renice("0").and(result)
            }
            Self::DiskStalled => {
                let disk = Pid::from_raw(stage.server.thread_named("disk")?);
                ptrace::seize(disk, ptrace::Options::empty())
                    .and_then(|()| ptrace::interrupt(disk))
                    .context("stopping the disk thread")?;
                waitpid(disk, Some(WaitPidFlag::__WALL))?;
                let result = fill_queues(stage).and_then(|()| measure(stage));
                ptrace::detach(disk, None)?;
                // The backlog must not fall into the next sample.
                std::thread::sleep(Duration::from_millis(500));
                result
            }
        }
    }
}

fn fill_queues(stage: &Stage) -> Result<()> {
    let workload = Store::new(Recipe::default()).aimed_at(iacp::target(&stage.site)?);
    let mut writer = Generator::new(stage.network.transport(1)?, workload);
    let outcome = writer.run(&Plan::new(Load::Rate(30_000.0), Duration::from_millis(800)))?;
    ensure!(
        outcome.replies == 0 && outcome.invalid > 0,
        "the writes did not pile up until they were refused: {outcome:?}"
    );
    Ok(())
}
