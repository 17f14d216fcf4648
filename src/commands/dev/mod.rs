//! `iacp dev`: a whole overlay on this machine.

mod layout;
mod processes;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Context;
use iacp_client::{Client, Config, Content, DEFAULT_TTL, Eid};
use serde_json::json;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use self::layout::Layout;
use self::processes::Processes;
use crate::config::Setting;
use crate::node::DataDir;
use crate::output::{Failure, Output, quoted};

const WATCH_INTERVAL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Dev {
    /// How many nodes to run
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u16).range(1..=256))]
    nodes: u16,
    /// Node i listens on this port plus i, and node 0 serves HTTP on this port plus 80
    #[arg(long, default_value_t = 4700, value_parser = clap::value_parser!(u16).range(1..))]
    port: u16,
    /// Keep keys, configs and records here [default: a temporary folder]
    #[arg(long, value_name = "D")]
    dir: Option<PathBuf>,
    /// Save a config key in every node's file, such as dataplane.backend=mio
    #[arg(long = "set", value_name = "KEY=VALUE")]
    settings: Vec<Setting>,
    /// List this key in the roster as a publisher; then only listed keys may submit records
    #[arg(long = "publisher", value_name = "EID")]
    publishers: Vec<Eid>,
}

impl Dev {
    pub fn run(self, output: Output) -> Result<(), Failure> {
        let is_stopping = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM, SIGHUP] {
            signal_hook::flag::register(signal, is_stopping.clone())
                .context("cannot catch signals")?;
        }
        let temporary;
        let dir = match &self.dir {
            Some(dir) => dir,
            None => {
                temporary = tempfile::Builder::new()
                    .prefix("iacp-dev-")
                    .tempdir()
                    .context("cannot make a temporary folder")?;
                temporary.path()
            }
        };
        let _held = DataDir::lock(dir)?;
        let layout = Layout::prepare(&self, dir)?;
        let mut processes = Processes::start(&layout)?;
        if processes.await_overlay(&layout, &is_stopping)? {
            publish_sample(&layout)?;
            self.announce(&layout, dir, output);
        }
        while !is_stopping.load(Ordering::Relaxed) {
            std::thread::sleep(WATCH_INTERVAL);
            // Ctrl-C reaches the nodes too, and is no news.
            for (index, status) in processes.reap().filter(|_| !is_stopping.load(Ordering::Relaxed))
            {
                eprintln!("node {index} has ended ({status}) and stays down");
            }
        }
        Ok(())
    }

    fn announce(&self, layout: &Layout, dir: &Path, output: Output) {
        let addresses: Vec<_> = layout.nodes.iter().map(|node| node.config.listen[0]).collect();
        let (first, last, sample) =
            (addresses[0], addresses[addresses.len() - 1], layout.sample.eid());
        let program = quoted(&std::env::args().next().unwrap_or_default());
        let network = &layout.nodes[0].config.network;
        let flag = if *network == Default::default() {
            String::new()
        } else {
            format!(" --network {network}")
        };
        let api = layout.nodes[0].config.api.listen.expect("the layout sets it");
        let text = format!(
            "ready: {count} nodes from {first}, in {dir}\n\n\
             Try, in another terminal:\n  \
             {program} resolve {sample} --via {last}{flag}\n  \
             {program} key new agent.key\n  \
             {program} publish --key agent.key --locator 192.0.2.7:443 --via {first}{flag}\n  \
             {program} resolve $({program} key show agent.key) --via {last}{flag}\n  \
             {program} status -c {config}\n  \
             curl http://{api}/v1/resolve/{sample}\n\n\
             Ctrl-C stops all nodes.",
            count = self.nodes,
            dir = dir.display(),
            config = quoted(&layout.nodes[0].config_path().to_string_lossy()),
        );
        output.print(&json!({ "ready": true, "nodes": addresses, "api": api, "dir": dir.to_string_lossy(), "admin": layout.admin, "sample": sample }), text);
    }
}

fn publish_sample(layout: &Layout) -> Result<(), iacp_client::Error> {
    let first = &layout.nodes[0];
    let mut client = Client::connect(Config {
        via: vec![first.config.listen[0].into()],
        network: first.config.network.clone(),
        trust: layout.admin,
        identity: Some(layout.sample.clone()),
        state_dir: Some(layout.dir.join("client")),
        // Many nodes on few cores are slow while they all shake hands.
        timeout: Duration::from_secs(20),
        ..Config::default()
    })?;
    let content =
        Content::at(([192, 0, 2, 1], 443).into()).with_endpoint("https://sample.example/a2a");
    client
        .publish(&layout.sample, &content, DEFAULT_TTL.min(first.config.records.max_ttl))
        .map(drop)
}

#[cfg(test)]
mod tests {
    use clap::Args;

    #[test]
    fn dev_takes_up_to_its_most_nodes() {
        let parse = |nodes| {
            let command = super::Dev::augment_args(clap::Command::new("dev"));
            command
                .try_get_matches_from(["dev", "--nodes", nodes])
                .map(drop)
                .map_err(|it| it.exit_code())
        };
        assert_eq!(["256", "257"].map(parse), [Ok(()), Err(2)]);
    }
}
