//! The network cards that carry a node's traffic, and their interrupts.

use std::net::SocketAddr;

use super::{CpuList, Tree};
use crate::config::Config;

/// The kernel stacks interfaces no deeper.
const MAX_NESTING: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Nic {
    pub name: String,
    /// `None` for a virtual one, and where the firmware does not say.
    pub numa_node: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interrupt {
    pub queue: usize,
    pub number: usize,
    pub cpus: CpuList,
}

impl Nic {
    /// Goes by `dataplane.interface`, else by who holds the node's address, else by the default route.
    pub fn serving(config: &Config, tree: &Tree) -> Vec<Self> {
        if config.is_loopback_only() {
            return Vec::new();
        }
        let holder = |address: &SocketAddr| iacp_dataplane::interface_with(&[*address]);
        let name = (config.dataplane.interface.clone())
            .or_else(|| config.listen.iter().chain(&config.advertise).find_map(holder))
            .or_else(|| default_route(tree));
        name.map_or(Vec::new(), |name| Self::beneath(&name, tree, MAX_NESTING))
    }

    /// A VLAN, bond or bridge stands for the cards under it.
    fn beneath(name: &str, tree: &Tree, depth: usize) -> Vec<Self> {
        let entries = tree.names(&format!("/sys/class/net/{name}"));
        let cards: Vec<_> = entries
            .iter()
            .filter_map(|entry| entry.strip_prefix("lower_").filter(|_| depth > 0))
            .flat_map(|lower| Self::beneath(lower, tree, depth - 1))
            .filter(|lower| tree.has(&format!("/sys/class/net/{}/device", lower.name)))
            .collect();
        if !cards.is_empty() {
            return cards;
        }
        let numa_node = tree.value(&format!("{}/numa_node", pci_device(name, tree)));
        vec![Self { name: name.to_owned(), numa_node }]
    }

    /// Those of the receive queues, by queue. None if the driver names them in a way of its own.
    pub fn interrupts(&self, tree: &Tree) -> Vec<Interrupt> {
        let own = tree.numbered(&format!("{}/msi_irqs", pci_device(&self.name, tree)), "");
        let interrupt = |line: &str| {
            let number = line.split_once(':')?.0.trim().parse().ok().filter(|n| own.contains(n))?;
            let queue = self.queue_in(line.split_whitespace().next_back()?)?;
            let cpus = tree.value(&format!("/proc/irq/{number}/smp_affinity_list"))?;
            Some(Interrupt { queue, number, cpus })
        };
        let table = tree.text("/proc/interrupts").unwrap_or_default();
        let mut interrupts: Vec<_> = table.lines().filter_map(interrupt).collect();
        interrupts.sort_by_key(|interrupt| interrupt.queue);
        interrupts
    }

    fn queue_in(&self, label: &str) -> Option<usize> {
        let label = label.split('@').next()?;
        let stem = label.trim_end_matches(|c: char| c.is_ascii_digit());
        let receives = ["rx-", "_comp", "-input.", "-fp-"]
            .iter()
            .any(|ending| stem.to_ascii_lowercase().ends_with(ending));
        label[stem.len()..].parse().ok().filter(|_| receives || stem == format!("{}-", self.name))
    }
}

/// A virtio card sits one level below its PCI function.
fn pci_device(name: &str, tree: &Tree) -> String {
    let device = format!("/sys/class/net/{name}/device");
    if tree.has(&format!("{device}/numa_node")) { device } else { format!("{device}/..") }
}

fn default_route(tree: &Tree) -> Option<String> {
    let defaults = |table: &str, [name, length, metric]: [usize; 3]| {
        let text = tree.text(&format!("/proc/thread-self/net/{table}"))?;
        let route = |line: &str| {
            let columns: Vec<_> = line.split_whitespace().collect();
            let is_default = columns.get(length)?.bytes().all(|digit| digit == b'0');
            let name = columns.get(name).filter(|&&name| is_default && name != "lo")?;
            // One table is decimal and the other hex, and the order is the same either way.
            Some((u64::from_str_radix(columns.get(metric)?, 16).ok()?, name.to_string()))
        };
        text.lines().filter_map(route).min().map(|(_, name)| name)
    };
    defaults("route", [0, 7, 6]).or_else(|| defaults("ipv6_route", [9, 1, 5]))
}

#[cfg(test)]
mod tests {
    use super::super::machines::{Machine, config};
    use super::*;

    #[test]
    fn receive_queues_are_told_from_a_cards_other_interrupts() {
        let nic = Nic { name: "eth0".into(), numa_node: None };
        for label in [
            "mlx5_comp12@pci:0000:3b:00.0",
            "ice-eth0-TxRx-12",
            "eth0-Tx-Rx-12",
            "eth0-rx-12",
            "eth0-fp-12",
            "eth0-12",
            "virtio2-input.12",
        ] {
            assert_eq!(nic.queue_in(label), Some(12), "{label}");
        }
        for label in ["mlx5_async0@pci:0000:3b:00.0", "eth0", "eth0-tx-3", "virtio2-output.0"] {
            assert_eq!(nic.queue_in(label), None, "{label}");
        }
    }

    #[test]
    fn a_wildcard_follows_the_default_route_through_a_vlan_and_a_bond() {
        let machine = Machine::two_sockets();
        machine.card("eth1", 0, 4, 400);
        for link in ["bond0.7/lower_bond0", "bond0/lower_eth0", "bond0/lower_eth1"] {
            machine.write(&format!("/sys/class/net/{link}"), "");
        }
        machine.default_route("bond0.7");
        let nics = Nic::serving(&config(""), &machine.tree());
        let found: Vec<_> = nics.iter().map(|nic| (nic.name.as_str(), nic.numa_node)).collect();
        assert_eq!(found, [("eth0", Some(1)), ("eth1", Some(0))]);
        let numbers = nics[1].interrupts(&machine.tree()).into_iter().map(|it| it.number);
        assert_eq!(numbers.collect::<Vec<_>>(), [401, 402, 403, 404]);
    }

    #[test]
    fn a_host_without_ipv4_goes_by_its_ipv6_route() {
        let (machine, any) = (Machine::two_sockets(), "0".repeat(32));
        machine.write("/proc/thread-self/net/route", "");
        let route = |metric, name| format!("{any} 00 {any} 00 {any} {metric} 1 0 3 {name}\n");
        let table = route("ffffffff", "lo") + &route("00000400", "eth0");
        machine.write("/proc/thread-self/net/ipv6_route", &table);
        assert_eq!(Nic::serving(&config(""), &machine.tree())[0].name, "eth0");
    }
}
