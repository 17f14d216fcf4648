//! Checks of the core map against the host's topology, and of the CPUs' speed.

use std::collections::BTreeSet;

use super::{Finding, Patient};
use crate::config::Config;
use crate::cores::{CoreMap, CpuList, Distance, Host};
use crate::output::quoted;

/// Commands that leave every role to `auto`, but for `workers` if they are given.
pub fn replan(patient: &Patient, workers: Option<&CpuList>) -> Vec<String> {
    const CORES_LINES: &str = r"^\s*(\[cores\]|(cores|workers|verify|control|housekeeping)\b)";
    let Some(file) = &patient.config_file else {
        let workers = workers.map_or("auto".to_owned(), CpuList::to_string);
        return vec![format!("iacp run --set cores.workers={workers}")];
    };
    let file = quoted(&std::path::absolute(file).unwrap_or(file.clone()).to_string_lossy());
    let name = |workers| format!(r#"printf '\n[cores]\nworkers = "{workers}"\n' >> {file}"#);
    [format!("sed -i -E '/{CORES_LINES}/ s/^/# /' {file}")]
        .into_iter()
        .chain(workers.map(name))
        .chain(["systemctl try-restart iacp".to_owned()])
        .collect()
}

fn automatic(patient: &Patient, host: &Host) -> Option<CoreMap> {
    CoreMap::plan(&Config { cores: Default::default(), ..patient.config.clone() }, host).ok()
}

/// Warns about the workers that `pick` gives, unless `auto` would have such workers too.
fn judge(patient: &Patient, pick: impl Fn(&CoreMap) -> CpuList, flaw: &str) -> Option<Finding> {
    let flawed = Some(pick(&patient.planned)).filter(|workers| workers.len() > 0)?;
    let detail = format!("the workers on CPU {flawed} {flaw}");
    Some(match automatic(patient, &patient.host).filter(|map| pick(map).len() == 0) {
        Some(map) => Finding::warn(
            format!("{detail}; \"auto\" would take {}", map.workers),
            replan(patient, None),
        ),
        None => Finding::skip(format!("{detail}, and the allowed CPUs leave no better choice")),
    })
}

pub fn siblings(patient: &Patient) -> Vec<Finding> {
    let crowded = |map: &CoreMap| {
        let has_role = |cpu| map.roles().iter().any(|(_, cpus)| cpus.contains(cpu));
        map.workers.filter(|cpu| map.is_shared(cpu) || patient.host.siblings(cpu).any(has_role))
    };
    let finding = judge(patient, crowded, "share their cores with other threads of the node");
    vec![finding.unwrap_or_else(|| Finding::ok("each worker has a whole core"))]
}

pub fn numa(patient: &Patient) -> Vec<Finding> {
    let (host, nics) = (&patient.host, patient.nics());
    if BTreeSet::from_iter(host.online.iter().map(|cpu| host.numa_node(cpu))).len() < 2 {
        return vec![Finding::ok("the host has one node")];
    }
    let placed =
        nics.iter().filter_map(|nic| Some(format!("{} (node {})", nic.name, nic.numa_node?)));
    let cards = Vec::from_iter(placed).join(" or ");
    if cards.is_empty() {
        return vec![Finding::skip("no card says which node it is on")];
    }
    let far = |map: &CoreMap| {
        map.workers.filter(|cpu| host.distance(cpu, &nics) == Distance::OtherSocket)
    };
    let finding = judge(patient, far, &format!("are not on the socket of {cards}"));
    vec![
        finding.unwrap_or_else(|| Finding::ok(format!("the workers are on the socket of {cards}"))),
    ]
}

pub fn isolated(patient: &Patient) -> Vec<Finding> {
    let isolated = &patient.host.isolated;
    if isolated.len() == 0 || patient.config.is_loopback_only() {
        return vec![Finding::skip("there are no isolated CPUs to use")];
    }
    let within = |map: &CoreMap| map.workers.filter(|cpu| isolated.contains(cpu));
    let used = within(&patient.planned);
    if used.len() > 0 {
        return vec![Finding::ok(format!("the workers on CPU {used} are isolated"))];
    }
    let mut widened = patient.host.clone();
    widened.inherited.0.extend(isolated.iter());
    vec![match automatic(patient, &widened).map(|map| within(&map)).filter(|it| it.len() > 0) {
        Some(workers) => Finding::warn(
            format!(
                "no worker uses the isolated CPU {isolated}; unless another program does, name them"
            ),
            replan(patient, Some(&workers)),
        ),
        None => Finding::skip(format!("the isolated CPU {isolated} would not suit the workers")),
    }]
}

pub fn governor(patient: &Patient) -> Vec<Finding> {
    let CoreMap { workers, verify, control, .. } = &patient.cores;
    let busy: CpuList = workers.iter().chain(verify.iter()).chain(control.iter()).collect();
    let file = |cpu: &dyn std::fmt::Display| {
        format!("/sys/devices/system/cpu/cpu{cpu}/cpufreq/scaling_governor")
    };
    let governor = |cpu: usize| patient.tree().text(&file(&cpu));
    let slow = busy.filter(|cpu| governor(cpu).is_some_and(|it| it != "performance"));
    let Some(name) = slow.iter().find_map(governor) else {
        return vec![match busy.iter().find_map(governor) {
            Some(name) => Finding::ok(name),
            None => Finding::skip("the firmware or the hypervisor sets the frequency"),
        }];
    };
    let cpus = Vec::from_iter(slow.iter().map(|cpu| cpu.to_string())).join(" ");
    let detail = format!("{name} slows CPU {slow} between bursts");
    let mend = format!("for cpu in {cpus}; do echo performance > {}; done", file(&"$cpu"));
    vec![Finding::warn(detail, [mend]).until_reboot()]
}
