//! Seven nodes under `iacp dev`, and the commands that run against them.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Output, Stdio};

use anyhow::{Context, Result, ensure};
use iacp_client::{Client, Config, Identity};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

/// Flags that put the limits out of a benchmark's reach. They are still checked.
pub const NO_LIMITS: &str = "--set limits.prefix_rate=1000000000 --set limits.ticket_rate=1000000000 \
    --set api.read_rate=1000000000";

/// A command that stays, until this is dropped.
pub struct Stream {
    child: Child,
    stdout: BufReader<ChildStdout>,
}

impl Stream {
    pub fn start(mut command: Command) -> Result<Self> {
        let started = command.stdout(Stdio::piped()).spawn();
        let mut child =
            started.with_context(|| format!("cannot start {:?}", command.get_program()))?;
        let stdout = BufReader::new(child.stdout.take().expect("it is piped"));
        Ok(Self { child, stdout })
    }

    /// Waits for the next line, which must hold `text`.
    pub fn expect(&mut self, text: &str) -> Result<()> {
        let mut line = String::new();
        self.stdout.read_line(&mut line)?;
        ensure!(line.contains(text), "expected {text}, and iacp said {line:?}");
        Ok(())
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        _ = kill(Pid::from_raw(self.child.id() as i32), Signal::SIGTERM);
        _ = self.child.wait();
    }
}

pub struct Overlay {
    // Declared first, so that the nodes end before their folder does.
    dev: Option<Stream>,
    dir: TempDir,
    iacp: PathBuf,
    via: String,
    pub api: SocketAddr,
    publisher: Option<Identity>,
}

impl Overlay {
    /// With a `publisher`, the roster lists it, and it submits all records.
    pub fn start(iacp: &Path, port: u16, publisher: Option<Identity>) -> Result<Self> {
        Self::start_with(iacp, port, publisher, "")
    }

    /// The same with more flags for `iacp dev`.
    pub fn start_with(
        iacp: &Path,
        port: u16,
        publisher: Option<Identity>,
        flags: &str,
    ) -> Result<Self> {
        // Not the temporary folder: that is often memory, where a commit costs nothing.
        let dir = tempfile::Builder::new().prefix("iacp-timings-").tempdir_in("/var/tmp")?;
        let via = format!("127.0.0.1:{port}");
        let api = ([127, 0, 0, 1], port.saturating_add(80)).into();
        let mut overlay = Self { dev: None, dir, iacp: iacp.to_owned(), via, api, publisher };
        let mut dev = format!("dev --dir nodes --port {port} {flags}");
        if let Some(publisher) = &overlay.publisher {
            overlay.save("publisher", publisher)?;
            dev += &format!(" --publisher {}", publisher.eid());
        }
        overlay.dev.insert(Stream::start(overlay.command(&dev))?).expect("\"ready\":true")?;
        Ok(overlay)
    }

    pub fn config(&self) -> Result<Config> {
        let (identity, state_dir) = (self.publisher.clone(), Some(self.dir.path().join("state")));
        Ok(Config { identity, state_dir, ..Config::via(&self.via)? })
    }

    pub fn connect(&self) -> Result<Client> {
        Ok(Client::connect(self.config()?)?)
    }

    /// Where commands run. It is on the nodes' disk, and is removed with them.
    pub fn folder(&self) -> &Path {
        self.dir.path()
    }

    pub fn process_ids(&self) -> Result<Vec<u32>> {
        let files = (0..).map(|index| self.folder().join(format!("nodes/node-{index}/pid")));
        let read = |file| Ok(std::fs::read_to_string(file)?.trim().parse()?);
        files.take_while(|file| file.exists()).map(read).collect()
    }

    /// As `NAME.key`, in the folder where commands run.
    pub fn save(&self, name: &str, identity: &Identity) -> Result<()> {
        Ok(identity.save(self.dir.path().join(format!("{name}.key")))?)
    }

    pub fn run(&self, arguments: &str) -> Result<()> {
        self.output(arguments).map(drop)
    }

    pub fn ask(&self, arguments: &str) -> Result<serde_json::Value> {
        Ok(serde_json::from_slice(&self.output(arguments)?)?)
    }

    fn output(&self, arguments: &str) -> Result<Vec<u8>> {
        let Output { status, stdout, .. } = self.command(arguments).output()?;
        ensure!(status.success(), "iacp {arguments} failed: {}", String::from_utf8_lossy(&stdout));
        Ok(stdout)
    }

    pub fn stream(&self, arguments: &str) -> Result<Stream> {
        Stream::start(self.command(arguments))
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(&self.iacp);
        command.arg("--json").args(arguments.split_whitespace()).current_dir(&self.dir).env_clear();
        command.env("IACP_VIA", &self.via).env("IACP_STATE_DIR", "state");
        command.envs(self.publisher.iter().map(|_| ("IACP_PUBLISHER_KEY", "publisher.key")));
        command
    }
}
