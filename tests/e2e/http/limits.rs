//! Limits on rates, connections, streams and slow clients.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpListener;

use super::*;

#[test]
fn a_source_over_one_rate_is_refused_there_alone() {
    let (_overlay, http) = serving(1, &[("api.read_rate", 1.into()), ("api.write_rate", 1.into())]);
    http.get("/v1/openapi.json").json(200);
    let refusal = http.get("/v1/resolve/org.example");
    assert!(refusal.headers["retry-after"].parse::<u32>().unwrap() > 900);
    refusal.fails(429, &["api.read_rate"]);
    wait_for("a refusal", || Some(http.post("/v1/records", "")).filter(|it| it.status == 429))
        .fails(429, &["api.write_rate"]);
    http.post("/v1/revocations", "").fails(400, &["malformed"]);
    http.get("/healthz").json(200);
    assert_eq!(http.metrics()[r#"iacp_api_requests_total{code="429",route="resolve"}"#], 1.0);
}

#[test]
fn a_full_node_says_so_and_still_answers_probes_and_a_closed_stream_makes_room() {
    let (_overlay, http) = serving(1, &[("api.connections", 3.into()), ("api.streams", 2.into())]);
    let watch =
        || wait_for("a place", || Some(http.get("/v1/watch/a")).filter(|it| it.status == 200));
    let streams = [watch(), watch()];
    http.get("/v1/watch/a").fails(503, &["api.streams"]);
    let idle = wait_for("a full node", || {
        let idle = http.connect();
        (http.get("/v1/overlay").status == 503).then_some(idle)
    });
    http.get("/v1/overlay").fails(503, &["api.connections"]);
    http.get("/healthz").json(200);
    let metrics = http.metrics();
    assert_eq!([metrics["iacp_api_connections"], metrics["iacp_api_streams"]], [3.0, 2.0]);
    assert!(metrics["iacp_api_refused_connections_total"] >= 4.0);
    drop((streams, idle));
    drop([watch(), watch()]);
}

#[test]
fn slow_clients_are_cut_off_and_a_quiet_stream_is_not() {
    let (overlay, http) =
        serving(1, &[("api.client_timeout", "1s".into()), ("api.read_rate", 1_000_000_000.into())]);
    let mut watch = http.get(&format!("/v1/watch/{}", overlay.site.key("agent")));
    watch.event();
    let (silent, mut halting, mut deaf) = (http.connect(), http.connect(), http.connect());
    halting.write_all(b"GET /healthz HTTP/1.1\r\nHost").unwrap();
    // The responses are more than the kernel will hold.
    deaf.write_all(&b"GET /v1/openapi.json HTTP/1.1\r\n\r\n".repeat(1000)).unwrap();
    http.send("POST", "/v1/records", "Content-Length: 9\r\n", b"half")
        .fails(408, &["api.client_timeout"]);
    wait_until("only the stream and the scrape", || http.metrics()["iacp_api_connections"] == 2.0);
    assert!(http.metrics()[r#"iacp_api_requests_total{code="200",route="openapi"}"#] < 1000.0);
    for mut stream in [silent, halting] {
        let end = stream.read_to_end(&mut Vec::new());
        assert!(end.is_ok() || end.unwrap_err().kind() == ErrorKind::ConnectionReset);
    }
    overlay.publish(0, "agent", HERE).ok();
    assert_eq!(watch.event()["locator"], HERE);
    let padding = format!("X-Padding: {}", "x".repeat((16 << 10) - 36));
    assert_eq!(http.send("GET", "/healthz", &padding, b"").status, 431);
}

#[test]
fn clients_cannot_take_the_files_that_the_node_needs() {
    let overlay = Overlay::planned(Backend::Auto, 1).with_http();
    overlay.save();
    let mut node = overlay.spawn_run_on(0, "prlimit --nofile=100:600", "-c node-0.toml");
    node.await_output("\n");
    assert_mentions(&node.stderr(), &["api.connections is cut to 8", "ulimit -n"]);
    assert_eq!(overlay.http(0).metrics()["iacp_api_connections_limit"], 8.0);
}

#[test]
fn http_is_off_unless_set_and_a_port_that_is_taken_is_named() {
    let mut overlay = Overlay::planned(Backend::Auto, 1);
    let holder = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = holder.local_addr().unwrap().to_string();
    overlay
        .refusal(&format!("--set api.listen={taken}"))
        .fails(exit::FAILED, &["api.listen", &taken]);
    overlay.start_all();
    assert!(overlay.status(0)["api"].is_null());
}

#[test]
fn a_reload_changes_the_rates_and_what_signers_are_told() {
    let (mut overlay, http) = serving(1, &[]);
    overlay.set("api.read_rate", 1);
    overlay.set("api.streams", 1);
    overlay.set("records.work_bits", 9);
    overlay.save();
    let reloaded = overlay.site.cli("reload -c node-0.toml").ok();
    assert_eq!(reloaded["needs_restart"], serde_json::json!(["api.streams"]));
    assert_eq!(http.get("/v1/overlay").json(200)["work_bits"], 9);
    http.await_status("/v1/openapi.json", 429);
}
