//! No source can take all of what the others need.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};

use nix::sys::signal::Signal;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use socket2::{Domain, Socket, Type};

use super::*;

/// From 127.0.0.`source`.
fn send(http: Http, source: u8, request: &[u8]) -> TcpStream {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.bind(&SocketAddr::from(([127, 0, 0, source], 0)).into()).unwrap();
    socket.connect(&http.0.into()).unwrap();
    let mut stream = TcpStream::from(socket);
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(request).unwrap();
    stream
}

fn post(path: &str, body: &str) -> Vec<u8> {
    format!("POST {path} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len()).into()
}

fn status_of(stream: &TcpStream) -> u16 {
    BufReader::new(stream).lines().next().unwrap().unwrap()[9..12].parse().unwrap()
}

#[test]
fn a_source_that_holds_all_the_watches_it_may_leaves_room_for_another() {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    let (_overlay, http) = serving(1, &[]);
    let request = format!("GET /v1/watch/{} HTTP/1.0\r\n\r\n", identity("agent").eid());
    let watch =
        |source| Some(send(http, source, request.as_bytes())).filter(|it| status_of(it) == 200);
    let held = Vec::from_iter(std::iter::from_fn(|| watch(1)));
    assert_eq!(held.len(), 1024);
    assert!(watch(2).is_some());
}

/// Source 1 asks `count` times during an outage, which is once too often. Then source 2 asks.
fn assert_second_source_is_served(count: usize, request: impl FnOnce(&Overlay) -> Vec<u8>) {
    let (mut overlay, http) = serving(2, &[]);
    let request = request(&overlay);
    http.await_status("/readyz", 200);
    overlay.nodes[1].signal(Signal::SIGSTOP);
    let greedy = Vec::from_iter((0..count).map(|_| send(http, 1, &request)));
    greedy.iter().for_each(|stream| stream.set_nonblocking(true).unwrap());
    let refused = wait_for("a refusal", || greedy.iter().find(|it| it.peek(&mut [0]).is_ok()));
    refused.set_nonblocking(false).unwrap();
    assert_eq!(status_of(refused), 503);
    let modest = send(http, 2, &request);
    http.get("/healthz").json(200);
    overlay.nodes[1].signal(Signal::SIGCONT);
    assert_eq!(status_of(&modest), 200);
    for stream in greedy.iter().filter(|it| !std::ptr::eq(*it, refused)) {
        stream.set_nonblocking(false).unwrap();
        assert_eq!(status_of(stream), 200);
    }
}

#[test]
fn a_source_whose_revocations_wait_keeps_out_nobody_elses() {
    assert_second_source_is_served(65, |overlay| {
        overlay.site.key("agent");
        overlay.publish(0, "agent", HERE).ok();
        overlay.site.cli("revoke --key agent.key --reason key-compromise -o agent.cert").ok();
        post("/v1/revocations", &overlay.site.read("agent.cert"))
    });
}

#[test]
fn a_source_whose_resolves_wait_keeps_out_nobody_elses() {
    let list = serde_json::json!({ "subjects": vec![identity("agent").eid(); 256] });
    assert_second_source_is_served(65, |_| post("/v1/resolve", &list.to_string()));
}
