//! The hand-off to Envoy.

pub mod stage;
mod traffic;

use std::io::Read;
use std::net::{TcpListener, TcpStream};

use serde_json::json;

use crate::harness::*;

#[test]
fn a_pin_is_the_one_that_openssl_computes() {
    // The first key of RFC 8032, through `openssl pkey -pubout -outform der | openssl sha256`.
    let eid = "d75a980182b10ab7d54bfed3c964073a0ee172f3daa62325af021a68f707511a";
    let pinned = Site::new(Backend::Auto).cli(&format!("envoy pin {eid}")).ok();
    assert_eq!(
        pinned,
        json!({ "eid": eid, "pin": "BuP9j9opu2CrWVV95h7bCuzbIxE0vjDnW0Vfjht5L6k=" })
    );
}

#[test]
fn a_certificate_replaces_only_a_certificate() {
    let site = Site::new(Backend::Auto);
    let (eid, key) = (site.key("agent"), site.read("agent.key"));
    for _ in 0..2 {
        let made = site.cli("envoy certificate --key agent.key -o agent.pem").ok();
        assert_eq!(made, site.cli(&format!("envoy pin {eid}")).ok());
    }
    site.cli("envoy certificate --key agent.key -o agent.key")
        .fails(exit::FAILED, &["left as it is"]);
    assert_eq!(site.read("agent.key"), key);
}

#[test]
fn connections_beyond_the_limit_are_closed_until_there_is_room() {
    let site = Site::new(Backend::Auto);
    let (listen, via) = (site.address(stage::XDS), site.address(0));
    let flags = format!("--certificate a.pem --key a.key --via {via} --listen {listen}");
    let mut server = site.spawn_client(&format!("envoy serve org.till {flags}"), &[]);
    server.await_output("ready");
    // In HTTP/2 the server speaks first.
    let greeted = || {
        let mut stream = TcpStream::connect(listen).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        (stream.read(&mut [0]).unwrap() == 1).then_some(stream)
    };
    let open = Vec::from_iter(std::iter::from_fn(greeted).take(200));
    assert_eq!(open.len(), 128);
    drop(open);
    wait_for("room", greeted);
}

#[test]
fn mistakes_in_the_flags_and_in_the_section_are_named() {
    let (site, taken) = (Site::new(Backend::Auto), TcpListener::bind("127.0.0.1:0").unwrap());
    let taken = taken.local_addr().unwrap();
    let serve = |flags: &str| {
        let via = site.address(0);
        site.cli(&format!("envoy serve --certificate a.pem --key a.key --via {via} {flags}"))
    };
    serve("--tunnel 9001=org.till").fails(exit::USAGE, &["IP:PORT=AGENT"]);
    serve("org/till").fails(exit::USAGE, &["'/'"]);
    serve(&format!("org.till --listen {taken}")).fails(exit::FAILED, &["cannot listen on"]);

    let check = |lines: &str| {
        let section = format!("[envoy]\ncertificate = 'a.pem'\nkey = 'a.key'\n{lines}\n");
        site.write("node.toml", &with_bom_and_crlf(&section));
        site.cli("check -c node.toml")
    };
    let agents =
        |count| format!("agents = {:?}", Vec::from_iter((0..count).map(|n| format!("org.a{n}"))));
    check(&agents(16_384)).ok();
    check(&agents(16_385)).fails(exit::USAGE, &["envoy", "16384 agents"]);
    check("agent = []").fails(exit::USAGE, &["agents"]);
    check("tunnels = ['127.0.0.1:9001=org.a', '127.0.0.1:9001=org.b']")
        .fails(exit::USAGE, &["twice"]);
}
