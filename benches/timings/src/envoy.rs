//! What watched agents cost while nothing happens, and how soon Envoy's traffic follows a change.

use std::io::{ErrorKind, Read};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use iacp_client::{Agent, Cause, Client, Content, DEFAULT_TTL, Identity};

use crate::overlay::{Overlay, Stream};
use crate::{percentiles, timed};

const SAMPLE: &str = include_str!("../../../deploy/envoy/caller.yaml");
const NODES: usize = 7;
/// Above the first node's port: the xDS server, Envoy's HTTP listener, and then the tunnels.
const PORT_OFFSET: u16 = 100;
const PROBE_GAP: Duration = Duration::from_millis(2);
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub struct Options {
    /// Agents that are watched
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u16).range(1..))]
    agents: u16,
    /// How many of them are moved, and then revoked
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u16).range(1..=1000))]
    rounds: u16,
    /// How long the idle requests are counted. The sweep of 1,000 agents begins after 125 s
    #[arg(long, value_name = "SECONDS", default_value_t = 30)]
    idle: u64,
    /// How long to wait before that
    #[arg(long, value_name = "SECONDS", default_value_t = 130)]
    settle: u64,
    /// The Envoy to run
    #[arg(long, value_name = "FILE", default_value = "envoy")]
    envoy: PathBuf,
}

pub fn run(options: &Options, iacp: &Path, port: u16) -> Result<()> {
    ensure!(options.rounds <= options.agents, "there must be an agent for each round");
    ensure!(port.checked_add(PORT_OFFSET + 2 + options.rounds).is_some(), "--port is too high");
    let local = |offset| SocketAddr::from(([127, 0, 0, 1], port + PORT_OFFSET + offset));
    let overlay = Overlay::start(iacp, port, Some(Identity::generate()))?;
    let (mut client, places) = (overlay.connect()?, Places::new()?);
    let content = Content::at(places.address(0)?);
    let agent = |_| Agent { identity: Identity::generate(), content: content.clone() };
    let agents: Vec<_> = (0..options.agents).map(agent).collect();
    let publications: Vec<_> = agents.iter().map(|it| it.publication(DEFAULT_TTL)).collect();
    client.publish_all(&publications).into_iter().try_for_each(|it| it.map(drop))?;

    overlay.save("caller", &Identity::generate())?;
    overlay.run("envoy certificate --key caller.key -o caller.pem")?;
    let tunnels: Vec<_> = (0..options.rounds).map(|round| local(2 + round)).zip(&agents).collect();
    let mut serve =
        format!("envoy serve --certificate caller.pem --key caller.key --listen {}", local(0));
    serve.extend(tunnels.iter().map(|(at, it)| format!(" --tunnel {at}={}", it.identity.eid())));
    serve.extend(agents.iter().map(|it| format!(" {}", it.identity.eid())));
    let mut server = overlay.stream(&serve)?;
    server.expect("\"ready\":true")?;
    let _envoy = start_envoy(&options.envoy, local(0), local(1))?;
    tunnels.iter().try_for_each(|(tunnel, _)| places.await_arrival(*tunnel, Some(0)))?;

    std::thread::sleep(Duration::from_secs(options.settle));
    report_idle(&overlay, options)?;
    let rounds = tunnels.iter().map(|(at, it)| round(&mut client, &places, *at, &it.identity));
    let rounds = rounds.collect::<Result<Vec<_>>>()?;
    println!("{:44}{:>10}{:>10}", "ms from the start of the call", "p50", "p99");
    let rows = [
        "a move, until traffic arrives there",
        "a revocation, until no traffic leaves",
        "a revocation, until an open tunnel is cut",
    ];
    for (index, name) in rows.into_iter().enumerate() {
        let [median, p99] = percentiles(rounds.iter().map(|times| times[index]).collect());
        println!("{name:44}{median:10.1}{p99:10.1}");
    }
    Ok(())
}

fn start_envoy(program: &Path, xds: SocketAddr, http: SocketAddr) -> Result<Stream> {
    let port = |address: SocketAddr| format!("port_value: {}", address.port());
    let config =
        SAMPLE.replace("port_value: 4781", &port(xds)).replace("port_value: 9000", &port(http));
    let mut command = Command::new(program);
    command.args(["--config-yaml", &config, "--drain-time-s", "0", "--disable-hot-restart"]);
    command.args(["--concurrency", "1", "--log-level", "error"]);
    Stream::start(command)
}

