//! The node processes of a local overlay.

use std::fs::{self, File};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::layout::{Layout, NodeFiles};
use crate::node::Status;
use crate::node::admin::{self, Request};

const START_PATIENCE: Duration = Duration::from_secs(120);
const STOP_PATIENCE: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Dropping it stops those that still run.
pub struct Processes(Vec<Option<Child>>);

impl Processes {
    pub fn start(layout: &Layout) -> anyhow::Result<Self> {
        let mut processes = Self(Vec::new());
        for node in &layout.nodes {
            let log = File::create(node.dir.join("log"))?;
            let child = Command::new(std::env::current_exe()?)
                .args(["run", "--stop-with", &std::process::id().to_string(), "-c"])
                .arg(node.config_path())
                .stdin(Stdio::null())
                .stdout(log.try_clone()?)
                .stderr(log)
                .spawn()
                .context("cannot start a node")?;
            let pid = child.id();
            processes.0.push(Some(child));
            fs::write(node.dir.join("pid"), format!("{pid}\n"))?;
        }
        Ok(processes)
    }

    /// Waits until every node has filled its routing table. Gives `false` if told to stop first.
    pub fn await_overlay(
        &mut self,
        layout: &Layout,
        is_stopping: &AtomicBool,
    ) -> anyhow::Result<bool> {
        let started = Instant::now();
        for (index, node) in layout.nodes.iter().enumerate() {
            while !has_joined(node, layout.nodes.len()) {
                std::thread::sleep(POLL_INTERVAL);
                if is_stopping.load(Ordering::Relaxed) {
                    return Ok(false);
                }
                if let Some((index, status)) = self.reap().next() {
                    let log =
                        fs::read_to_string(layout.nodes[index].dir.join("log")).unwrap_or_default();
                    let cause = log.lines().last().map_or(status.to_string(), |line| {
                        line.trim_start_matches("iacp: ").to_owned()
                    });
                    bail!("node {index} did not start: {cause}");
                }
                ensure!(started.elapsed() < START_PATIENCE, "node {index} has not found its peers");
            }
        }
        Ok(true)
    }

    /// The nodes that have ended since the last call.
    pub fn reap(&mut self) -> impl Iterator<Item = (usize, ExitStatus)> {
        self.0.iter_mut().enumerate().filter_map(|(index, slot)| {
            let status = slot.as_mut()?.try_wait().ok()??;
            *slot = None;
            Some((index, status))
        })
    }
}

fn has_joined(node: &NodeFiles, nodes: usize) -> bool {
    admin::ask(&node.config.data_dir, &Request::Status).is_ok_and(|status: Status| {
        !status.catching_up && status.peers >= node.config.routing.k.min(nodes - 1)
    })
}

impl Drop for Processes {
    fn drop(&mut self) {
        for child in self.0.iter().flatten() {
            _ = kill(Pid::from_raw(child.id() as i32), Signal::SIGTERM);
        }
        let started = Instant::now();
        while self.0.iter().any(Option::is_some) && started.elapsed() < STOP_PATIENCE {
            std::thread::sleep(POLL_INTERVAL);
            self.reap().for_each(drop);
        }
        for child in self.0.iter_mut().flatten() {
            _ = child.kill().and_then(|()| child.wait());
        }
    }
}
