//! What each node takes of its machine, and whether that levels off.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::unistd::Pid;
use strum::VariantArray;

use super::check::{Breach, Finding};

/// What Rust gives a thread.
const STACK_KIB: u64 = 2048;
/// What mimalloc reserves at once.
const ARENA_KIB: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, VariantArray)]
pub enum Resource {
    /// Under a light load it creeps for hours, as queues of a fixed size first touch their slots.
    ResidentKib,
    /// Touched or not, and without the stacks of threads, which come and go. Of the record table's
    /// arena, which is reserved whole, only what is touched.
    AllocatedKib,
    Descriptors,
    DiskKib,
}

impl Resource {
    /// Room for connections that come and go, and for the names and revocations that stay.
    fn slack(self) -> u64 {
        match self {
            Self::ResidentKib | Self::AllocatedKib | Self::DiskKib => 2048,
            Self::Descriptors => 8,
        }
    }

    fn measure(self, pid: Pid, data_dir: &Path) -> u64 {
        match self {
            Self::ResidentKib => status_kib(pid, "RssAnon:"),
            Self::AllocatedKib => status_kib(pid, "VmData:")
                .saturating_sub(STACK_KIB * stacks(pid) + idle_arena_kib(pid)),
            Self::Descriptors => fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count() as u64,
            Self::DiskKib => {
                let files = fs::read_dir(data_dir).unwrap().flat_map(|file| file?.metadata());
                files.map(|file| file.blocks() / 2).sum()
            }
        }
    }
}

fn fields_kib(text: &str, field: &str) -> impl Iterator<Item = u64> {
    let lines = text.lines().filter_map(move |line| line.strip_prefix(field));
    lines.map(|line| line.trim_end_matches("kB").trim().parse().unwrap())
}

fn status_kib(pid: Pid, field: &str) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    fields_kib(&status, field).next().expect("the node runs")
}

fn idle_arena_kib(pid: Pid) -> u64 {
    let text = fs::read_to_string(format!("/proc/{pid}/smaps")).unwrap();
    let mappings = fields_kib(&text, "Size:").zip(fields_kib(&text, "Rss:"));
    mappings.filter(|(size, _)| *size >= ARENA_KIB).map(|(size, resident)| size - resident).sum()
}

/// Those that the C library keeps for the next thread too. Each lies just above a guard page.
fn stacks(pid: Pid) -> u64 {
    let kib = |line: &str| {
        let (start, end) = line.split_once(' ').unwrap().0.split_once('-').unwrap();
        let [start, end] = [start, end].map(|it| u64::from_str_radix(it, 16).unwrap());
        (end - start) >> 10
    };
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let is_stack = |(below, line): &(&str, &str)| {
        below.contains(" ---p ") && kib(below) <= 64 && kib(line) >= STACK_KIB
    };
    maps.lines().zip(maps.lines().skip(1)).filter(is_stack).count() as u64
}

/// By resource and node.
#[derive(Default)]
pub struct Samples(BTreeMap<(Resource, usize), Vec<u64>>);

impl Samples {
    pub fn take(&mut self, node: usize, pid: Pid, data_dir: &Path) -> Vec<(Resource, u64)> {
        let sample = |&resource: &Resource| {
            let amount = resource.measure(pid, data_dir);
            self.0.entry((resource, node)).or_default().push(amount);
            (resource, amount)
        };
        Resource::VARIANTS.iter().map(sample).collect()
    }

    pub fn report(&self) {
        for ((resource, node), series) in &self.0 {
            if let Some((early, late)) = levels(series) {
                eprintln!("node {node} {resource:?}: at most {early} at first, then {late}");
            }
        }
    }

    pub fn growth(&self, judged: &[Resource]) -> Vec<Finding> {
        let judge = |((resource, node), series): (&(Resource, usize), &Vec<u64>)| {
            let (early, late) = levels(series).filter(|_| judged.contains(resource))?;
            (late > early + resource.slack())
                .then(|| (Breach::Growth, format!("node {node} {resource:?}: {series:?}")))
        };
        self.0.iter().filter_map(judge).collect()
    }
}

/// The peak of the first half, and the median of the last quarter.
fn levels(series: &[u64]) -> Option<(u64, u64)> {
    let mut late = series[series.len() * 3 / 4..].to_vec();
    late.sort_unstable();
    Some((*series[..series.len() / 2].iter().max()?, late[late.len() / 2]))
}

#[test]
fn a_steady_climb_is_growth_and_a_warm_up_or_a_spike_is_not() {
    let grows = |amount: fn(u64) -> u64, judged| {
        let series = (0..40).map(amount).collect();
        !Samples([((Resource::Descriptors, 0), series)].into()).growth(&[judged]).is_empty()
    };
    assert!(grows(|at| 30 + at, Resource::Descriptors));
    assert!(!grows(|at| 30 + at, Resource::DiskKib));
    assert!(!grows(|at| (at * 10).min(100), Resource::Descriptors));
    assert!(!grows(|at| if at == 38 { 500 } else { 30 }, Resource::Descriptors));
}
