//! The node under load: one that the benchmark starts and fills, or the one at `--via`.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use iacp_client::{Client, Config, Eid, Identity};
use iacp_proto::{DEFAULT_REPLICAS, Membership, NodeIds, Placement};
use iacp_session::gateway::Link;
use iacp_workloads::{
    FindNode, Fixture, Population, Recipe, Target, echo_gateway, synthetic_contacts,
};
use tempfile::TempDir;

use super::filter::FilterReport;
use super::report::SessionFigures;
use super::{Bench, Workload};
use crate::commands::connection::load_key;
use crate::commands::run::{Run, serve};
use crate::config::ConfigSource;
use crate::cores::{CpuList, Host, Tree, pin};
use crate::node::{Plan, Status, admin};
use crate::output::{Failure, Output};

/// Records that a benchmark leaves in an overlay expire this long after its planned end.
const SPARE_TTL: Duration = Duration::from_secs(1800);

/// The hidden command that the benchmark's own node runs: `iacp run` with a made-up routing table.
pub fn serve_filled(run: &Run, output: Output) -> Result<(), Failure> {
    serve(Plan::load(&run.source)?, run.stop_with, |node| {
        let contacts = Arc::new(synthetic_contacts(node.status().eid).freeze());
        node.tables().publish(|view| view.contacts = contacts);
        let filter = FilterReport::of(&node.tables().barred);
        output.print(&FirstWords { status: node.status(), filter }, "ready");
    })
}

#[derive(serde::Serialize, serde::Deserialize)]
struct FirstWords {
    status: Status,
    filter: Option<FilterReport>,
}

struct OwnNode {
    process: Child,
    dir: TempDir,
}

