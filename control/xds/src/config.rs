//! The `[envoy]` section, which `iacp envoy serve` fills from its flags.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, ensure};
use iacp_client::Subject;

/// Hands agents to a local Envoy.
#[derive(Clone, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// Where Envoy reaches the xDS server. It speaks no TLS and lets anyone in.
    #[serde(default = "Config::default_listen")]
    pub listen: SocketAddr,
    /// The PEM certificate that Envoy shows to agents. Only Envoy opens it.
    pub certificate: PathBuf,
    /// Its private key. Only Envoy opens it.
    pub key: PathBuf,
    /// EIDs and names. Each becomes a cluster of that name.
    #[serde(default)]
    pub agents: Vec<Subject>,
    /// Each `IP:PORT=AGENT` becomes a TCP listener that leads to that agent.
    #[serde(default)]
    pub tunnels: Vec<Tunnel>,
}

/// A local address at which Envoy takes plain TCP for one agent.
#[derive(Clone, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(try_from = "String")]
pub struct Tunnel {
    pub listen: SocketAddr,
    pub agent: Subject,
}

impl Config {
    pub const MAX_AGENTS: usize = 16_384;

    pub fn default_listen() -> SocketAddr {
        ([127, 0, 0, 1], 4781).into()
    }

    /// Makes the paths absolute, since Envoy runs in a folder of its own.
    pub fn settle(&mut self, base: &Path) {
        for path in [&mut self.certificate, &mut self.key] {
            let joined = base.join(&path);
            *path = std::path::absolute(&joined).unwrap_or(joined);
        }
    }

    pub fn validate(&self) -> anyhow::Result<()> {
        let (count, most) = (self.subjects().len(), Self::MAX_AGENTS);
        ensure!(count <= most, "there may be {most} agents, not {count}");
        ensure!(
            self.tunnels.len() <= most,
            "there may be {most} tunnels, not {}",
            self.tunnels.len()
        );
        let mut taken = BTreeSet::from([self.listen]);
        for Tunnel { listen, .. } in &self.tunnels {
            ensure!(taken.insert(*listen), "a tunnel's address, {listen}, is given twice");
        }
        for path in [&self.certificate, &self.key] {
            path.to_str().with_context(|| format!("Envoy takes only UTF-8 paths, not {path:?}"))?;
        }
        Ok(())
    }

    /// All that is watched, each once.
    pub fn subjects(&self) -> BTreeSet<&Subject> {
        self.agents.iter().chain(self.tunnels.iter().map(|tunnel| &tunnel.agent)).collect()
    }
}

impl FromStr for Tunnel {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let form = || {
            format!(
                "a tunnel is IP:PORT=AGENT, such as 127.0.0.1:9001=org.example.till, not {text:?}"
            )
        };
        let (listen, agent) = text.split_once('=').with_context(form)?;
        let listen = listen.trim().parse().ok().filter(|it: &SocketAddr| it.port() != 0);
        Ok(Self { listen: listen.with_context(form)?, agent: agent.trim().parse()? })
    }
}

impl TryFrom<String> for Tunnel {
    type Error = anyhow::Error;

    fn try_from(text: String) -> anyhow::Result<Self> {
        text.parse()
    }
}
