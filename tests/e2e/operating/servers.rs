//! Nodes that `iacp init` has made: server `i` is the folder `s{i}`.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;

use iacp_client::{Client, Config, Eid};
use nix::sys::signal::Signal;
use serde_json::Value;

use crate::harness::*;

/// Cheap to make, yet still checked.
pub const OPEN: &str = "--admission pow --key-bits 4";

pub struct Servers {
    // Declared first, so that the processes end before the site gives up its ports and folder.
    pub running: BTreeMap<usize, Process>,
    pub eids: Vec<Eid>,
    pub site: Site,
}

impl Servers {
    pub fn new() -> Self {
        let site = Site::new(Backend::Auto);
        site.key("admin");
        Self { running: BTreeMap::new(), eids: Vec::new(), site }
    }

    /// A running overlay, whose admin has `admin.key` and `roster.pem`.
    pub fn founded(count: usize) -> Self {
        let mut servers = Self::new();
        let members: Vec<_> = (0..count).map(|_| servers.init("")).collect();
        servers.sign("new", &members.join(" "));
        for server in 0..count {
            servers.copy_roster(server);
            servers.start(server);
        }
        servers
    }

    /// Makes the next server, and gives it as `roster new` takes it.
    pub fn init(&mut self, flags: &str) -> String {
        let (server, site) = (self.eids.len(), &self.site);
        let made =
            site.cli(&format!("init s{server} --listen {} {flags}", site.address(server))).ok();
        self.eids.push(made["eid"].as_str().unwrap().parse().unwrap());
        made["member"].as_str().unwrap().to_owned()
    }

    pub fn sign(&self, verb: &str, arguments: &str) -> Value {
        self.site.cli(&format!("roster {verb} roster.pem --key admin.key {arguments}")).ok()
    }

    /// Makes a version that changes no placement.
    pub fn add_publisher(&self, name: &str) {
        self.sign("add", &format!("--publisher {}", identity(name).eid()));
    }

    pub fn copy(&self, from: &str, to: &str) {
        fs::copy(self.site.path(from), self.site.path(to)).unwrap();
    }

    pub fn copy_roster(&self, server: usize) {
        self.copy("roster.pem", &format!("s{server}/roster.pem"));
    }

    /// Makes a server and adds it to the roster. The overlay has not been told.
    pub fn enlist(&mut self) {
        let (server, member) = (self.eids.len(), self.init(""));
        self.sign("add", &member);
        self.copy_roster(server);
        self.start(server);
    }

    pub fn spawn(&self, server: usize, flags: &str) -> Process {
        let run =
            format!("run --json --stop-with {} --set records.work_bits=4", std::process::id());
        self.site.spawn_node(&format!("{run} -c s{server}/iacp.toml {flags}"))
    }

    pub fn start(&mut self, server: usize) {
        self.start_with(server, "");
    }

    pub fn start_with(&mut self, server: usize, flags: &str) {
        let mut process = self.spawn(server, flags);
        process.await_output("\n");
        assert!(self.running.insert(server, process).is_none(), "it was running");
    }

    pub fn stop(&mut self, server: usize, signal: Signal) {
        let ended = self.running.remove(&server).unwrap().stop(signal);
        assert!(signal == Signal::SIGKILL || ended.status.success(), "{ended:?}");
    }

    pub fn status(&self, server: usize) -> Value {
        self.site.cli(&format!("status -c s{server}/iacp.toml")).ok()
    }

    pub fn version(&self, server: usize) -> u64 {
        self.status(server)["roster"]["version"].as_u64().unwrap()
    }

    #[track_caller]
    pub fn await_peers(&self, servers: Range<usize>, peers: usize) {
        for server in servers {
            wait_until("a node to find its peers and catch up", || {
                let status = self.status(server);
                status["peers"] == peers && status["catching_up"] == false
            });
        }
    }

    #[track_caller]
    pub fn await_log(&self, server: usize, text: &str) {
        wait_until(text, || self.running[&server].stderr().contains(text));
    }

    /// Through all servers. A push waits out the timeout for each silent member, so it stays short.
    pub fn push(&self, arguments: &str) -> Ended {
        let via: Vec<_> = self.running.keys().map(|&i| self.site.address(i).to_string()).collect();
        self.site.cli(&format!("roster push {arguments} --via {}", via.join(",")))
    }

    pub fn client(&self, via: usize) -> Client {
        let via = vec![self.site.address(via).into()];
        self.site.connect(Config { via, timeout: PATIENCE, ..Config::default() }).unwrap()
    }
}
