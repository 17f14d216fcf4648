//! Fills in the roles that the config leaves to `auto`.

use std::cmp::Reverse;

use iacp_planes::Fabric;

use super::{CoreMap, CoresConfig, CpuList, Distance, Host, Nic};

/// One CPU for control and one for housekeeping.
const SET_ASIDE: usize = 2;

pub fn fill(config: &CoresConfig, host: &Host, nics: &[Nic], is_loopback_only: bool) -> CoreMap {
    let most = if is_loopback_only { 1 } else { Fabric::MAX_WORKERS };
    let mut pool = Pool::new(config, host, nics);
    let workers = config.workers.0.clone().unwrap_or_else(|| pool.take_for_workers(most));
    // Control writes the tables that the workers read, so it gets the next best place.
    let control_core = (config.control.0.is_none() && pool.has_threads_or_sockets())
        .then(|| pool.take_cores(1, |_| true))
        .flatten();
    let set_aside = if control_core.is_some() { 1 } else { SET_ASIDE };
    let verify = (config.verify.0.clone())
        .unwrap_or_else(|| pool.take_cpus(pool.spare(set_aside).clamp(1, most)));
    let control = config.control.0.clone().or(control_core).unwrap_or_else(|| pool.take_cpus(1));
    let housekeeping = config.housekeeping.0.clone().unwrap_or_else(|| pool.rest());
    CoreMap { workers, verify, control, housekeeping }
}

/// The free CPUs by core. The best place for a worker is last, and the first CPU is never taken.
struct Pool<'a> {
    cores: Vec<Vec<usize>>,
    host: &'a Host,
    nics: &'a [Nic],
}

impl<'a> Pool<'a> {
    fn new(config: &CoresConfig, host: &'a Host, nics: &'a [Nic]) -> Self {
        let is_worker = |cpu| config.workers.names(cpu);
        let is_named = |cpu| config.roles().iter().any(|(_, choice)| choice.names(cpu));
        // If no CPU is left, share a worker's core, then another role's CPU, and only then a worker's.
        let bars: [&dyn Fn(usize) -> bool; 4] = [
            &|cpu| is_named(cpu) || host.siblings(cpu).any(is_worker),
            &is_named,
            &is_worker,
            &|_| false,
        ];
        let free = (bars.iter().map(|is_barred| host.inherited.filter(|cpu| !is_barred(cpu))))
            .find(|free| free.len() > 0)
            .unwrap_or_else(|| CpuList::from_iter([0]));
        let core = |cpu| {
            let threads =
                free.filter(|other| other == cpu || host.siblings(cpu).any(|s| s == other));
            Some(Vec::from_iter(threads.iter())).filter(|threads| threads[0] == cpu)
        };
        let mut cores: Vec<_> = free.iter().filter_map(core).collect();
        // The kernel does its own chores on the lowest CPU, so that one stays for housekeeping.
        let chores = free.iter().find(|&cpu| !host.isolated.contains(cpu));
        cores.sort_by_key(|threads| {
            let cpu = threads[0];
            (
                chores.is_none_or(|chores| !threads.contains(&chores)),
                !host.siblings(cpu).any(is_named),
                Reverse(host.distance(cpu, nics)),
                host.isolated.contains(cpu),
                cpu,
            )
        });
        Self { cores, host, nics }
    }

    /// Three quarters of the cores, as far as the card's socket has them. Their second threads go
    /// to no role, and so are free for the card's interrupts.
    fn take_for_workers(&mut self, most: usize) -> CpuList {
        let (host, nics) = (self.host, self.nics);
        let wanted = (self.cores.len().saturating_sub(SET_ASIDE) * 3 / 4).clamp(1, most);
        self.take_cores(wanted, |cpu| host.distance(cpu, nics) < Distance::OtherSocket)
            .or_else(|| self.take_cores(wanted, |_| true))
            .unwrap_or_else(|| self.take_cpus(1))
    }

    /// Whether it matters which core control gets, and verify would still have one.
    fn has_threads_or_sockets(&self) -> bool {
        let distance = |threads: &Vec<usize>| self.host.distance(threads[0], self.nics);
        let is_uneven = |threads| distance(threads) != distance(&self.cores[0]);
        self.cores.len() > SET_ASIDE && self.cores.iter().any(|it| it.len() > 1 || is_uneven(it))
    }

    /// The first thread of each of up to `count` cores, or `None` if none suits.
    fn take_cores(&mut self, count: usize, suits: impl Fn(usize) -> bool) -> Option<CpuList> {
        let best = self.cores[1..].iter().rev().take(count).take_while(|core| suits(core[0]));
        let taken = self.cores.split_off(self.cores.len() - best.count());
        (!taken.is_empty()).then(|| taken.iter().map(|threads| threads[0]).collect())
    }

    /// The CPUs left when `cores` whole cores are set aside.
    fn spare(&self, cores: usize) -> usize {
        self.cores.iter().skip(cores).map(Vec::len).sum()
    }

    /// Up to `count` CPUs. Once only the first is left, it is shared.
    fn take_cpus(&mut self, count: usize) -> CpuList {
        let count = count.min(self.spare(0) - 1);
        if count == 0 {
            return self.rest();
        }
        let mut take = || {
            let cpu = self.cores.last_mut()?.pop();
            self.cores.retain(|threads| !threads.is_empty());
            cpu
        };
        (0..count).filter_map(|_| take()).collect()
    }

    /// The scheduler never moves a thread on or off an isolated CPU, so a shared set avoids them.
    fn rest(&self) -> CpuList {
        let all: CpuList = self.cores.iter().flatten().copied().collect();
        Some(all.filter(|cpu| !self.host.isolated.contains(cpu)))
            .filter(|scheduled| scheduled.len() > 0)
            .unwrap_or(all)
    }
}
