//! Holds the code to the test vectors in `docs/protocol.md`, which it reads from that page.

use std::net::SocketAddr;
use std::time::Duration;

use iacp_proto::record::{Content, Form, Record, Verdict};
use iacp_proto::ticket::{Responder, Ticket, TicketKeys};
use iacp_proto::wire::{
    Contact, Envelope, Header, Items, Kind, MAX_DATAGRAM_BYTES, MessageType, Outbox, Path, Pong,
    Reason, Reply, Request, StoreAck, TicketId, Token,
};
use iacp_proto::{Eid, Identity, Key, Member, Network, Roster, RosterDraft};

const PAGE: &str = include_str!("../../../../docs/protocol.md");

const AGENT: u8 = 1;
const NODE: u8 = 2;
const PEER: u8 = 3;
const ADMIN: u8 = 4;
const TO_NODE: [u8; 32] = [5; 32];
const TO_CALLER: [u8; 32] = [6; 32];
const NODE_ADDRESS: &str = "192.0.2.2:4700";
const PEER_ADDRESS: &str = "[2001:db8::3]:4700";
const GENERATION: u64 = 1_700_000_000_000;
const EXPIRY: u64 = GENERATION + 3_600_000;
const TOKEN: Token = Token([0xaa; 16]);

/// The indented hex under the line `name:`, without its comments.
fn vector(name: &str) -> Vec<u8> {
    let (_, rest) = PAGE.split_once(&format!("\n{name}:\n")).expect("the page has this vector");
    let lines = rest.lines().take_while(|line| line.starts_with(' '));
    let words = lines.flat_map(|line| line.split_whitespace().take_while(|word| *word != "#"));
    hex::decode(words.collect::<String>()).unwrap()
}

#[track_caller]
fn assert_vector(name: &str, bytes: &[u8]) {
    assert_eq!(hex::encode(bytes), hex::encode(vector(name)), "{name}");
}

fn identity(seed: u8) -> Identity {
    Identity::from_seed([seed; 32])
}

fn eid(seed: u8) -> Eid {
    identity(seed).eid()
}

fn address(text: &str) -> SocketAddr {
    text.parse().unwrap()
}

fn envelope(token: Token) -> Envelope {
    let (path, network) = (Path::to(address(NODE_ADDRESS)), Network::default().tag());
    Envelope { path, network, request_id: 0x0102_0304_0506_0708, token }
}

fn sent(outbox: &Outbox) -> Vec<u8> {
    outbox.transmits().flat_map(|transmit| transmit.bytes).copied().collect()
}

fn parse_header(datagram: &[u8], token: Token) -> Header {
    let (header, expected) = (Header::parse(datagram).unwrap(), envelope(token));
    assert_eq!(
        (header.network, header.request_id, header.token),
        (expected.network, expected.request_id, token)
    );
    header
}

#[derive(Debug, PartialEq)]
enum Message {
    Request(Request<Vec<u8>>),
    Reply(Reply<Vec<u8>>),
}

impl Message {
    fn parse(message_type: MessageType, body: &[u8]) -> Self {
        if message_type.is_request() {
            Self::Request(Request::parse(message_type, body).unwrap())
        } else {
            Self::Reply(Reply::parse(message_type, body).unwrap())
        }
    }

    fn encode(&self) -> (MessageType, Vec<u8>) {
        let mut body = Vec::new();
        let message_type = match self {
            Self::Request(request) => {
                request.write(&mut body);
                request.message_type()
            }
            Self::Reply(reply) => {
                reply.write(&mut body);
                reply.message_type()
            }
        };
        (message_type, body)
    }

    fn check_open(&self, name: &str) {
        self.check_padded(name, TOKEN, 0);
    }

    fn check_padded(&self, name: &str, token: Token, padding: usize) {
        let ((message_type, body), mut outbox) = (self.encode(), Outbox::default());
        outbox.push_open(&envelope(token), message_type, MAX_DATAGRAM_BYTES, |out| {
            out.extend(body);
            out.resize(out.len() + padding, 0);
        });
        assert_vector(name, &sent(&outbox));

        let datagram = vector(name);
        let header = parse_header(&datagram, token);
        assert_eq!(header.sealing, None);
        assert_eq!(Self::parse(header.message_type, &datagram[Header::OPEN_BYTES..]), *self);
    }

    fn check_sealed(&self, name: &str, key: &[u8; 32]) {
        let id = TicketId(0x1112_1314_1516_1718);
        let mut ticket = Ticket::new(id, TicketKeys::new(key, key));
        let ((message_type, body), mut outbox) = (self.encode(), Outbox::default());
        // The vector is the second datagram, since a counter of zero would hide the nonce's layout.
        for _ in 0..2 {
            outbox.clear();
            outbox.push_sealed(&envelope(Token::NONE), message_type, &mut ticket, &body);
        }
        assert_vector(name, &sent(&outbox));

        let mut datagram = vector(name);
        let header = parse_header(&datagram, Token::NONE);
        let sealing = header.sealing.unwrap();
        assert_eq!((sealing.ticket, sealing.counter), (id, 1));
        let opened = ticket.open(sealing.counter, &mut datagram).unwrap();
        assert_eq!(Self::parse(header.message_type, opened), *self);
    }
}

