//! `iacp status`, and its view of the whole overlay.

use std::time::{Duration, Instant};

use super::connection::span;
use super::inspect;
use crate::config::ConfigSource;
use crate::node::admin::{self, Request};
use crate::node::cluster::{Cluster, ClusterNode, NodeState};
use crate::output::{Exit, Failure, Output, headed_table, row};

const POLL_INTERVAL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Status {
    #[command(flatten)]
    source: ConfigSource,
    /// Show every node's version and sync state, and whether it may be stopped now
    #[arg(long)]
    cluster: bool,
    /// Wait up to this long until this node runs, is ready and may be stopped; else exit with 5
    #[arg(long, value_name = "T", requires = "cluster", value_parser = span)]
    wait: Option<Duration>,
}

impl Status {
    pub fn run(self, output: Output) -> Result<(), Failure> {
        if !self.cluster {
            return inspect::status(&self.source, output);
        }
        let data_dir = self.source.load()?.data_dir;
        let survey = || admin::try_ask::<Cluster>(&data_dir, &Request::Cluster);
        let cluster = self.wait.map_or_else(|| Ok(survey()?), |wait| await_safety(survey, wait))?;
        output.print(&cluster, describe(&cluster));
        Ok(())
    }
}

fn await_safety(
    survey: impl Fn() -> anyhow::Result<Cluster>,
    wait: Duration,
) -> Result<Cluster, Failure> {
    let started = Instant::now();
    let is_own_and_ready =
        |own, node: &ClusterNode| node.eid == own && node.state == NodeState::Ready;
    loop {
        match survey() {
            Ok(it) if it.may_stop && it.nodes.iter().any(|node| is_own_and_ready(it.eid, node)) => {
                return Ok(it);
            }
            _ if started.elapsed() < wait => std::thread::sleep(POLL_INTERVAL),
            Err(error) => return Err(Failure::new(Exit::Unavailable, error)),
            Ok(cluster) => {
                let cause = format!("gave up waiting: {}", verdict(&cluster));
                let fields = serde_json::to_value(&cluster).expect("keys are strings");
                return Err(Failure::new(Exit::Unavailable, cause).with(fields));
            }
        }
    }
}

fn describe(cluster: &Cluster) -> String {
    fn or_dash(cell: Option<impl ToString>) -> String {
        cell.map_or("-".into(), |cell| cell.to_string())
    }
    let rows = cluster.nodes.iter().map(|node| {
        row![
            name(cluster, node),
            or_dash(node.address),
            or_dash(node.version.as_ref()),
            node.state,
            or_dash(node.roster_version.filter(|version| *version > 0)),
            or_dash(node.peers),
            or_dash(node.records),
            or_dash(
                node.uptime_s.map(|s| humantime::format_duration(Duration::from_secs(s.into())))
            ),
            if node.may_stop { "yes" } else { "no" }
        ]
    });
    let heading =
        ["node", "address", "version", "state", "roster", "peers", "records", "up", "may stop"];
    format!("{}\n{}", headed_table(heading, rows), verdict(cluster))
}

fn name(cluster: &Cluster, node: &ClusterNode) -> String {
    format!("{:.8}{}", node.eid, if node.eid == cluster.eid { " (this)" } else { "" })
}

fn verdict(cluster: &Cluster) -> String {
    const MOST_NAMED: usize = 5;
    let Cluster { ready, replicas, needed, nodes, may_stop, .. } = cluster;
    let unready = nodes.iter().filter(|node| node.state != NodeState::Ready).take(MOST_NAMED);
    let unready: String =
        unready.map(|node| format!(", {} is {}", name(cluster, node), node.state)).collect();
    format!(
        "{ready} of {} nodes are ready{unready}. A key needs {needed} of its {replicas} replicas, so this node {} be stopped now.",
        nodes.len(),
        if *may_stop { "may" } else { "must not" }
    )
}
