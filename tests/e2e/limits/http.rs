//! Heads, bodies and lists.

use iacp_client::Network;
use serde_json::json;

use super::*;

#[test]
fn the_largest_requests_are_served_whole_and_larger_ones_are_refused() {
    let overlay = start_capped(Overlay::planned(Backend::Auto, 1).with_http());
    let (http, agent) = (overlay.http(0), identity("agent"));

    let head = |bytes| {
        let frame = "GET /healthz HTTP/1.0\r\n\r\n\r\n".len();
        http.send("GET", "/healthz", &(filled("X: ", bytes - frame) + "\r\n"), b"").status
    };
    assert_eq!([16_385, 16_384].map(head), [431, 200]);
    let fields = |count| http.send("GET", "/healthz", &"X: x\r\n".repeat(count), b"").status;
    assert_eq!([101, 100].map(fields), [431, 200]);

    overlay.site.key("other");
    overlay.site.cli("revoke --key other.key --reason key-compromise -o revocation").ok();
    let list = |count| json!({ "subjects": vec![agent.eid(); count] }).to_string();
    for (target, limit, body) in [
        (
            "/v1/records",
            8192,
            record(&agent, 1, &at(HERE)).stamped(&Network::default(), 8).to_pem(),
        ),
        ("/v1/revocations", 8192, overlay.site.read("revocation")),
        ("/v1/resolve", 32_768, list(1)),
    ] {
        http.post(target, padded(&body, limit + 1)).fails(413, &[&limit.to_string()]);
        http.post(target, padded(&body, limit)).json(200);
    }

    http.post("/v1/resolve", list(257)).fails(413, &["256"]);
    let answers = http.post("/v1/resolve", list(256)).json(200);
    let found = answers["results"].as_array().unwrap().iter().filter(|it| it["status"] == 200);
    assert_eq!(found.count(), 256);
}
