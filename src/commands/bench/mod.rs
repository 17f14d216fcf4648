//! `iacp bench`.

mod filter;
mod report;
mod subject;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use iacp_load::{Generator, Link, Load, Plan, Sweep, Transport, transport};
use iacp_workloads::{FindValue, Ping, Question, Sessions, Store, resolver};

use self::subject::Subject;
pub use self::subject::serve_filled;
use super::connection::{Connection, span};
use crate::config::Setting;
use crate::output::{Failure, Output};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
enum Workload {
    /// PING
    Ping,
    /// FIND_NODE for random targets
    FindNode,
    /// Ticketed FIND_VALUE for random records
    FindValue,
    /// Signed STORE of new keys, each on disk before it is acknowledged
    Store,
    /// Confirmed resolves through the client library
    Resolve,
    /// Session messages through a gateway that echoes them
    Session,
}

#[derive(clap::Args)]
pub struct Bench {
    #[arg(long, value_name = "W", default_value = "find-node")]
    workload: Workload,
    /// How long to measure [default: 5s, and 1s for each step of a sweep]
    #[arg(long, value_name = "T", value_parser = span)]
    duration: Option<Duration>,
    /// Send this many requests a second, instead of as many as are answered
    #[arg(long, value_name = "N", conflicts_with_all = ["sweep", "window"], value_parser = clap::value_parser!(u32).range(1..))]
    rate: Option<u32>,
    /// Requests in flight [default: 192, and more for store and resolve]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1 << 20))]
    window: Option<u32>,
    /// Addresses to send from; 1 is a single pipelining client [default: 4096 on loopback or with --xdp, else 256]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1 << 20))]
    sources: Option<u32>,
    /// Records for find-value and resolve to read [default: 100000, and 1000 with --via]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=16_000_000))]
    records: Option<u32>,
    /// Revoked agents that the benchmark's own node holds beside those
    #[arg(long, value_name = "N", conflicts_with = "via", value_parser = clap::value_parser!(u32).range(..=16_000_000))]
    revocations: Option<u32>,
    /// Live sessions for the session workload [default: 100000, and 1000 with --via]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=4_000_000))]
    sessions: Option<u32>,
    /// Send this many frames with a wrong tag ahead of each session message
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..transport::BATCH as i64))]
    spoiled: Option<u8>,
    /// The `sessions.socket` of the node at --via, for the session workload
    #[arg(long, value_name = "PATH", requires = "via")]
    socket: Option<PathBuf>,
    /// Find the highest rate that is answered without loss
    #[arg(long)]
    sweep: bool,
    /// Write the sweep to FILE as JSON, and its plot beside it as SVG
    #[arg(long, value_name = "FILE", requires = "sweep")]
    report: Option<PathBuf>,
    /// The link's speed in Mbit/s [default: what the interface says]
    #[arg(long, value_name = "N", requires = "sweep", value_parser = clap::value_parser!(u64).range(1..))]
    link_mbit: Option<u64>,
    /// Set a config key of the benchmark's own node, such as dataplane.backend=mio
    #[arg(long = "set", value_name = "KEY=VALUE", conflicts_with = "via")]
    settings: Vec<Setting>,
    /// Submit records as this key, where the roster lists its publishers
    #[arg(long, env = "IACP_PUBLISHER_KEY", value_name = "FILE")]
    publisher_key: Option<PathBuf>,
    #[cfg(target_os = "linux")]
    #[command(flatten)]
    xdp: Xdp,
    #[command(flatten)]
    connection: Connection,
}

#[cfg(target_os = "linux")]
#[derive(clap::Args)]
#[command(next_help_heading = "AF_XDP generator (needs root)")]
struct Xdp {
    /// Send from this interface with AF_XDP instead of sockets
    #[arg(long = "xdp", value_name = "INTERFACE", requires_all = ["via", "next_hop", "first_source"])]
    interface: Option<String>,
    /// The MAC address of the node, or of the router on the way to it
    #[arg(long, value_name = "MAC", requires = "interface")]
    next_hop: Option<transport::MacAddr>,
    /// The first source; further ones count up through the addresses, then through the ports
    #[arg(long, value_name = "IP:PORT", requires = "interface")]
    first_source: Option<SocketAddr>,
    /// How many addresses from the first one are routed to the interface
    #[arg(long, value_name = "N", default_value_t = 1, requires = "interface")]
    source_addresses: usize,
}