fn check_record(name: &str, form: Form, host: Option<u8>, content: &Content, bits: u8) {
    let (network, agent, signer) = (Network::default(), identity(AGENT), host.map(identity));
    let signed =
        Record::sign_as(form, signer.as_ref(), &network, &agent, GENERATION, EXPIRY, content);
    assert_vector(name, signed.unwrap().stamped(&network, bits).as_bytes());

    let record = Record::parse(&vector(name)).unwrap();
    assert!(record.is_authentic(&network));
    assert_eq!((record.eid(), record.host()), (agent.eid(), host.map(eid)));
    assert_eq!((record.generation(), record.expires_ms()), (GENERATION, EXPIRY));
    assert_eq!(record.content(), *content);
}

#[test]
fn the_network_tag_and_keys() {
    assert_vector("network tag", &Network::default().tag());
    assert_vector("agent eid", &eid(AGENT).0);
    assert_vector("agent key", &eid(AGENT).key().0);
}

#[test]
fn a_record_and_its_stamp() {
    let content = Content::at(address("192.0.2.1:443")).with_endpoint("https://agent.example/a2a");
    check_record("record", Form::Register, None, &content, 16);
    let work = Record::parse(&vector("record")).unwrap().work(&Network::default());
    assert_eq!(work, Key(vector("stamp hash").try_into().unwrap()).leading_zeros());
}

#[test]
fn a_hosted_record() {
    let content = Content { app_digest: Some([0xdd; 32]), ..Content::default() };
    check_record("hosted record", Form::Migration, Some(PEER), &content, 0);
}

#[test]
fn a_roster() {
    let member = |seed, at| Member { eid: eid(seed), addresses: vec![address(at)] };
    let mut members = vec![member(NODE, NODE_ADDRESS), member(PEER, PEER_ADDRESS)];
    let draft = RosterDraft { publishers: vec![eid(AGENT)], ..RosterDraft::new(members.clone()) };
    assert_vector("roster", draft.sign(&identity(ADMIN), &Network::default()).unwrap().as_bytes());

    let roster = Roster::verify(&vector("roster"), &Network::default()).unwrap();
    members.sort_by_key(|member| member.eid.key());
    assert_eq!((roster.admin(), roster.version()), (eid(ADMIN), 1));
    assert_eq!((roster.members(), roster.publishers()), (&members[..], &[eid(AGENT)][..]));
}

#[test]
fn ping_and_pong() {
    Message::Request(Request::Ping).check_padded("PING", Token::NONE, 64);
    let (eid, observed) = (eid(NODE), address("192.0.2.9:50000"));
    let pong = Pong {
        has_wallet: false,
        is_clock_unsynchronised: false,
        unix_ms: None,
        is_catching_up: false,
        eid,
        generation: GENERATION,
        roster_version: 1,
        work_bits: 16,
        observed,
    };
    Message::Reply(Reply::Pong(pong)).check_open("PONG");
}

#[test]
fn find_node_and_nodes() {
    Message::Request(Request::FindNode(eid(AGENT).key())).check_open("FIND_NODE");
    let peer = Contact { eid: eid(PEER), address: address(PEER_ADDRESS), generation: GENERATION };
    let mut contacts = Vec::new();
    peer.write(&mut contacts);
    assert_eq!(Contact::list(&contacts).collect::<Vec<_>>(), [peer]);
    Message::Reply(Reply::Nodes(contacts)).check_open("NODES");
}

#[test]
fn find_value_and_value() {
    Message::Request(Request::FindValue(Kind::Locator, eid(AGENT).key())).check_open("FIND_VALUE");
    let items = Items::encode([(Kind::Locator, &vector("record")[..])]);
    Message::Reply(Reply::Value { roster_version: 1, items }).check_open("VALUE");
}

#[test]
fn an_error() {
    Message::Reply(Reason::Busy.into()).check_open("ERROR");
}

#[test]
fn a_sealed_store_and_its_answer() {
    let store = Request::Store(Kind::Locator, vector("record"));
    Message::Request(store).check_sealed("sealed STORE", &TO_NODE);
    let ack = StoreAck { roster_version: 1, verdict: Verdict::Stored, generation: GENERATION };
    Message::Reply(Reply::StoreAck(ack)).check_sealed("sealed STORE_ACK", &TO_CALLER);
}

#[test]
fn a_node_accepts_both_handshakes() {
    let node = Responder::new(&Network::default(), &identity(NODE), Duration::from_secs(600));
    for (name, holder) in [("HANDSHAKE NK", None), ("HANDSHAKE IK", Some(eid(AGENT)))] {
        let message = vector(name).split_off(Header::OPEN_BYTES + size_of::<u16>());
        let granted = node.respond(&message).unwrap();
        assert_eq!((granted.holder, granted.noise.len()), (holder, 52));
        Message::Request(Request::Handshake(message)).check_open(name);
    }
}

#[test]
fn the_page_lists_every_error_under_its_number() {
    for reason in (0..=u8::MAX).filter_map(Reason::from_repr) {
        let row = format!("\n| {} | {reason:?} |", reason as u8);
        assert!(PAGE.contains(&row), "no row {row}");
    }
}
