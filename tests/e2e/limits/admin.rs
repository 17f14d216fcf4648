//! The private socket in the data directory.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use nix::sys::stat::Mode;
use serde_json::{Value, json};

use super::*;

fn send(overlay: &Overlay, request: &str) -> UnixStream {
    let mut stream = UnixStream::connect(overlay.site.path("node-0/admin.sock")).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(format!("{request}\n").as_bytes()).unwrap();
    stream
}

fn reply(stream: UnixStream) -> Value {
    serde_json::from_str(&BufReader::new(stream).lines().next().unwrap().unwrap()).unwrap()
}

#[test]
fn the_longest_admin_request_is_answered_and_a_longer_one_is_told_the_limit() {
    let overlay = start_capped(Overlay::planned(Backend::Auto, 1));
    let ask = |bytes: usize| reply(send(&overlay, &(" ".repeat(bytes - 9) + "\"status\"")));
    assert_eq!(ask((4 << 20) + 1), json!({ "Err": "a request has at most 4194304 bytes" }));
    assert_eq!(ask(4 << 20)["eid"], json!(overlay.nodes[0].eid));
}

#[test]
fn slow_admin_requests_are_limited_and_hold_up_no_status() {
    let overlay = start_capped(Overlay::planned(Backend::Auto, 1));
    let (site, roster) = (&overlay.site, overlay.site.read("roster.pem"));
    // A reload now waits for the roster until the test gives it.
    fs::rename(site.path("roster.pem"), site.path("saved.pem")).unwrap();
    nix::unistd::mkfifo(&site.path("roster.pem"), Mode::S_IRWXU).unwrap();
    let reloads = [(); 8].map(|()| send(&overlay, r#"{"reload":{"settings":[]}}"#));
    capped(site, "reload -c node-0.toml").fails(exit::USAGE, &["8 other such requests"]);
    overlay.status(0);

    let mut pipe = fs::File::options().write(true).open(site.path("roster.pem")).unwrap();
    fs::rename(site.path("saved.pem"), site.path("roster.pem")).unwrap();
    pipe.write_all(roster.as_bytes()).unwrap();
    drop(pipe);
    for answer in reloads.map(reply) {
        assert!(answer["Ok"].is_object(), "{answer}");
    }
}
