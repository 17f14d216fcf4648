//! Seven members of etcd, and a client that keeps a window of calls in flight.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use futures_util::future::try_join_all;
use futures_util::{StreamExt, stream};
use iacp_client::Record;
use iacp_xdp::testbed::Host;
use serde::Serialize;
use tokio::runtime::{self, Runtime};
use tokio::time::{sleep, timeout};

use super::grpc::{Connection, Pair, Status};
use super::{Access, Cluster, Counts};
use crate::machine::Cores;
use crate::process::ServerProcess;
use crate::servers::{install_once, unpack};

const MEMBERS: u16 = 7;
const FIRST_CLIENT_PORT: u16 = 2300;
const FIRST_PEER_PORT: u16 = 2400;
/// Crowded cores must not bring an election, nor a line in the log for each slow call.
const FLAGS: &str = "--election-timeout 5000 --logger zap --log-level error";
const PATIENCE: Duration = Duration::from_secs(60);
const RETRY_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Serialize)]
pub struct Tuning {
    /// Calls in flight. etcd refuses puts once 5,000 wait to be applied.
    pub window: usize,
    /// Otherwise the calls go to all members in turn.
    pub leader_only: bool,
}

impl Tuning {
    const FOR_LOADING: Self = Self { window: 1024, leader_only: true };

    pub fn candidates() -> impl Iterator<Item = Self> {
        let both = |window| [true, false].map(|leader_only| Self { window, leader_only });
        [64, 256, 1024, 4096].into_iter().flat_map(both)
    }
}

/// Gives the program, in whichever version the distribution has.
pub fn installed_in(cache: &Path) -> Result<PathBuf> {
    let folder = cache.join("etcd-server");
    install_once(&folder, |folder| unpack("etcd-server", folder))?;
    Ok(folder.join("usr/bin/etcd"))
}

pub struct Etcd {
    members: Vec<ServerProcess>,
    /// The leader's comes first.
    connections: Vec<Connection>,
    runtime: Runtime,
    /// The leader's, when it was elected.
    pub status: Status,
    /// The highest that any earlier run has seen.
    revision: i64,
    pairs: Vec<Pair>,
    /// For each [`Access`].
    pub tunings: [Tuning; 2],
}

impl Etcd {
    /// The calling thread must be in the namespace of `host`. Each of `records` is what a write of
    /// its index puts, under its EID.
    pub fn start(
        program: &Path,
        host: &Host,
        folder: &Path,
        cores: Cores,
        records: &[Record],
    ) -> Result<Self> {
        let start = |index| {
            let folder = folder.join(format!("etcd-{index}"));
            fs::create_dir(&folder)?;
            ServerProcess::start(&command(program, index), host, &folder, &cores.both())
        };
        let mut members = (0..MEMBERS).map(start).collect::<Result<Vec<_>>>()?;
        let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
        let connected = runtime.block_on(async { timeout(PATIENCE, connect(&mut members)).await });
        let (connections, status) = connected.context("etcd has elected no leader")??;
        let pair = |record: &Record| Pair {
            key: Bytes::copy_from_slice(&record.eid().0),
            value: Bytes::copy_from_slice(record.as_bytes()),
        };
        Ok(Self {
            members,
            connections,
            runtime,
            revision: status.header.revision,
            status,
            pairs: records.iter().map(pair).collect(),
            tunings: [Tuning::FOR_LOADING; 2],
        })
    }
}

fn address(first_port: u16, index: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, first_port + index).into()
}

fn command(program: &Path, index: u16) -> Command {
    let url = |first_port, index| format!("http://{}", address(first_port, index));
    let (clients, peers) = (url(FIRST_CLIENT_PORT, index), url(FIRST_PEER_PORT, index));
    let member = |index| format!("m{index}={}", url(FIRST_PEER_PORT, index));
    let cluster = Vec::from_iter((0..MEMBERS).map(member)).join(",");
    let arguments = format!(
        "{FLAGS} --name m{index} --data-dir data --initial-cluster {cluster} \
         --listen-client-urls {clients} --advertise-client-urls {clients} \
         --listen-peer-urls {peers} --initial-advertise-peer-urls {peers}"
    );
    let mut command = Command::new(program);
    command.args(arguments.split_whitespace());
    command
}

/// Waits until all members listen and follow one leader.
async fn connect(members: &mut [ServerProcess]) -> Result<(Vec<Connection>, Status)> {
    loop {
        sleep(RETRY_INTERVAL).await;
        members.iter_mut().try_for_each(ServerProcess::ensure_alive)?;
        let open = |index| Connection::open(address(FIRST_CLIENT_PORT, index));
        let Ok(mut connections) = try_join_all((0..MEMBERS).map(open)).await else { continue };
        let Ok(mut all) = try_join_all(connections.iter().map(Connection::status)).await else {
            continue;
        };
        let leads = |one: &Status| all.iter().all(|other| other.leader == one.header.member_id);
        if let Some(leader) = all.iter().position(leads) {
            connections.swap(0, leader);
            return Ok((connections, all.swap_remove(leader)));
        }
    }
}

impl Cluster for Etcd {
    fn run(&mut self, access: Access, keys: &mut dyn Iterator<Item = usize>) -> Result<Counts> {
        let Tuning { window, leader_only } = self.tunings[access as usize];
        let connections = if leader_only { &self.connections[..1] } else { &self.connections };
        let calls = keys.zip(connections.iter().cycle()).map(|(index, connection)| {
            let pair = &self.pairs[index];
            async move {
                match access {
                    Access::Read => (pair, connection.get(pair.key.clone()).await),
                    Access::Write => (pair, connection.put(pair.clone()).await),
                }
            }
        });
        let mut replies = stream::iter(calls).buffer_unordered(window);
        let (mut counts, mut highest) = (Counts::default(), self.revision);
        self.runtime.block_on(async {
            while let Some((pair, reply)) =
                timeout(PATIENCE, replies.next()).await.context("etcd is silent")?
            {
                if let Ok(reply) = &reply {
                    let term = self.status.header.raft_term;
                    ensure!(reply.header.raft_term == term, "etcd has held an election");
                    highest = highest.max(reply.header.revision);
                }
                counts.add(reply.and_then(|reply| {
                    let revision = reply.header.revision;
                    let is_right = match access {
                        Access::Read => revision >= self.revision && reply.pairs.iter().eq([pair]),
                        Access::Write => revision > self.revision,
                    };
                    is_right.then_some(()).ok_or_else(|| anyhow!("a wrong reply: {reply:?}"))
                }));
            }
            Ok(())
        })?;
        drop(replies);
        self.revision = highest;
        self.members.iter_mut().try_for_each(ServerProcess::ensure_alive)?;
        Ok(counts)
    }

    fn window(&self, access: Access) -> usize {
        self.tunings[access as usize].window
    }

    fn process_ids(&self) -> Vec<u32> {
        self.members.iter().map(ServerProcess::id).collect()
    }
}
