//! Which way traffic takes: AF_XDP, the node's ordinary sockets, or past the node.

use std::io::ErrorKind;
use std::net::{SocketAddr, UdpSocket};

use serde_json::{Value, json};

use super::{assert_serves_by_af_xdp, host, packets};
use crate::harness::*;

#[test]
#[ignore = "needs root: creates network namespaces"]
fn an_overlay_bypasses_the_kernels_udp_over_either_ip_version() {
    for ip_of in [Host::ipv4, Host::ipv6] {
        let mut overlay = Overlay::planned(Backend::AfXdp, 3);
        for index in overlay.all() {
            let (ip, node) = (ip_of(host(&overlay, index)), &mut overlay.nodes[index]);
            node.address.set_ip(ip);
            node.set("listen", vec![node.address.to_string()]);
            node.unset("dataplane.interface");
            overlay.draft.members[index].addresses = vec![node.address];
        }
        overlay.start_all();
        wait_until("node 1 to know both others", || overlay.status(1)["peers"] == 2);
        let (mut client, agent) = (overlay.client(0), identity("agent"));
        client.publish(&agent, &at(HERE), HOUR).unwrap();
        for node in overlay.all() {
            wait_until("the node to take many requests", || {
                let mut found = client.resolve_all([agent.eid(); 100]);
                assert!(found.all(|resolution| resolution.unwrap().record.is_some()));
                packets(&overlay, node) >= 1000
            });
            // A peer's greeting may come while a node has its socket and not yet its queue.
            let by_socket = host(&overlay, node).namespace.socket_datagrams();
            assert!(by_socket < 50, "{by_socket}");
        }
    }
}

#[test]
#[ignore = "needs root: creates network namespaces"]
fn a_dual_stack_wildcard_answers_on_every_address() {
    let mut overlay = Overlay::planned(Backend::AfXdp, 1);
    overlay.set("listen", vec![format!("[::]:{}", overlay.nodes[0].address.port())]);
    overlay.draft.members[0].addresses.clear();
    overlay.start_all();
    let (node, second) = (host(&overlay, 0), "198.18.0.200".parse().unwrap());
    node.namespace.run(&format!("ip address add {second}/24 dev {INTERFACE}"));
    for ip in [node.ipv4(), node.ipv6(), second] {
        overlay.nodes[0].address.set_ip(ip);
        assert_serves_by_af_xdp(&overlay);
    }
}

/// Has one node on two queues answer so many source ports that both queues get some.
fn exercise_two_queues(key: &str, value: impl Into<toml::Value> + Clone) -> Overlay {
    let mut overlay = Overlay::planned_at(Site::on(Lan::new(1, 2), Backend::AfXdp), 1);
    overlay.set(key, value);
    overlay.start_all();
    let agent = identity("agent");
    let published = overlay.client(0).publish(&agent, &at(HERE), HOUR).unwrap();
    for _ in 0..32 {
        assert_eq!(overlay.held_by(0, agent.eid()), std::slice::from_ref(&published.record));
    }
    overlay
}

/// Whether the driver has given AF_XDP anything from each queue.
fn diverted_queues(overlay: &Overlay) -> [bool; 2] {
    let counters = host(overlay, 0).namespace.run(&format!("ethtool -S {INTERFACE}"));
    [0, 1].map(|queue| {
        let (_, rest) = counters.split_once(&format!("rx_queue_{queue}_xdp_redirect: ")).unwrap();
        !rest.starts_with('0')
    })
}

#[test]
#[ignore = "needs root: creates network namespaces"]
fn two_workers_take_a_queue_each() {
    let [a, b] = two_cpus();
    let overlay = exercise_two_queues("cores.workers", format!("{a},{b}"));
    let log = overlay.nodes[0].process().stderr();
    assert_mentions(&log, &["worker 0 takes queue 0", "worker 1 takes queue 1"]);
    assert_eq!(diverted_queues(&overlay), [true, true]);
    assert_eq!(host(&overlay, 0).namespace.socket_datagrams(), 0);
}

#[test]
#[ignore = "needs root: creates network namespaces"]
fn the_ordinary_socket_serves_an_unclaimed_queue() {
    let overlay = exercise_two_queues("dataplane.queues", vec![1]);
    assert_mentions(overlay.status(0)["backend_reason"].as_str().unwrap(), &["1 of 2 queues"]);
    assert_eq!(diverted_queues(&overlay), [false, true]);
    let by_socket = host(&overlay, 0).namespace.socket_datagrams();
    assert!((1..packets(&overlay, 0)).contains(&by_socket), "{by_socket}");
}

#[test]
#[ignore = "needs root: creates network namespaces"]
fn another_port_and_icmp_reach_the_kernel() {
    let overlay = Overlay::running(Backend::AfXdp, 1);
    let node = host(&overlay, 0);
    for ip in [node.ipv4(), node.ipv6()] {
        let address = SocketAddr::new(ip, overlay.nodes[0].address.port() + 1);
        let neighbour = node.namespace.inside(|| UdpSocket::bind(address)).unwrap();
        neighbour.set_read_timeout(Some(PATIENCE)).unwrap();
        overlay.site.socket_toward(address).send_to(b"hello", address).unwrap();
        let (length, sender) = neighbour.recv_from(&mut [0; 16]).unwrap();
        assert_eq!(length, 5);

        // The sender has closed its port, which only an ICMP message can tell.
        neighbour.connect(sender).unwrap();
        neighbour.send(b"anyone?").unwrap();
        assert_eq!(neighbour.recv(&mut [0; 16]).unwrap_err().kind(), ErrorKind::ConnectionRefused);
    }
    assert_eq!(packets(&overlay, 0), 0);
}

#[test]
#[ignore = "needs root: creates network namespaces"]
fn a_sweep_runs_from_an_af_xdp_generator() {
    let overlay = Overlay::running(Backend::AfXdp, 1);
    let (node, generator) = (host(&overlay, 0), host(&overlay, 1));
    let sweep = format!(
        "bench --json --via {} --xdp {INTERFACE} --next-hop {} --first-source {}:9000 \
         --sources 64 --window 8 --duration 100ms --sweep --link-mbit 1000 --report sweep.json",
        overlay.nodes[0].address,
        node.mac(),
        generator.ipv4(),
    );
    let printed = overlay.site.spawn_on(1, "", &sweep).wait().ok();
    assert_mentions(printed["generator"].as_str().unwrap(), &["AF_XDP"]);
    let report: Value = serde_json::from_str(&overlay.site.read("sweep.json")).unwrap();
    assert_fields(&report["closed_loop"], json!({ "invalid": 0 }));
    assert!(!report["steps"].as_array().unwrap().is_empty());
    assert_mentions(&overlay.site.read("sweep.svg"), &["</svg>"]);

    let replies = report["closed_loop"]["replies"].as_u64().unwrap();
    assert!((1..=packets(&overlay, 0)).contains(&replies), "{report}");
    assert_eq!(node.namespace.socket_datagrams(), 0);
    assert!(!generator.has_xdp_program());
}
