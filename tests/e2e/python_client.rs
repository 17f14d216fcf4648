//! The example client in `docs/examples`, which shares no code with the nodes.

use std::net::SocketAddr;
use std::process::{Command, Output};
use std::thread;
use std::time::Duration;

use iacp_client::Eid;
use serde_json::{Value, json};

use crate::harness::*;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/examples/client.py");
const VALUE: u8 = 0x81;
/// Where a VALUE's first record starts. Its length is in the two bytes before.
const RECORD: usize = 40;
const SIGNATURE_AND_STAMP: usize = 64 + 8;

#[test]
#[ignore = "needs python3 with the cryptography package"]
fn the_example_prints_a_record_only_if_it_is_authentic() {
    let overlay = Overlay::running(Backend::Auto, 1);
    let (node, agent) = (&overlay.nodes[0], overlay.site.key("agent"));
    let endpoints = ["https://b.example/a2a", "https://a.example/mcp"];
    for locator in [HERE, THERE] {
        let flags = format!("--locator {locator} --endpoint {}", endpoints.join(" --endpoint "));
        let published = overlay.cli(0, &format!("publish --key agent.key {flags}")).ok();
        let output = ask(node.address, agent);
        assert!(output.status.success(), "{output:?}");
        assert_eq!(
            serde_json::from_slice::<Value>(&output.stdout).unwrap(),
            json!({
                "node": node.eid, "locator": locator, "endpoints": endpoints,
                "generation": published["generation"],
            })
        );
    }

    assert_refused(ask(node.address, identity("absent").eid()), "not found");
    assert_refused(ask_through_corrupting_relay(&overlay, agent), "bad signature");
}

fn ask(via: SocketAddr, agent: Eid) -> Output {
    let arguments = [SCRIPT, &via.to_string(), &agent.to_string()];
    Command::new("python3").args(arguments).output().expect("python3 runs")
}

/// Passes everything on, but flips a bit of the signature in each VALUE.
fn ask_through_corrupting_relay(overlay: &Overlay, agent: Eid) -> Output {
    let node = overlay.nodes[0].address;
    let relay = overlay.site.socket_toward(node);
    relay.set_read_timeout(Some(Duration::from_millis(20))).unwrap();
    let via = relay.local_addr().unwrap();
    let script = thread::spawn(move || ask(via, agent));
    let (mut datagram, mut caller) = ([0; 1232], None);
    while !script.is_finished() {
        let Ok((size, from)) = relay.recv_from(&mut datagram) else { continue };
        if datagram[1] == VALUE {
            let length = u16::from_be_bytes([datagram[RECORD - 2], datagram[RECORD - 1]]);
            datagram[RECORD + usize::from(length) - SIGNATURE_AND_STAMP] ^= 1;
        }
        let caller = *caller.get_or_insert(from);
        relay.send_to(&datagram[..size], if from == node { caller } else { node }).unwrap();
    }
    script.join().unwrap()
}

#[track_caller]
fn assert_refused(output: Output, reason: &str) {
    assert!(output.status.code() == Some(1) && output.stdout.is_empty(), "{output:?}");
    assert_mentions(&String::from_utf8_lossy(&output.stderr), &[reason]);
}
