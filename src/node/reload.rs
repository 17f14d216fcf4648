//! Reads the config again and hands it to the running threads: all that can be applied, or nothing.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail, ensure};
use iacp_control::ControlTuning;
use iacp_dataplane::WorkerTuning;
use iacp_planes::{Dial, Fabric};
use iacp_proto::record::Policy;
use iacp_relay::SessionsConfig;
use serde::{Deserialize, Serialize};
use toml::Table;

use super::Plan;
use super::status::Observatory;
use crate::config::{Change, Config, ConfigSource, Seed, Setting};
use crate::cores::Host;

/// A thread that is stalled for longer takes the new settings when it runs again.
const PATIENCE: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_micros(250);

/// Where a node's config came from, and the part of it that is in force.
pub struct Origin {
    pub source: ConfigSource,
    pub table: Table,
    /// As it was before any thread was pinned.
    pub host: Host,
}

/// The ways to the threads whose settings can change.
#[derive(Default)]
pub struct Dials {
    pub workers: Dial<WorkerTuning>,
    pub verifiers: Dial<Policy>,
    pub control: Dial<ControlTuning>,
    pub relay: Dial<SessionsConfig>,
    pub seeds: Option<mpsc::Sender<Vec<Seed>>>,
    pub(super) api: Option<Arc<super::api::Steward>>,
}

impl Dials {
    fn set(&self, config: &Config, fabric: &Fabric) {
        let Config { limits, records: policy, sessions, bootstrap, .. } = config.clone();
        let (work_bits, frame_rate) = (policy.work_bits, sessions.frame_rate);
        self.workers.set(&WorkerTuning { limits, work_bits, frame_rate });
        self.verifiers.set(&policy);
        self.control.set(&ControlTuning { policy, has_bootstrap: !bootstrap.is_empty() });
        self.relay.set(&sessions);
        self.seeds.iter().for_each(|seeds| _ = seeds.send(bootstrap.clone()));
        self.api.iter().for_each(|api| api.tune(config));
        crate::logging::tune(config.log);
        let started = Instant::now();
        while !self.are_taken() && started.elapsed() < PATIENCE {
            let bells =
                fabric.verify_bells.iter().chain([&fabric.control_bell, &fabric.relay_bell]);
            bells.chain(fabric.workers.iter().map(|it| &it.bell)).for_each(|bell| _ = bell.ring());
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    fn are_taken(&self) -> bool {
        let Self { workers, verifiers, control, relay, seeds: _, api: _ } = self;
        workers.is_taken() && verifiers.is_taken() && control.is_taken() && relay.is_taken()
    }
}

/// What `iacp reload` was given. The node reads its own file with its own `--set`.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Expectation {
    pub file: Option<PathBuf>,
    pub settings: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Reloaded {
    /// Dotted keys.
    pub applied: Vec<String>,
    /// Keys that differ from the running node's, and stay so until it restarts.
    pub needs_restart: Vec<String>,
    /// Keys of the file that the node's `--set` overrides.
    pub overridden: Vec<String>,
    /// Whether the federation's key and certificates were read again.
    pub certificates: bool,
}

impl Reloaded {
    pub fn summary(&self) -> String {
        let keys =
            if self.applied.is_empty() { "no key".to_owned() } else { self.applied.join(", ") };
        let files = if self.certificates { "; read the certificates again" } else { "" };
        format!("reloaded: applied {keys}{files}")
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        [
            ("not applied before a restart", &self.needs_restart),
            ("kept from --set", &self.overridden),
        ]
        .into_iter()
        .filter(|(_, keys)| !keys.is_empty())
        .map(|(why, keys)| format!("{why}: {}", keys.join(", ")))
    }
}

pub(super) struct Reloader {
    /// The lock also makes reloads take turns.
    origin: Mutex<Origin>,
    dials: Dials,
    observatory: Arc<Observatory>,
}

impl Reloader {
    pub fn new(origin: Origin, dials: Dials, observatory: Arc<Observatory>) -> Self {
        Self { origin: Mutex::new(origin), dials, observatory }
    }

    /// Logs the outcome too, since a signal has nobody to tell.
    pub fn reload(&self, expectation: &Expectation) -> anyhow::Result<Reloaded> {
        let result = self.attempt(expectation).context("nothing was reloaded");
        match &result {
            Ok(reloaded) => {
                tracing::info!("{}", reloaded.summary());
                reloaded.warnings().for_each(|warning| tracing::warn!("{warning}"));
            }
            Err(error) => tracing::error!("{error:#}"),
        }
        result
    }

    fn attempt(&self, expectation: &Expectation) -> anyhow::Result<Reloaded> {
        let Origin { source, table, host } = &mut *self.origin.lock().expect("a panic aborts");
        expectation.check(source)?;
        // An editor or a script may be between truncating and writing. That must not pass for a wish
        // for all defaults, and a pipe, which has no length either, must not block.
        let is_empty = |file: &&PathBuf| file.metadata().is_ok_and(|it| it.len() == 0);
        if let Some(file) = source.file.as_ref().filter(is_empty) {
            bail!("{} is empty", file.display());
        }
        let (new, overridden) = source.table()?;
        // All of it, so that no key that waits for a restart keeps the node from starting then.
        let plan = Plan::new(ConfigSource::interpret(new.clone(), source.base())?, host.clone());
        let admission = plan.map_err(|failure| anyhow!(failure.cause))?.admission;
        let mut change = Change::between(table, &new);
        let version = self.observatory.facts.tables.view().membership.version();
        if admission.is_some_and(|admission| admission.membership().version() > version)
            && !change.needs_restart.iter().any(|key| key.starts_with("admission"))
        {
            change.needs_restart.push("admission.roster".into());
        }
        let config = self.apply_fallible(&change, source.base()).map_err(|error| {
            match change.needs_restart.join(", ") {
                none if none.is_empty() => error,
                keys => error.context(format!("without {keys}, for which a restart is needed")),
            }
        })?;
        self.dials.set(&config, &self.observatory.facts.fabric);
        let Change { table: in_force, applied, needs_restart } = change;
        *table = in_force;
        Ok(Reloaded {
            applied,
            needs_restart,
            overridden,
            certificates: config.federation.is_some(),
        })
    }

    /// The gateway goes first, since it alone can still refuse.
    fn apply_fallible(&self, change: &Change, base: &Path) -> anyhow::Result<Config> {
        let config = change.config(base)?;
        if let (Some(gateway), Some(section)) = (&self.observatory.federation, &config.federation) {
            gateway.reload(section.clone()).context("federation")?;
        }
        Ok(config)
    }
}

impl Expectation {
    /// Or the operator would take another file, or a new `--set`, for applied.
    fn check(&self, source: &ConfigSource) -> anyhow::Result<()> {
        let real = |file: &Option<PathBuf>| file.as_ref().and_then(|it| it.canonicalize().ok());
        ensure!(
            self.file.is_none() || real(&self.file) == real(&source.file),
            "the node was started with {}",
            source.file.as_ref().map_or("no config file".into(), |it| it.display().to_string())
        );
        let own = Vec::from_iter(source.settings.iter().map(Setting::to_string));
        let is_foreign = |it: &&String| !own.contains(it) && !it.starts_with("data_dir=");
        let foreign = self.settings.iter().find(is_foreign);
        foreign.map_or(Ok(()), |setting| {
            bail!("the node was not started with --set {setting}; put that in its file")
        })
    }
}
