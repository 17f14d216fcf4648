//! FAMS-P's messages and records, and what a gateway makes of a peer's bytes.

use std::sync::LazyLock;

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use iacp_fams::message::{Code, MAX_BODY_BYTES, Message};
use iacp_fams::tlv::{self, Tlvs};
use iacp_fams::{
    Agent, Config, Credentials, Flag, Gateway, Keys, LinkId, Pattern, PeerConfig, PublicKey, Query,
    Record, SigningKey, Version,
};
use iacp_rig::samples::{START, address, rng};

use crate::{Parser, Target, written};

pub const TARGET: Target = Target(&[
    Parser { check: messages, seeds: streams },
    Parser { check: records, seeds: || vec![full_sync()] },
    Parser { check: session, seeds: streams },
    Parser { check: signed_update, seeds: unsigned_seeds },
]);

/// The peer whose bytes are fuzzed, and the one that hears of them.
const PEERS: [&str; 2] = ["a", "z"];

/// One key serves for all gateways.
static PAIR: LazyLock<Ed25519KeyPair> =
    LazyLock::new(|| Ed25519KeyPair::from_seed_unchecked(&[1; 32]).unwrap());

fn signing_key() -> SigningKey {
    SigningKey::from_der(PAIR.to_pkcs8v1().unwrap().as_ref()).unwrap()
}

fn public_key() -> PublicKey {
    PublicKey::from_der(PAIR.public_key().as_der().unwrap().as_ref()).unwrap()
}

fn messages(mut bytes: &[u8]) -> Option<()> {
    while let Some(message) = Message::take(&mut bytes).ok()? {
        let again = written(|out| message.write(out));
        if let Message::Notification(notification) = &message {
            assert!(!notification.to_string().contains(char::is_control));
        }
        assert_eq!(Message::take(&mut &again[..]), Ok(Some(message)));
    }
    bytes.is_empty().then_some(())
}

fn records(mut bytes: &[u8]) -> Option<()> {
    while !bytes.is_empty() {
        let (before, record) = (bytes, Record::take(&mut bytes).ok()?);
        assert_eq!([record.bytes(), bytes].concat(), before);
        let agent = record.agent();
        assert!(!agent.id.is_empty() && !agent.endpoints.is_empty() && !record.origin().is_empty());
        let ttl = Tlvs(record.bytes()).find(|(kind, _)| *kind == tlv::TTL).unwrap().1;
        assert_eq!(ttl, record.version().ttl.to_be_bytes());
    }
    Some(())
}

/// A gateway whose peers have both finished their TLS handshakes.
fn gateway() -> (Gateway, [LinkId; 2]) {
    let peer = |name: &str| PeerConfig {
        gateway_id: name.parse().unwrap(),
        export: vec![Pattern("*".into())],
        ..PeerConfig::default()
    };
    let (gateway_id, peer) = ("m".parse().unwrap(), PEERS.map(peer).into());
    let config = Config { gateway_id, peer, ..Config::default() };
    let mut gateway = Gateway::new(START, config, signing_key(), Keys::new(), rng(0));
    let links = PEERS.map(|name| {
        let link = gateway.accept(START, address(1).ip()).unwrap();
        gateway.secured(START, link, Credentials { ids: vec![name.into()], key: public_key() });
        link
    });
    (gateway, links)
}

fn feed(gateway: &mut Gateway, link: LinkId, bytes: &[u8]) {
    gateway.receive(START, link, bytes);
    while gateway.advance(START) {}
}

fn listed(gateway: &Gateway) -> Vec<Agent> {
    let page = gateway.search(START, &Query::default()).unwrap();
    page.agents.into_iter().map(|listing| listing.agent).collect()
}

/// How TCP cuts a stream makes no difference, and nothing is listed that the peer has not signed.
fn session(bytes: &[u8]) -> Option<()> {
    let [whole, cut] = [bytes.len().max(1), 61].map(|piece_bytes| {
        let (mut gateway, [link, _]) = gateway();
        bytes.chunks(piece_bytes).for_each(|piece| feed(&mut gateway, link, piece));
        (gateway.wants_input(link), listed(&gateway))
    });
    assert_eq!(whole, cut);
    assert!(whole.1.iter().all(|it| ["one", "two"].map(agent).contains(it)));
    (!whole.1.is_empty()).then_some(())
}

/// TLVs, which the peer signs. What the gateway passes on is that record, unchanged.
fn signed_update(tlvs: &[u8]) -> Option<()> {
    (tlvs.len() < MAX_BODY_BYTES / 3).then_some(())?;
    let mut record = tlvs.to_vec();
    tlv::put(&mut record, tlv::SIGNATURE, signing_key().sign(PEERS[0], tlvs).as_bytes());
    let (mut gateway, links) = gateway();
    for (link, name) in links.into_iter().zip(PEERS) {
        feed(&mut gateway, link, &opening(name, &[]));
    }
    feed(&mut gateway, links[0], &written(|out| Message::Update(&record).write(out)));

    let lots = std::iter::repeat_with(|| gateway.transmit(START, links[1]));
    let sent = Vec::from_iter(lots.take_while(|lot| !lot.is_empty())).concat();
    let mut sent = &sent[..];
    while let Some(message) = Message::take(&mut sent).unwrap() {
        if let Message::FullSync { records: body, .. } | Message::Update(body) = message {
            assert!(body.is_empty() || Record::take(&mut { body }).unwrap().bytes() == record);
        }
    }
    let [agent] = listed(&gateway).try_into().ok()?;
    assert_eq!(agent, Record::parse(&record).unwrap().agent());
    Some(())
}

fn agent(id: &str) -> Agent {
    Agent {
        id: id.into(),
        kind: "agent".into(),
        endpoints: vec!["https://example.net/a2a".into()],
        capabilities: vec!["search".into(), "pay".into()],
        card_uri: Some("https://example.net/card".into()),
        relay: true,
        ..Agent::default()
    }
}

fn record(id: &str, later_s: u64, flag: Flag) -> Record {
    let version = Version { timestamp: START.unix_ms / 1000 + later_s, ttl: 100, flag };
    Record::sign(&agent(id), PEERS[0], version, &signing_key())
}

fn full_sync() -> Vec<u8> {
    ["one", "two"].map(|id| record(id, 0, Flag::Announce).bytes().to_vec()).concat()
}

fn opening(gateway_id: &str, records: &[u8]) -> Vec<u8> {
    written(|out| {
        Message::Open { hold_time: 90, gateway_id }.write(out);
        Message::Keepalive.write(out);
        Message::FullSync { more: false, records }.write(out);
    })
}

fn streams() -> Vec<Vec<u8>> {
    let mut stream = opening(PEERS[0], &full_sync());
    Message::Update(record("one", 1, Flag::Withdraw).bytes()).write(&mut stream);
    let farewell = Message::Notification(Code::ADMINISTRATIVE_SHUTDOWN.because("enough"));
    vec![stream.clone(), [stream, written(|out| farewell.write(out))].concat()]
}

fn unsigned_seeds() -> Vec<Vec<u8>> {
    let record = record("one", 0, Flag::Announce);
    let tlvs = Tlvs(record.bytes()).filter(|(kind, _)| *kind != tlv::SIGNATURE);
    vec![written(|out| tlvs.for_each(|(kind, value)| tlv::put(out, kind, value)))]
}
