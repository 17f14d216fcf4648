//! Real nodes meet one fault after another while clients keep a history, which is then judged.
//! See `docs/soak.md`.

mod check;
mod clients;
mod disk;
mod faults;
mod history;
mod network;
mod resources;

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use strum::VariantArray;

use self::clients::{Role, Stage, ledgers, reading, records, services};
use self::disk::SmallDisk;
use self::faults::{Conductor, Fault};
use self::history::{Feature, History};
use self::resources::{Resource, Samples};
use crate::harness::*;

/// It serves every interface and is never stopped, so a leak would show in it.
const STEADY: usize = 0;
/// The other end of the federation.
const PARTNER: usize = 1;
/// Its data is on a [`SmallDisk`].
const CRAMPED: usize = 2;

/// In a shorter run, memory is still warming up at the end.
const MEMORY_SETTLES_WITHIN: Duration = Duration::from_secs(15 * 60);
/// Revocations and roots stay for good, so a run of any length has about this many rounds of them.
const LASTING_ROUNDS: u32 = 100;

struct Plan {
    members: usize,
    /// It lasts longer if it has not yet had every fault.
    length: Duration,
    faults: &'static [Fault],
    is_records_only: bool,
}

#[test]
#[ignore = "needs root and Envoy"]
fn every_feature_keeps_its_promises_through_every_fault() {
    let length = Duration::from_secs(setting("IACP_SOAK_SECONDS", 120));
    let plan = Plan { members: 11, length, faults: Fault::VARIANTS, is_records_only: false };
    restricted(disk::keep_mounts_private, || plan.run());
}

#[test]
#[ignore = "needs root: creates namespaces"]
fn thirty_nodes_lose_nothing_and_confirm_nothing_stale() {
    let faults = &[Fault::Kill, Fault::Wipe, Fault::RosterChange, Fault::Partition];
    let plan = Plan { members: 30, length: Duration::ZERO, faults, is_records_only: true };
    restricted(disk::keep_mounts_private, || plan.run());
}

/// A dozen nodes take long to mend on a busy machine, and asking them often would slow them further.
#[track_caller]
fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    wait_within(5 * PATIENCE, what, || {
        holds().then_some(()).or_else(|| {
            thread::sleep(Duration::from_millis(250));
            None
        })
    });
}

fn setting(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |text| text.parse().expect(variable))
}

fn data_dir(node: usize) -> String {
    if node == CRAMPED { "small/data".to_owned() } else { format!("node-{node}") }
}

impl Plan {
    fn run(&self) {
        let seed = setting("IACP_SOAK_SEED", 1);
        eprintln!("seed {seed}, {} members, {:?}", self.members, self.length);
        let mut overlay = self.overlay();
        let (site, history) = (overlay.site.clone(), Arc::new(History::new()));
        let stage = Stage { site, history, entrance: overlay.nodes[STEADY].address };
        let disk = SmallDisk::mount(stage.site.path("small"));
        overlay.start(0..self.members);
        overlay.await_caught_up(0..self.members);
        let roles = self.roles(&stage, &overlay);
        let mut conductor = Conductor {
            overlay,
            history: &stage.history,
            disk: &disk,
            rng: StdRng::seed_from_u64(seed),
            outsider: Some(self.members),
            injected: Default::default(),
        };
        let samples = perform(roles, || self.conduct(&mut conductor));
        reading::audit(&stage);
        self.judge(&conductor, &samples);
    }

    /// One node more than the roster lists, and a host for the outpost.
    fn overlay(&self) -> Overlay {
        let site = Site::on(Lan::new(self.members + 2, 1), Backend::Auto);
        let mut overlay = Overlay::planned_at(site, self.members + 1);
        overlay.draft = Overlay::draft_of(&overlay.nodes[..self.members]);
        overlay.waive_stamps();
        overlay.set("repair.heartbeat_interval", "1s");
        overlay.set("repair.sync_interval", "3s");
        overlay.set("repair.stand_in_after", "2s");
        overlay.set("repair.leave_timeout", "1s");
        overlay.nodes[CRAMPED].set("data_dir", data_dir(CRAMPED));
        if !self.is_records_only {
            services::configure(&mut overlay);
        }
        overlay
    }

