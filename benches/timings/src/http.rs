//! Resolves over HTTP beside the library's, on the same nodes and records.

use std::io::{ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use iacp_client::{Client, Content, DEFAULT_TTL, Eid, Identity, Publication};
use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};

use crate::overlay::{NO_LIMITS, Overlay};
use crate::{LOCATOR, median, percentiles, timed};

const LIST_SUBJECTS: usize = 256;
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Options {
    /// How many agents to resolve in turn, ascending. A client remembers 32,768 signatures or more
    #[arg(long, value_delimiter = ',', default_value = "1000,100000", value_parser = clap::value_parser!(u32).range(1..))]
    agents: Vec<u32>,
    /// Resolves of each sort in a round
    #[arg(long, default_value_t = 50_000, value_parser = clap::value_parser!(u32).range(1..))]
    resolves: u32,
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// HTTP connections, each with one request in flight. The library keeps 512 in flight
    #[arg(long, default_value_t = 512, value_parser = clap::value_parser!(u16).range(1..=1024))]
    connections: u16,
}

pub fn run(options: &Options, iacp: &Path, port: u16) -> Result<()> {
    // The API gets the CPUs that the library has.
    let status = std::fs::read_to_string("/proc/self/status")?;
    let cpus = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"));
    let flags = format!("{NO_LIMITS} --set cores.housekeeping={}", cpus.context("no CPUs")?.trim());
    let overlay = Overlay::start_with(iacp, port, Some(Identity::generate()), &flags)?;
    let (mut client, mut eids, content) =
        (overlay.connect()?, Vec::new(), Content::at(LOCATOR.parse()?));
    for &count in &options.agents {
        let agents = Vec::from_iter((eids.len()..count as usize).map(|_| Identity::generate()));
        let publication = |agent| Publication { agent, content: &content, ttl: DEFAULT_TTL };
        for published in client.publish_all(&Vec::from_iter(agents.iter().map(publication))) {
            eids.push(published?.record.eid());
        }
        println!("\n{} agents", eids.len());
        compare_rates(options, &mut client, overlay.api, &eids)?;
    }
    compare_lone(options, &mut client, overlay.api, eids[0])
}

fn compare_rates(
    options: &Options,
    client: &mut Client,
    api: SocketAddr,
    eids: &[Eid],
) -> Result<()> {
    // Each client goes round all the agents by itself, so neither meets a signature sooner.
    let (mut own, mut served) = (eids.iter().copied().cycle(), eids.iter().copied().cycle());
    let resolves = (options.resolves as usize).next_multiple_of(LIST_SUBJECTS);
    let mut rates = [(); 3].map(|()| Vec::new());
    for _ in 0..options.rounds {
        let (mut many, mut few) = (Callers::new(api, options.connections)?, Callers::new(api, 4)?);
        let times = [
            timed(|| {
                client.resolve_all(own.by_ref().take(resolves)).try_for_each(|resolution| {
                    resolution?.record.map(drop).context("an agent was not found")
                })
            })?,
            timed(|| many.ask(served.by_ref().take(resolves).map(get), 1))?,
            timed(|| {
                let lists = (0..resolves / LIST_SUBJECTS).map(|_| list(served.by_ref()));
                few.ask(lists, LIST_SUBJECTS)
            })?,
        ];
        rates
            .iter_mut()
            .zip(times)
            .for_each(|(all, it)| all.push(resolves as f64 / it.as_secs_f64()));
    }
    println!("{:40}{:>12}{:>16}", "medians of the rounds", "resolves/s", "of the library");
    let gets = format!("GET /v1/resolve, {} connections", options.connections);
    for (title, rounds) in ["library", &gets, "POST /v1/resolve, 4 lists of 256"].iter().zip(&rates)
    {
        let ratio = median(rounds.iter().zip(&rates[0]).map(|(it, library)| it / library));
        println!("{title:40}{:12.0}{ratio:16.2}", median(rounds.iter().copied()));
    }
    Ok(())
}

fn compare_lone(options: &Options, client: &mut Client, api: SocketAddr, eid: Eid) -> Result<()> {
    let mut caller = Callers::new(api, 1)?;
    let round = |_| {
        let library = timed(|| Ok(client.resolve(eid).map(drop)?))?;
        Ok((library, timed(|| caller.ask([get(eid)].into_iter(), 1))?))
    };
    let (library, http) =
        (0..options.rounds * 100).map(round).collect::<Result<(Vec<_>, Vec<_>)>>()?;
    println!("\none at a time, p50 and p99 in ms");
    println!("library {:.3?}\nHTTP    {:.3?}", percentiles(library), percentiles(http));
    Ok(())
}

fn get(eid: Eid) -> String {
    format!("GET /v1/resolve/{eid} HTTP/1.1\r\nHost: node\r\n\r\n")
}

fn list(eids: impl Iterator<Item = Eid>) -> String {
    let body =
        serde_json::json!({ "subjects": Vec::from_iter(eids.take(LIST_SUBJECTS)) }).to_string();
    format!(
        "POST /v1/resolve HTTP/1.1\r\nHost: node\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )
}

/// Connections that are kept alive, each with what it has read of its response.
struct Callers {
    poll: Poll,
    connections: Vec<(TcpStream, Vec<u8>)>,
    buffer: Vec<u8>,
}

impl Callers {
    fn new(api: SocketAddr, count: u16) -> Result<Self> {
        let poll = Poll::new()?;
        let connect = |index| {
            let stream = std::net::TcpStream::connect(api)?;
            stream.set_nodelay(true).and_then(|()| stream.set_nonblocking(true))?;
            let mut stream = TcpStream::from_std(stream);
            poll.registry().register(&mut stream, Token(index), Interest::READABLE)?;
            Ok((stream, Vec::new()))
        };
        let connections = (0..count.into()).map(connect).collect::<Result<_>>()?;
        Ok(Self { poll, connections, buffer: vec![0; 256 << 10] })
    }

    /// Each response must give so many locators.
    fn ask(&mut self, mut requests: impl Iterator<Item = String>, locators: usize) -> Result<()> {
        let (mut events, mut in_flight) = (Events::with_capacity(self.connections.len()), 0);
        for ((stream, _), request) in self.connections.iter_mut().zip(requests.by_ref()) {
            stream.write_all(request.as_bytes())?;
            in_flight += 1;
        }
        while in_flight > 0 {
            self.poll.poll(&mut events, Some(PATIENCE))?;
            ensure!(!events.is_empty(), "the node does not answer");
            for event in &events {
                let (stream, response) = &mut self.connections[event.token().0];
                // The only line end in a body is its last byte.
                while !response.ends_with(b"}\n") {
                    match stream.read(&mut self.buffer) {
                        Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                        Ok(0) => anyhow::bail!("the node has closed a connection"),
                        read => response.extend(&self.buffer[..read?]),
                    }
                }
                if response.ends_with(b"}\n") {
                    let text = str::from_utf8(response)?;
                    ensure!(text.matches(LOCATOR).count() == locators, "the node said {text:.600}");
                    response.clear();
                    match requests.next() {
                        Some(request) => stream.write_all(request.as_bytes())?,
                        None => in_flight -= 1,
                    }
                }
            }
        }
        Ok(())
    }
}
