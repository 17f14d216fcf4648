//! A node's config: its sections and their defaults.

mod change;
#[cfg(test)]
mod reference;
mod rules;
mod seed;
mod source;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};
use iacp_control::{Admission, QuorumConfig, RepairConfig};
use iacp_dataplane::{DataplaneConfig, LimitsConfig};
use iacp_proto::record::Policy;
use iacp_proto::routing::RoutingConfig;
use iacp_proto::wire::canonical;
use iacp_proto::{Membership, Network, Roster};
use iacp_relay::SessionsConfig;

pub use self::change::Change;
pub use self::seed::Seed;
pub use self::source::{ConfigSource, Setting};
use crate::cores::CoresConfig;
use crate::logging::LogConfig;

/// What `init` and `dev` call a config.
pub const FILE_NAME: &str = "iacp.toml";

#[derive(Clone, Debug, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// Keeps overlays apart. It is in every header and signature.
    pub network: Network,
    /// The store, the lock and the private socket. One node uses it at a time.
    pub data_dir: PathBuf,
    /// The node's private key. Without it, `node.key` in `data_dir`, which is made if it is
    /// missing.
    pub key: Option<PathBuf>,
    /// Up to 16 addresses. `[::]` takes IPv4 too, unless an IPv4 address has the same port.
    pub listen: Vec<SocketAddr>,
    /// Where peers reach this node, if not at the first of `listen`. For a wildcard they use the
    /// address that they see.
    pub advertise: Option<SocketAddr>,
    /// Up to 64 [seeds](operations.md#seeds) to join through. It needs a roster, `pow` or `evm`.
    pub bootstrap: Vec<Seed>,
    /// `IP:PORT` of the server to ask for the names of seeds and federation peers, instead of the
    /// system's.
    pub dns_server: Option<SocketAddr>,
    /// Each role takes kernel CPU ids in Linux's list syntax, such as `"2-5,8"`. See
    /// [tuning.md](tuning.md#the-core-map).
    pub cores: CoresConfig,
    /// The workers' packet I/O. See [tuning.md](tuning.md).
    pub dataplane: DataplaneConfig,
    /// Who may be a node. See [operations.md](operations.md).
    pub admission: AdmissionConfig,
    /// The routing table and lookups.
    pub routing: RoutingConfig,
    /// What a replica accepts, and how long it keeps that.
    pub records: Policy,
    /// See [replication.md](replication.md).
    pub repair: RepairConfig,
    /// See [trust.md](trust.md). The first five keys are the *terms*. They are signed into each
    /// certificate, so a change alters no past case, and nothing is certified unless a majority of
    /// the key's quorum agree on them. Windows are at most 45 days, and `count_window` at most 30.
    pub quorum: QuorumConfig,
    /// Each worker applies these by itself, and every rate is per second. See
    /// [overload.md](overload.md).
    pub limits: LimitsConfig,
    /// See [sessions.md](sessions.md).
    pub sessions: SessionsConfig,
    /// A source is one IPv4 address or one IPv6 /64. See [http.md](http.md#limits).
    pub api: iacp_api::Config,
    /// See [monitoring.md](monitoring.md#the-log).
    pub log: LogConfig,
    /// Without this section the node has no federation gateway. See [federation.md](federation.md).
    pub federation: Option<iacp_fams::Config>,
    /// Without this section the node takes no [Meshline routes](meshline.md). It needs `context`,
    /// and one of the next two.
    pub meshline: Option<iacp_neo::Config>,
    /// Without this section the node serves no xDS. See [envoy.md](envoy.md#running-it).
    pub envoy: Option<iacp_xds::Config>,
}

#[derive(Clone, Debug, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AdmissionConfig {
    /// Or `pow`, for an open overlay; or `evm`, for a [registry contract](lagrix.md).
    pub mode: AdmissionMode,
    /// The signed roster. Without one the node is a roster of one. Newer versions in the store take
    /// precedence.
    pub roster: Option<PathBuf>,
    /// Under `pow`, the work that a node's key must be worth. All nodes must agree.
    pub key_bits: u8,
    /// Under `evm`, the registry and how to read it. See [lagrix.md](lagrix.md#config).
    pub evm: Option<iacp_lagrix::Config>,
}

impl Default for AdmissionConfig {
    fn default() -> Self {
        Self {
            mode: AdmissionMode::Roster,
            roster: None,
            key_bits: Membership::DEFAULT_KEY_BITS,
            evm: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum AdmissionMode {
    Roster,
    Pow,
    Evm,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            network: Network::default(),
            data_dir: "data".into(),
            key: None,
            listen: vec![([127, 0, 0, 1], 4700).into()],
            advertise: None,
            bootstrap: Vec::new(),
            dns_server: None,
            cores: CoresConfig::default(),
            dataplane: DataplaneConfig::default(),
            admission: AdmissionConfig::default(),
            routing: RoutingConfig::default(),
            records: Policy::default(),
            repair: RepairConfig::default(),
            quorum: QuorumConfig::default(),
            limits: LimitsConfig::default(),
            sessions: SessionsConfig::default(),
            api: iacp_api::Config::default(),
            log: LogConfig::default(),
            federation: None,
            meshline: None,
            envoy: None,
        }
    }
}

impl Config {
    pub fn key_path(&self) -> PathBuf {
        self.key.clone().unwrap_or_else(|| self.data_dir.join("node.key"))
    }

    /// `None` for a node that is a roster of one.
    pub fn load_admission(&self) -> anyhow::Result<Option<Admission>> {
        if self.admission.mode == AdmissionMode::Pow {
            return Ok(Some(Admission::Open { key_bits: self.admission.key_bits }));
        }
        if let Some(evm) = &self.admission.evm {
            return Ok(Some(Admission::Evm(crate::node::lagrix::load_book(self, evm)?)));
        }
        let Some(path) = &self.admission.roster else { return Ok(None) };
        ensure!(
            path.try_exists().unwrap_or(true),
            "admission.roster: there is no roster at {} yet. List this node with `iacp roster new` or `iacp roster add`, and copy that file here; `iacp key show {}` prints its EID",
            path.display(),
            self.key_path().display()
        );
        let versions = Roster::load_versions(path, &self.network).context("admission.roster")?;
        Ok(Some(Admission::Roster(versions.into_iter().map(Arc::new).collect())))
    }

    /// What a key that is made for this node must be worth.
    pub fn key_bits(&self) -> u8 {
        if self.admission.mode == AdmissionMode::Pow { self.admission.key_bits } else { 0 }
    }

    pub fn is_loopback_only(&self) -> bool {
        self.listen.iter().all(|address| address.ip().is_loopback())
    }

    /// Makes paths independent of the working directory, and gives each address one spelling.
    fn settle(&mut self, base: &Path) {
        for path in [&mut self.data_dir]
            .into_iter()
            .chain(&mut self.key)
            .chain(&mut self.admission.roster)
            .chain(&mut self.sessions.socket)
            .chain(&mut self.api.publisher_key)
        {
            *path = base.join(&path);
        }
        self.federation.iter_mut().for_each(|federation| federation.settle(base));
        self.meshline.iter_mut().for_each(|meshline| meshline.settle(base));
        self.envoy.iter_mut().for_each(|envoy| envoy.settle(base));
        self.admission.evm.iter_mut().for_each(|evm| evm.settle(base));
        self.listen
            .iter_mut()
            .chain(&mut self.advertise)
            .for_each(|address| *address = canonical(*address));
    }
}
