//! The socket transports, against a real server on loopback.

use std::collections::HashSet;
use std::net::{SocketAddr, UdpSocket};
use std::time::Duration;

use iacp_load::{Generator, Load, Plan, transport};

use crate::toy::Toy;

fn sources_seen(server: UdpSocket, sources: usize) -> HashSet<SocketAddr> {
    let sockets = transport::sockets(server.local_addr().unwrap(), sources).unwrap();
    crate::toy::sources_seen(server, sockets)
}

#[test]
fn many_sources_over_ipv4() {
    let seen = sources_seen(UdpSocket::bind("127.0.0.1:0").unwrap(), 300);
    assert_eq!(seen.len(), 300);
    if cfg!(target_os = "linux") {
        assert_eq!(seen.iter().map(SocketAddr::ip).collect::<HashSet<_>>().len(), 300);
    }
}

#[test]
fn one_pipelining_source() {
    assert_eq!(sources_seen(UdpSocket::bind("127.0.0.1:0").unwrap(), 1).len(), 1);
}

#[test]
fn one_and_many_sources_over_ipv6() {
    for sources in [1, 300] {
        let Ok(server) = UdpSocket::bind("[::1]:0") else {
            return eprintln!("skipped: this host has no IPv6 loopback");
        };
        assert_eq!(sources_seen(server, sources).len(), sources);
    }
}

#[test]
fn a_server_that_never_reads_loses_everything() {
    let server = UdpSocket::bind("127.0.0.1:0").unwrap();
    let sockets = transport::sockets(server.local_addr().unwrap(), 4).unwrap();
    let brief = Duration::from_millis(20);
    let plan = Plan { timeout: brief, ..Plan::new(Load::Window(4), brief) };
    let outcome = Generator::new(sockets, Box::new(Toy::default())).run(&plan).unwrap();
    assert!(outcome.sent >= 4 && outcome.lost == outcome.sent, "{outcome:?}");
}