/// As the nodes count them.
fn report_idle(overlay: &Overlay, options: &Options) -> Result<()> {
    let counts = || {
        let mut sums = [0; 2];
        for node in 0..NODES {
            let status = overlay.ask(&format!("status -c nodes/node-{node}/iacp.toml"))?;
            for (sum, name) in sums.iter_mut().zip(["get_changes", "find_value"]) {
                *sum += status["packets"][name].as_u64().context("a count is missing")?;
            }
        }
        anyhow::Ok((Instant::now(), sums))
    };
    let (began, before) = counts()?;
    std::thread::sleep(Duration::from_secs(options.idle));
    let (ended, after) = counts()?;
    let [questions, reads] =
        [0, 1].map(|at| (after[at] - before[at]) as f64 / (ended - began).as_secs_f64());
    let agents = options.agents;
    println!(
        "idle requests/s to all {NODES} nodes for {agents} agents: {questions:.1} GET_CHANGES, {reads:.1} FIND_VALUE"
    );
    Ok(())
}

fn round(
    client: &mut Client,
    places: &Places,
    tunnel: SocketAddr,
    agent: &Identity,
) -> Result<[Duration; 3]> {
    // At any point between two of the watcher's questions.
    let pause = || std::thread::sleep(Duration::from_millis(rand::random_range(200..400)));
    pause();
    let moved = timed(|| {
        client.publish(agent, &Content::at(places.address(1)?), DEFAULT_TTL)?;
        places.await_arrival(tunnel, Some(1))
    })?;
    // Its handshake is never answered, and Envoy would wait 5 s for that.
    let (mut open, far_end) = places.probe(tunnel)?;
    ensure!(far_end.is_some(), "the tunnel did not open");
    pause();
    let started = Instant::now();
    client.revoke(agent, Cause::KeyCompromise, None)?;
    places.await_arrival(tunnel, None)?;
    let stopped = started.elapsed();
    open.set_nonblocking(false)?;
    _ = open.read(&mut [0]);
    Ok([moved, stopped, started.elapsed()])
}

/// Two addresses for agents, which only see whether Envoy connects.
struct Places([TcpListener; 2]);

impl Places {
    fn new() -> Result<Self> {
        let places = [TcpListener::bind("127.0.0.1:0")?, TcpListener::bind("127.0.0.1:0")?];
        places.iter().try_for_each(|place| place.set_nonblocking(true))?;
        Ok(Self(places))
    }

    fn address(&self, place: usize) -> Result<SocketAddr> {
        Ok(self.0[place].local_addr()?)
    }

    /// A connection to the tunnel, and the place where it comes out, unless Envoy closes it.
    fn probe(&self, tunnel: SocketAddr) -> Result<(TcpStream, Option<(usize, TcpStream)>)> {
        // A probe that Envoy cut may have arrived since.
        self.0.iter().for_each(|place| while place.accept().is_ok() {});
        let (mut near_end, started) = (TcpStream::connect(tunnel)?, Instant::now());
        near_end.set_nonblocking(true)?;
        loop {
            let arrival = (0..2).find_map(|place| Some((place, self.0[place].accept().ok()?.0)));
            let is_open =
                near_end.read(&mut [0]).is_err_and(|it| it.kind() == ErrorKind::WouldBlock);
            if arrival.is_some() || !is_open {
                return Ok((near_end, arrival));
            }
            ensure!(started.elapsed() < PATIENCE, "Envoy neither connects nor closes");
            std::thread::sleep(PROBE_GAP / 10);
        }
    }

    fn await_arrival(&self, tunnel: SocketAddr, wanted: Option<usize>) -> Result<()> {
        let started = Instant::now();
        while !self.probe(tunnel).is_ok_and(|(_, end)| end.map(|(place, _)| place) == wanted) {
            ensure!(started.elapsed() < PATIENCE, "the tunnel at {tunnel} has not followed");
            std::thread::sleep(PROBE_GAP);
        }
        Ok(())
    }
}