    fn features(&self) -> &[Feature] {
        let of_records = &[Feature::Store, Feature::Resolve, Feature::ResolveAfar];
        if self.is_records_only { of_records } else { Feature::VARIANTS }
    }

    fn roles<'a>(&self, stage: &'a Stage, overlay: &Overlay) -> Vec<Role<'a>> {
        let mut roles = vec![records::writer(stage)];
        roles.extend(reading::record_readers(stage));
        if !self.is_records_only {
            let (http, patient) = (overlay.http(STEADY), &mut overlay.client(STEADY));
            let rest = self.length / LASTING_ROUNDS;
            roles.extend(reading::roaming_readers(stage));
            roles.extend([
                records::mover(stage),
                records::command_line(stage),
                records::over_http(stage, http),
                ledgers::mortals(stage, rest),
                ledgers::rivals(stage, rest),
                ledgers::binder(stage, patient),
                ledgers::router(stage),
                services::caller(stage, patient),
                services::followers(stage, http),
            ]);
        }
        roles
    }

    /// Deals the faults in shuffled decks.
    fn conduct(&self, conductor: &mut Conductor<'_>) -> Samples {
        let (history, mut samples, mut deck) = (conductor.history, Samples::default(), Vec::new());
        while history.now() < self.length || conductor.injected.len() < self.faults.len() {
            if deck.is_empty() {
                deck = self.faults.to_vec();
                deck.shuffle(&mut conductor.rng);
            }
            conductor.inject(deck.pop().unwrap());
            if !self.is_records_only {
                services::operate(&mut conductor.overlay, history);
            }
            for node in conductor.members() {
                let Overlay { nodes, site, .. } = &conductor.overlay;
                let taken =
                    samples.take(node, nodes[node].process().pid(), &site.path(&data_dir(node)));
                if node == STEADY {
                    eprintln!("    node {node}: {taken:?}");
                }
            }
        }
        if !self.is_records_only {
            services::await_followers(history);
        }
        // A busy machine gets more time to do enough.
        let started = Instant::now();
        while started.elapsed() < PATIENCE
            && !check::unused(self.features(), &history.log().successes).is_empty()
        {
            thread::sleep(Duration::from_millis(100));
        }
        samples
    }

    fn judge(&self, conductor: &Conductor<'_>, samples: &Samples) {
        let log = conductor.history.log();
        eprintln!("{:.0?}, {} events", conductor.history.now(), log.events.len());
        eprintln!("faults: {:?}", conductor.injected);
        eprintln!("succeeded: {:?}\nunavailable: {:?}", log.successes, log.unavailable);
        samples.report();
        let mut judged = vec![Resource::Descriptors, Resource::DiskKib];
        judged.extend((self.length >= MEMORY_SETTLES_WITHIN).then_some(Resource::AllocatedKib));
        let findings = [
            check::breaches(&log.events),
            check::unused(self.features(), &log.successes),
            check::uninjected(self.faults, &conductor.injected),
            samples.growth(&judged),
        ]
        .concat();
        findings.iter().take(100).for_each(|(breach, what)| eprintln!("{breach:?}: {what}"));
        assert!(findings.is_empty(), "{} findings", findings.len());
    }
}

/// Plays the roles for as long as `conduct` runs, however that ends.
fn perform<T>(roles: Vec<Role<'_>>, conduct: impl FnOnce() -> T) -> T {
    thread::scope(|scope| {
        let play = |Role { rest, mut round }| {
            let (cue, end) = mpsc::channel::<()>();
            scope.spawn(move || {
                for number in 1.. {
                    round(number);
                    if end.recv_timeout(rest) != Err(RecvTimeoutError::Timeout) {
                        break;
                    }
                }
            });
            cue
        };
        let _cues = Vec::from_iter(roles.into_iter().map(play));
        conduct()
    })
}
