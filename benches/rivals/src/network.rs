//! A server's namespace and the generator's, on a veth pair that charges each for its own packets.
//!
//! Left alone, veth does the receiver's work on the sender's core. Here each end receives in a
//! kernel thread of its own (threaded NAPI), pinned to its owner's core.

use std::collections::HashSet;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use iacp_load::Transport;
use iacp_load::transport::{self, XdpConfig};
use iacp_xdp::testbed::{CLIENT_IPV4, Host, SERVER_IPV4, Testbed, TestbedConfig};
use nix::unistd::Pid;
use procfs::process::Process;

use crate::command::run;
use crate::machine::{Cores, cpu_time, pin};

pub const SERVER_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(SERVER_IPV4), 7000);
const SOURCE_SUBNET: &str = "198.18.0.0/15";
const FIRST_SOURCE: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(198, 18, 1, 1)), 40_000);

pub struct Network {
    testbed: Testbed,
    /// The server's NAPI thread, then the generator's.
    receivers: [Process; 2],
}

impl Network {
    pub fn new(cores: Cores) -> Result<Self> {
        let testbed = Testbed::new(&TestbedConfig {
            server_addresses: vec![(SERVER_IPV4.into(), 24)],
            client_addresses: vec![(CLIENT_IPV4.into(), 24)],
            ..TestbedConfig::default()
        })?;
        let Testbed { server, client } = &testbed;
        server.ip(&format!("route add {SOURCE_SUBNET} via {CLIENT_IPV4}"))?;
        // An ARP exchange in the middle of a run would lose packets.
        for (host, peer, peer_ip) in [(server, client, CLIENT_IPV4), (client, server, SERVER_IPV4)]
        {
            let (mac, interface) = (peer.mac(), host.interface());
            host.ip(&format!(
                "neighbour replace {peer_ip} lladdr {mac} dev {interface} nud permanent"
            ))?;
        }
        let receivers =
            [start_receiver(server, cores.server)?, start_receiver(client, cores.generator)?];
        Ok(Self { testbed, receivers })
    }

    pub fn server_host(&self) -> &Host {
        &self.testbed.server
    }

    pub fn client_host(&self) -> &Host {
        &self.testbed.client
    }

    pub fn transport(&self, sources: usize) -> Result<Box<dyn Transport>> {
        let Testbed { server, client } = &self.testbed;
        let config = XdpConfig {
            interface: client.interface().to_owned(),
            server: SERVER_ADDRESS,
            next_hop: server.mac(),
            first_source: FIRST_SOURCE,
            addresses: sources,
            sources,
        };
        let open = || match sources {
            1 => transport::sockets(SERVER_ADDRESS, 1),
            _ => transport::af_xdp(&config),
        };
        Ok(client.run(open)?.context("opening the generator's transport")?)
    }

    pub fn server_receiver(&self) -> i32 {
        self.receivers[0].pid
    }

    /// How long the kernel has spent receiving for the server.
    pub fn server_receive_time(&self) -> Result<Duration> {
        cpu_time(&self.receivers[0])
    }

    /// Had the kernel replaced a receiving thread, the new one would be free to run anywhere.
    pub fn ensure_receivers_unchanged(&self) -> Result<()> {
        ensure!(self.receivers.iter().all(Process::is_alive), "a pinned NAPI thread has ended");
        Ok(())
    }
}

fn start_receiver(host: &Host, cpu: usize) -> Result<Process> {
    // veth uses NAPI only with GRO on at this end and TSO off at the other.
    host.set_offloads("gro on tso off")?;
    let interface = host.interface();
    // Other namespaces have interfaces of this name too, so ours is the thread that is new.
    let before = napi_threads(interface)?;
    run(host.command("sh").arg("-c").arg(format!("echo 1 > /sys/class/net/{interface}/threaded")))?;
    let after = napi_threads(interface)?;
    let [&thread] = after.difference(&before).collect::<Vec<_>>()[..] else {
        bail!("cannot tell which NAPI thread is {interface}'s; containers hide kernel threads");
    };
    pin(Pid::from_raw(thread), cpu).context("pinning a NAPI thread")?;
    Ok(Process::new(thread)?)
}

fn napi_threads(interface: &str) -> Result<HashSet<i32>> {
    let prefix = format!("napi/{interface}-");
    let all = procfs::process::all_processes()?.filter_map(|process| process.ok()?.stat().ok());
    Ok(all.filter(|stat| stat.comm.starts_with(&prefix)).map(|stat| stat.pid).collect())
}
