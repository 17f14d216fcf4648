//! Overlays whose nodes come, go and falter, and the records that must outlast that.

use std::fs;
use std::ops::Range;
use std::time::Duration;

use iacp_client::{Client, Config, Network, Record};
use iacp_proto::Change;
use iacp_proto::wire::{Reply, Request};
use nix::sys::ptrace;
use nix::sys::stat::Mode;
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::{Pid, mkfifo};

use super::{Backend, Overlay, wait_for, wait_until};

/// A thread that stands still until this is dropped.
pub struct Frozen(Pid);

impl Drop for Frozen {
    fn drop(&mut self) {
        _ = ptrace::detach(self.0, None);
    }
}

impl Overlay {
    /// Planned, with no work stamps, and with upkeep that takes moments instead of minutes.
    pub fn brisk(size: usize) -> Self {
        let mut overlay = Self::planned(Backend::Auto, size);
        overlay.waive_stamps();
        overlay.set("repair.heartbeat_interval", "200ms");
        overlay.set("repair.sync_interval", "300ms");
        overlay.set("repair.ping_failures", 2);
        overlay
    }

    pub fn waive_stamps(&mut self) {
        self.set("records.work_bits", 0);
        self.set("limits.work_gamma", 0);
    }

    /// Drops the roster. The others join through node 0.
    pub fn open_up(&mut self) {
        self.nodes.iter_mut().for_each(|node| node.unset("admission.roster"));
        self.set("admission.mode", "pow");
        self.set("admission.key_bits", 0);
        self.set("repair.solitude", "200ms");
        let seed = vec![self.nodes[0].address.to_string()];
        self.nodes[1..].iter_mut().for_each(|node| node.set("bootstrap", seed.clone()));
    }

    /// Signs the next roster version and hands it to `via` alone.
    pub fn amend(&mut self, via: usize, change: &Change) {
        let previous = self.roster();
        self.draft = previous.changed(change);
        let next = self.draft.clone().sign(&self.admin, &Network::default()).unwrap();
        let amendment = next.amendment_of(&previous).unwrap().encode();
        let answer = self.ask(via, Request::Amend(amendment.into()));
        assert!(matches!(answer, Ok(Reply::Accepted)), "{answer:?}");
    }

    pub fn await_roster(&self, nodes: Range<usize>) {
        for node in nodes {
            let version = self.draft.version as usize;
            wait_until("the roster to spread", || self.count(node, "/roster/version") == version);
        }
    }

    #[track_caller]
    pub fn await_peers(&self, nodes: Range<usize>, peers: usize) {
        for node in nodes {
            wait_until("a node to count its peers", || self.count(node, "/peers") == peers);
        }
    }

    /// A client that soon gives up, for operations that cannot succeed.
    pub fn hasty_client(&self, via: usize) -> Client {
        let config = Config { timeout: Duration::from_millis(400), ..self.client_config(via) };
        wait_for("a connection", || self.site.connect(config.clone()).ok())
    }

    #[track_caller]
    pub fn store_all(&self, via: usize, records: &[Record]) {
        for result in self.client(via).store_all(records) {
            result.unwrap();
        }
    }

    #[track_caller]
    pub fn assert_resolves(&self, via: usize, records: &[Record]) {
        let mut client = self.client(via);
        for (found, record) in client.resolve_all(records.iter().map(Record::eid)).zip(records) {
            assert_eq!(found.unwrap().record.as_ref(), Some(record));
        }
    }

    pub fn freeze(&self, node: usize, thread: &str) -> Frozen {
        let status = self.status(node);
        let entry = status["threads"].as_array().unwrap().iter().find(|t| t["name"] == thread);
        let tid = Pid::from_raw(entry.expect(thread)["tid"].as_i64().unwrap() as i32);
        ptrace::seize(tid, ptrace::Options::empty()).and_then(|()| ptrace::interrupt(tid)).unwrap();
        waitpid(tid, Some(WaitPidFlag::__WALL)).unwrap();
        Frozen(tid)
    }

    /// The node waits for its config at a pipe, so the limit holds before it touches a file.
    pub fn start_with_file_size_limit(&mut self, node: usize, bytes: u64) {
        let pipe = self.site.path("pipe.toml");
        mkfifo(&pipe, Mode::S_IRWXU).unwrap();
        let mut process = self.spawn_run_on(node, "", "-c pipe.toml");
        process.limit_file_size(Some(bytes));
        fs::write(&pipe, self.site.read(&format!("node-{node}.toml"))).unwrap();
        process.await_output("\n");
        fs::remove_file(pipe).unwrap();
        self.nodes[node].process = Some(process);
    }
}
