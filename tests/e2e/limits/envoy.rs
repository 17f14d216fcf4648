//! The xDS server's streams, in as little HTTP/2 as it takes to open one.

use std::io::{Read, Write};
use std::net::TcpStream;

use super::*;

const METHOD: &str =
    "/envoy.service.discovery.v3.AggregatedDiscoveryService/DeltaAggregatedResources";
const HEADERS: u8 = 1;
const SETTINGS: u8 = 4;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;

fn frame(kind: u8, flags: u8, stream: u32, body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32).to_be_bytes()[1..], &[kind, flags], &stream.to_be_bytes(), body].concat()
}

#[test]
fn the_xds_server_takes_its_most_streams() {
    let site = Site::new(Backend::Auto);
    let (via, listen) = (site.address(0), site.address(1));
    let flags = format!("--certificate a.pem --key a.key --via {via} --listen {listen}");
    let mut server = site.spawn_client(&format!("envoy serve org.till {flags}"), &[]);
    server.await_output("ready");
    server.limit_memory(MEMORY_BYTES);

    let mut connection = TcpStream::connect(listen).unwrap();
    connection.set_read_timeout(Some(PATIENCE)).unwrap();
    connection.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").unwrap();
    connection.write_all(&frame(SETTINGS, 0, 0, &[])).unwrap();
    // POST, http, and the path as a literal, from HPACK's static table.
    let head = [&[0x83, 0x86, 0x04, METHOD.len() as u8], METHOD.as_bytes()].concat();
    let mut stays_open = |stream: u32| {
        connection.write_all(&frame(HEADERS, END_HEADERS, stream, &head)).unwrap();
        loop {
            let mut start = [0; 9];
            connection.read_exact(&mut start).unwrap();
            let [a, b, c, kind, flags, ..] = start;
            let length = u32::from_be_bytes([0, a, b, c]) as usize;
            connection.read_exact(&mut vec![0; length]).unwrap();
            if kind == HEADERS {
                return flags & END_STREAM == 0;
            }
        }
    };
    assert_eq!((0..100).take_while(|number| stays_open(2 * number + 1)).count(), 64);
}
