//! Which CPUs a host has, how they are related, and which of them this process may use.

use std::collections::BTreeMap;

use super::{CpuList, Nic, Tree};

const CPUS: &str = "/sys/devices/system/cpu";
const NODES: &str = "/sys/devices/system/node";

#[derive(Clone, Debug)]
pub struct Host {
    pub tree: Tree,
    pub online: CpuList,
    /// The affinity that the process was started with. `auto` stays within it.
    pub inherited: CpuList,
    /// Kept from the scheduler by `isolcpus`, so as a rule not inherited, yet free to use.
    /// Those outside the process's cpuset are left out, since no affinity can reach them.
    pub isolated: CpuList,
    places: BTreeMap<usize, Place>,
}

#[derive(Clone, Debug)]
struct Place {
    threads: CpuList,
    package: Option<i32>,
    numa_node: Option<usize>,
}

/// How far a CPU is from the memory that a card writes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Distance {
    SameNode,
    SameSocket,
    OtherSocket,
}

impl Host {
    pub fn read() -> Self {
        let cpus = core_affinity::get_core_ids().unwrap_or_default();
        Self::read_from(Tree::live(), cpus.iter().map(|core| core.id).collect())
    }

    pub fn read_from(tree: Tree, inherited: CpuList) -> Self {
        let online = tree.value(&format!("{CPUS}/online")).unwrap_or_else(|| inherited.clone());
        let isolated: CpuList = tree.value(&format!("{CPUS}/isolated")).unwrap_or_default();
        let cpuset = cpuset(&tree).unwrap_or_else(|| online.clone());
        let nodes: Vec<(usize, CpuList)> = (tree.numbered(NODES, "node").into_iter())
            .filter_map(|node| Some((node, tree.value(&format!("{NODES}/node{node}/cpulist"))?)))
            .collect();
        let place = |cpu| {
            let file = |name| format!("{CPUS}/cpu{cpu}/topology/{name}");
            let place = Place {
                threads: tree.value(&file("thread_siblings_list")).unwrap_or_default(),
                package: tree.value(&file("physical_package_id")),
                numa_node: nodes.iter().find(|(_, cpus)| cpus.contains(cpu)).map(|(node, _)| *node),
            };
            (cpu, place)
        };
        Self {
            places: online.iter().map(place).collect(),
            isolated: isolated.filter(|cpu| cpuset.contains(cpu) && online.contains(cpu)),
            tree,
            online,
            inherited,
        }
    }

    /// The other hardware threads of this CPU's core.
    pub fn siblings(&self, cpu: usize) -> impl Iterator<Item = usize> + '_ {
        let threads = self.places.get(&cpu).into_iter().flat_map(|place| place.threads.iter());
        threads.filter(move |&other| other != cpu)
    }

    pub fn numa_node(&self, cpu: usize) -> Option<usize> {
        self.places.get(&cpu)?.numa_node
    }

    /// To the nearest of `nics`. Where nothing is known, every CPU is near.
    pub fn distance(&self, cpu: usize, nics: &[Nic]) -> Distance {
        let to = |nic: &Nic| {
            let (node, own) = (nic.numa_node?, self.places.get(&cpu)?);
            let beside = self.places.values().find(|place| place.numa_node == Some(node))?;
            Some(match own {
                _ if own.numa_node == Some(node) => Distance::SameNode,
                _ if own.package == beside.package => Distance::SameSocket,
                _ => Distance::OtherSocket,
            })
        };
        nics.iter().filter_map(to).min().unwrap_or(Distance::SameNode)
    }
}

/// Under either version of cgroups. A group without the file has its parent's CPUs.
fn cpuset(tree: &Tree) -> Option<CpuList> {
    let of_hierarchy = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (mount, file) = match controllers {
            "" => ("", "cpuset.cpus.effective"),
            "cpuset" => ("/cpuset", "cpuset.effective_cpus"),
            _ => return None,
        };
        let mut groups = std::path::Path::new(group).ancestors();
        groups.find_map(|it| tree.value(&format!("/sys/fs/cgroup{mount}{}/{file}", it.display())))
    };
    tree.text("/proc/self/cgroup")?.lines().find_map(of_hierarchy)
}
