//! What each stage of the pipeline costs, and each whole request, from memory on one thread.

use std::hint::black_box;

use criterion::{BatchSize, Criterion, Throughput, criterion_group, criterion_main};
use iacp_planes::{Lane, Outcome, Requester, StoreJob};
use iacp_proto::record::Record;
use iacp_proto::ticket::{ReplayWindow, Ticket, TicketKeys};
use iacp_proto::wire::{
    Envelope, Header, Kind, MessageType, Outbox, Path, Request, TicketId, Token,
};
use iacp_proto::{Key, Network};
use iacp_rig::samples::{START, address, identity, key, record};
use iacp_rig::{Node, Peer, Rig, Setup};

/// More than the caches hold.
const RECORDS: u32 = 100_000;
/// Few enough for a batch of STOREs to fit their lane.
const BATCH: BatchSize = BatchSize::NumIterations(256);

fn endless<T: Copy>(items: &[T]) -> impl FnMut() -> T {
    let mut items = items.iter().copied().cycle();
    move || items.next().expect("there are items")
}

fn absent_keys() -> Vec<Key> {
    (0..RECORDS).map(key).collect()
}

fn admission(c: &mut Criterion, rig: &mut Rig) {
    let mut peer = rig.connect(0, None);
    let datagram = peer.sealed(&Request::Ping);
    c.bench_function("stage/header", |b| b.iter(|| Header::parse(black_box(&datagram))));
    for (name, token) in [("valid", peer.token), ("wrong", Token([1; 16]))] {
        c.bench_function(&format!("stage/token/{name}"), |b| {
            b.iter(|| rig.node.facts.tokens.check(START.uptime, black_box(peer.address), token));
        });
    }
    let (mut window, mut counter) = (ReplayWindow::default(), 0);
    c.bench_function("stage/replay_window", |b| {
        b.iter(|| {
            counter += 1;
            assert!(window.is_fresh(black_box(counter)));
            window.mark(counter);
        });
    });
}

fn tables(c: &mut Criterion, node: &Node) {
    let (tables, absent) = (&node.facts.tables, absent_keys());
    let (view, mut target, mut body) = (tables.view(), endless(&absent), Vec::new());
    c.bench_function("stage/closest_contacts", |b| {
        b.iter(|| {
            body.clear();
            view.contacts.write_closest(target(), node.facts.k, black_box(&mut body));
        });
    });
    for (name, keys) in [("hit", &node.keys), ("miss", &absent)] {
        let mut key = endless(keys);
        c.bench_function(&format!("stage/record_lookup/{name}"), |b| {
            b.iter(|| tables.records.read(&key(), |held| held.items.last().copied()));
        });
    }
}

/// At the sizes of a FIND_VALUE, of a usual record and of twenty contacts.
fn sealing(c: &mut Criterion) {
    let ticket = || Ticket::new(TicketId(1), TicketKeys::new(&[1; 32], &[1; 32]));
    let path = Path::to(address(0));
    let envelope = Envelope { path, network: [0; 4], request_id: 1, token: Token::NONE };
    for bytes in [33, 192, 1161] {
        let (body, mut own, mut outbox) = (vec![7; bytes], ticket(), Outbox::with_capacity(16));
        c.bench_function(&format!("stage/seal/{bytes}"), |b| {
            b.iter(|| {
                outbox.clear();
                black_box(&mut outbox).push_sealed(&envelope, MessageType::Value, &mut own, &body);
            });
        });
        let mut peer = Peer { ticket: Some(ticket()), ..Peer::at(address(0)) };
        let datagram = peer.sealed_parts(MessageType::Value, &body).remove(0);
        c.bench_function(&format!("stage/open/{bytes}"), |b| {
            let open = |datagram: &mut Vec<u8>| assert!(own.open(0, datagram).is_some());
            b.iter_batched_ref(|| datagram.clone(), open, BATCH);
        });
    }
}

