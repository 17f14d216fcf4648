//! The core map: which role runs on which CPUs.

mod host;
mod list;

use anyhow::ensure;
use iacp_planes::Fabric;

pub use self::host::{Host, affinity_of, pin, thread_id};
pub use self::list::CpuList;

/// `None` is `"auto"`.
#[derive(Clone, Debug, Default, serde::Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Choice(pub Option<CpuList>);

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
    pub workers: Choice,
    pub verify: Choice,
    pub control: Choice,
    pub housekeeping: Choice,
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
    pub fn plan(config: &CoresConfig, host: &Host, is_loopback_only: bool) -> anyhow::Result<Self> {
        let roles = [&config.housekeeping, &config.control, &config.verify, &config.workers];
        for (role, choice) in ["housekeeping", "control", "verify", "workers"].iter().zip(roles) {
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
        let taken_by = |roles: &[&Choice], cpu| {
            roles.iter().any(|choice| choice.0.as_ref().is_some_and(|list| list.contains(cpu)))
        };
        // If no CPU is left, share with any role but the workers, and only then with them.
        let mut free = [&roles[..], &roles[3..], &[]]
            .map(|roles| {
                host.inherited.iter().filter(|&cpu| !taken_by(roles, cpu)).collect::<Vec<_>>()
            })
            .into_iter()
            .find(|cpus| !cpus.is_empty())
            .unwrap_or(vec![0]);
        let most = if is_loopback_only { 1 } else { Fabric::MAX_WORKERS };
        // From the top down, always leaving the lowest CPU for whatever remains.
        let mut assign = |choice: &Choice, wanted: fn(usize) -> usize| {
            choice.0.clone().unwrap_or_else(|| {
                match wanted(free.len()).clamp(1, most).min(free.len() - 1) {
                    0 => free.iter().copied().collect(),
                    count => free.split_off(free.len() - count).into_iter().collect(),
                }
            })
        };
        let workers = assign(&config.workers, |free| free.saturating_sub(2) * 3 / 4);
        let verify = assign(&config.verify, |free| free.saturating_sub(2));
        let control = assign(&config.control, |_| 1);
        let housekeeping =
            config.housekeeping.0.clone().unwrap_or_else(|| free.into_iter().collect());
        ensure!(
            control.len() == 1,
            "cores.control is one thread, so it takes one CPU, not {control}"
        );
        ensure!(
            workers.len() <= Fabric::MAX_WORKERS,
            "cores.workers has at most {} CPUs",
            Fabric::MAX_WORKERS
        );
        Ok(Self { workers, verify, control, housekeeping })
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

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(config: &str, inherited: &str, is_loopback_only: bool) -> Result<String, String> {
        let host = Host {
            online: "0-63".parse()?,
            inherited: inherited.parse()?,
            isolated: "60-63".parse()?,
        };
        let map = CoreMap::plan(&toml::from_str(config).unwrap(), &host, is_loopback_only)
            .map_err(|e| e.to_string())?;
        Ok(map.roles().map(|(_, cpus)| cpus.to_string()).join(" "))
    }

    #[test]
    fn auto_gives_workers_their_own_cores_as_far_as_it_can() {
        assert_eq!(plan("", "3", false).unwrap(), "3 3 3 3");
        assert_eq!(plan("", "0-1", false).unwrap(), "1 0 0 0");
        assert_eq!(plan("", "0-3", false).unwrap(), "3 2 1 0");
        assert_eq!(plan("", "0-15", false).unwrap(), "6-15 2-5 1 0");
        assert_eq!(plan("", "0-15", true).unwrap(), "15 14 13 0-12");
        assert_eq!(plan("workers = 0", "0-1", false).unwrap(), "0 1 1 1");
        assert_eq!(plan("workers = [0, 1]", "0-1", false).unwrap(), "0-1 1 0 0");
    }

    #[test]
    fn ids_are_the_kernels_and_isolated_cpus_may_be_named() {
        assert_eq!(plan("workers = '60-63'", "4-6", false).unwrap(), "60-63 6 5 4");
        assert!(plan("workers = '0'", "4-6", false).unwrap_err().contains("CPU 0 is forbidden"));
        assert!(plan("verify = '64'", "4-6", false).unwrap_err().contains("CPU 64 does not exist"));
    }
}
