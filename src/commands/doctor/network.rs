//! Checks of the way that packets take to the workers.

use std::collections::BTreeSet;

use iacp_dataplane::BackendKind;

use super::patient::{Card, Queues};
use super::{Finding, Patient, cpus};
use crate::cores::{CpuList, Distance, Interrupt};
use crate::output::quoted;

const LOOPBACK: &str = "the node listens on loopback only";

pub fn buffers(patient: &Patient) -> Vec<Finding> {
    let wanted = patient.config.dataplane.socket_buffer_bytes;
    let limit = |key| Some((key, patient.tree().value(&format!("/proc/sys/net/core/{key}"))?));
    let limits: Vec<(_, usize)> = ["rmem_max", "wmem_max"].into_iter().filter_map(limit).collect();
    let low: Vec<_> = limits.iter().filter(|(_, limit)| *limit < wanted).collect();
    let Some(lowest) = low.iter().map(|(_, limit)| limit).min() else {
        return vec![if limits.is_empty() {
            Finding::skip("the limits are the host's, and are not shown here")
        } else {
            Finding::ok(format!("sockets get their {wanted} bytes"))
        }];
    };
    let settings: Vec<_> = low.iter().map(|(key, _)| format!("net.core.{key}={wanted}")).collect();
    let detail = format!("sockets get {lowest} bytes, not {wanted}, so bursts are dropped");
    vec![Finding::warn(detail, [format!("sysctl -w {}", settings.join(" "))]).until_reboot()]
}

pub fn conntrack(patient: &Patient) -> Vec<Finding> {
    let public = patient.config.listen.iter().filter(|address| !address.ip().is_loopback());
    let ports: BTreeSet<_> = public.map(|address| address.port().to_string()).collect();
    if ports.is_empty() {
        return vec![Finding::skip(LOOPBACK)];
    }
    let number =
        |name| patient.tree().value(&format!("/proc/sys/net/netfilter/nf_conntrack_{name}"));
    let (count, most): (u64, u64) = (number("count").unwrap_or(0), number("max").unwrap_or(0));
    let rules = patient.ruleset.as_deref().unwrap_or_default();
    // The module may be loaded and idle: it tracks only once a rule asks for it.
    if count == 0 && !["ct state", "masquerade", "type nat"].iter().any(|it| rules.contains(it)) {
        return vec![Finding::ok("no connections are tracked")];
    }
    let is_exempt = |port: &String| {
        ["udp dport", "udp sport"].iter().all(|side| {
            let mut rules = rules.lines().filter(|it| it.contains(side) && it.contains("notrack"));
            rules.any(|rule| rule.split([' ', ',']).any(|word| word == port))
        })
    };
    let list = Vec::from_iter(ports.iter().cloned()).join(", ");
    if ports.iter().all(is_exempt) {
        return vec![Finding::ok(format!("port {list} is exempt"))];
    }
    let unless = if patient.ruleset.is_some() {
        ""
    } else {
        ", unless a rule that only root can list exempts it"
    };
    let chain = |hook, side| {
        format!(
            "chain {hook} {{ type filter hook {hook} priority raw; udp {side} {{ {list} }} notrack; }};"
        )
    };
    let mend = format!(
        "nft 'add table inet iacp; delete table inet iacp; table inet iacp {{ {} {} }}'",
        chain("prerouting", "dport"),
        chain("output", "sport"),
    );
    let detail =
        format!("each caller of port {list} takes one of {most} entries ({count} in use){unless}");
    vec![Finding::warn(detail, [mend]).until_reboot()]
}

fn for_each_card(patient: &Patient, check: fn(&Patient, &Card) -> Finding) -> Vec<Finding> {
    match patient.cards.as_slice() {
        [] if patient.config.is_loopback_only() => vec![Finding::skip(LOOPBACK)],
        [] => vec![Finding::skip("no interface has a listen address or the default route")],
        cards => cards.iter().map(|card| check(patient, card)).collect(),
    }
}

pub fn queues(patient: &Patient) -> Vec<Finding> {
    for_each_card(patient, queues_of)
}

