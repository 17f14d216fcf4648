//! Datagrams and messages.

use std::time::Duration;

use iacp_client::{Content, Network};
use iacp_proto::Now;
use iacp_proto::call::{Caller, Failure, Peer};
use iacp_proto::wire::{Header, Kind, MessageType, Reason, Request, Token};

use super::*;

#[test]
fn the_longest_datagram_and_record_are_served_and_longer_ones_are_not() {
    let overlay = start_capped(Overlay::planned(Backend::Auto, 1));
    let address = overlay.nodes[0].address;
    let socket = overlay.site.socket_toward(address);
    socket.set_read_timeout(Some(Duration::from_millis(200))).unwrap();
    let mut reply = [0; 2048];
    // One worker answers in order, so the first reply shows what was dropped before it.
    let length = wait_for("a reply", || {
        for bytes in [65_507, 1233, 1232] {
            let (message_type, network) = (MessageType::Ping, Network::default().tag());
            let mut ping = Vec::new();
            Header { message_type, network, request_id: bytes, token: Token::NONE, sealing: None }
                .write(&mut ping);
            ping.resize(bytes as usize, 0);
            socket.send_to(&ping, address).unwrap();
        }
        socket.recv(&mut reply).ok()
    });
    let header = Header::parse(&reply[..length]).unwrap();
    assert_eq!((header.message_type, header.request_id), (MessageType::Pong, 1232));

    let sized = |bytes| {
        let content = Content::default().with_endpoint(filled("a:", bytes));
        record(&identity("agent"), 1, &content).stamped(&Network::default(), 8)
    };
    let largest = sized(2 + 1152 - sized(2).as_bytes().len());
    for bytes in [1153, 16_000] {
        let mut longer = largest.as_bytes().to_vec();
        longer.resize(bytes, 0);
        let answer = overlay.ask(0, Request::Store(Kind::Locator, longer.into()));
        let is_malformed =
            matches!(answer, Err(Failure::Refused(it)) if it.reason == Reason::Malformed);
        assert!(is_malformed, "{answer:?}");
    }
    overlay.offer(0, &largest).unwrap();
    assert_eq!(overlay.held_by(0, largest.eid()), [largest]);
}

#[test]
fn a_client_has_its_most_requests_open() {
    let (now, node) = (Now::read(), identity("node").eid());
    let mut caller = Caller::new(Network::default(), None, &mut rand::rng());
    // It is never advanced, so nothing is sent.
    for number in 1..=262_145 {
        let peer = Peer::ticketed(node, HERE.parse().unwrap());
        caller.call(now, peer, Request::Ping, PATIENCE, number);
    }
    assert!(matches!(caller.poll(), Some((262_145, Err(Failure::Overloaded)))));
    assert!(caller.poll().is_none());
}