fn lane(c: &mut Criterion) {
    let (lane, record) = (Lane::new(2048), record(0));
    let requester =
        Requester { worker: 0, path: Path::to(address(0)), request_id: 1, ticket: None };
    c.bench_function("stage/lane_push_and_pop", |b| {
        b.iter(|| {
            let record = black_box(record.as_bytes()).try_into().expect("a record fits");
            lane.push(StoreJob { is_copy: false, requester, record });
            lane.pop()
        });
    });
}

fn public_keys(c: &mut Criterion, node: &Node) {
    for (name, holder) in [("anonymous", None), ("identified", Some(&identity(1)))] {
        let (_, message) = Peer::at(address(0)).start_handshake(holder);
        c.bench_function(&format!("stage/handshake/{name}"), |b| {
            b.iter(|| node.responder.respond(&message).expect("the handshake is valid"));
        });
    }
    let (network, records) = (Network::default(), Vec::from_iter((0..1024).map(record)));
    let mut group = c.benchmark_group("stage/signature");
    group.throughput(Throughput::Elements(1));
    group.bench_function("alone", |b| b.iter(|| assert!(records[0].is_authentic(&network))));
    for size in [64, 1024] {
        group.throughput(Throughput::Elements(size as u64));
        group.bench_function(format!("batch_of_{size}"), |b| {
            b.iter(|| assert!(!Record::check_all(&records[..size], &network).contains(&false)));
        });
    }
}

/// Times `Pipeline::receive` alone: making each datagram, and emptying the lanes, is set-up.
fn request(
    c: &mut Criterion,
    rig: &mut Rig,
    name: &str,
    expected: Outcome,
    mut make: impl FnMut(&mut Peer) -> Vec<u8>,
) {
    let (mut peer, node) = (rig.connect(0, None), rig.node.clone());
    let from = peer.address;
    c.bench_function(&format!("request/{name}"), |b| {
        let prepare = || {
            _ = (node.lanes(0).stores.pop(), node.lanes(0).contact_handshakes.pop());
            make(&mut peer)
        };
        let receive = |datagram: &mut Vec<u8>| assert_eq!(rig.receive(from, datagram), expected);
        b.iter_batched_ref(prepare, receive, BATCH);
    });
}

fn requests(c: &mut Criterion, rig: &mut Rig) {
    let (node, absent, record) = (rig.node.clone(), absent_keys(), record(0));
    for (manner, is_ticketed) in [("open", false), ("ticketed", true)] {
        let mut read =
            |name, outcome, keys: &[Key], question: fn(Key) -> Request<&'static [u8]>| {
                let (mut key, encode) =
                    (endless(keys), if is_ticketed { Peer::sealed } else { Peer::open });
                let name = format!("{manner}/{name}");
                request(c, rig, &name, outcome, |peer| encode(peer, &question(key())));
            };
        let find_value = |key| Request::FindValue(Kind::Locator, key);
        read("ping", Outcome::Ping, &absent, |_| Request::Ping);
        read("find_node", Outcome::FindNode, &absent, Request::FindNode);
        read("find_value_hit", Outcome::FindValue, &node.keys, find_value);
        read("find_value_miss", Outcome::FindValue, &absent, find_value);
    }
    let store = Request::Store(Kind::Locator, record.as_bytes());
    request(c, rig, "ticketed/store_queued", Outcome::Store, |peer| peer.sealed(&store));
    let (_, message) = Peer::at(address(0)).start_handshake(None);
    request(c, rig, "junk", Outcome::UnknownVersion, |_| vec![0xee; 64]);
    request(c, rig, "ticketed/forged", Outcome::Forged, |peer| {
        [peer.sealed(&Request::Ping), vec![0]].concat()
    });
    let handshake = Request::Handshake(&message[..]);
    request(c, rig, "open/handshake_queued", Outcome::Handshake, |peer| peer.open(&handshake));
}

fn all(c: &mut Criterion) {
    let mut rig = Rig::new(Setup { records: RECORDS, ..Setup::default() });
    admission(c, &mut rig);
    tables(c, &rig.node);
    sealing(c);
    lane(c);
    public_keys(c, &rig.node);
    requests(c, &mut rig);
}

criterion_group!(stages, all);
criterion_main!(stages);