fn queues_of(patient: &Patient, card: &Card) -> Finding {
    let (name, workers) = (&card.nic.name, patient.cores.workers.len());
    let is_xdp = patient.backend() == BackendKind::AfXdp;
    let Some(Queues { current, most, kind }) = card.queues else {
        let detail = format!("{name} is missing, or is no Ethernet interface");
        return match &patient.config.dataplane.interface {
            Some(_) if is_xdp => Finding::warn(detail, ["ip -brief link"]).fatal_if(true),
            _ => Finding::skip(detail),
        };
    };
    let named = patient.config.dataplane.queues.as_ref().filter(|_| is_xdp);
    let needed = named.and_then(|queues| queues.iter().max()).map(|&last| last as usize + 1);
    let wanted = needed.map_or(workers.min(most), |needed| needed.max(current));
    let detail = format!("receive queues of {name}: {current} of {most}; workers: {workers}");
    if current != wanted {
        // Under AF_XDP it would pull the queues from under a running node's sockets.
        let resize =
            Finding::warn(detail, [format!("ethtool -L {} {kind} {wanted}", quoted(name))]);
        let is_in_use = is_xdp && patient.node_pid.is_some();
        let resize = resize.fatal_if(needed.is_some());
        return if is_in_use { around_restart(resize) } else { resize.until_reboot() };
    }
    let taken = named.map_or(current, Vec::len);
    if is_xdp && taken < workers {
        let fewer: CpuList = patient.cores.workers.iter().take(taken).collect();
        let detail = format!("{detail}; under AF_XDP only {taken} of them get requests");
        return Finding::warn(detail, cpus::replan(patient, Some(&fewer)));
    }
    Finding::ok(detail)
}

fn around_restart(mut finding: Finding) -> Finding {
    finding.mend.insert(0, "systemctl stop iacp".into());
    finding.mend.push("systemctl start iacp".into());
    finding
}

pub fn irqbalance(patient: &Patient) -> Vec<Finding> {
    if patient.config.is_loopback_only() {
        return vec![Finding::skip(LOOPBACK)];
    }
    let tree = patient.tree();
    let is_it = |pid| tree.text(&format!("/proc/{pid}/comm")).is_some_and(|it| it == "irqbalance");
    vec![if tree.numbered("/proc", "").into_iter().any(is_it) {
        Finding::warn(
            "it runs, and would move the card's interrupts again",
            ["systemctl disable --now irqbalance"],
        )
    } else {
        Finding::ok("it does not run")
    }]
}

pub fn interrupts(patient: &Patient) -> Vec<Finding> {
    for_each_card(patient, interrupts_of)
}

fn interrupts_of(patient: &Patient, card: &Card) -> Finding {
    let (name, host, cores) = (&card.nic.name, &patient.host, &patient.cores);
    let mut interrupts = card.nic.interrupts(patient.tree());
    // Drivers keep the interrupts of queues that are switched off.
    interrupts.retain(|it| card.queues.is_none_or(|queues| it.queue < queues.current));
    if interrupts.is_empty() {
        return Finding::skip(format!("{name} shows no interrupts for its queues"));
    }
    let has_role = |cpu| cores.roles().iter().any(|(_, cpus)| cpus.contains(cpu));
    // An idle sibling shares the worker's cache and takes none of its time slices.
    let beside = |worker| host.siblings(worker).find(|&cpu| !has_role(cpu)).unwrap_or(worker);
    let best: Vec<_> = cores.workers.iter().map(beside).collect();
    let best_for = |interrupt: &Interrupt| {
        let taken = patient.config.dataplane.queues.iter().flatten();
        let turn =
            BTreeSet::from_iter(taken).iter().position(|&&it| it as usize == interrupt.queue);
        best[turn.unwrap_or(interrupt.queue) % best.len()]
    };
    // An operator's own placement stands if it spreads the queues near the card, away from control.
    let fair_share = interrupts.len().div_ceil(best.len());
    let is_placed = |interrupt: &Interrupt| {
        let [cpu] = Vec::from_iter(interrupt.cpus.iter())[..] else { return false };
        let is_sound = !cores.control.contains(cpu)
            && host.distance(cpu, std::slice::from_ref(&card.nic)) < Distance::OtherSocket
            && interrupts.iter().filter(|other| other.cpus == interrupt.cpus).count() <= fair_share;
        cpu == best_for(interrupt) || is_sound
    };
    let astray = interrupts.iter().filter(|interrupt| !is_placed(interrupt)).count();
    if astray == 0 {
        let cpus: CpuList = interrupts.iter().flat_map(|it| it.cpus.iter()).collect();
        return Finding::ok(format!("those of {name} are pinned to CPU {cpus}"));
    }
    let pin = |it: &Interrupt| {
        format!("echo {} > /proc/irq/{}/smp_affinity_list", best_for(it), it.number)
    };
    let detail = format!(
        "{astray} of {} for {name} are unpinned, crowded, far from the card or on control's CPU",
        interrupts.len()
    );
    Finding::warn(detail, interrupts.iter().map(pin)).until_reboot()
}
