//! The core map, as the kernel sees it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::{Pid, gettid};
use serde_json::{Value, json};

use crate::harness::*;

on_each_backend!(
    every_thread_is_listed_and_pinned_as_configured,
    every_thread_is_listed_and_pinned_as_auto_planned,
);

/// Each thread's allowed CPUs, by thread id.
fn affinities(process: Pid) -> BTreeMap<u64, BTreeSet<u64>> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        first.parse().unwrap()..=last.parse::<u64>().unwrap()
    };
    let affinity = |task: fs::DirEntry| {
        let status = fs::read_to_string(task.path().join("status")).unwrap();
        let list = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap();
        let tid = task.file_name().to_str().unwrap().parse().unwrap();
        (tid, list.trim().split(',').flat_map(range).collect())
    };
    fs::read_dir(format!("/proc/{process}/task")).unwrap().flatten().map(affinity).collect()
}

/// Checks a node against the core map that `check` prints, and gives that map.
fn verified_core_map(mut overlay: Overlay) -> Value {
    // Seeds bring a thread of their own.
    overlay.set("bootstrap", vec![overlay.nodes[0].address.to_string()]);
    overlay.start_all();
    // Work first, in case the kernel or a library starts threads on demand.
    overlay.client(0).publish(&identity("agent"), &at(HERE), HOUR).unwrap();

    let map = overlay.site.cli("check -c node-0.toml").ok()["cores"].clone();
    let cpus = |list: &Value| serde_json::from_value::<BTreeSet<u64>>(list.clone()).unwrap();
    let status = overlay.status(0);
    let threads = status["threads"].as_array().unwrap();
    let listed = threads.iter().map(|one| (one["tid"].as_u64().unwrap(), cpus(&one["cpus"])));
    assert_eq!(affinities(overlay.nodes[0].process().pid()), listed.collect());

    for role in ["workers", "verify", "control", "housekeeping"] {
        let of_role = threads.iter().filter(|thread| thread["role"] == role);
        let (pinned, planned): (Vec<_>, _) =
            (of_role.map(|thread| cpus(&thread["cpus"])).collect(), cpus(&map[role]));
        let expected: Vec<_> = match role {
            "housekeeping" => vec![planned; pinned.len().max(1)],
            _ => planned.iter().map(|&cpu| BTreeSet::from([cpu])).collect(),
        };
        assert_eq!(pinned, expected, "{role}");
    }
    assert!(threads.iter().all(|thread| map.get(thread["role"].as_str().unwrap()).is_some()));
    map
}

fn every_thread_is_listed_and_pinned_as_configured(backend: Backend) {
    let (mut overlay, [a, b]) = (Overlay::planned(backend, 1), two_cpus());
    overlay.set("cores.workers", format!("{a},{b}"));
    overlay.set("cores.verify", b.to_string());
    overlay.set("cores.control", a.to_string());
    overlay.set("cores.housekeeping", format!("{a},{b}"));
    assert_eq!(
        verified_core_map(overlay),
        json!({ "workers": [a, b], "verify": [b], "control": [a], "housekeeping": [a, b] })
    );
}

fn every_thread_is_listed_and_pinned_as_auto_planned(backend: Backend) {
    let map = verified_core_map(Overlay::planned(backend, 1));
    assert_ne!(map["workers"], map["control"]);
}

#[test]
fn a_missing_cpu_is_named() {
    let overlay = Overlay::planned(Backend::Auto, 1);
    overlay
        .refusal("--set cores.workers=8191")
        .fails(exit::USAGE, &["cores.workers", "CPU 8191 does not exist"]);
}

#[test]
fn a_forbidden_cpu_is_named() {
    let [forbidden, allowed] = two_cpus();
    let mut only = CpuSet::new();
    only.set(allowed).unwrap();
    restricted(
        || sched_setaffinity(gettid(), &only).unwrap(),
        || {
            let overlay = Overlay::planned(Backend::Auto, 1);
            overlay
                .refusal(&format!("--set cores.verify={forbidden}"))
                .fails(exit::USAGE, &["cores.verify", &format!("CPU {forbidden} is forbidden")]);
        },
    );
}
