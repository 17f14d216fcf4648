//! Pinning threads to CPUs.

use anyhow::ensure;

use super::CpuList;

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