impl Bench {
    pub fn run(self, output: Output) -> Result<(), Failure> {
        if let Some(path) = &self.report {
            report::check_writable(path)?;
        }
        if self.workload == Workload::Session {
            if !self.connection.via.is_empty() && self.socket.is_none() {
                return Err(Failure::usage("the session workload needs --socket with --via"));
            }
        } else if self.sessions.is_some() || self.spoiled.is_some() || self.socket.is_some() {
            return Err(Failure::usage(
                "--sessions, --spoiled and --socket need --workload session",
            ));
        }
        let duration = self.duration.unwrap_or(Duration::from_secs(if self.sweep { 1 } else { 5 }));
        let subject = if self.connection.via.is_empty() {
            Subject::own(&self)?
        } else {
            Subject::given(&self, duration)?
        };
        let mut generator = self.generator(&subject)?;
        let empty = subject.resident_bytes();
        generator.prepare(duration).context("cannot prepare the run")?;
        subject.leave_worker_cpu()?;
        let plan = self.plan(duration);
        let mut heading = report::Heading {
            workload: self.workload,
            node: subject.describe(),
            filter: subject.filter,
            generator: generator.transport().describe(),
            sessions: None,
        };
        if !self.sweep {
            eprintln!("measuring for {}", humantime::format_duration(duration));
            let outcome = generator.run(&plan).context("the run failed")?;
            if self.workload == Workload::Session {
                heading.sessions = subject.session_figures(empty, outcome.duration_s);
            }
            return report::run(&heading, &outcome, output);
        }
        let stated = self
            .link_mbit
            .map(|megabits_per_s| Link { megabits_per_s, ipv6: subject.address.is_ipv6() });
        let sweep = Sweep {
            plan,
            ..Sweep::new(duration, stated.or_else(|| Link::toward(subject.address)))
        };
        let found = sweep.run(&mut generator, report::progress).context("the sweep failed")?;
        report::sweep(&heading, &found, self.report.as_deref(), output)
    }

    fn plan(&self, duration: Duration) -> Plan {
        // A commit and a batch of signatures each take milliseconds, which only depth can fill.
        let (window, timeout_ms) = match self.workload {
            Workload::Store => (2048, 3000),
            Workload::Resolve => (512, 3000),
            _ => (192 / (1 + u32::from(self.spoiled.unwrap_or(0))), 500),
        };
        let window = Load::Window(self.window.unwrap_or(window) as usize);
        let load = self.rate.map_or(window, |rate| Load::Rate(rate.into()));
        Plan { timeout: Duration::from_millis(timeout_ms), ..Plan::new(load, duration) }
    }

    /// How many records the node must hold before the run.
    fn records_to_read(&self, default: u32) -> usize {
        let reads = matches!(self.workload, Workload::FindValue | Workload::Resolve);
        if reads { self.records.unwrap_or(default) as usize } else { 0 }
    }

    fn session_count(&self) -> usize {
        self.sessions.unwrap_or(if self.connection.via.is_empty() { 100_000 } else { 1000 })
            as usize
    }

    fn generator(&self, subject: &Subject) -> Result<Generator, Failure> {
        let (target, population) = (subject.target.clone(), subject.population.clone());
        let workload = match self.workload {
            Workload::Ping => Ping.aimed_at(target),
            Workload::FindNode => subject.find_node().aimed_at(target),
            Workload::FindValue => FindValue(population).aimed_at(target),
            Workload::Store => Store::new(subject.recipe.clone()).aimed_at(target),
            Workload::Resolve => return Ok(resolver(subject.connect()?, population)),
            Workload::Session => {
                eprintln!("opening {} sessions", self.session_count());
                Box::new(Sessions::new(
                    target.network,
                    subject.start_gateway()?,
                    self.session_count(),
                ))
            }
        };
        let mut transport = self.transport(subject.address).context("cannot open the sources")?;
        if let Some(copies) = self.spoiled {
            transport =
                transport::with_spoiled_copies(transport, copies.into(), Sessions::is_message);
        }
        Ok(Generator::new(transport, workload))
    }

    fn transport(&self, server: SocketAddr) -> std::io::Result<Box<dyn Transport + Send>> {
        let most =
            if self.workload == Workload::Session { self.session_count() } else { usize::MAX };
        let sources = |default| most.min(self.sources.unwrap_or(default) as usize);
        #[cfg(target_os = "linux")]
        if let Xdp {
            interface: Some(interface),
            next_hop: Some(next_hop),
            first_source: Some(first_source),
            source_addresses,
        } = &self.xdp
        {
            return transport::af_xdp(&transport::XdpConfig {
                interface: interface.clone(),
                server,
                next_hop: *next_hop,
                first_source: *first_source,
                addresses: *source_addresses,
                sources: sources(4096),
            });
        }
        transport::sockets(
            server,
            sources(if server.ip().is_loopback() && server.is_ipv4() { 4096 } else { 256 }),
        )
    }
}
