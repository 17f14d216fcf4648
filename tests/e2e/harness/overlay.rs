//! Nodes that share a signed roster.

use std::collections::BTreeMap;
use std::fs;
use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;

use iacp_client::{Client, Config, Eid, Identity, Network, Roster};
use iacp_proto::{Member, RosterDraft};
use nix::sys::signal::Signal;
use serde_json::Value;

use super::process::{Ended, Process};
use super::{Backend, PATIENCE, Site, identity};

/// Cheap to make, yet still checked.
const WORK_BITS: u8 = 4;

pub struct Node {
    pub eid: Eid,
    pub address: SocketAddr,
    /// By dotted key. They are written to `node-i.toml` at each start.
    settings: BTreeMap<String, toml::Value>,
    pub(super) process: Option<Process>,
}

impl Node {
    pub fn set(&mut self, key: &str, value: impl Into<toml::Value>) {
        self.settings.insert(key.to_owned(), value.into());
    }

    pub fn unset(&mut self, key: &str) {
        self.settings.remove(key).expect("the key is set");
    }

    pub fn member(&self) -> Member {
        Member { eid: self.eid, addresses: vec![self.address] }
    }

    pub fn signal(&mut self, signal: Signal) {
        self.process.as_mut().expect("the node runs").signal(signal);
    }

    pub fn process(&self) -> &Process {
        self.process.as_ref().expect("the node runs")
    }
}

pub struct Overlay {
    // Declared first, so that the processes end before the site gives up its ports and folder.
    pub nodes: Vec<Node>,
    /// Signed and saved at each start. Its members are in the order of `nodes`.
    pub draft: RosterDraft,
    pub admin: Identity,
    pub site: Arc<Site>,
}

impl Overlay {
    pub fn running(backend: Backend, size: usize) -> Self {
        let mut overlay = Self::planned(backend, size);
        overlay.start_all();
        overlay
    }

    /// Nothing runs yet, so the roster and the settings can still be changed.
    pub fn planned(backend: Backend, size: usize) -> Self {
        Self::planned_at(Site::for_nodes(backend, size), size)
    }

    pub fn planned_at(site: Site, size: usize) -> Self {
        let node = |index| {
            let (name, address) = (format!("node-{index}"), site.address(index));
            let mut node =
                Node { eid: site.key(&name), address, settings: BTreeMap::new(), process: None };
            node.set("key", format!("{name}.key"));
            node.set("data_dir", name);
            node.set("listen", vec![address.to_string()]);
            node.set("admission.roster", "roster.pem");
            node.set("records.work_bits", WORK_BITS);
            site.node_settings().into_iter().for_each(|(key, value)| node.set(key, value));
            node
        };
        let nodes: Vec<_> = (0..size).map(node).collect();
        Self { draft: Self::draft_of(&nodes), nodes, admin: identity("admin"), site: site.into() }
    }

    /// The first version of a roster of `nodes`.
    pub fn draft_of(nodes: &[Node]) -> RosterDraft {
        RosterDraft::new(nodes.iter().map(Node::member).collect())
    }

    /// Sets a config key of every node.
    pub fn set(&mut self, key: &str, value: impl Into<toml::Value> + Clone) {
        self.nodes.iter_mut().for_each(|node| node.set(key, value.clone()));
    }

    pub fn roster(&self) -> Roster {
        self.draft.clone().sign(&self.admin, &Network::default()).unwrap()
    }

    pub fn all(&self) -> Range<usize> {
        0..self.nodes.len()
    }

    /// Writes the roster and every node's config.
    pub fn save(&self) {
        self.roster().save(self.site.path("roster.pem")).unwrap();
        for (index, node) in self.nodes.iter().enumerate() {
            let lines = node.settings.iter().map(|(key, value)| format!("{key} = {value}\n"));
            self.site.write(&format!("node-{index}.toml"), &lines.collect::<String>());
        }
    }

    /// Starts `iacp run` where node 0 runs. It ends at the latest with the calling thread.
    pub fn spawn_run(&self, arguments: &str) -> Process {
        self.spawn_run_on(0, "", arguments)
    }

    pub fn spawn_run_on(&self, node: usize, launcher: &str, arguments: &str) -> Process {
        let run = format!("run --json --stop-with {} {arguments}", std::process::id());
        self.site.spawn_on(node, launcher, &run)
    }

