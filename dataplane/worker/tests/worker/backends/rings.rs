//! Buffers, batches, sleep and shutdown.

use std::fs;
use std::net::UdpSocket;
use std::path::PathBuf;

use iacp_dataplane::BackendKind;
use iacp_planes::{Incident, Outcome};
use iacp_proto::wire::{Request, Token};
use iacp_rig::samples::{key, record};

use super::client::Client;
use super::server::{BUFFER_BYTES, Server};
use super::{eventually, on_each_backend};
use crate::allocation::every_path;
use crate::find_value;
use crate::reads::{assert_closest, value};

on_each_backend!(
    receiving_goes_on_after_the_buffers_run_out,
    bursts_lose_and_mix_up_nothing,
    each_ticketed_read_in_a_burst_gets_its_own_record,
    the_port_is_free_at_once_after_a_stop,
    an_idle_worker_is_not_iowait_where_the_kernel_lets_it_opt_out,
    the_loop_never_allocates,
);

fn receiving_goes_on_after_the_buffers_run_out(backend: BackendKind) {
    // Over twice the ring's buffers, and within the socket buffer of an untuned host.
    const BURST: usize = 300;
    let mut server = Server::held(backend, "127.0.0.1:0");
    let mut client = Client::of(server.address);
    client.send_pings(BURST);
    server.release();
    client.expect_pongs(BURST);
    client.assert_served();
    if backend == BackendKind::IoUring {
        assert!(server.node.incidents(Incident::ReceiveRearmed) > 0);
    }
}

fn bursts_lose_and_mix_up_nothing(backend: BackendKind) {
    // Together more replies than one flush holds.
    const CLIENTS: usize = 8;
    const BURST: usize = 60;
    let mut server = Server::held(backend, "127.0.0.1:0");
    let mut clients: Vec<_> = (0..CLIENTS).map(|_| Client::of(server.address)).collect();
    let now = iacp_proto::Now::read().uptime;
    for Client { peer, .. } in &mut clients {
        (peer.token, _) = server.node.facts.tokens.check(now, peer.address, Token::NONE);
    }
    for round in 0..10 {
        let targets = |client| (0..BURST).map(move |n| key((round << 16 | client << 8 | n) as u32));
        for (number, client) in clients.iter_mut().enumerate() {
            let ask = |target| client.peer.open(&Request::FindNode(target));
            let requests: Vec<_> = targets(number).map(ask).collect();
            if (round + number) % 2 == 0 {
                client.send_train(&requests);
            } else {
                requests.iter().for_each(|request| client.send(request));
            }
        }
        if round == 0 {
            server.release();
        }
        for (number, client) in clients.iter_mut().enumerate() {
            for (answer, target) in client.answers(BURST).into_iter().zip(targets(number)) {
                assert_closest(answer, target);
            }
        }
    }
    assert_eq!(server.node.outcomes(Outcome::FindNode), (10 * CLIENTS * BURST) as u64);
}

/// These wait for their records, so the last of each batch are answered only at its end.
fn each_ticketed_read_in_a_burst_gets_its_own_record(backend: BackendKind) {
    let server = Server::running(backend, "127.0.0.1:0");
    let hit_and_miss = |agent| [server.node.hold(&[record(agent)]), key(agent)];
    let keys: Vec<_> = (0..32).flat_map(hit_and_miss).collect();
    let mut clients: Vec<_> = (0..8).map(|_| Client::of(server.address)).collect();
    clients.iter_mut().for_each(|client| client.connect(&server.node));
    for burst in (1..=10).chain([keys.len()]).map(|count| &keys[..count]) {
        for client in &mut clients {
            let train = burst.iter().map(|key| client.peer.sealed(&find_value(*key)));
            let train: Vec<_> = train.collect();
            client.send_train(&train);
        }
        let expected: Vec<_> = burst.iter().map(|key| value(server.node.held(key))).collect();
        clients.iter_mut().for_each(|client| assert_eq!(client.answers(burst.len()), expected));
    }
}

fn the_port_is_free_at_once_after_a_stop(backend: BackendKind) {
    // An address of its own, so that no other test's socket takes the port in between.
    let listen = if backend == BackendKind::Mio { "127.0.47.1:0" } else { "127.0.47.2:0" };
    for _ in 0..5 {
        let server = Server::running(backend, listen);
        let address = server.address;
        Client::of(address).assert_served();
        server.stop();
        assert_eq!(UdpSocket::bind(address).map(drop).map_err(|error| error.kind()), Ok(()));
    }
}

/// The kernel counts threads in iowait for the whole host only. Others come and go, but idle
/// workers would hold the count at their own number or above.
fn an_idle_worker_is_not_iowait_where_the_kernel_lets_it_opt_out(backend: BackendKind) {
    const WORKERS: usize = 8;
    let may_opt_out = backend == BackendKind::Mio
        || ::io_uring::IoUring::new(1).unwrap().params().is_feature_no_iowait();
    let mut server = Server::held_with(backend, "127.0.0.1:0", WORKERS, BUFFER_BYTES);
    let tasks = server.release();
    let is_asleep =
        |task: &PathBuf| fs::read_to_string(task.join("stat")).unwrap().contains(") S ");
    let in_iowait = || -> usize {
        let stat = fs::read_to_string("/proc/stat").unwrap();
        stat.lines().find_map(|line| line.strip_prefix("procs_blocked ")).unwrap().parse().unwrap()
    };
    eventually("idle workers count as iowait only on a kernel that insists", || {
        let all_sleep = || tasks.iter().all(is_asleep);
        all_sleep() && (in_iowait() < WORKERS / 2) == may_opt_out && all_sleep()
    });
}

fn the_loop_never_allocates(backend: BackendKind) {
    let server = Server::running(backend, "0.0.0.0:0");
    let mut client = Client::of(([127, 0, 0, 1], server.address.port()).into());
    let node = server.node.clone();
    client.connect(&node);
    let taken = || node.lanes(0).counters.outcomes().map(|(_, count)| count).sum::<u64>();
    for _ in 0..20 {
        let paths = every_path(&node, &mut client.peer);
        let expected = taken() + paths.len() as u64;
        paths.iter().for_each(|(_, datagram)| client.send(datagram));
        eventually("the worker has taken every datagram", || taken() == expected);
    }
    assert_eq!(node.outcomes(Outcome::Store), 20);
    assert_eq!(server.stop(), 0);
}
