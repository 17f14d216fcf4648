//! `/sys` and `/proc` trees of large machines, for tests.
//!
//! None is a capture. They follow the kernel's documented layout (admin-guide/cputopology.rst and
//! cgroup-v2.rst, ABI/stable/sysfs-devices-node), with the CPU numberings that firmware uses.

use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;

use super::{CpuList, Host, Tree};
use crate::config::Config;

#[derive(Clone, Copy)]
pub enum Numbering {
    /// Every core's first thread, socket by socket, then every second thread.
    Blocks,
    /// The same, but consecutive cores lie on alternate sockets.
    AlternateSockets,
    /// A core's threads are neighbours, as under most hypervisors.
    Pairs,
}

pub struct Machine(TempDir);

/// A node that listens on every address, with these keys too.
pub fn config(text: &str) -> Config {
    toml::from_str(&format!("listen = ['0.0.0.0:4700']\n{text}")).unwrap()
}

impl Machine {
    /// 2 sockets of 32 cores, with CPUs `n` and `n + 64` on one core. The card is on the second.
    pub fn two_sockets() -> Self {
        Self::new([2, 1, 32, 2], Numbering::Blocks, 1)
    }

    /// It has a card, `eth0`, with the default route and 64 interrupts from 101 on.
    pub fn new(
        [sockets, nodes_per_socket, cores_per_node, threads]: [usize; 4],
        numbering: Numbering,
        card_node: usize,
    ) -> Self {
        // Thousands of small files are much quicker in memory.
        let machine = Self(TempDir::new_in("/dev/shm").or_else(|_| TempDir::new()).unwrap());
        let (nodes, cores_per_socket) =
            (sockets * nodes_per_socket, nodes_per_socket * cores_per_node);
        let cores = nodes * cores_per_node;
        let cpus_of = |core: usize| {
            (0..threads).map(move |thread| match numbering {
                Numbering::Blocks => thread * cores + core,
                Numbering::AlternateSockets => {
                    thread * cores + core % cores_per_socket * sockets + core / cores_per_socket
                }
                Numbering::Pairs => core * threads + thread,
            })
        };
        let system = |path: &str, text: &dyn ToString| {
            machine.write(&format!("/sys/devices/system/{path}"), &text.to_string())
        };
        for core in 0..cores {
            let siblings: CpuList = cpus_of(core).collect();
            for topology in siblings.iter().map(|cpu| format!("cpu/cpu{cpu}/topology")) {
                system(&format!("{topology}/thread_siblings_list"), &siblings);
                system(&format!("{topology}/physical_package_id"), &(core / cores_per_socket));
            }
        }
        for node in 0..nodes {
            let cores = node * cores_per_node..(node + 1) * cores_per_node;
            system(
                &format!("node/node{node}/cpulist"),
                &CpuList::from_iter(cores.flat_map(cpus_of)),
            );
        }
        system("cpu/online", &CpuList::from_iter(0..cores * threads));
        system("cpu/isolated", &"");
        machine.card("eth0", card_node, 64, 100);
        machine.default_route("eth0");
        machine
    }

    /// Interrupt `first` is for link events, and the next ones are the queues'. All may run anywhere.
    pub fn card(&self, name: &str, node: usize, queues: usize, first: usize) {
        let device = format!("/sys/class/net/{name}/device");
        self.write(&format!("{device}/numa_node"), &node.to_string());
        let online = self.tree().text("/sys/devices/system/cpu/online").unwrap();
        let mut table = self.tree().text("/proc/interrupts").unwrap_or("CPU0 CPU1".into());
        let labels = (0..queues).map(|queue| format!("mlx5_comp{queue}"));
        for (number, label) in (first..).zip(["mlx5_async0".to_owned()].into_iter().chain(labels)) {
            table += &format!("\n {number}: 0 0 IR-PCI-MSI 1-edge {label}@pci:0000:3b:00.0");
            self.write(&format!("{device}/msi_irqs/{number}"), "msix");
            self.write(&format!("/proc/irq/{number}/smp_affinity_list"), &online);
        }
        self.write("/proc/interrupts", &table);
    }

    pub fn default_route(&self, interface: &str) {
        let table = format!(
            "Iface\tDestination\tGateway\tFlags\tRefCnt\tUse\tMetric\tMask\tMTU\tWindow\tIRTT\n\
             backup0\t00000000\t010200C0\t0003\t0\t0\t600\t00000000\t0\t0\t0\n\
             local0\t000200C0\t00000000\t0001\t0\t0\t0\t00FFFFFF\t0\t0\t0\n\
             {interface}\t00000000\t010200C0\t0003\t0\t0\t100\t00000000\t0\t0\t0"
        );
        self.write("/proc/thread-self/net/route", &table);
    }

    pub fn write(&self, path: &str, text: &str) {
        let path = self.place(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{text}\n")).unwrap();
    }

    pub fn place(&self, path: &str) -> PathBuf {
        self.0.path().join(path.trim_start_matches('/'))
    }

    pub fn tree(&self) -> Tree {
        Tree(self.0.path().to_owned())
    }

    /// As a process that nothing confines sees it.
    pub fn host(&self) -> Host {
        let mut host = Host::read_from(self.tree(), CpuList::default());
        host.inherited = host.online.filter(|cpu| !host.isolated.contains(cpu));
        host
    }

    pub fn host_within(&self, affinity: &str) -> Host {
        Host::read_from(self.tree(), affinity.parse().unwrap())
    }
}