impl Drop for OwnNode {
    fn drop(&mut self) {
        _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

pub struct Subject {
    pub address: SocketAddr,
    pub target: Target,
    pub recipe: Recipe,
    pub population: Arc<Population>,
    pub filter: Option<FilterReport>,
    client: Config,
    socket: Option<PathBuf>,
    /// Of a node that was given.
    membership: Option<Membership>,
    own: Option<(OwnNode, Status)>,
}

impl Subject {
    pub fn own(bench: &Bench) -> Result<Self, Failure> {
        // Not the temporary folder: that is often memory, where a commit costs nothing.
        let folder = |parent| tempfile::Builder::new().prefix("iacp-bench-").tempdir_in(parent);
        let dir = folder("/var/tmp".into())
            .or_else(|_| folder(std::env::temp_dir()))
            .context("cannot make a folder for the node")?;
        let (fixture, recipe) = (Fixture::at(dir.path()), Recipe::default());
        ConfigSource { file: None, settings: bench.settings.clone() }.load()?;
        let population = sign(&recipe, bench.records_to_read(100_000));
        fixture.create(([127, 0, 0, 1], 0).into(), &population)?;
        if let Some(count) = bench.revocations {
            eprintln!("signing {count} revocations");
            fixture.add_revoked(population.len(), count as usize)?;
        }

        let cpu = Host::read().inherited.iter().next_back().unwrap_or(0);
        let cores = ["workers", "verify", "control", "housekeeping"]
            .map(|role| format!("cores.{role}={cpu}"));
        let socket = (bench.workload == Workload::Session).then(|| dir.path().join("gateway.sock"));
        // Every check still runs. The limit has room for the handshakes that were repeated.
        let limit = format!("limit={}", bench.session_count() + 4096);
        let sessions = [
            "socket=gateway.sock",
            &limit,
            "per_source=1000000000",
            "frame_rate=1000000000",
            "idle=24h",
        ];
        let sessions =
            sessions.iter().filter(|_| socket.is_some()).map(|it| format!("sessions.{it}"));
        let settings =
            cores.into_iter().chain(sessions).chain(bench.settings.iter().map(ToString::to_string));
        let process = Command::new(std::env::current_exe().context("cannot find this program")?)
            .args(["bench-node", "--json", "--stop-with", &std::process::id().to_string(), "-c"])
            .arg(fixture.config_path())
            .args(settings.flat_map(|setting| ["--set".to_owned(), setting]))
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot start a node")?;
        let mut node = OwnNode { process, dir };
        let FirstWords { status, filter } = first_words(&mut node.process)?;
        let (address, target) = (status.listen[0], fixture.target()?);
        let client =
            Config { via: vec![address.into()], trust: Some(target.node), ..Config::default() };
        Ok(Self {
            address,
            target,
            recipe,
            population,
            filter,
            client,
            socket,
            membership: None,
            own: Some((node, status)),
        })
    }

    /// Publishes the records that the workload will read.
    pub fn given(bench: &Bench, duration: Duration) -> Result<Self, Failure> {
        let caller = bench.publisher_key.as_deref().map(load_key).transpose()?;
        let config = bench.connection.config(caller.clone());
        let mut client = Client::connect(config.clone())?;
        let (entrance, membership) = (client.entrance(), client.membership().clone());
        let placement = match membership.roster() {
            Some(roster) => roster.placement().clone(),
            None => {
                let ids = membership.ids();
                let near = client.find_nodes(ids.of(&entrance.eid))?;
                Arc::new(place(ids, near.closest().map(|node| node.eid)))
            }
        };
        let recipe = Recipe {
            network: config.network.clone(),
            ttl: (duration + SPARE_TTL).min(iacp_client::DEFAULT_TTL),
            work_bits: client.work_bits(),
            held_by: (bench.workload != Workload::Resolve).then_some((entrance.eid, placement)),
        };
        let population = sign(&recipe, bench.records_to_read(1000));
        // One record shows whether the store workload's would be refused.
        let trial = Population::sign(&recipe, usize::from(bench.workload == Workload::Store));
        for population in [&*population, &trial] {
            let records: Vec<_> =
                (0..population.len()).map(|index| population.record(index)).collect();
            client.store_all(&records).into_iter().try_for_each(|stored| stored.map(drop))?;
        }
        let target = Target { network: config.network.clone(), node: entrance.eid, caller };
        Ok(Self {
            address: entrance.address,
            target,
            recipe,
            population,
            filter: None,
            client: config,
            socket: bench.socket.clone(),
            membership: Some(membership),
            own: None,
        })
    }

    pub fn connect(&self) -> Result<Client, Failure> {
        Ok(Client::connect(self.client.clone())?)
    }

    /// Gives the agent that it hosts. It shares the CPUs of the benchmark's own node.
    pub fn start_gateway(&self) -> anyhow::Result<Eid> {
        let socket = self.socket.as_ref().context("the node has no gateway socket")?;
        let agent = Identity::generate();
        let echo = Link::connect(socket, None)
            .and_then(|link| echo_gateway(link, &agent))
            .with_context(|| format!("cannot be a gateway at {}", socket.display()))?;
        let cpus = self.node_cpus();
        std::thread::spawn(move || match cpus.as_ref().map_or(Ok(()), pin) {
            Ok(()) => echo(),
            Err(error) => eprintln!("cannot pin the gateway: {error}"),
        });
        Ok(agent.eid())
    }

    /// Of the benchmark's own node, where the system says.
    pub fn resident_bytes(&self) -> Option<u64> {
        Tree::live().resident_bytes(self.own.as_ref()?.1.pid)
    }

    /// `empty` is what [`Subject::resident_bytes`] gave before the first session.
    pub fn session_figures(&self, empty: Option<u64>, duration_s: f64) -> Option<SessionFigures> {
        let status: Status =
            admin::ask(self.own.as_ref()?.0.dir.path(), &admin::Request::Status).ok()?;
        let sessions = status.sessions?.sessions;
        Some(SessionFigures {
            sessions,
            bytes_per_session: self
                .resident_bytes()?
                .saturating_sub(empty?)
                .checked_div(sessions as u64)?,
            dropped_per_s: *status.packets.get("forged")? as f64 / duration_s,
        })
    }

    pub fn find_node(&self) -> FindNode {
        match &self.membership {
            Some(membership) => FindNode::Members(membership.clone()),
            None => FindNode::synthetic(self.target.node),
        }
    }

    /// Keeps the generator off the CPUs of the benchmark's own node, if there are others.
    pub fn leave_worker_cpu(&self) -> anyhow::Result<()> {
        let Some(taken) = self.node_cpus() else { return Ok(()) };
        let free: CpuList =
            Host::read().inherited.iter().filter(|&cpu| !taken.contains(cpu)).collect();
        if free.len() == 0 { Ok(()) } else { pin(&free) }
    }

    pub fn describe(&self) -> String {
        match self.own.as_ref().zip(self.node_cpus()) {
            Some(((_, status), cpus)) => {
                format!(
                    "its own, on {}, all threads on CPU {cpus}; {} contacts, {} records",
                    status.backend, status.peers, status.records
                )
            }
            None => format!("{}@{}", self.target.node, self.address),
        }
    }

    fn node_cpus(&self) -> Option<CpuList> {
        Some(self.own.as_ref()?.1.threads.iter().flat_map(|thread| thread.cpus.iter()).collect())
    }
}

fn place(ids: NodeIds, nodes: impl Iterator<Item = Eid>) -> Placement {
    Placement::new(nodes.map(|node| (ids.of(&node), node)), DEFAULT_REPLICAS)
}

fn sign(recipe: &Recipe, count: usize) -> Arc<Population> {
    if count > 0 {
        eprintln!("signing {count} records");
    }
    Arc::new(Population::sign(recipe, count))
}

/// The node's status, or the reason why it did not start.
fn first_words(node: &mut Child) -> Result<FirstWords, Failure> {
    let line = node
        .stdout
        .as_mut()
        .and_then(|stdout| BufReader::new(stdout).lines().next()?.ok())
        .unwrap_or_default();
    serde_json::from_str(&line).map_err(|_| {
        let said: serde_json::Value = serde_json::from_str(&line).unwrap_or_default();
        Failure::failed(format!(
            "the node did not start: {}",
            said["error"].as_str().unwrap_or("it gave no reason")
        ))
    })
}

#[cfg(test)]
mod tests {
    use iacp_proto::Key;

    use super::*;

    #[test]
    fn a_super_node_holds_the_keys_near_its_node_id_and_not_those_near_its_hash() {
        let nodes = || (0..64).map(|n| Eid([n; 32]));
        let holds_own_id = |ids| {
            let placement = place(ids, nodes());
            nodes().all(|node| placement.is_replica(&node, &Key(node.0)))
        };
        assert!(holds_own_id(NodeIds::Direct));
        assert!(!holds_own_id(NodeIds::Hashed));
    }
}
