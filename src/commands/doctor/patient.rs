//! All that the checks go by. What no file shows is asked here, so that tests can stand in for it.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use iacp_dataplane::{BackendChoice, BackendError, BackendKind};

use crate::config::{Config, ConfigSource};
use crate::cores::{CoreMap, Host, Nic, Tree};
use crate::node::Status;
use crate::node::admin::{self, Request};
use crate::output::Failure;

pub struct Patient {
    pub config: Config,
    pub config_file: Option<PathBuf>,
    pub host: Host,
    /// What the config gives.
    pub planned: CoreMap,
    /// The running node's map, if one answers, and otherwise the planned one.
    pub cores: CoreMap,
    pub node_pid: Option<u32>,
    pub cards: Vec<Card>,
    /// Why the running node fell back from io_uring, or why a trial receive failed.
    pub ring_failure: Option<String>,
    pub clock_error: Option<Duration>,
    /// The firewall's rules, which only root can list.
    pub ruleset: Option<String>,
}

pub struct Card {
    pub nic: Nic,
    pub queues: Option<Queues>,
}

#[derive(Clone, Copy)]
pub struct Queues {
    pub current: usize,
    pub most: usize,
    /// What `ethtool -L` calls this card's receive queues.
    pub kind: &'static str,
}

impl Patient {
    pub fn admit(source: &ConfigSource) -> Result<Self, Failure> {
        let (config, host) = (source.load()?, Host::read());
        let planned = CoreMap::plan(&config, &host).map_err(Failure::usage)?;
        if config.dataplane.backend == BackendKind::AfXdp
            && let Err(error @ BackendError::NoInterface) =
                BackendChoice::plan(&config.dataplane, &config.listen)
        {
            return Err(Failure::usage(error));
        }
        let node: Option<Status> = admin::ask(&config.data_dir, &Request::Status).ok();
        let card = |nic: Nic| Card { queues: queues_of(&nic.name), nic };
        let ring_failure = match &node {
            Some(node) if node.backend == BackendKind::IoUring => None,
            Some(node) if config.dataplane.backend == BackendKind::Auto => {
                Some(node.backend_reason.clone())
            }
            _ => BackendChoice::probe(BackendKind::IoUring).err().map(|error| error.to_string()),
        };
        Ok(Self {
            config_file: source.file.clone(),
            cores: node.as_ref().map_or_else(|| planned.clone(), map_in_use),
            node_pid: node.map(|node| node.pid),
            cards: Nic::serving(&config, &host.tree).into_iter().map(card).collect(),
            ring_failure,
            clock_error: iacp_clock::maximum_error(),
            ruleset: (!config.is_loopback_only()).then(list_ruleset).flatten(),
            planned,
            config,
            host,
        })
    }

    pub fn tree(&self) -> &Tree {
        &self.host.tree
    }

    pub fn nics(&self) -> Vec<Nic> {
        self.cards.iter().map(|card| card.nic.clone()).collect()
    }

    pub fn backend(&self) -> BackendKind {
        self.config.dataplane.backend
    }

    /// A service's limits are not its operator's, so the node's own are read if it runs.
    pub fn process_field(&self, file: &str, label: &str) -> Option<String> {
        let process = self.node_pid.map_or("self".to_owned(), |pid| pid.to_string());
        self.tree().field(&format!("/proc/{process}/{file}"), label)
    }

    pub fn process_name(&self) -> &'static str {
        if self.node_pid.is_some() { "the running node" } else { "a node started from here" }
    }
}

fn map_in_use(node: &Status) -> CoreMap {
    let of = |role: &str| {
        let threads = node.threads.iter().filter(|thread| thread.role == role);
        threads.flat_map(|thread| thread.cpus.iter()).collect()
    };
    CoreMap {
        workers: of("workers"),
        verify: of("verify"),
        control: of("control"),
        housekeeping: of("housekeeping"),
    }
}

#[cfg(target_os = "linux")]
fn queues_of(name: &str) -> Option<Queues> {
    let interface = iacp_xdp::Interface::by_name(name).ok()?;
    let (most, kind) = match interface.max_combined_queues {
        0 => (interface.max_rx_only_queues, "rx"),
        most => (most, "combined"),
    };
    let current = interface.rx_queues as usize;
    Some(Queues { current, most: current.max(most as usize), kind })
}

#[cfg(not(target_os = "linux"))]
fn queues_of(_: &str) -> Option<Queues> {
    None
}

fn list_ruleset() -> Option<String> {
    // Terse leaves out the members of sets, which can be millions.
    let listed = Command::new("nft").args(["--terse", "list", "ruleset"]).output().ok()?;
    listed.status.success().then(|| String::from_utf8_lossy(&listed.stdout).into_owned())
}
