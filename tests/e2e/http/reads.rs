//! Resolves and watches.

use std::io::{BufRead, BufReader, Write};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::*;

#[test]
fn a_resolve_gives_what_the_command_line_gives() {
    let (overlay, http) = serving(1, &[("quorum.claim_bits", 4.into())]);
    let [agent, heir, owner] = ["agent", "heir", "owner"].map(|name| overlay.site.key(name));
    let assert_same = |subject: &str, follow: bool, status, code| {
        let flag = if follow { "--follow" } else { "" };
        let printed = overlay.cli(0, &format!("resolve {subject} {flag}")).exits(code).stdout;
        let body = http.get(&format!("/v1/resolve/{subject}?follow={follow}")).json(status);
        assert_eq!(body, json_lines(&printed)[0]);
        let list = json!({ "subjects": [subject] }).to_string();
        let listed = http.post(&format!("/v1/resolve?follow={follow}"), list).json(200);
        assert_eq!(listed["results"], json!([{ "answer": body, "status": status }]));
        body
    };
    let run = |command: &str| overlay.cli(0, command).ok();
    let (eid, name) = (agent.to_string().to_uppercase(), "org.example.till");
    assert_same(&eid, false, 404, exit::ABSENT);
    assert_same(name, false, 404, exit::ABSENT);

    run(&format!("publish --key agent.key --locator {HERE} --endpoint https://a.example/a2a"));
    run(&format!("publish --key heir.key --locator {THERE}"));
    run("name register org.example --key owner.key");
    run(&format!("name bind {name} --key owner.key --to {agent}"));
    assert_eq!(assert_same(&eid, false, 200, 0)["locator"], HERE);
    assert_eq!(assert_same(name, false, 200, 0)["chain"][0]["to"], json!(owner));

    run("revoke --key agent.key --reason operational-rotation --successor heir.key");
    for subject in [&eid, name] {
        assert_eq!(assert_same(subject, false, 410, exit::UNTRUSTED)["successor"], json!(heir));
        assert_eq!(assert_same(subject, true, 200, 0)["locator"], THERE);
    }
    run("revoke --key owner.key --reason key-compromise");
    assert_eq!(assert_same(name, false, 410, exit::UNTRUSTED)["broken"]["key"], json!(owner));
}

#[test]
fn too_few_replicas_are_503_and_never_404_and_a_watch_says_so_and_recovers() {
    let (mut overlay, http) = serving(4, &[("api.timeout", "1s".into())]);
    let record = fleet(0..1, 1).remove(0);
    overlay.store_all(0, std::slice::from_ref(&record));
    let target = format!("/v1/resolve/{}", record.eid());
    http.await_status(&target, 200);
    let mut watch = http.get(&format!("/v1/watch/{}", record.eid()));
    while watch.event()["confirmed"] == false {}

    overlay.stop(2..4, Signal::SIGKILL);
    let answer = http.get(&target).fails(503, &["unavailable"]);
    assert_fields(&answer, json!({ "eid": record.eid(), "confirmed": false, "needed": 3 }));
    http.get(&format!("/v1/resolve/{}", identity("absent").eid())).fails(503, &["unavailable"]);
    let stamped = record.stamped(&Default::default(), 12);
    http.post("/v1/records", stamped.as_bytes()).fails(503, &["may still spread"]);
    assert_eq!(watch.event()["confirmed"], false);

    overlay.start(2..4);
    http.await_status(&target, 200);
    assert_eq!(watch.event()["locator"], HERE);
}

#[test]
fn concurrent_requests_and_lists_each_get_their_own_answers() {
    let (overlay, http) = serving(1, &[]);
    let records = fleet(0..256, 1);
    overlay.store_all(0, &records);
    let eids = Vec::from_iter(records.iter().map(|record| json!(record.eid())));
    let mut streams = Vec::from_iter((0..64).map(|_| BufReader::new(http.connect())));
    for round in eids.chunks(streams.len()) {
        for (stream, eid) in streams.iter_mut().zip(round) {
            let eid = eid.as_str().unwrap();
            let request = format!("GET /v1/resolve/{eid} HTTP/1.1\r\nHost: node\r\n\r\n");
            stream.get_mut().write_all(request.as_bytes()).unwrap();
        }
        for (stream, eid) in streams.iter_mut().zip(round) {
            let body = stream.lines().map(Result::unwrap).find(|line| line.starts_with('{'));
            let answer: Value = serde_json::from_str(&body.unwrap()).unwrap();
            assert_fields(&answer, json!({ "eid": eid, "locator": HERE }));
        }
    }
    // Together they are more than the client keeps in flight.
    let list = json!({ "subjects": eids }).to_string();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let answer = http.post("/v1/resolve", &list).json(200);
                let results = answer["results"].as_array().unwrap();
                assert!(results.iter().all(|result| result["status"] == 200));
                assert!(results.iter().map(|result| &result["answer"]["eid"]).eq(&eids));
            });
        }
    });
}

