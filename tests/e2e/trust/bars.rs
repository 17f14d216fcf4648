//! What a revoked key loses.

use iacp_client::{Config, Standing};
use nix::sys::signal::Signal;
use serde_json::json;

use super::*;

#[test]
fn a_revoked_key_cannot_publish_and_loses_its_tickets() {
    let overlay = Overlay::running(Backend::Auto, 3);
    let agent = overlay.agent("agent");
    let config = Config { identity: Some(identity("agent")), ..overlay.client_config(0) };
    let mut holder = overlay.site.connect(config.clone()).unwrap();
    holder.publish(&identity("agent"), &at(HERE), HOUR).unwrap();
    overlay.revoke("agent", "").ok();
    overlay.await_barred(overlay.all(), 1);

    let errors = [
        holder.resolve(identity("other").eid()).unwrap_err(),
        holder.publish(&identity("agent"), &at(THERE), HOUR).unwrap_err(),
        overlay.site.connect(config).err().unwrap(),
        overlay.client(1).publish(&identity("agent"), &at(THERE), HOUR).unwrap_err(),
    ];
    for error in errors {
        assert!(error.is_barred() && !error.is_unavailable(), "{error:?}");
    }
    assert!(overlay.count(0, "/packets/barred") > 0);

    overlay.publish(0, "agent", THERE).fails(exit::FAILED, &["revoked"]);
    overlay.cli(0, "unpublish --key agent.key").fails(exit::FAILED, &["revoked"]);
    overlay.site.cli(&format!("sign --key agent.key --locator {THERE} -o agent.rec")).ok();
    overlay.cli(0, "publish --record agent.rec").fails(exit::FAILED, &["revoked"]);
    assert_eq!(overlay.held_by(0, agent)[0].content(), at(HERE));
}

#[test]
fn a_revoked_key_that_enters_elsewhere_is_refused_without_waiting_for_its_timeout() {
    let overlay = Overlay::running(Backend::Auto, 8);
    let (agent, roster) = (overlay.site.key("agent"), overlay.roster());
    let (replicas, others): (Vec<_>, Vec<_>) =
        overlay.all().partition(|&node| roster.is_replica(&overlay.nodes[node].eid, &agent.key()));
    overlay.revoke("agent", "").ok();
    replicas.into_iter().for_each(|node| overlay.await_barred(node..node + 1, 1));
    let publish = format!("publish --key agent.key --locator {HERE} --timeout 10m");
    overlay.cli(others[0], &publish).fails(exit::FAILED, &["is revoked"]);
}

#[test]
fn no_cache_outranks_a_known_revocation() {
    let overlay = Overlay::running(Backend::Auto, 3);
    let [own, foreign] = ["own", "foreign"].map(|name| overlay.agent(name));
    let (cached, mut client) =
        (|eid| overlay.cli(0, &format!("resolve {eid} --cached")), overlay.client(1));
    for (eid, is_hit) in [(own, false), (own, true), (foreign, false), (foreign, true)] {
        assert_eq!(cached(eid).ok()["cached"], is_hit);
        assert_eq!(client.resolve_cached(eid).unwrap().cached_for.is_some(), is_hit);
    }
    overlay.revoke("own", "").ok();
    cached(own).fails(exit::UNTRUSTED, &["revoked"]);

    // One from another state directory is known only after a plain resolve.
    let via = overlay.nodes[0].address;
    let revoke = format!("revoke --key foreign.key --reason administrative --via {via}");
    let elsewhere = [("IACP_STATE_DIR", "elsewhere")];
    overlay.site.spawn_client(&format!("{revoke} --timeout 30s"), &elsewhere).wait().exits(0);
    assert_eq!(cached(foreign).ok()["cached"], true);
    overlay.resolve(0, foreign).fails(exit::UNTRUSTED, &["revoked"]);
    cached(foreign).fails(exit::UNTRUSTED, &["revoked"]);
    client.resolve(foreign).unwrap();
    assert_eq!(client.resolve_cached(foreign).unwrap().resolution.standing, Standing::Revoked);
}

