//! A roster of two: the node that is flooded, and a peer beside the generator. A read needs both.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufReader, Write};
use std::net::SocketAddr;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use iacp_client::{Client, Config, Eid, Identity, Record};
use iacp_proto::{Member, RosterDraft};
use iacp_workloads::Target;
use iacp_xdp::testbed::CLIENT_IPV4;
use tempfile::TempDir;

use super::kinds::{WORK_BITS, sign};
use crate::machine::Cores;
use crate::network::{Network, SERVER_ADDRESS};
use crate::process::ServerProcess;

/// Far more often than by default, so that a short flood meets many.
const HEARTBEAT: Duration = Duration::from_millis(250);
const HONEST_AGENTS: usize = 100;
const STARTUP_LIMIT: Duration = Duration::from_secs(30);
const NAMES: [&str; 2] = ["node", "peer"];

#[derive(serde::Deserialize)]
pub struct Status {
    pub peers: usize,
    pub records: usize,
    pub packets: BTreeMap<String, u64>,
}

/// The fields are dropped in this order.
pub struct Pair {
    pub node: ServerProcess,
    _peer: ServerProcess,
    pub network: Network,
    /// What the honest client reads.
    pub records: Vec<Record>,
    eid: Eid,
    folder: TempDir,
}

impl Pair {
    pub fn start(program: &Path, cache: &Path, cores: Cores, settings: &[String]) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("flood-").tempdir_in(cache)?;
        let network = Network::new(cores)?;
        let addresses = [SERVER_ADDRESS, SocketAddr::from((CLIENT_IPV4, 7001))];
        let mut members = Vec::new();
        for (name, address) in NAMES.into_iter().zip(addresses) {
            let (home, identity) = (folder.path().join(name), Identity::generate());
            fs::create_dir(&home)?;
            identity.save(home.join("node.key"))?;
            members.push(Member { eid: identity.eid(), addresses: vec![address] });
            let config = format!(
                "data_dir = '.'\nlisten = ['{address}']\nadmission.roster = '../roster.pem'\n\
                 records.work_bits = {WORK_BITS}\nrepair.heartbeat_interval = '{HEARTBEAT:?}'\n"
            );
            fs::write(home.join("iacp.toml"), config)?;
        }
        let eid = members[0].eid;
        let roster = RosterDraft::new(members).sign(&Identity::generate(), &Default::default())?;
        roster.save(folder.path().join("roster.pem"))?;

        let start = |name, host, cpu, settings: &[String]| -> Result<_> {
            let mut command = Command::new(program);
            command
                .args(["run", "-c", "iacp.toml"])
                .args(settings.iter().flat_map(|s| ["--set", s]));
            let mut process =
                ServerProcess::start(&command, host, &folder.path().join(name), &[cpu])?;
            process.await_ready().map(|_| process)
        };
        let pair = Self {
            node: start(NAMES[0], network.server_host(), cores.server, settings)?,
            _peer: start(NAMES[1], network.client_host(), cores.generator, &[])?,
            records: (0..HONEST_AGENTS).map(|n| sign(&format!("honest {n}"), 1)).collect(),
            network,
            eid,
            folder,
        };
        let started = Instant::now();
        while pair.statuses()?.iter().any(|status| status.peers == 0) {
            ensure!(started.elapsed() < STARTUP_LIMIT, "the nodes did not meet");
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(pair)
    }

    pub fn target(&self) -> Target {
        Target { network: Default::default(), node: self.eid, caller: None }
    }

    /// A client with default settings, which has stored its records and so holds its tickets.
    pub fn connect(&self) -> Result<Client> {
        let state_dir = Some(self.folder.path().join("state"));
        let config = Config { via: vec![SERVER_ADDRESS.into()], state_dir, ..Config::default() };
        self.network.client_host().run(|| {
            let mut client = Client::connect(config)?;
            client.store_all(&self.records).into_iter().try_for_each(|stored| stored.map(drop))?;
            Ok(client)
        })?
    }

    /// The node's, then the peer's. Starting `iacp status` would cost the generator its core.
    pub fn statuses(&self) -> Result<[Status; 2]> {
        let [node, peer] = NAMES.map(|name| -> Result<Status> {
            let mut socket = UnixStream::connect(self.folder.path().join(name).join("admin.sock"))?;
            socket.write_all(b"\"status\"\n")?;
            Ok(serde_json::from_reader(BufReader::new(socket))?)
        });
        Ok([node?, peer?])
    }
}
