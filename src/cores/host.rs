//! Which CPUs this process has, and pinning threads to them.

use anyhow::ensure;

use super::CpuList;

#[derive(Clone, Debug)]
pub struct Host {
    pub online: CpuList,
    /// The affinity that the process was started with. `auto` stays within it.
    pub inherited: CpuList,
    /// Kept from the scheduler by `isolcpus`, so missing from every inherited affinity, yet free to use.
    pub isolated: CpuList,
}

impl Host {
    pub fn read() -> Self {
        let inherited: CpuList =
            core_affinity::get_core_ids().unwrap_or_default().iter().map(|core| core.id).collect();
        let sysfs = |name| {
            std::fs::read_to_string(format!("/sys/devices/system/cpu/{name}")).ok()?.parse().ok()
        };
        Self {
            online: sysfs("online").unwrap_or_else(|| inherited.clone()),
            isolated: sysfs("isolated").unwrap_or_default(),
            inherited,
        }
    }
}

/// Pins the calling thread, and believes only what the kernel then reports.
pub fn pin(cpus: &CpuList) -> anyhow::Result<()> {
    if let [id] = cpus.iter().collect::<Vec<_>>()[..] {
        core_affinity::set_for_current(core_affinity::CoreId { id });
    } else {
        kernel::allow(cpus);
    }
    let granted = kernel::affinity_of(thread_id());
    ensure!(
        granted.is_none_or(|granted| granted == *cpus),
        "the kernel forbids CPU {cpus} to this process; check its cpuset"
    );
    Ok(())
}

pub use kernel::{affinity_of, thread_id};

#[cfg(target_os = "linux")]
mod kernel {
    use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
    use nix::unistd::{Pid, gettid};

    use super::CpuList;

    pub fn thread_id() -> i32 {
        gettid().as_raw()
    }

    pub fn affinity_of(thread_id: i32) -> Option<CpuList> {
        let set = sched_getaffinity(Pid::from_raw(thread_id)).ok()?;
        Some((0..CpuSet::count()).filter(|&cpu| set.is_set(cpu) == Ok(true)).collect())
    }

    /// A failure shows when the affinity is read back.
    pub fn allow(cpus: &CpuList) {
        let mut set = CpuSet::new();
        cpus.iter().for_each(|cpu| _ = set.set(cpu));
        _ = sched_setaffinity(gettid(), &set);
    }
}

/// Elsewhere pinning is only a hint, and cannot be read back.
#[cfg(not(target_os = "linux"))]
mod kernel {
    use super::CpuList;

    pub fn thread_id() -> i32 {
        0
    }

    pub fn affinity_of(_: i32) -> Option<CpuList> {
        None
    }

    pub fn allow(_: &CpuList) {}
}
