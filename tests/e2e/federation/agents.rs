//! Where agents come from, and what outlasts a crash.

use std::io::Write;
use std::net::TcpStream;

use iacp_fams::message::Message;
use iacp_fams::{Agent, Config, Flag, Pem, Record, Version};
use iacp_federation::Tls;
use iacp_proto::Now;
use nix::sys::signal::Signal;
use serde_json::json;

use super::Partners;
use crate::harness::*;

#[test]
fn an_agent_from_a_card_survives_a_crash_and_a_removed_one_stays_gone() {
    let partners = Partners::pair();
    let card = json!({
        "name": "Planner", "url": "https://example.net/a2a",
        "supportedInterfaces": [{ "url": "https://example.net/a2a" }, { "url": "http://planner.internal" }],
        "provider": { "organization": "Example" }, "securitySchemes": { "oidc": {} },
        "skills": [{ "id": "route", "description": "not exported", "tags": ["maps"] }],
    });
    partners.site.write("card.json", &card.to_string());
    let zero = partners.start(0);
    let added = partners.cli(0, "agent add planner --card card.json").ok();
    assert_eq!(added["redacted"], json!(["http://planner.internal"]));
    partners.add(0, "gone", "");
    partners.cli(0, "agent remove gone").ok();
    zero.stop(Signal::SIGKILL);

    let _nodes = [0, 1].map(|i| partners.start(i));
    partners.await_ids(1, &["planner"]);
    assert_fields(
        &partners.agents(1, "")[0],
        json!({
            "endpoints": ["https://example.net/a2a"], "capabilities": ["route", "maps"],
            "authentication": ["oidc"], "provenance": "Example",
        }),
    );
}

#[test]
fn an_agent_tied_to_an_eid_moves_with_it_and_is_withdrawn_when_it_is_revoked() {
    let partners = Partners::pair();
    let (_nodes, eid) = ([0, 1].map(|i| partners.start(i)), partners.site.key("agent"));
    let as_agent = |command: &str| {
        let via = partners.site.address(0);
        partners.site.cli(&format!("{command} --key agent.key --via {via} --timeout 30s")).ok()
    };
    partners.cli(0, &format!("agent add mover --eid {eid}")).ok();
    for locator in [HERE, THERE] {
        as_agent(&format!("publish --locator {locator} --endpoint https://example.net/m"));
        let endpoints = json!(["https://example.net/m", format!("iacp://{locator}")]);
        wait_until("the move", || {
            partners.agents(1, "").iter().any(|it| it["endpoints"] == endpoints)
        });
    }
    as_agent("revoke --reason key-compromise");
    wait_until("the withdrawal", || partners.ids(1, "").is_empty());
    assert_mentions(&partners.status(0)["withheld"]["mover"].to_string(), &["revoked"]);
}

#[test]
fn a_withdrawn_record_is_not_replayed_after_a_crash() {
    let partners = Partners::pair();
    let pem = |name| Some(Pem(partners.site.read(name)));
    let tls = Tls::load(&Config {
        gateway_id: "gw1.example".parse().unwrap(),
        certificate: pem("1-gateway.pem"),
        key: Some(partners.site.path("1-gateway.key")),
        ca: pem("0-gateway.pem"),
        ..Config::default()
    });
    let (tls, now) = (tls.unwrap(), Now::read().unix_ms / 1000);
    let record = |id: &str, timestamp, flag| {
        let endpoints = vec!["https://example.net".into()];
        let agent = Agent { id: id.into(), kind: "agent".into(), endpoints, ..Agent::default() };
        Record::sign(
            &agent,
            "gw1.example",
            Version { timestamp, ttl: 300, flag },
            &tls.signing_key(),
        )
    };
    let both = ["gone", "kept"].map(|id| record(id, now, Flag::Announce).bytes().to_vec()).concat();
    let sync = || {
        let (address, mut bytes) = (partners.address(0), Vec::new());
        let client = tls.dial("gw0.example", address.ip()).unwrap();
        let mut stream = rustls::StreamOwned::new(client, TcpStream::connect(address).unwrap());
        Message::Open { hold_time: 300, gateway_id: "gw1.example" }.write(&mut bytes);
        Message::FullSync { more: false, records: &both }.write(&mut bytes);
        stream.write_all(&bytes).unwrap();
        stream
    };

    let (zero, mut stream, mut update) = (partners.start(0), sync(), Vec::new());
    partners.await_ids(0, &["gone", "kept"]);
    Message::Update(record("gone", now + 1, Flag::Withdraw).bytes()).write(&mut update);
    stream.write_all(&update).unwrap();
    partners.await_ids(0, &["kept"]);
    wait_until("the tombstone's commit", || partners.status(0)["unsaved"] == 0);
    zero.stop(Signal::SIGKILL);

    let (_zero, _stream) = (partners.start(0), sync());
    partners.await_ids(0, &["kept"]);
    assert_eq!(partners.status(0)["sessions"][0]["counts"]["stale"], 1);
}

#[test]
fn http_lists_a_partner_s_agents_and_the_federation_s_metrics() {
    let partners = Partners::pair();
    partners.append(0, "[api]\nlisten = '127.0.0.1:0'\n");
    let _nodes = [0, 1].map(|i| partners.start(i));
    partners.add(1, "one", "--capability read --capability a/b");
    partners.add(1, "two", "--capability read");
    partners.await_ids(0, &["one", "two"]);
    let http = Http::of(&partners.cli(0, "status").ok());
    let found = |query: &str| http.get(&format!("/v1/agents?{query}")).json(200)["agents"].clone();
    let listed = partners.agents(0, "--capability a/b");
    assert_eq!(found("capability=read&capability=a%2Fb"), serde_json::json!(listed));
    for (query, count) in
        [("", 2), ("capability=", 2), ("origin=gw0.example", 0), ("type=agent", 2)]
    {
        assert_eq!(found(query).as_array().unwrap().len(), count, "{query}");
    }
    let metrics = http.metrics();
    assert_eq!(metrics[r#"iacp_federation_session_up{peer="gw1.example"}"#], 1.0);
    assert_eq!(metrics[r#"iacp_federation_records{origin="gw1.example"}"#], 2.0);
    assert!(metrics[r#"iacp_federation_events_total{event="accepted",peer="gw1.example"}"#] >= 2.0);
}
