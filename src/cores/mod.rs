//! The core map: which role runs on which CPUs.

mod auto;
mod list;
#[cfg(test)]
pub mod machines;
mod nic;
mod pin;
#[cfg(test)]
mod tests;
mod topology;
mod tree;

use anyhow::ensure;
use iacp_planes::Fabric;

pub use self::list::CpuList;
pub use self::nic::{Interrupt, Nic};
pub use self::pin::{affinity_of, pin, thread_id};
pub use self::topology::{Distance, Host};
pub use self::tree::Tree;
use crate::config::Config;

/// `None` is `"auto"`.
#[derive(Clone, Debug, Default, serde::Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Choice(pub Option<CpuList>);

impl Choice {
    fn names(&self, cpu: usize) -> bool {
        self.0.as_ref().is_some_and(|list| list.contains(cpu))
    }
}

impl TryFrom<toml::Value> for Choice {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        match value.as_str() {
            Some("auto") => Ok(Self(None)),
            Some(list) => list.parse().map(|list| Self(Some(list))),
            None => value.to_string().trim_matches(['[', ']']).parse().map(|list| Self(Some(list))),
        }
    }
}

#[derive(Clone, Debug, Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CoresConfig {
    /// One thread on each receives packets and answers reads.
    pub workers: Choice,
    /// One thread on each does handshakes and checks signatures.
    pub verify: Choice,
    /// The one thread that owns the routing table, the records and the ledgers.
    pub control: Choice,
    /// Whatever may block, such as the disk and DNS.
    pub housekeeping: Choice,
}

impl CoresConfig {
    fn roles(&self) -> [(&'static str, &Choice); 4] {
        [
            ("housekeeping", &self.housekeeping),
            ("control", &self.control),
            ("verify", &self.verify),
            ("workers", &self.workers),
        ]
    }
}

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct CoreMap {
    /// One thread on each.
    pub workers: CpuList,
    /// One thread on each.
    pub verify: CpuList,
    pub control: CpuList,
    pub housekeeping: CpuList,
}

impl CoreMap {
    /// Fills in the roles that are `auto`. A node that only loopback can reach takes one worker
    /// and one verify thread, however large the machine.
    pub fn plan(config: &Config, host: &Host) -> anyhow::Result<Self> {
        for (role, choice) in config.cores.roles() {
            for cpu in choice.0.iter().flat_map(CpuList::iter) {
                ensure!(
                    host.online.contains(cpu),
                    "cores.{role}: CPU {cpu} does not exist or is offline; this host has {}",
                    host.online
                );
                ensure!(
                    host.inherited.contains(cpu) || host.isolated.contains(cpu),
                    "cores.{role}: CPU {cpu} is forbidden: this process is allowed only {} (by taskset, CPUAffinity or its cpuset)",
                    host.inherited
                );
            }
        }
        let nics = Nic::serving(config, &host.tree);
        let map = auto::fill(&config.cores, host, &nics, config.is_loopback_only());
        ensure!(
            map.control.len() == 1,
            "cores.control is one thread, so it takes one CPU, not {}",
            map.control
        );
        ensure!(
            map.workers.len() <= Fabric::MAX_WORKERS,
            "cores.workers has at most {} CPUs",
            Fabric::MAX_WORKERS
        );
        Ok(map)
    }

    /// A worker that spun on a shared CPU would keep the others from doing its work.
    pub fn is_shared(&self, worker_cpu: usize) -> bool {
        [&self.verify, &self.control, &self.housekeeping]
            .iter()
            .any(|role| role.contains(worker_cpu))
    }

    pub fn roles(&self) -> [(&'static str, &CpuList); 4] {
        [
            ("workers", &self.workers),
            ("verify", &self.verify),
            ("control", &self.control),
            ("housekeeping", &self.housekeeping),
        ]
    }
}
