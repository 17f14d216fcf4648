//! A server process, which never outlives the runner.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use iacp_xdp::testbed::Host;
use nix::errno::Errno;
use nix::unistd::Pid;
use procfs::process::Process;

use crate::machine::{cpu_time, pin};

pub struct ServerProcess {
    child: Child,
    log: PathBuf,
}

impl ServerProcess {
    /// Starts `server` on `host` and `cpus`. It dies with the calling thread, even if that is killed.
    pub fn start(server: &Command, host: &Host, folder: &Path, cpus: &[usize]) -> Result<Self> {
        let log = folder.join("server.log");
        let output = File::create(&log)?;
        let cpus = Vec::from_iter(cpus.iter().map(usize::to_string)).join(",");
        // Each wrapper replaces itself with the next, so the process id stays the server's.
        let mut command = host.command("setpriv");
        command.args(["--pdeathsig", "KILL", "taskset", "--cpu-list", &cpus]);
        command.arg(server.get_program()).args(server.get_args());
        command.envs(server.get_envs().filter_map(|(name, value)| Some((name, value?))));
        command.current_dir(folder).stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        let child = command.spawn().with_context(|| format!("starting {command:?}"))?;
        Ok(Self { child, log })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn ensure_alive(&mut self) -> Result<()> {
        match self.child.try_wait()? {
            Some(status) => bail!("the server ended with {status}\n{}", self.output()),
            None => Ok(()),
        }
    }

    pub fn output(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }

    /// Brings back any thread that chose a CPU for itself, as Knot's workers do.
    pub fn keep_on(&self, cpu: usize) -> Result<()> {
        for task in self.entry()?.tasks()?.flatten() {
            match pin(Pid::from_raw(task.tid), cpu) {
                Ok(()) | Err(Errno::ESRCH) => {}
                Err(error) => return Err(error).context("pinning a server thread"),
            }
        }
        Ok(())
    }

    pub fn thread_named(&self, name: &str) -> Result<i32> {
        let named = self
            .entry()?
            .tasks()?
            .flatten()
            .find(|task| task.stat().is_ok_and(|stat| stat.comm == name));
        Ok(named.with_context(|| format!("the server has no thread named {name}"))?.tid)
    }

    pub fn resident_bytes(&self) -> Result<u64> {
        Ok(self.entry()?.statm()?.resident * procfs::page_size())
    }

    /// Waits for a server that says when it is ready, and gives the time that took.
    pub fn await_ready(&mut self) -> Result<Duration> {
        let started = Instant::now();
        while !self.output().contains("ready") {
            self.ensure_alive()?;
            std::thread::sleep(Duration::from_millis(2));
        }
        Ok(started.elapsed())
    }

    pub fn cpu_time(&self) -> Result<Duration> {
        cpu_time(&self.entry()?)
    }

    fn entry(&self) -> Result<Process> {
        Ok(Process::new(self.child.id().try_into()?)?)
    }
}

impl Drop for ServerProcess {
    fn drop(&mut self) {
        // Both fail only if the server is already gone.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