#[test]
fn a_keeper_drops_a_revoked_agent_and_keeps_the_rest() {
    let overlay = Overlay::running(Backend::Auto, 3);
    let names = ["alone", "first", "second"];
    let [alone, first, second] = names.map(|name| overlay.site.key(name));
    let line = |name| json!({ "key": format!("{name}.key"), "locator": HERE }).to_string();
    overlay.site.write("fleet.jsonl", &[line("first"), line("second")].join("\n"));
    let keep = |flags: &str| {
        let via = overlay.nodes[0].address;
        let keep = format!("--json publish --keep --ttl 4s --timeout 30s --via {via} {flags}");
        overlay.site.spawn_client(&keep, &[])
    };
    let single = format!("--key alone.key --locator {HERE}");
    let (mut keeper, mut fleet) = (keep(&single), keep("--manifest fleet.jsonl"));
    keeper.await_output("published");
    fleet.await_output(r#""line":2"#);
    names[..2].iter().for_each(|name| _ = overlay.revoke(name, "").ok());

    let assert_dropped = |stdout: &str, eid: Eid| {
        let mut dropped = json_lines(stdout);
        dropped.retain(|event| event["event"] == "dropped");
        assert_eq!(Vec::from_iter(dropped.iter().map(|event| &event["eid"])), [&json!(eid)]);
        assert_mentions(dropped[0]["error"].as_str().unwrap(), &["revoked"]);
    };
    assert_dropped(&keeper.wait().exits(exit::FAILED).stdout, alone);
    overlay.await_barred(overlay.all(), 2);
    keep(&single).wait().fails(exit::FAILED, &["revoked"]);
    let seen = fleet.await_output("dropped").len();
    wait_until("the other to be kept", || fleet.stdout()[seen..].contains(&second.to_string()));
    assert_dropped(&fleet.stop(Signal::SIGTERM).exits(0).stdout, first);
}

#[test]
fn a_revoked_publisher_is_shut_out_of_all_twelve_nodes_and_its_agents_are_not() {
    let mut overlay = Overlay::planned(Backend::Auto, 12);
    let [agent, platform, spare] = ["agent", "platform", "spare"].map(|it| overlay.site.key(it));
    overlay.draft.publishers = vec![platform.min(spare), platform.max(spare)];
    overlay.start_all();
    overlay.await_peers(overlay.all(), 11);
    let publish = |overlay: &Overlay, via, publisher: &str| {
        let flags = format!("--locator {HERE} --publisher-key {publisher}.key");
        overlay.cli(via, &format!("publish --key agent.key {flags}"))
    };
    publish(&overlay, 0, "platform").ok();

    overlay.revoke("platform", "--successor spare.key").ok();
    overlay.await_barred(overlay.all(), 1);
    for via in overlay.all() {
        publish(&overlay, via, "platform").fails(exit::FAILED, &["revoked"]);
    }
    assert_eq!(overlay.resolve(1, agent).ok()["standing"], "nominal");
    publish(&overlay, 0, "spare").ok();

    overlay.unrevoke(platform, "spare").ok();
    overlay.await_barred(overlay.all(), 0);
    publish(&overlay, 0, "platform").ok();
    // An agent needs no publisher to end its own key.
    overlay.revoke("agent", "").ok();
}

#[test]
fn a_revoked_node_leaves_the_routing_tables_and_stays_in_the_roster() {
    let overlay = Overlay::running(Backend::Auto, 4);
    overlay.await_peers(overlay.all(), 3);
    overlay.revoke("node-3", "").ok();
    overlay.await_peers(0..3, 2);
    wait_until("the node to learn of it", || overlay.status(3)["barred"] == true);
    assert_mentions(&overlay.site.plain_cli("status -c node-3.toml").stdout, &["barred: its key"]);
    let agent = overlay.agent("agent");
    assert_eq!(overlay.resolve(1, agent).ok()["needed"], 3);
}
