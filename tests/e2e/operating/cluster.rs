//! `iacp status --cluster`, and the rolling restart that rests on it.

use iacp_proto::call::Failure;
use iacp_proto::wire::{Reason, Request};
use nix::sys::signal::Signal::{SIGKILL, SIGTERM};
use serde_json::{Value, json};

use super::servers::Servers;
use super::traffic::{Traffic, assert_found};
use crate::harness::*;

fn survey(overlay: &Overlay, node: usize, flags: &str) -> Ended {
    overlay.site.cli(&format!("status --cluster -c node-{node}.toml {flags}"))
}

/// One field of each node, in the order of their addresses.
fn column(cluster: &Value, field: &str) -> Value {
    cluster["nodes"].as_array().unwrap().iter().map(|node| node[field].clone()).collect()
}

fn await_states(overlay: &Overlay, states: Value) -> Value {
    wait_for(&states.to_string(), || {
        Some(survey(overlay, 0, "").ok()).filter(|it| column(it, "state") == states)
    })
}

#[test]
fn it_shows_each_node_and_lets_one_stop_only_while_the_others_make_a_quorum() {
    let mut overlay = Overlay::brisk(4);
    overlay.start_all();
    overlay.store_all(0, &fleet(0..3, 1));
    wait_until("all copies", || overlay.copies() == 12);
    let all = await_states(&overlay, Value::from(["ready"; 4]));
    assert_fields(&all, json!({ "may_stop": true, "ready": 4, "replicas": 4, "needed": 3 }));
    assert_eq!(column(&all, "eid"), Value::from_iter(overlay.nodes.iter().map(|it| json!(it.eid))));
    assert_eq!(column(&all, "version"), Value::from([env!("CARGO_PKG_VERSION"); 4]));
    assert_eq!(column(&all, "records"), Value::from([3; 4]));
    let by_stranger = overlay.ask(0, Request::GetHealth);
    assert!(matches!(by_stranger, Err(Failure::Refused(it)) if it.reason == Reason::NotMember));

    overlay.nodes[3].process().limit_file_size(Some(1));
    assert_eq!(overlay.offer(3, &fleet(9..10, 1)[0]), Err(Reason::StorageFailed));
    let failing = await_states(&overlay, json!(["ready", "ready", "ready", "storage-failing"]));
    assert_eq!(column(&failing, "may_stop"), json!([false, false, false, true]));
    let text = overlay.site.plain_cli("status --cluster -c node-0.toml").exits(0).stdout;
    assert_mentions(&text, &["(this)", "3 of 4 nodes are ready", "must not be stopped"]);
    survey(&overlay, 0, "--wait 1ms").fails(exit::UNAVAILABLE, &["is storage-failing"]);

    overlay.stop(2..3, SIGKILL);
    overlay.wipe(3);
    let short = await_states(&overlay, json!(["ready", "ready", "silent", "catching-up"]));
    assert_fields(
        &short["nodes"][2],
        json!({ "address": overlay.nodes[2].address, "version": null }),
    );
    assert_eq!(column(&short, "may_stop"), Value::from([false; 4]));
    survey(&overlay, 2, "--wait 1ms").fails(exit::UNAVAILABLE, &["no node is running"]);
    overlay.start(2..3);
    assert_eq!(survey(&overlay, 0, "--wait 50s").ok()["ready"], 4);
}

#[test]
fn in_an_open_overlay_it_shows_the_nodes_that_are_known() {
    let mut overlay = Overlay::brisk(3);
    overlay.open_up();
    overlay.start_all();
    assert_eq!(await_states(&overlay, Value::from(["ready"; 3]))["may_stop"], true);
}

/// The procedure of docs/operations.md, with default timers and one client that never reconnects.
#[test]
fn a_rolling_restart_of_seven_nodes_under_load_fails_no_request() {
    let mut servers = Servers::founded(7);
    servers.await_peers(0..7, 6);
    let traffic = Traffic::start(servers.client(0));
    let gate = |servers: &Servers, server| {
        servers.site.cli(&format!("status --cluster --wait 50s -c s{server}/iacp.toml")).ok();
    };
    for server in 0..7 {
        gate(&servers, server);
        servers.stop(server, SIGTERM);
        traffic.flows();
        servers.start(server);
        gate(&servers, server);
    }
    let (_, published) = traffic.finish();
    assert_found(&mut servers.client(6), 0..published);
}
