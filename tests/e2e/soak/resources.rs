//! What each node takes of its machine, and whether that levels off.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::unistd::Pid;
use strum::VariantArray;

use super::check::{Breach, Finding};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, VariantArray)]
pub enum Resource {
    MemoryKib,
    Descriptors,
    DiskKib,
}

impl Resource {
    /// Room for connections that come and go, and for the names and revocations that stay.
    fn slack(self) -> u64 {
        match self {
            Self::MemoryKib | Self::DiskKib => 2048,
            Self::Descriptors => 8,
        }
    }

    fn measure(self, pid: Pid, data_dir: &Path) -> u64 {
        match self {
            Self::MemoryKib => {
                // The program's own pages come and go with the machine's other work.
                let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
                let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:"));
                line.expect("the node runs").trim_end_matches("kB").trim().parse().unwrap()
            }
            Self::Descriptors => fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count() as u64,
            Self::DiskKib => {
                let files = fs::read_dir(data_dir).unwrap().flat_map(|file| file?.metadata());
                files.map(|file| file.blocks() / 2).sum()
            }
        }
    }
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