    /// Runs node 0 with `flags` that must keep it from starting.
    pub fn refusal(&self, flags: &str) -> Ended {
        self.save();
        self.spawn_run(&format!("-c node-0.toml {flags}")).wait()
    }

    /// Returns when the nodes listen.
    pub fn start(&mut self, nodes: Range<usize>) {
        self.save();
        self.start_as_saved(nodes);
    }

    /// For configs that a command has changed.
    pub fn start_as_saved(&mut self, nodes: Range<usize>) {
        for index in nodes.clone() {
            let process = self.spawn_run_on(index, "", &format!("-c node-{index}.toml"));
            assert!(self.nodes[index].process.replace(process).is_none(), "it was running");
        }
        for process in self.nodes[nodes].iter_mut().flat_map(|node| &mut node.process) {
            process.await_output("\n");
        }
    }

    pub fn start_all(&mut self) {
        self.start(self.all());
        self.await_caught_up(self.all());
    }

    pub fn await_caught_up(&self, nodes: Range<usize>) {
        for node in nodes {
            super::wait_until("a node to catch up", || self.status(node)["catching_up"] == false);
        }
    }

    /// Signals all of `nodes` before it waits for any. Only SIGKILL may end one uncleanly.
    pub fn stop(&mut self, nodes: Range<usize>, signal: Signal) {
        let take = |node: &mut Node| node.process.take().expect("the node runs");
        let mut processes: Vec<_> = self.nodes[nodes].iter_mut().map(take).collect();
        processes.iter_mut().for_each(|process| process.signal(signal));
        for ended in processes.into_iter().map(Process::wait) {
            assert!(signal == Signal::SIGKILL || ended.status.success(), "{ended:?}");
        }
    }

    pub fn restart(&mut self, nodes: Range<usize>, signal: Signal) {
        self.stop(nodes.clone(), signal);
        self.start(nodes);
    }

    /// Restarts a node with its key and without its records.
    pub fn wipe(&mut self, node: usize) {
        self.wipe_together(node..node + 1);
    }

    pub fn wipe_together(&mut self, nodes: Range<usize>) {
        self.stop(nodes.clone(), Signal::SIGKILL);
        for node in nodes.clone() {
            fs::remove_dir_all(self.site.path(&format!("node-{node}"))).unwrap();
        }
        self.start(nodes);
    }

    /// Saves the settings first.
    pub fn reload(&self, node: usize) -> Ended {
        self.save();
        self.site.cli(&format!("reload -c node-{node}.toml"))
    }

    #[track_caller]
    pub fn await_log(&self, node: usize, text: &str) {
        super::wait_until(text, || self.nodes[node].process().stderr().contains(text));
    }

    pub fn status(&self, node: usize) -> Value {
        self.site.cli(&format!("status -c node-{node}.toml")).ok()
    }

    /// The copies of records on all nodes together.
    pub fn copies(&self) -> usize {
        self.all().map(|node| self.count(node, "/records")).sum()
    }

    /// A number in the node's status, by its JSON pointer.
    pub fn count(&self, node: usize, pointer: &str) -> usize {
        self.status(node).pointer(pointer).and_then(Value::as_u64).expect(pointer) as usize
    }

    /// Runs a client command with `--json` through node `via`.
    pub fn cli(&self, via: usize, arguments: &str) -> Ended {
        self.cli_at(&self.nodes[via].address.to_string(), arguments)
    }

    /// The same with any `--via`. Unless the command has a timeout, it gets a generous one.
    pub fn cli_at(&self, via: &str, arguments: &str) -> Ended {
        let timeout = if arguments.contains("--timeout") { "" } else { "--timeout 30s" };
        self.site.cli(&format!("{arguments} --via {via} {timeout}"))
    }

    /// Publishes the agent whose key [`Site::key`] saved under `name`.
    pub fn publish(&self, via: usize, name: &str, locator: &str) -> Ended {
        self.cli(via, &format!("publish --key {name}.key --locator {locator}"))
    }

    pub fn resolve(&self, via: usize, eid: Eid) -> Ended {
        self.cli(via, &format!("resolve {eid}"))
    }

    pub fn client_config(&self, via: usize) -> Config {
        Config { via: vec![self.nodes[via].address.into()], timeout: PATIENCE, ..Config::default() }
    }

    pub fn client(&self, via: usize) -> Client {
        self.site.connect(self.client_config(via)).unwrap()
    }
}
