//! Real Envoys on the sample configs, and the plain programs behind them.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Command;

use crate::harness::*;

const CALLER: &str = include_str!("../../../deploy/envoy/caller.yaml");
const AGENT: &str = include_str!("../../../deploy/envoy/agent.yaml");

/// Places among a site's ports. Those below are the nodes'.
pub const XDS: usize = 50;
pub const HTTP: usize = 51;
pub const TUNNEL: usize = 52;
pub const PLACES: [usize; 3] = [60, 61, 62];

/// Saves `NAME.key` and `NAME.pem`, and gives the pin.
pub fn certify(site: &Site, name: &str) -> String {
    if !site.path(&format!("{name}.key")).exists() {
        site.key(name);
    }
    let made = site.cli(&format!("envoy certificate --key {name}.key -o {name}.pem")).ok();
    made["pin"].as_str().unwrap().to_owned()
}

fn envoy(
    site: &Site,
    name: &str,
    sample: &str,
    changes: &[(&str, String)],
    flags: &[&str],
) -> Process {
    let change = |config: String, (from, to): &(&str, String)| {
        assert!(config.contains(from), "the sample has no {from}");
        config.replace(from, to)
    };
    let file = format!("{name}.yaml");
    site.write(&file, &changes.iter().fold(sample.to_owned(), change));
    let mut command = Command::new("envoy");
    command.args(["-c", &file, "--concurrency", "1", "--disable-hot-restart"]);
    command.args(flags).current_dir(site.path(""));
    Process::spawn(command)
}

fn port(site: &Site, place: usize) -> String {
    format!("port_value: {}", site.address(place).port())
}

pub fn caller(site: &Site) -> Process {
    caller_with(site, &[], &["--drain-time-s", "0"])
}

pub fn caller_with(site: &Site, changes: &[(&str, String)], flags: &[&str]) -> Process {
    let ports = [("port_value: 4781", port(site, XDS)), ("port_value: 9000", port(site, HTTP))];
    envoy(site, "caller", CALLER, &[&ports, changes].concat(), flags)
}

/// An agent that holds `key`, lets in only `caller`, and answers every GET with `word`.
pub fn agent(site: &Site, place: usize, key: &str, caller: &str, word: &'static str) -> Process {
    let program = TcpListener::bind("127.0.0.1:0").unwrap();
    certify(site, key);
    let changes = [
        ("port_value: 8443", port(site, place)),
        ("port_value: 8080", format!("port_value: {}", program.local_addr().unwrap().port())),
        ("filename: agent.", format!("filename: {key}.")),
        ("CALLER_PIN", certify(site, caller)),
    ];
    std::thread::spawn(move || {
        for stream in program.incoming().flatten() {
            std::thread::spawn(move || answer(&stream, word));
        }
    });
    let process = envoy(site, &format!("agent-{place}"), AGENT, &changes, &[]);
    wait_until("the agent's Envoy", || TcpStream::connect(site.address(place)).is_ok());
    process
}

fn answer(mut stream: &TcpStream, word: &str) -> io::Result<()> {
    let response = format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{word}", word.len());
    for line in BufReader::new(stream).lines() {
        match line?.as_str() {
            "" => stream.write_all(response.as_bytes())?,
            line if line.starts_with("POST") => _ = io::copy(&mut stream, &mut io::sink())?,
            _ => {}
        }
    }
    Ok(())
}

/// A plain connection to the caller's Envoy.
pub struct Line(BufReader<TcpStream>);

impl Line {
    pub fn open(address: SocketAddr) -> Option<Self> {
        let stream = TcpStream::connect(address).ok()?;
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Some(Self(BufReader::new(stream)))
    }

    /// The response's body, or `None` once the connection is closed.
    pub fn get(&mut self, host: &str) -> Option<String> {
        self.exchange(&format!("GET / HTTP/1.1\r\nhost: {host}\r\n\r\n"))
    }

    pub fn exchange(&mut self, request: &str) -> Option<String> {
        self.0.get_mut().write_all(request.as_bytes()).ok()?;
        let head = (&mut self.0).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let lengths = head.filter_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let mut body = vec![0; lengths.last()?];
        self.0.read_exact(&mut body).ok()?;
        String::from_utf8(body).ok()
    }
}

/// Until a request for `host` on a new connection to `place` gets `expected` in its answer.
#[track_caller]
pub fn await_answer(site: &Site, place: usize, host: &str, expected: &str) {
    let get = || Line::open(site.address(place))?.get(host);
    wait_until(expected, || get().is_some_and(|body| body.contains(expected)));
}
