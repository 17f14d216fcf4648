//! Two throwaway network namespaces joined by a veth pair, with no route out.
//!
//! It needs root and iproute2. A process that is killed leaves its namespaces behind, under names
//! that start with `iacp-` and its process id.

use std::ffi::OsStr;
use std::fs::File;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::process::{self, Command};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};
use std::{io, panic, thread};

use nix::sched::{CloneFlags, setns};

use crate::route::{MacAddr, Route};

// The default addresses come from the ranges set aside for benchmarks (RFC 2544 and RFC 5180).
pub const SERVER_IPV4: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
pub const CLIENT_IPV4: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 2);
pub const SERVER_IPV6: Ipv6Addr = Ipv6Addr::new(0x2001, 2, 0, 0, 0, 0, 0, 1);
pub const CLIENT_IPV6: Ipv6Addr = Ipv6Addr::new(0x2001, 2, 0, 0, 0, 0, 0, 2);

const LINK_UP_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub struct TestbedConfig {
    /// Receive and transmit queues at each end.
    pub queues: u32,
    pub mtu: u32,
    /// Addresses with their prefix lengths.
    pub server_addresses: Vec<(IpAddr, u8)>,
    pub client_addresses: Vec<(IpAddr, u8)>,
}

impl Default for TestbedConfig {
    fn default() -> Self {
        Self {
            queues: 1,
            mtu: 1500,
            server_addresses: vec![(SERVER_IPV4.into(), 24), (SERVER_IPV6.into(), 64)],
            client_addresses: vec![(CLIENT_IPV4.into(), 24), (CLIENT_IPV6.into(), 64)],
        }
    }
}

/// Dropping it deletes both namespaces. Processes started in them are the caller's to end.
#[derive(Debug)]
pub struct Testbed {
    pub server: Host,
    pub client: Host,
}

impl Testbed {
    /// Returns once the link carries traffic.
    pub fn new(config: &TestbedConfig) -> io::Result<Self> {
        let server = Host::create("server0", MacAddr([2, 0, 0, 0, 0, 1]))?;
        let client = Host::create("client0", MacAddr([2, 0, 0, 0, 0, 2]))?;
        let TestbedConfig { queues, mtu, .. } = config;
        let end = |Host { namespace, interface, mac }: &Host| {
            format!(
                "name {interface} netns {namespace} address {mac} mtu {mtu} \
                 numrxqueues {queues} numtxqueues {queues}"
            )
        };
        server.ip(&format!("link add {} type veth peer {}", end(&server), end(&client)))?;
        server.bring_up(&config.server_addresses)?;
        client.bring_up(&config.client_addresses)?;
        server.await_link()?;
        client.await_link()?;
        Ok(Self { server, client })
    }
}

/// One namespace and its end of the veth pair.
#[derive(Debug)]
pub struct Host {
    namespace: String,
    interface: &'static str,
    mac: MacAddr,
}

impl Host {
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    pub fn interface(&self) -> &'static str {
        self.interface
    }

    pub fn mac(&self) -> MacAddr {
        self.mac
    }

    pub fn route_to(&self, peer: &Self) -> Route {
        Route::untagged(self.mac, peer.mac)
    }

    /// Runs `task` on a new thread inside the namespace. Sockets that it returns stay there.
    pub fn run<T: Send>(&self, task: impl FnOnce() -> T + Send) -> io::Result<T> {
        thread::scope(|scope| scope.spawn(|| self.enter().map(|()| task())).join())
            .unwrap_or_else(|payload| panic::resume_unwind(payload))
    }

    /// Moves the calling thread into the namespace for good.
    pub fn enter(&self) -> io::Result<()> {
        let namespace = File::open(format!("/run/netns/{}", self.namespace))?;
        Ok(setns(namespace, CloneFlags::CLONE_NEWNET)?)
    }

    /// A command that runs inside the namespace and sees its `/sys`. The child's process id is
    /// that of `program`.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("ip");
        command.args(["netns", "exec", &self.namespace]).arg(program);
        command
    }

    /// Runs `ip` with whitespace-separated arguments in the namespace, and returns its output.
    pub fn ip(&self, arguments: &str) -> io::Result<String> {
        output(Command::new("ip").args(["-n", &self.namespace]).args(arguments.split_whitespace()))
    }

    /// Switches offloads with ethtool, as in `"tx off gro on"`.
    pub fn set_offloads(&self, settings: &str) -> io::Result<()> {
        let mut ethtool = self.command("ethtool");
        output(ethtool.args(["-K", self.interface]).args(settings.split_whitespace())).map(drop)
    }

    fn create(interface: &'static str, mac: MacAddr) -> io::Result<Self> {
        static CREATED: AtomicU32 = AtomicU32::new(0);
        let serial = CREATED.fetch_add(1, Ordering::Relaxed);
        // The clock sets the name apart from leftovers of a killed process with the same id.
        let nanos = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().subsec_nanos();
        let namespace = format!("iacp-{}-{serial}-{nanos:x}", process::id());
        output(Command::new("ip").args(["netns", "add", &namespace]))?;
        Ok(Self { namespace, interface, mac })
    }

    fn bring_up(&self, addresses: &[(IpAddr, u8)]) -> io::Result<()> {
        let interface = self.interface;
        for (address, prefix) in addresses {
            // Duplicate address detection would keep the address unusable for a second.
            let flags = if address.is_ipv6() { "nodad" } else { "" };
            self.ip(&format!("address add {address}/{prefix} dev {interface} {flags}"))?;
        }
        self.ip("link set lo up")?;
        self.ip(&format!("link set {interface} up")).map(drop)
    }

    fn await_link(&self) -> io::Result<()> {
        let started = Instant::now();
        while !self.ip(&format!("link show {}", self.interface))?.contains("state UP") {
            if started.elapsed() > LINK_UP_TIMEOUT {
                return Err(io::Error::other(format!("{} did not come up", self.interface)));
            }
            thread::sleep(Duration::from_millis(10));
        }
        Ok(())
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        if let Err(error) = output(Command::new("ip").args(["netns", "delete", &self.namespace])) {
            eprintln!("a network namespace is left behind: {error}");
        }
    }
}

fn output(command: &mut Command) -> io::Result<String> {
    let output = command
        .output()
        .map_err(|error| io::Error::new(error.kind(), format!("{command:?}: {error}")))?;
    if !output.status.success() {
        let complaint = String::from_utf8_lossy(&output.stderr);
        return Err(io::Error::other(format!("{command:?}: {}", complaint.trim())));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
