//! Sessions' messages, and the gateway socket.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use iacp_client::{Eid, Key};
use iacp_session::Reason;
use iacp_session::gateway::{Command, Event, Link};

use super::*;
use crate::sessions::{Echo, planned, publish_at};

#[test]
fn the_largest_message_goes_to_the_gateway_and_back() {
    let overlay = start_capped(planned(Backend::Auto, 1));
    let (site, agent) = (&overlay.site, publish_at(&overlay, 0, "agent"));
    let _echo = Echo::start(&site.path("gateway-0.sock"), &identity("agent"), String::new());
    let call = |envelope: &str, payload: usize| {
        let flags = format!("--key agent.key --wait 30s --envelope {envelope}");
        via(&overlay, &format!("call {agent} {} {flags}", filled("", payload)))
    };
    call("/dev/zero", 1).fails(exit::USAGE, &["16384"]);
    on_both_sides(16_384, |bytes| {
        site.write("envelope", &filled("", bytes));
        call("envelope", 1)
    });
    let answer = on_both_sides(17_408, |bytes| call("envelope", bytes - 16_384));
    assert_eq!(answer["answer"], filled("", 1024));
    assert_eq!(answer["envelope_hex"], "78".repeat(16_384));
}

#[test]
fn the_socket_takes_its_longest_record_and_its_most_gateways() {
    let overlay = start_capped(planned(Backend::Auto, 1));
    let path = overlay.site.path("gateway-0.sock");
    let connect = || Link::connect(&path, Some(PATIENCE)).ok();
    let gateways = Vec::from_iter(std::iter::from_fn(connect).take(100));
    assert_eq!(gateways.len(), 64);
    overlay.await_log(0, "a node takes at most 64");
    drop(gateways);
    wait_until("room", || overlay.count(0, "/sessions/gateways") == 0);

    let is_synced = |bytes: u32| {
        let mut stream = UnixStream::connect(&path).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut sync = [&bytes.to_be_bytes()[..], &[0x87]].concat();
        sync.resize(4 + bytes as usize, 0);
        stream.write_all(&sync).unwrap();
        let mut next_type = || {
            let mut length = [0; 4];
            stream.read_exact(&mut length).ok()?;
            let mut record = vec![0; u32::from_be_bytes(length) as usize];
            stream.read_exact(&mut record).ok().map(|()| record[0])
        };
        std::iter::from_fn(&mut next_type).any(|it| it == 0x0A)
    };
    assert_eq!([18_433, 18_432].map(is_synced), [false, true]);
    overlay.await_log(0, "one of over 18432 bytes");
}

#[test]
fn a_node_hosts_its_most_agents_for_their_longest_grants() {
    let mut overlay = planned(Backend::Auto, 1);
    overlay.set("sessions.gateway_grace", "1h");
    let overlay = start_capped(overlay);
    let mut link = Link::connect(&overlay.site.path("gateway-0.sock"), Some(PATIENCE)).unwrap();
    // Places are taken as for a move, which needs no signatures.
    for number in 1..65_536_u32 {
        link.push(&Command::Adopt { agent: Eid(Key::of(&number.to_be_bytes()).0) });
    }
    let mut register = |name, lifetime: Duration| {
        link.register(&identity(name), "", lifetime);
        match link.receive().unwrap().0 {
            Event::Registered { .. } => Ok(()),
            Event::Refused { reason, .. } => Err(reason),
            other => panic!("{other:?}"),
        }
    };
    assert_eq!(register("last", 48 * HOUR + PATIENCE), Err(Reason::BadGrant));
    assert_eq!(register("last", 48 * HOUR), Ok(()));
    assert_eq!(register("excess", HOUR), Err(Reason::Busy));
    assert_eq!(register("last", HOUR), Ok(()));
}
