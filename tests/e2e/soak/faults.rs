//! The faults. Each begins in a whole overlay, lasts a while, and is mended.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use iacp_proto::Change;
use nix::sys::signal::Signal::{self, SIGCONT, SIGKILL, SIGSTOP, SIGTERM};
use rand::rngs::StdRng;
use rand::seq::SliceRandom;

use super::clients::busy_agents;
use super::disk::SmallDisk;
use super::history::{Feature, History};
use super::{CRAMPED, STEADY, data_dir, eventually, network};
use crate::harness::*;

/// Longer than a node takes to give up on a peer, and than a client waits.
const LEAST_DURATION: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::VariantArray)]
pub enum Fault {
    Kill,
    Stop,
    Pause,
    /// All but the steady node are killed.
    Outage,
    Wipe,
    Restore,
    RosterChange,
    /// With a roster change and restarts in it.
    Partition,
    FullDisk,
    FailingDisks,
}

pub struct Conductor<'a> {
    pub overlay: Overlay,
    pub history: &'a History,
    pub disk: &'a SmallDisk,
    pub rng: StdRng,
    /// The node that the roster does not list at present.
    pub outsider: Option<usize>,
    pub injected: BTreeMap<Fault, usize>,
}

impl Conductor<'_> {
    pub fn members(&self) -> Vec<usize> {
        self.overlay.all().filter(|&node| Some(node) != self.outsider).collect()
    }

    /// Every other fault comes with packet loss.
    pub fn inject(&mut self, fault: Fault) {
        let is_lossy = self.injected.values().sum::<usize>().is_multiple_of(2);
        let mut victims = self.members();
        victims.retain(|&node| node != STEADY);
        victims.shuffle(&mut self.rng);
        // The first few nodes have parts to play that need their disks.
        let expendable = *victims.iter().find(|&&node| node > CRAMPED).unwrap();
        let (now, two) = (self.history.now(), &victims[..2]);
        eprintln!("{now:.1?}: {fault:?}, loss {is_lossy}, victims from {victims:?}");
        if is_lossy {
            network::lose_a_tenth(self.overlay.site.lan());
        }
        match fault {
            Fault::Kill => self.take_down(two, SIGKILL),
            Fault::Stop => self.take_down(two, SIGTERM),
            Fault::Pause => {
                two.iter().for_each(|&node| self.overlay.nodes[node].signal(SIGSTOP));
                self.endure(&[]);
                two.iter().for_each(|&node| self.overlay.nodes[node].signal(SIGCONT));
            }
            Fault::Outage => {
                self.stop(&victims, SIGKILL);
                std::thread::sleep(LEAST_DURATION);
                self.start(&victims);
            }
            Fault::Wipe => {
                self.overlay.wipe(expendable);
                self.endure(&[]);
            }
            Fault::Restore => self.restore(expendable),
            Fault::RosterChange => {
                self.change_roster(expendable);
                self.endure(&[]);
            }
            Fault::Partition => self.partition(victims, expendable),
            Fault::FullDisk => self.fill_disk(),
            Fault::FailingDisks => {
                self.limit_files(two, Some(0));
                self.await_storage(two, true);
                self.endure(&[]);
                self.limit_files(two, None);
                self.await_storage(two, false);
            }
        }
        if is_lossy {
            network::lift(self.overlay.site.lan(), network::LOSS);
        }
        self.await_whole();
        *self.injected.entry(fault).or_default() += 1;
    }

    fn await_whole(&self) {
        let (mut behind, mut next_report) = (self.members(), self.history.now() + PATIENCE);
        eventually("all members to catch up", || {
            let is_late = self.history.now() > next_report;
            next_report += PATIENCE * u32::from(is_late);
            behind.retain(|&node| {
                let status = self.overlay.status(node);
                let is_behind = status["roster"]["version"] != self.overlay.draft.version
                    || status["catching_up"] != false;
                if is_behind && is_late {
                    eprintln!("    node {node} is still behind: {status}");
                }
                is_behind
            });
            behind.is_empty()
        });
    }

    /// Writes, reads and `more` must succeed under the present conditions.
    fn endure(&self, more: &[Feature]) {
        std::thread::sleep(LEAST_DURATION / 2);
        let features = [Feature::Store, Feature::Resolve].iter().chain(more);
        let before = Vec::from_iter(features.map(|&it| (it, self.history.successes(it))));
        std::thread::sleep(LEAST_DURATION / 2);
        for (feature, count) in before {
            eventually(&format!("{feature:?}"), || self.history.successes(feature) > count);
        }
    }

    fn stop(&mut self, nodes: &[usize], signal: Signal) {
        nodes.iter().for_each(|&node| self.overlay.stop(node..node + 1, signal));
    }

    fn start(&mut self, nodes: &[usize]) {
        nodes.iter().for_each(|&node| self.overlay.start(node..node + 1));
    }

    fn take_down(&mut self, nodes: &[usize], signal: Signal) {
        self.stop(nodes, signal);
        self.endure(&[]);
        self.start(nodes);
    }

    fn restore(&mut self, node: usize) {
        let site = self.overlay.site.clone();
        site.cli(&format!("backup old.backup -c node-{node}.toml")).ok();
        self.endure(&[]);
        self.stop(&[node], SIGKILL);
        self.overlay.save();
        let restored = site.cli(&format!("restore old.backup --replace -c node-{node}.toml")).ok();
        fs::remove_dir_all(site.path(restored["replaced"].as_str().unwrap())).unwrap();
        fs::remove_file(site.path("old.backup")).unwrap();
        self.start(&[node]);
    }

    /// Adds the outsider, or if there is none removes `leaver`.
    fn change_roster(&mut self, leaver: usize) {
        if let Some(node) = self.outsider.take() {
            self.overlay.amend(STEADY, &Change::SetMember(self.overlay.nodes[node].member()));
            self.start(&[node]);
        } else {
            self.overlay.amend(STEADY, &Change::RemoveMember(self.overlay.nodes[leaver].eid));
            self.stop(&[leaver], SIGKILL);
            fs::remove_dir_all(self.overlay.site.path(&data_dir(leaver))).unwrap();
            self.outsider = Some(leaver);
        }
    }

    /// Each side keeps a quorum of some busy agent, so that the clients of both can go on.
    fn partition(&mut self, mut victims: Vec<usize>, leaver: usize) {
        let (roster, nodes) = (self.overlay.roster(), &self.overlay.nodes);
        let keys = Vec::from_iter(busy_agents().map(|name| identity(&name).eid().key()));
        let far = wait_for("a fair partition", || {
            victims.shuffle(&mut self.rng);
            let far = &victims[..victims.len().div_ceil(2)];
            let held_afar =
                |key| far.iter().filter(|&&it| roster.is_replica(&nodes[it].eid, key)).count();
            let counts = Vec::from_iter(keys.iter().map(held_afar));
            (counts.iter().any(|&it| it >= 5) && counts.iter().any(|&it| it <= 2))
                .then(|| far.to_vec())
        });
        network::cut_off(self.overlay.site.lan(), &far);
        self.endure(&[Feature::ResolveAfar]);
        // Only the near side hears of this, until a node of the other starts with the new file.
        self.change_roster(leaver);
        std::thread::sleep(LEAST_DURATION / 2);
        victims.retain(|&node| Some(node) != self.outsider);
        let one_each = [victims[0], victims[victims.len() - 1]];
        self.stop(&one_each, SIGKILL);
        self.start(&one_each);
        std::thread::sleep(LEAST_DURATION / 2);
        network::lift(self.overlay.site.lan(), network::PARTITION);
    }

    fn fill_disk(&mut self) {
        self.stop(&[CRAMPED], SIGKILL);
        // Or the store would go on in its own free pages, and never notice.
        let store = self.overlay.site.path(&data_dir(CRAMPED)).join("store.redb");
        redb::Database::open(store).unwrap().compact(redb::CompactionMode::Balanced).unwrap();
        self.disk.fill();
        self.start(&[CRAMPED]);
        self.await_storage(&[CRAMPED], true);
        self.endure(&[]);
        self.disk.make_room();
        self.await_storage(&[CRAMPED], false);
    }

    fn limit_files(&self, nodes: &[usize], bytes: Option<u64>) {
        nodes.iter().for_each(|&node| self.overlay.nodes[node].process().limit_file_size(bytes));
    }

    fn await_storage(&self, nodes: &[usize], is_failing: bool) {
        for &node in nodes {
            eventually(&format!("node {node} to show storage_failing {is_failing}"), || {
                self.overlay.status(node)["storage_failing"] == is_failing
            });
        }
    }
}
