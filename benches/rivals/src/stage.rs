//! One contender, ready to be measured: its network, its server and its generator.
//!
//! Contenders share no network, because an XDP program on a veth pair changes what every packet
//! on that pair costs.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{array, thread};

use anyhow::{Context, Result, anyhow};
use iacp_load::{Generator, Load, Outcome, Plan};
use serde::Serialize;
use tempfile::TempDir;

use crate::interrupt::Interrupt;
use crate::lineup::Contender;
use crate::machine::{Cores, idle_time};
use crate::network::{Network, SERVER_ADDRESS};
use crate::process::ServerProcess;
use crate::report::Entrant;
use crate::servers::{Site, Supply};
use crate::swarm::Swarm;

const STARTUP_LIMIT: Duration = Duration::from_secs(30);
const WARM_UP: Duration = Duration::from_millis(200);

/// Shares of the server's core, or of a cluster's two, to the 10 ms that the kernel counts in.
#[derive(Clone, Copy, Default, Serialize)]
pub struct CpuUse {
    /// The server's process and the kernel thread that receives for it.
    pub server: f64,
    pub of_which_receiving: f64,
    /// Other programs, or other guests of the hypervisor.
    pub unrelated: f64,
}

/// The fields are dropped in this order.
pub struct Stage {
    pub contender: &'static Contender,
    cores: Cores,
    generator: Generator,
    pub server: ServerProcess,
    _swarm: Option<Swarm>,
    pub network: Network,
    pub site: Site,
    start: Option<Duration>,
    _scratch: TempDir,
}

impl Stage {
    pub fn start(
        contender: &'static Contender,
        installed: PathBuf,
        cache: &Path,
        cores: Cores,
        interrupt: &Interrupt,
    ) -> Result<Self> {
        let scratch = tempfile::Builder::new().prefix("scratch-").tempdir_in(cache)?;
        let network = Network::new(cores)?;
        let host = network.server_host();
        let site = Site {
            installed,
            scratch: scratch.path().to_owned(),
            address: SERVER_ADDRESS,
            interface: host.interface().to_owned(),
            sources: contender.client.sources,
            records: contender.records,
        };
        let command = (contender.server.command)(&site)?;
        let swarm = contender.server.needs_swarm.then(|| Swarm::start(host)).transpose()?;
        let mut server = ServerProcess::start(&command, host, &site.scratch, &[cores.server])?;
        let start = matches!(contender.server.supply, Supply::Built(_))
            .then(|| server.await_ready())
            .transpose()?;
        let generator =
            Generator::new(network.transport(site.sources)?, (contender.workload)(&site)?);
        let mut stage = Self {
            contender,
            cores,
            generator,
            server,
            _swarm: swarm,
            network,
            site,
            start,
            _scratch: scratch,
        };
        stage.warm_up(interrupt)?;
        Ok(stage)
    }

    /// Waits until every reply passes the full check, which also shows that the tables are filled.
    fn warm_up(&mut self, interrupt: &Interrupt) -> Result<()> {
        let deadline = Instant::now() + STARTUP_LIMIT;
        let load = Load::Window(self.contender.client.window);
        let plan = Plan { check_every: 1, ..Plan::new(load, WARM_UP) };
        loop {
            thread::sleep(WARM_UP);
            interrupt.check()?;
            self.server.ensure_alive()?;
            let problem = match self.generator.run(&plan) {
                Ok(outcome) if outcome.replies > 0 && outcome.invalid == 0 => return Ok(()),
                Ok(Outcome { sent, replies, invalid, .. }) => {
                    anyhow!(
                        "{sent} requests drew {replies} valid replies and {invalid} invalid ones"
                    )
                }
                Err(error) => error.into(),
            };
            if Instant::now() > deadline {
                let output = self.server.output();
                return Err(problem).context(format!("not ready in time; it printed {output:?}"));
            }
        }
    }

    pub fn entrant(&self) -> Result<Entrant> {
        let Contender { name, server, records, .. } = self.contender;
        let generator = self.generator.transport().describe();
        Ok(Entrant {
            name,
            server: server.name,
            version: server.version,
            generator,
            records: *records,
            resident_bytes: self.server.resident_bytes()?,
            start_s: self.start.map(|start| start.as_secs_f64()),
        })
    }

    /// Does the untimed work that precedes a measurement.
    pub fn prepare(&mut self, duration: Duration) -> Result<()> {
        self.server.ensure_alive()?;
        self.server.keep_on(self.cores.server)?;
        self.network.ensure_receivers_unchanged()?;
        Ok(self.generator.prepare(duration)?)
    }

    pub fn measure(&mut self, plan: &Plan) -> Result<(Outcome, CpuUse)> {
        let (before, start) = (self.cpu_clocks()?, Instant::now());
        let outcome = self.generator.run(plan)?;
        self.server.ensure_alive()?;
        let (after, elapsed) = (self.cpu_clocks()?, start.elapsed());
        let [process, receiving, idle] = array::from_fn(|i| after[i].saturating_sub(before[i]));
        // The wait for lost replies is idle time, and would dilute a share of `elapsed`.
        let share = |time: Duration| (time.as_secs_f64() / outcome.duration_s).min(1.0);
        let unrelated = elapsed.saturating_sub(process + receiving + idle);
        let cpu_use = CpuUse {
            server: share(process + receiving),
            of_which_receiving: share(receiving),
            unrelated: unrelated.div_duration_f64(elapsed),
        };
        Ok((outcome, cpu_use))
    }

    fn cpu_clocks(&self) -> Result<[Duration; 3]> {
        Ok([
            self.server.cpu_time()?,
            self.network.server_receive_time()?,
            idle_time(self.cores.server)?,
        ])
    }
}
