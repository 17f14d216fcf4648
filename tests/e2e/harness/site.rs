//! The back ends, and where nodes and clients run. No other part of the harness knows either.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use iacp_client::{Client, Config, Eid, Error};
use tempfile::TempDir;

use super::process::{Ended, Process};
use super::{identity, wait_for};

/// Blocks of ports lie below the range from which the kernel serves clients.
const FIRST_PORT: u32 = 20_000;
const BLOCK_PORTS: u16 = 100;
const BLOCKS: u32 = 120;

#[derive(Clone, Copy, Debug)]
pub enum Backend {
    /// For tests that are not about packets.
    Auto,
    IoUring,
    Mio,
}

/// Makes a test for each back end from each of the named `fn(Backend)`.
macro_rules! on_each_backend {
    ($($scenario:ident),+ $(,)?) => {$(
        mod $scenario {
            use $crate::harness::Backend;

            #[test]
            fn io_uring() {
                super::$scenario(Backend::IoUring);
            }

            #[test]
            fn mio() {
                super::$scenario(Backend::Mio);
            }
        }
    )+};
}
pub(crate) use on_each_backend;

impl Backend {
    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::IoUring => "io-uring",
            Self::Mio => "mio",
        }
    }
}

/// One test's own folder, client state and ports. Commands run in the folder.
pub struct Site {
    pub backend: Backend,
    dir: TempDir,
    first_port: u16,
    /// The block's last port. Holding it keeps other tests and other runs out of the block.
    _claim: UdpSocket,
}

impl Site {
    pub fn new(backend: Backend) -> Self {
        let (first_port, claim) = wait_for("a free block of ports", claim_next_block);
        let dir = tempfile::Builder::new().prefix("iacp-e2e-").tempdir().unwrap();
        Self { backend, dir, first_port, _claim: claim }
    }

    /// The port is this site's on every loopback address.
    pub fn address(&self, node: usize) -> SocketAddr {
        assert!(node < usize::from(BLOCK_PORTS - 1));
        (Ipv4Addr::LOCALHOST, self.first_port + node as u16).into()
    }

    /// The config keys that put a node on this site's back end.
    pub fn node_settings(&self) -> Vec<(&'static str, &'static str)> {
        vec![("dataplane.backend", self.backend.name())]
    }

    /// The same as `--set` flags.
    pub fn node_flags(&self) -> String {
        self.node_settings().iter().map(|(key, value)| format!(" --set {key}={value}")).collect()
    }

    /// Starts `iacp` where nodes run.
    pub fn spawn_node(&self, arguments: &str) -> Process {
        Process::spawn(self.command(arguments))
    }

    /// Starts `iacp` where clients run.
    pub fn spawn_client(&self, arguments: &str, variables: &[(&str, &str)]) -> Process {
        let mut command = self.command(arguments);
        command.envs(variables.iter().copied());
        Process::spawn(command)
    }

    /// Runs a command with `--json` to its end.
    pub fn cli(&self, arguments: &str) -> Ended {
        self.spawn_client(&format!("--json {arguments}"), &[]).wait()
    }

    /// Runs a command as a person would.
    pub fn plain_cli(&self, arguments: &str) -> Ended {
        self.spawn_client(arguments, &[]).wait()
    }

    pub fn connect(&self, config: Config) -> Result<Client, Error> {
        Client::connect(Config { state_dir: Some(self.path("state")), ..config })
    }

    /// A socket where clients run, from which `node` can be reached.
    pub fn socket_toward(&self, node: SocketAddr) -> UdpSocket {
        UdpSocket::bind((node.ip(), 0)).unwrap()
    }

    /// Takes a node's port, as another program might.
    pub fn occupy(&self, node: usize) -> UdpSocket {
        // A child that another test is starting may briefly hold a copy of our trial socket.
        wait_for("the port", || UdpSocket::bind(self.address(node)).ok())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    /// Saves `identity(name)` as `NAME.key`.
    pub fn key(&self, name: &str) -> Eid {
        let identity = identity(name);
        identity.save(self.path(&format!("{name}.key"))).unwrap();
        identity.eid()
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_iacp"));
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"IACP_") {
                command.env_remove(name);
            }
        }
        command.args(arguments.split_whitespace()).current_dir(&self.dir);
        command.env("IACP_STATE_DIR", self.path("state")).env("TMPDIR", self.dir.path());
        command
    }
}

fn claim_next_block() -> Option<(u16, UdpSocket)> {
    static TRIED: AtomicU32 = AtomicU32::new(0);
    let block = (std::process::id() + TRIED.fetch_add(1, Ordering::Relaxed)) % BLOCKS;
    let first = (FIRST_PORT + block * u32::from(BLOCK_PORTS)) as u16;
    let (last, bind) =
        (first + BLOCK_PORTS - 1, |port| UdpSocket::bind((Ipv4Addr::LOCALHOST, port)).ok());
    let claim = bind(last)?;
    (first..last).all(|port| bind(port).is_some()).then_some((first, claim))
}
