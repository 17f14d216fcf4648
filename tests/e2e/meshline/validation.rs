//! What a node takes, and what it serves.

use iacp_client::{Config, RouteState};
use iacp_proto::routes::{Proven, encode_context};
use serde_json::{Value, json};

use super::*;

#[test]
fn a_route_is_served_in_the_bytes_that_it_came_in() {
    let mut overlay = Overlay::closed(4);
    overlay.start_all();
    let absent = overlay.resolve_route("ann").fails(exit::ABSENT, &["no route"]);
    assert_fields(&absent, json!({"state": "absent", "confirmed": true, "context": CONTEXT}));

    let full = largest("ann", terms("relay", 1), "a");
    let value: Value = serde_json::from_str(full.document()).unwrap();
    let spelled = with_bom_and_crlf(&format!("{value:#}\n"));
    overlay.site.write("in.json", &spelled);
    let published = overlay.cli(0, "route publish in.json").ok();
    assert_fields(&published, json!({"account": account("ann").to_string(), "revision": 1}));
    assert!(published["replicas"].as_u64() >= Some(3));
    let resolve = format!("route resolve {} -o out.json", account("ann"));
    assert_fields(&overlay.cli(3, &resolve).ok(), json!({"route": value, "state": "usable"}));
    assert_eq!(overlay.site.read("out.json"), spelled["\u{feff}".len()..]);

    // A spelling too long to travel goes in canonical form.
    let next = largest("ann", terms("relay", 2), "a");
    overlay.site.write("in.json", &next.document().replace("aaaa", r"\u0061\u0061\u0061\u0061"));
    overlay.cli(0, "route publish in.json").ok();
    overlay.cli(1, &resolve).ok();
    assert_eq!(overlay.site.read("out.json"), next.document());

    overlay.site.write("in.json", &next.document().replace(r#""x":""#, r#""x":"a"#));
    overlay.cli(0, "route publish in.json").fails(exit::FAILED, &["in.json", "4097"]);
    let elsewhere = format!("--context {}1", &CONTEXT[..CONTEXT.len() - 1]);
    overlay
        .cli(0, &format!("{resolve} {elsewhere}"))
        .fails(exit::FAILED, &["another Meshline context"]);
}

#[test]
fn a_node_checks_every_rule_itself_and_a_refusal_raises_no_floor() {
    let mut overlay = Overlay::closed(1);
    overlay.site.write("old.json", &descriptor("old", now_s() - 1));
    overlay.set("meshline.descriptors", vec!["relay.json", "old.json"]);
    overlay.set("meshline.refresh", "100ms");
    overlay.start_all();
    let raw = |context: Context, document: &str| {
        overlay
            .submit_route(0, &[&encode_context(&context)[..], &[0], document.as_bytes()].concat())
    };
    let high = terms("relay", 9);
    let full = largest("ann", high, "a");
    let grown = full.document().replace(r#""x":""#, r#""x":"a"#);
    let mut oversized = Object::parse(grown.as_bytes()).unwrap();
    key("relay").sign_into(&mut oversized, "relay_signature", &context()).unwrap();
    let plain = route("ann", 9);
    let mut usurped = Object::parse(plain.document().as_bytes()).unwrap();
    key("old").sign_into(&mut usurped, "relay_signature", &context()).unwrap();
    let mut forged = usurped.clone();
    forged.set("revision", 10);
    key("relay").sign_into(&mut forged, "relay_signature", &context()).unwrap();
    let text = |object: Object| String::from_utf8(object.canonical()).unwrap();
    let draft = Draft::sign(&context(), &key("ann"), high, Object::default()).unwrap();
    let timed = |updated_at, expires_at| {
        signed("ann", "relay", Terms { updated_at, expires_at, ..high }, "{}").document().into()
    };
    let through = |relay| signed("ann", relay, terms(relay, 9), "{}").document().into();
    for (document, reason) in [
        (text(oversized), Reason::Malformed),
        (plain.document().replacen('{', r#"{"revision":9,"#, 1), Reason::Malformed),
        (String::from_utf8(draft.document().into()).unwrap(), Reason::Malformed),
        (text(usurped), Reason::BadSignature),
        (text(forged), Reason::BadSignature),
        (timed(now_s() + 200, now_s() + 999), Reason::FutureRoute),
        (timed(now_s() - 9, now_s()), Reason::Expired),
        (through("unlisted"), Reason::RelayUnknown),
        (through("old"), Reason::NoDescriptor),
    ] {
        assert_eq!(raw(context(), &document), Err(reason), "{document}");
    }
    let elsewhere = Context { registry: high.relay_id, ..context() };
    assert_eq!(raw(elsewhere, plain.document()), Err(Reason::OtherContext));
    let copy = Proven::new(plain, key("relay").public()).encode();
    let refused = overlay.ask(0, Request::Copy(Kind::Route, copy.into()));
    assert_eq!(refused, Err(Failure::Refused(Reason::NotMember.into())));
    assert_eq!(overlay.offer_route(0, &route("ann", 1)), Ok(Verdict::Stored));

    overlay.site.write("old.json", &descriptor("old", now_s() + 3600));
    wait_until("the renewed descriptor", || raw(context(), &through("old")).is_ok());
    overlay.site.write("old.json", &descriptor("old", now_s() - 1));
    wait_until("the descriptor to lapse", || !overlay.resolve_route("ann").status.success());
    let unusable = overlay.resolve_route("ann").fails(exit::ABSENT, &["descriptor"]);
    assert_fields(&unusable, json!({"route": null, "revision": 9}));
}

#[test]
fn accounts_have_a_limit_of_their_own_and_listed_publishers_apply() {
    let mut overlay = Overlay::closed(1);
    overlay.draft.publishers = vec![overlay.site.key("platform")];
    overlay.set("records.route_limit", 1);
    overlay.set("records.limit", 1);
    overlay.start_all();
    overlay.publish_route(&route("ann", 1), "").fails(exit::FAILED, &["publishers"]);
    let flags = "--publisher-key platform.key";
    overlay.publish_route(&route("ann", 1), flags).ok();
    overlay.publish_route(&route("bob", 1), flags).fails(exit::FAILED, &["full"]);
    overlay.restart(0..1, nix::sys::signal::Signal::SIGKILL);
    overlay.publish_route(&route("bob", 1), flags).fails(exit::FAILED, &["full"]);
    overlay.publish_route(&route("ann", 2), flags).ok();
    overlay.publish(0, "platform", HERE).ok();
}

#[test]
fn it_is_off_unless_configured_and_a_bad_section_is_named() {
    let mut overlay = Overlay::closed(1);
    overlay.save();
    let check = |flags| overlay.site.cli(&format!("check -c node-0.toml {flags}"));
    check("").ok();
    check("--set meshline.rpc_url=http://127.0.0.1:1").fails(exit::USAGE, &["not both"]);
    check("--set meshline.descriptors=[] --set meshline.rpc_url=http://192.0.2.1")
        .fails(exit::USAGE, &["meshline.rpc_url", "https"]);
    check("--set meshline.context=neo:01:0x0").fails(exit::USAGE, &["neo:MAGIC"]);
    check("--set meshline.clock_skew=1h").fails(exit::USAGE, &["meshline.clock_skew"]);
    overlay.site.write("relay.json", route("ann", 1).document());
    check("").fails(exit::USAGE, &["relay.json", "$type"]);

    overlay.nodes[0].unset("meshline.context");
    overlay.nodes[0].unset("meshline.descriptors");
    overlay.start_all();
    overlay.resolve_route("ann").fails(exit::FAILED, &["[meshline]"]);
    assert_eq!(overlay.offer_route(0, &route("ann", 1)), Err(Reason::NoMeshline));
}

#[test]
fn an_open_overlay_keeps_routes_and_takes_no_copy_from_an_unknown_relay() {
    let mut overlay = Overlay::closed(4);
    overlay.nodes.iter_mut().for_each(|node| node.unset("admission.roster"));
    overlay.set("admission.mode", "pow");
    overlay.set("admission.key_bits", 0);
    let first = overlay.nodes[0].address.to_string();
    overlay.nodes[1..].iter_mut().for_each(|node| node.set("bootstrap", vec![first.clone()]));
    overlay.nodes[0].set("repair.solitude", "0s");
    overlay.start_all();
    overlay.publish_route(&route("ann", 1), "").ok();
    overlay.wipe(3);
    overlay.await_caught_up(3..4);
    wait_until("the copy", || overlay.count(3, "/records") == 1);
    assert_eq!(overlay.resolve_route("ann").ok()["revision"], 1);

    let config = Config { identity: Some(identity("anyone")), ..overlay.client_config(0) };
    let mut client = overlay.site.connect(config).unwrap();
    let mut copy = |relay, signer| {
        let proven = Proven::new(signed("ann", relay, terms(relay, 2), "{}"), key(signer).public());
        let request = Request::Copy(Kind::Route, proven.encode().into());
        client.ask_members(&[overlay.nodes[0].eid], &request).unwrap().remove(0).1.map(drop)
    };
    assert_eq!(copy("unlisted", "unlisted"), Err(Failure::Refused(Reason::RelayUnknown.into())));
    assert_eq!(copy("relay", "unlisted"), Err(Failure::Refused(Reason::BadSignature.into())));
    assert_eq!(copy("relay", "relay"), Ok(()));
}

#[test]
fn only_a_node_near_the_key_can_raise_a_floor_with_a_route_that_has_lapsed() {
    let mut overlay = Overlay::closed(2);
    overlay.open_up();
    overlay.site.write("old.json", &descriptor("old", now_s() - 1));
    overlay.set("meshline.descriptors", vec!["relay.json", "old.json"]);
    overlay.start_all();
    overlay.await_peers(overlay.all(), 1);
    overlay.await_caught_up(overlay.all());
    overlay.publish_route(&route("ann", 5), "").ok();
    let copy = |sender, relay, terms| {
        let config = Config { identity: Some(identity(sender)), ..overlay.client_config(0) };
        let proven = Proven::new(signed("ann", relay, terms, "{}"), key(relay).public());
        let request = Request::Copy(Kind::Route, proven.encode().into());
        let mut client = overlay.site.connect(config).unwrap();
        client.ask_members(&[overlay.nodes[0].eid], &request).unwrap().remove(0).1.map(drop)
    };
    let expired = |revision| Terms { updated_at: 1, expires_at: 2, ..terms("relay", revision) };
    let refused = |reason: Reason| Err(Failure::Refused(reason.into()));
    assert_eq!(copy("anyone", "relay", expired(6)), refused(Reason::Expired));
    assert_eq!(copy("anyone", "old", terms("old", 6)), refused(Reason::NoDescriptor));
    assert_eq!(copy("anyone", "relay", expired(4)), Ok(()), "it may forget what is no news");
    assert_eq!(overlay.resolve_route("ann").ok()["revision"], 5);
    assert_eq!(copy("node-1", "relay", expired(6)), Ok(()));
    assert_eq!(overlay.routes_at(0, "ann").revision(), Some(6));
}

#[test]
fn no_relay_takes_the_room_of_the_others() {
    let mut overlay = Overlay::closed(1);
    overlay.site.write("other.json", &descriptor("other", now_s() + 3600));
    overlay.set("meshline.descriptors", vec!["relay.json", "other.json"]);
    overlay.set("records.route_limit", 8);
    overlay.start_all();
    for name in ["a", "b", "c", "d"] {
        assert_eq!(overlay.offer_route(0, &route(name, 1)), Ok(Verdict::Stored));
    }
    assert_eq!(overlay.offer_route(0, &route("e", 1)), Err(Reason::Full));
    overlay.restart(0..1, nix::sys::signal::Signal::SIGKILL);
    assert_eq!(overlay.offer_route(0, &route("e", 1)), Err(Reason::Full));
    assert_eq!(overlay.offer_route(0, &largest("a", terms("relay", 2), "x")), Err(Reason::Full));
    assert_eq!(overlay.offer_route(0, &route("a", 2)), Ok(Verdict::Stored));

    let elsewhere = |name| signed(name, "other", terms("other", 3), "{}");
    assert_eq!(overlay.offer_route(0, &elsewhere("f")), Ok(Verdict::Stored));
    for name in ["a", "b"] {
        assert_eq!(overlay.offer_route(0, &elsewhere(name)), Ok(Verdict::Stored));
    }
    assert_eq!(overlay.offer_route(0, &route("e", 1)), Ok(Verdict::Stored));
}

#[test]
fn a_busy_reader_seldom_asks_about_the_relay_and_still_learns_of_its_lapse() {
    const READS: usize = 100;
    let mut overlay = Overlay::closed(1);
    overlay.set("meshline.refresh", "100ms");
    overlay.start_all();
    let mut client = overlay.client(0);
    client.publish_route(&route("ann", 1), None).unwrap();
    let mut state = |name| client.resolve_route(&context(), &account(name)).unwrap().state;
    for _ in 0..READS {
        assert!(matches!(state("ann"), RouteState::Usable(_)));
        assert!(matches!(state("bob"), RouteState::Absent));
    }
    let questions = overlay.count(0, "/packets/route");
    assert!(questions < READS, "{questions} questions");
    overlay.site.write("relay.json", &descriptor("relay", now_s() - 1));
    wait_until("the lapse", || matches!(state("ann"), RouteState::Relay(_)));
}