#[test]
fn a_watch_sees_a_publish_a_move_and_a_revocation() {
    let (overlay, http) = serving(1, &[]);
    let agent = overlay.site.key("agent");
    let mut watch = http.get(&format!("/v1/watch/{agent}"));
    assert_fields(&watch.event(), json!({ "eid": agent, "locator": null, "confirmed": true }));
    for locator in [HERE, THERE] {
        overlay.publish(0, "agent", locator).ok();
        assert_eq!(watch.event()["locator"], locator);
    }
    overlay.cli(0, "revoke --key agent.key --reason key-compromise").ok();
    assert_fields(&watch.event(), json!({ "standing": "revoked", "locator": null }));
}

#[test]
fn among_super_nodes_a_record_is_taken_resolved_and_watched() {
    let chain = crate::lagrix::chain_with(0..3);
    let mut overlay = crate::lagrix::planned(3, &chain.config()).with_http();
    crate::lagrix::start(&mut overlay, 3);
    let (http, agent) = (overlay.http(0), overlay.site.key("agent"));
    let mut watch = http.get(&format!("/v1/watch/{agent}"));
    while watch.event()["confirmed"] == false {}
    overlay.site.cli(&format!("sign --key agent.key --locator {HERE} -o agent.rec")).ok();
    http.post("/v1/records", overlay.site.read("agent.rec")).json(200);
    assert_eq!(http.get(&format!("/v1/resolve/{agent}")).json(200)["locator"], HERE);
    assert_eq!(watch.event()["locator"], HERE);
}

#[test]
fn an_open_overlay_has_no_names() {
    let mut overlay = Overlay::brisk(1).with_http();
    overlay.open_up();
    overlay.start_all();
    let http = overlay.http(0);
    http.get("/v1/resolve/org.example").fails(422, &["roster"]);
    assert_eq!(http.get("/v1/overlay").json(200)["admin"], Value::Null);
}

#[test]
fn a_slip_gets_an_error_that_names_it_and_every_described_path_is_served() {
    let (_overlay, http) = serving(1, &[]);
    http.get("/v1/resolve/").fails(400, &["EID"]);
    http.get("/v1/watch/a%0Ab%ff/..").fails(400, &["EID"]);
    http.get("/v1/resolve/org.example?folow=1").fails(400, &["folow", "follow"]);
    http.get("/v1/resolve/org.example?follow=yes").fails(400, &["true or false"]);
    http.get("/v1/agents?from=x").fails(400, &["next"]);
    http.get("/v1/agents?capability=x").fails(404, &["[federation]"]);
    http.get("/v2/resolve").fails(404, &["openapi.json"]);
    http.post("/v1/resolve", "[1]").fails(400, &["subjects"]);
    http.post("/v1/resolve", json!({ "subjects": vec!["a"; 257] }).to_string())
        .fails(413, &["256"]);
    assert_eq!(
        http.post("/v1/resolve", "\u{feff}{\"subjects\":[]}\r\n").json(200)["results"],
        json!([])
    );
    assert_eq!(http.send("HEAD", "/healthz", "", b"").status, 200);

    let document = http.get("/v1/openapi.json").json(200);
    for (path, item) in document["paths"].as_object().unwrap() {
        let refusal = http.send("DELETE", &path.replace("{subject}", "a"), "", b"");
        let method = item.as_object().unwrap().keys().next().unwrap().to_uppercase();
        assert!(refusal.headers["allow"].starts_with(&method), "{path}");
        refusal.fails(405, &[&method]);
    }
}
