//! Records and revocations.

use iacp_client::{Network, Record};
use serde_json::json;

use super::*;

const BITS: u8 = 12;

/// Its stamp is worth less than [`BITS`], whatever the time.
fn unstamped(generation: u64, locator: &str) -> Record {
    let signed = std::iter::repeat_with(|| record(&identity("agent"), generation, &at(locator)));
    signed.into_iter().find(|it| it.work(&Network::default()) < BITS.into()).unwrap()
}

fn stamped(generation: u64, locator: &str) -> Vec<u8> {
    unstamped(generation, locator).stamped(&Network::default(), BITS).as_bytes().to_vec()
}

#[test]
fn a_record_is_stored_or_refused_with_what_it_takes_to_try_again() {
    let (overlay, http) = serving(1, &[("records.work_bits", BITS.into())]);
    let agent = overlay.site.key("agent");
    let terms = http.get("/v1/overlay").json(200);
    assert_fields(
        &terms,
        json!({ "network": "default", "work_bits": BITS, "admin": overlay.admin.eid() }),
    );
    let weak = http.post("/v1/records", unstamped(5, HERE).as_bytes()).fails(428, &["stamp"]);
    assert_eq!(weak["work_bits"], BITS);
    let stored = http.post("/v1/records", stamped(5, HERE)).json(200);
    assert_fields(&stored, json!({ "eid": agent, "generation": 5, "replicas": 1 }));
    assert_eq!(overlay.resolve(0, agent).ok()["locator"], HERE);

    assert_eq!(
        http.post("/v1/records", stamped(4, THERE)).fails(409, &["superseded"])["generation"],
        5
    );
    http.post("/v1/records", stamped(u64::MAX, HERE)).fails(422, &["clock"]);
    let mut forged = stamped(6, THERE);
    forged[41] ^= 1;
    http.post("/v1/records", &forged).fails(422, &["signature", "default"]);
    http.post("/v1/records", &forged[..90]).fails(400, &["cut short"]);
    http.post("/v1/records", "").fails(400, &["cut short"]);
    http.post("/v1/records", overlay.site.read("agent.key"))
        .fails(400, &["IACP RECORD", "PRIVATE KEY"]);
    http.post("/v1/records", [0; 8193]).fails(413, &["8192"]);

    overlay.site.cli(&format!("sign --key agent.key --locator {THERE} -o agent.rec")).ok();
    http.post("/v1/records", with_bom_and_crlf(&overlay.site.read("agent.rec"))).json(200);
    assert_eq!(overlay.resolve(0, agent).ok()["locator"], THERE);
}

#[test]
fn a_revocation_that_was_signed_in_advance_ends_the_key() {
    let (overlay, http) = serving(1, &[]);
    let agent = overlay.site.key("agent");
    http.post("/v1/records", stamped(1, HERE)).json(200);
    let sign = "revoke --key agent.key --reason key-compromise -o";
    overlay.site.cli(&format!("{sign} other.cert --network other")).ok();
    overlay.site.cli(&format!("{sign} agent.cert")).ok();
    http.post("/v1/revocations", overlay.site.read("other.cert")).fails(422, &["signature"]);
    http.post("/v1/revocations", "junk").fails(400, &["malformed"]);
    for is_new in [true, false] {
        let filed = http.post("/v1/revocations", overlay.site.read("agent.cert")).json(200);
        assert_fields(&filed, json!({ "eid": agent, "new": is_new, "reason": "key-compromise" }));
    }
    http.get(&format!("/v1/resolve/{agent}")).fails(410, &["revoked"]);
    http.post("/v1/records", stamped(2, THERE)).fails(410, &["revoked"]);
}

#[test]
fn the_node_stamps_for_a_caller_only_as_far_as_it_is_allowed() {
    for (allowed, status) in [(BITS, 200), (BITS - 1, 428)] {
        let (_overlay, http) =
            serving(1, &[("records.work_bits", BITS.into()), ("api.stamp_bits", allowed.into())]);
        http.post("/v1/records", unstamped(1, HERE).as_bytes()).json(status);
    }
}

#[test]
fn under_listed_publishers_only_a_node_with_such_a_key_takes_records_and_only_on_loopback() {
    let mut overlay = Overlay::planned(Backend::Auto, 2).with_http();
    overlay.draft.publishers = vec![overlay.site.key("platform")];
    overlay.nodes[0].set("api.publisher_key", "platform.key");
    overlay.save();
    let check = |flags: &str| overlay.site.cli(&format!("check -c node-0.toml --set {flags}"));
    check("api.listen=192.0.2.1:4780").fails(exit::USAGE, &["api.publisher_key", "loopback"]);
    check("api.publisher_key=gone.key").fails(exit::USAGE, &["api.publisher_key", "gone.key"]);

    overlay.start_all();
    let (record, http) = (unstamped(1, HERE), overlay.http(0));
    overlay.http(1).post("/v1/records", stamped(1, HERE)).fails(403, &["publishers"]);
    let headers =
        format!("Origin: https://a.example\r\nContent-Length: {}\r\n", record.as_bytes().len());
    http.send("POST", "/v1/records", &headers, record.as_bytes()).fails(403, &["web page"]);
    http.post("/v1/records", record.as_bytes()).json(200);
}
