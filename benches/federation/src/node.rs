//! The node under test: its worker on CPU 1, and all else on CPU 0.

use std::io::{BufRead, BufReader, Write};
use std::net::SocketAddr;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use iacp_fams::Status;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::partner::{ID, NODE_ID, Partner};

/// The limits are raised to fit the large sync. The worker does not spin, which would count as work.
const CONFIG: &str = r#"
listen = ["127.0.0.1:0"]
cores = { workers = "1", verify = "0", control = "0", housekeeping = "0" }
dataplane.spin = "0s"
limits.prefix_rate = 1000000

[federation]
listen = "127.0.0.1:0"
certificate = "node.pem"
key = "node.key"
ca = "partner.pem"
records_per_origin = 4000000
bytes_per_origin = 4000000000
staged_bytes = 4000000000
"#;

pub struct Node {
    process: Child,
    dir: TempDir,
    iacp: PathBuf,
    /// What it printed when it was ready.
    started: Value,
    pub gateway: SocketAddr,
}

impl Node {
    pub fn start(iacp: &Path, partner: &Partner) -> Result<Self> {
        // Not the temporary folder: that is often memory, where a commit costs nothing.
        let dir = tempfile::Builder::new().prefix("iacp-federation-").tempdir_in("/var/tmp")?;
        let config =
            format!("{CONFIG}gateway_id = '{NODE_ID}'\npeer = [{{ gateway_id = '{ID}' }}]\n");
        for (name, text) in [
            ("iacp.toml", &config),
            ("node.pem", &partner.node.certificate),
            ("node.key", &partner.node.key),
            ("partner.pem", &partner.own.certificate),
        ] {
            std::fs::write(dir.path().join(name), text)?;
        }
        let run = format!("run --json -c iacp.toml --stop-with {}", std::process::id());
        let mut command = Command::new(iacp);
        command.args(run.split(' ')).current_dir(&dir).stdout(Stdio::piped()).stderr(Stdio::null());
        let process =
            command.spawn().with_context(|| format!("cannot start {}", iacp.display()))?;
        let gateway = ([127, 0, 0, 1], 0).into();
        let mut node = Self { process, dir, iacp: iacp.to_owned(), started: Value::Null, gateway };
        let mut line = String::new();
        BufReader::new(node.process.stdout.as_mut().expect("it is piped")).read_line(&mut line)?;
        node.started = serde_json::from_str(&line)?;
        let status: iacp_federation::Status = node.ask(json!("status")).context(line)?;
        node.gateway = status.listen.context("the gateway does not listen")?;
        Ok(node)
    }

    /// Straight over the private socket, since a process for each question would disturb the node.
    pub fn ask<R: DeserializeOwned>(&self, request: Value) -> Result<R> {
        let mut stream = UnixStream::connect(self.dir.path().join("data/admin.sock"))?;
        stream.write_all(format!("{}\n", json!({ "federation": request })).as_bytes())?;
        let answer: Result<R, String> = serde_json::from_reader(BufReader::new(stream))?;
        answer.map_err(|cause| anyhow!(cause))
    }

    pub fn status(&self) -> Result<Status> {
        self.ask(json!("status"))
    }

    /// In bytes.
    pub fn memory(&self, field: &str) -> Result<usize> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.process.id()))?;
        let line = status.lines().find(|line| line.starts_with(field));
        Ok(line
            .and_then(|it| it.split_whitespace().nth(1))
            .context("no such field")?
            .parse::<usize>()?
            << 10)
    }

    /// Under 20,000 pings a second, sent from the worker's own CPU so that the gateway keeps its.
    pub fn worker_time_a_reply(&self, seconds: u64) -> Result<Duration> {
        let mut threads = self.started["threads"].as_array().into_iter().flatten();
        let worker = threads.find(|thread| thread["role"] == "workers").context("no worker")?;
        let nanoseconds = || -> Result<u64> {
            let path = format!("/proc/{}/task/{}/schedstat", self.process.id(), worker["tid"]);
            Ok(std::fs::read_to_string(path)?.split(' ').next().unwrap_or_default().parse()?)
        };
        let via = self.started["listen"][0].as_str().context("the node has no address")?;
        let load = format!(
            "bench --json --via {via} --workload ping --sources 1 --rate 20000 --duration {seconds}s"
        );
        let mut command = Command::new("taskset");
        command.args(["-c", "1"]).arg(&self.iacp).args(load.split(' '));
        let before = nanoseconds()?;
        let output = command.env("IACP_STATE_DIR", self.dir.path()).output().context("taskset")?;
        let report: Value = serde_json::from_slice(&output.stdout)?;
        let replies =
            report["replies"].as_u64().filter(|it| *it > 0).with_context(|| report.to_string())?;
        Ok(Duration::from_nanos((nanoseconds()? - before) / replies))
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
