//! Loss and partitions, made by the switch.

use crate::harness::*;

pub const LOSS: &str = "loss";
pub const PARTITION: &str = "partition";

/// The last host runs no node. Its clients are on the far side of each partition.
pub fn outpost(lan: &Lan) -> &Host {
    lan.hosts.last().unwrap()
}

pub fn lose_a_tenth(lan: &Lan) {
    filter(lan, LOSS, &["meta l4proto udp numgen random mod 10 == 0".to_owned()]);
}

pub fn cut_off(lan: &Lan, nodes: &[usize]) {
    let far = nodes.iter().map(|&node| &lan.hosts[node]).chain([outpost(lan)]);
    let far = format!("{{ {} }}", Vec::from_iter(far.map(|it| it.ipv4().to_string())).join(", "));
    let rules =
        [format!("ip saddr {far} ip daddr != {far}"), format!("ip saddr != {far} ip daddr {far}")];
    filter(lan, PARTITION, &rules);
}

/// A table whose `rules` see each packet once.
fn filter(lan: &Lan, table: &str, rules: &[String]) {
    let mut commands = format!("add table bridge {table}");
    for hook in ["prerouting", "output"] {
        commands +=
            &format!("; add chain bridge {table} {hook} {{ type filter hook {hook} priority 0; }}");
        for rule in rules {
            commands += &format!("; add rule bridge {table} {hook} {rule} counter drop");
        }
    }
    lan.switch.namespace.nft(&commands);
}

pub fn lift(lan: &Lan, table: &str) {
    let listing = lan.switch.namespace.nft(&format!("list table bridge {table}"));
    let mut counters = listing.split("counter packets ").skip(1);
    assert!(counters.any(|count| !count.starts_with('0')), "nothing was dropped: {listing}");
    lan.switch.namespace.nft(&format!("delete table bridge {table}"));
}
