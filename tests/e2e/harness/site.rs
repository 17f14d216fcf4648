//! Where nodes and clients run.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use iacp_client::{Client, Config, Eid, Error};
use tempfile::TempDir;

use super::process::{Ended, Process};
use super::{Backend, Host, INTERFACE, Lan, identity, wait_for};

/// Blocks of ports lie below the range from which the kernel serves clients.
const FIRST_PORT: u32 = 20_000;
const BLOCK_PORTS: u16 = 100;
const BLOCKS: u32 = 120;

enum Place {
    Loopback {
        /// The block's last port. Holding it keeps other tests and other runs out of the block.
        _claim: UdpSocket,
    },
    /// Node `i` runs on host `i`.
    Lan(Lan),
}

/// One test's own folder, client state and addresses. Commands run in the folder.
pub struct Site {
    pub backend: Backend,
    dir: TempDir,
    first_port: u16,
    place: Place,
}

impl Site {
    pub fn new(backend: Backend) -> Self {
        Self::for_nodes(backend, 1)
    }

    /// On loopback, if the back end works there.
    pub(super) fn for_nodes(backend: Backend, nodes: usize) -> Self {
        if backend == Backend::AfXdp {
            // The spare host has an address that no node uses.
            return Self::on(Lan::new(nodes + 1, 1), backend);
        }
        let (first_port, claim) = wait_for("a free block of ports", claim_next_block);
        Self::at(Place::Loopback { _claim: claim }, first_port, backend)
    }

    pub fn on(lan: Lan, backend: Backend) -> Self {
        Self::at(Place::Lan(lan), FIRST_PORT as u16, backend)
    }

    fn at(place: Place, first_port: u16, backend: Backend) -> Self {
        let dir = tempfile::Builder::new().prefix("iacp-e2e-").tempdir().unwrap();
        Self { backend, dir, first_port, place }
    }

    pub fn lan(&self) -> &Lan {
        let Place::Lan(lan) = &self.place else { panic!("the site is on loopback") };
        lan
    }

    fn host(&self, node: usize) -> Option<&Host> {
        matches!(self.place, Place::Lan(_)).then(|| self.lan().hosts.get(node))?
    }

    /// The port is this site's on every address of the node's host. Past the hosts it is on loopback.
    pub fn address(&self, node: usize) -> SocketAddr {
        assert!(node < usize::from(BLOCK_PORTS - 1));
        let ip = self.host(node).map_or(Ipv4Addr::LOCALHOST.into(), Host::ipv4);
        (ip, self.first_port + node as u16).into()
    }

    /// The config keys that put a node on this site's back end.
    pub fn node_settings(&self) -> Vec<(&'static str, &'static str)> {
        let mut settings = vec![("dataplane.backend", self.backend.name())];
        settings
            .extend((self.backend == Backend::AfXdp).then_some(("dataplane.interface", INTERFACE)));
        settings
    }

    /// The same as `--set` flags.
    pub fn node_flags(&self) -> String {
        self.node_settings().iter().map(|(key, value)| format!(" --set {key}={value}")).collect()
    }

    /// Starts `iacp` where node 0 runs.
    pub fn spawn_node(&self, arguments: &str) -> Process {
        self.spawn_on(0, "", arguments)
    }

    /// Starts `iacp` where `node` runs. A `launcher` is a command line that execs what follows it.
    pub fn spawn_on(&self, node: usize, launcher: &str, arguments: &str) -> Process {
        // Not from a thread inside the namespace: a node ends with the thread that started it.
        let enter = |host: &Host| format!("nsenter --net={}", host.namespace.path());
        let enter = self.host(node).map(enter).unwrap_or_default();
        Process::spawn(self.command(&format!("{enter} {launcher}"), arguments))
    }

    /// Starts `iacp` where clients run.
    pub fn spawn_client(&self, arguments: &str, variables: &[(&str, &str)]) -> Process {
        let mut command = self.command("", arguments);
        command.envs(variables.iter().copied());
        Process::spawn(command)
    }

    /// Runs a command with `--json` to its end. `check` looks at its host, so it runs on node 0's.
    pub fn cli(&self, arguments: &str) -> Ended {
        let with_json = format!("--json {arguments}");
        if arguments.starts_with("check") {
            return self.spawn_node(&with_json).wait();
        }
        self.spawn_client(&with_json, &[]).wait()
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
        let ip = match &self.place {
            Place::Loopback { .. } => node.ip(),
            Place::Lan(lan) if node.is_ipv4() => lan.switch.ipv4(),
            Place::Lan(lan) => lan.switch.ipv6(),
        };
        UdpSocket::bind((ip, 0)).unwrap()
    }

    /// Takes a node's port, as another program might.
    pub fn occupy(&self, node: usize) -> UdpSocket {
        // A child that another test is starting may briefly hold a copy of our trial socket.
        let bind = || wait_for("the port", || UdpSocket::bind(self.address(node)).ok());
        self.host(node).map_or_else(bind, |host| host.namespace.inside(bind))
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

    /// `IACP_TEST_PROGRAM` names another build of `iacp` to test, by its absolute path.
    pub fn command(&self, launcher: &str, arguments: &str) -> Command {
        let program = std::env::var("IACP_TEST_PROGRAM");
        let program = program.as_deref().unwrap_or(env!("CARGO_BIN_EXE_iacp"));
        let mut words = launcher.split_whitespace().chain([program]);
        let mut command = Command::new(words.next().unwrap());
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"IACP_") {
                command.env_remove(name);
            }
        }
        command.args(words).args(arguments.split_whitespace()).current_dir(&self.dir);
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
