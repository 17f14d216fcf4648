//! Revisions and conflicts, through expiry, restarts and lost disks.

use iacp_proto::routes::MAX_DOCUMENT_BYTES;
use nix::sys::signal::Signal;
use serde_json::json;

use super::*;

#[test]
fn a_floor_and_a_conflict_outlast_expiry_a_crash_and_every_disk() {
    let mut overlay = Overlay::closed(4);
    // Any other record would be forgotten at once.
    for key in ["max_ttl", "remember", "prune_interval", "clock_skew"] {
        overlay.set(&format!("records.{key}"), "100ms");
    }
    overlay.start_all();
    let (mut client, older) = (overlay.client(0), route("ann", 4));
    client.publish_route(&older, None).unwrap();
    let longest = |route: Route| {
        let spelling = format!("{:MAX_DOCUMENT_BYTES$}", route.document());
        Route::parse(spelling.as_bytes(), &context()).unwrap()
    };
    let brief = Terms { expires_at: now_s() + 8, ..terms("relay", 5) };
    client.publish_route(&signed("ann", "relay", brief, "{}"), None).unwrap();
    client.publish_route(&longest(largest("bob", brief, "a")), None).unwrap();
    let conflict = client.publish_route(&longest(largest("bob", brief, "b")), None);
    assert!(matches!(conflict, Err(iacp_client::Error::RouteConflict(5))), "{conflict:?}");
    overlay.restart(overlay.all(), Signal::SIGKILL);
    wait_until("the expiry", || now_s() > brief.expires_at);

    // The relay is gone too, and still its routes are the floor.
    overlay.site.write("relay.json", &descriptor("successor", now_s() + 3600));
    for node in overlay.all() {
        overlay.wipe(node);
        overlay.await_caught_up(node..node + 1);
        assert_eq!(overlay.routes_at(node, "ann").revision(), Some(5));
        assert!(overlay.routes_at(node, "bob").is_conflict());
    }
    let moved = |name, revision| signed(name, "successor", terms("successor", revision), "{}");
    let expired = overlay.resolve_route("ann").fails(exit::ABSENT, &["expired"]);
    assert_fields(&expired, json!({"route": null, "revision": 5}));
    overlay.publish_route(&moved("ann", 4), "").fails(exit::FAILED, &["superseded", "5"]);
    let suspended = overlay.resolve_route("bob").fails(exit::UNTRUSTED, &["conflict"]);
    assert_fields(&suspended, json!({"route": null, "state": "conflict"}));
    assert_eq!(suspended["conflict"].as_array().unwrap().len(), 2);
    overlay.publish_route(&moved("bob", 4), "").fails(exit::FAILED, &["superseded"]);
    overlay.publish_route(&moved("bob", 5), "").fails(exit::FAILED, &["conflict"]);
    overlay.publish_route(&moved("bob", 6), "").ok();
    assert_eq!(overlay.resolve_route("bob").ok()["route"]["revision"], 6);
}

#[test]
fn one_replica_s_news_reaches_the_others() {
    let mut overlay = Overlay::closed(4);
    overlay.set("repair.sync_interval", "1h");
    overlay.start_all();
    let everywhere = |overlay: &Overlay, name, holds: fn(Routes) -> bool| {
        wait_until("all replicas", || {
            overlay.all().all(|node| holds(overlay.routes_at(node, name)))
        })
    };

    // Other signatures over the same contents are no conflict.
    let same = terms("relay", 1);
    overlay.publish_route(&signed("ann", "relay", same, "{}"), "").ok();
    assert_eq!(overlay.offer_route(2, &signed("ann", "relay", same, "{}")), Ok(Verdict::Stored));
    let rival = signed("ann", "relay", same, r#"{"x":[]}"#);
    assert_eq!(overlay.offer_route(2, &rival), Ok(Verdict::Conflict));
    everywhere(&overlay, "ann", |routes| routes.is_conflict());

    // No replica has seen both of these, but a reader does.
    for node in overlay.all() {
        let members = format!(r#"{{"x":{}}}"#, node % 2);
        assert_eq!(
            overlay.offer_route(node, &signed("bob", "relay", same, &members)),
            Ok(Verdict::Stored)
        );
    }
    let mut client = overlay.client(0);
    assert!(client.read_routes(&context(), &account("bob")).unwrap().routes.is_conflict());
    client.settle(PATIENCE).unwrap();
    everywhere(&overlay, "bob", |routes| routes.is_conflict());

    overlay.stop(2..4, Signal::SIGKILL);
    let resolve = format!("route resolve {} --timeout 500ms --context {CONTEXT}", account("cy"));
    overlay.cli(0, &resolve).fails(exit::UNAVAILABLE, &["unavailable"]);
    assert_eq!(overlay.offer_route(0, &route("cy", 3)), Ok(Verdict::Stored));
    overlay.set("repair.sync_interval", "200ms");
    overlay.start(2..4);
    wait_until("anti-entropy", || overlay.routes_at(3, "cy").revision() == Some(3));
}

#[test]
fn nothing_is_acknowledged_or_served_before_it_is_on_disk() {
    let mut overlay = Overlay::closed(1);
    overlay.start_all();
    assert_eq!(overlay.offer_route(0, &route("ann", 1)), Ok(Verdict::Stored));
    overlay.nodes[0].process().limit_file_size(Some(0));
    assert_eq!(overlay.offer_route(0, &route("ann", 2)), Err(Reason::StorageFailed));
    assert_eq!(overlay.resolve_route("ann").ok()["revision"], 1);
    overlay.nodes[0].process().limit_file_size(None);
    let second = route("ann", 2);
    wait_until("the disk to work", || overlay.offer_route(0, &second).is_ok());
    overlay.restart(0..1, Signal::SIGKILL);
    assert_eq!(overlay.offer_route(0, &route("ann", 1)), Ok(Verdict::Superseded));
}

#[test]
fn a_backup_holds_the_routes_and_a_restored_node_regains_the_later_floor() {
    let mut overlay = Overlay::closed(2);
    overlay.start_all();
    overlay.publish_route(&route("ann", 1), "").ok();
    overlay.site.cli("backup b -c node-0.toml").ok();
    overlay.publish_route(&route("ann", 2), "").ok();
    overlay.stop(0..1, Signal::SIGKILL);
    assert_eq!(overlay.site.cli("restore b --replace -c node-0.toml").ok()["records"], 1);
    overlay.start(0..1);
    assert_eq!(overlay.routes_at(0, "ann").revision(), Some(2));
}

#[test]
fn a_read_gives_no_revision_that_a_later_one_could_miss() {
    let mut overlay = Overlay::closed(4);
    overlay.set("repair.sync_interval", "1h");
    overlay.start_all();
    overlay.publish_route(&route("ann", 1), "").ok();
    overlay.stop(3..4, Signal::SIGKILL);
    overlay.nodes[1].process().limit_file_size(Some(0));
    assert_eq!(overlay.offer_route(0, &route("ann", 2)), Ok(Verdict::Stored));
    let resolve = format!("route resolve {} --timeout 1s --context {CONTEXT}", account("ann"));
    overlay.cli(0, &resolve).fails(exit::UNAVAILABLE, &["unavailable"]);

    overlay.nodes[1].process().limit_file_size(None);
    assert_eq!(overlay.resolve_route("ann").ok()["revision"], 2);
    for node in 0..3 {
        assert_eq!(overlay.routes_at(node, "ann").revision(), Some(2));
    }
}
