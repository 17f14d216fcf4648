//! The metrics, and the rules and dashboard under `deploy` that read them.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::process::Command;

use serde_json::Value;

use super::*;

fn in_repository(path: &str) -> String {
    format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))
}

fn read(path: &str) -> String {
    fs::read_to_string(in_repository(path)).unwrap()
}

/// A node that has every metric: it takes sessions, has a partner and an agent, and has been asked.
fn with_everything() -> (Overlay, Http) {
    let mut overlay = Overlay::planned(Backend::Auto, 1).with_http();
    overlay.set("sessions.socket", "gateway.sock");
    overlay.save();
    let site = &overlay.site;
    site.write("partner.toml", "data_dir = 'partner'\n");
    let init = |id: &str, file: &str, port| {
        site.cli(&format!("federation init {id} -c {file} --listen {}", site.address(port))).ok()
    };
    let stanza = init("b.example", "partner.toml", 51)["stanza"].as_str().unwrap().to_owned();
    init("a.example", "node-0.toml", 50);
    site.write("node-0.toml", &(site.read("node-0.toml") + &stanza));
    overlay.start_as_saved(0..1);
    overlay.site.cli("agent add one --endpoint https://example.net/one -c node-0.toml").ok();
    let http = overlay.http(0);
    http.get("/v1/resolve/org.example").json(404);
    wait_until("the agent", || http.get("/metrics").text().contains("iacp_federation_records{"));
    (overlay, http)
}

fn metric_names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|it: char| !it.is_ascii_alphanumeric() && it != '_');
    words.filter(|word| word.starts_with("iacp_") && word.len() > "iacp_".len()).collect()
}

fn dashboard_queries() -> Vec<String> {
    let dashboard: Value = serde_json::from_str(&read("deploy/grafana/iacp.json")).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter().filter(|it| it["type"] != "row");
    let targets = panels.flat_map(|panel| panel["targets"].as_array().unwrap());
    targets.map(|target| target["expr"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn the_metrics_agree_with_the_status() {
    let (overlay, http) = serving(1, &[]);
    overlay.store_all(0, &fleet(0..3, 1));
    let node = overlay.nodes[0].address;
    overlay.site.socket_toward(node).send_to(b"\x01", node).unwrap();
    let total = |start: &str| -> f64 {
        http.metrics().iter().filter(|(series, _)| series.starts_with(start)).map(|it| it.1).sum()
    };
    wait_until("the drop", || {
        total(r#"iacp_packets_total{outcome="malformed",result="dropped""#) == 1.0
    });
    let stores = total(r#"iacp_packets_total{outcome="store",result="served""#);
    assert!(stores >= 3.0 && stores == overlay.count(0, "/packets/store") as f64);
    assert_eq!(total("iacp_records") - total("iacp_records_limit"), 3.0);
    let store = overlay.site.path("node-0/store.redb");
    wait_until("the size", || total("iacp_store_bytes") == store.metadata().unwrap().len() as f64);
    wait_until("every packet to be timed", || {
        total("iacp_packet_duration_seconds_count") == total("iacp_packets_total")
    });
    assert!(total(r#"iacp_thread_seconds_total{role="control",state="busy""#) > 0.0);
}

#[test]
fn every_query_names_metrics_and_labels_that_exist_and_every_metric_is_documented() {
    let (_overlay, http) = with_everything();
    let (exposition, manual) = (http.get("/metrics").text(), read("docs/monitoring.md"));
    let series = Vec::from_iter(exposition.lines().filter(|line| !line.starts_with('#')));
    assert!(series.iter().all(|line| line.starts_with("iacp_")));
    let existing = metric_names(&exposition);
    for path in ["deploy/grafana/iacp.json", "deploy/prometheus/alerts.yml", "docs/monitoring.md"] {
        let text = read(path);
        let named = metric_names(&text);
        assert!(named.len() > 15 && named.is_subset(&existing), "{path}: {:?}", &named - &existing);
    }
    for family in exposition.lines().filter_map(|line| line.strip_prefix("# TYPE ")) {
        assert_mentions(&manual, &[&format!("`{}`", family.split(' ').next().unwrap())]);
    }

    // Such as iacp_packets_total{result="dropped"}. Prometheus adds some labels, and no 503 has been sent.
    let queries = dashboard_queries().join("\n") + &read("deploy/prometheus/alerts.yml");
    let selectors =
        queries.split("iacp_").filter_map(|rest| rest.split_once('}')?.0.split_once('{'));
    for (name, matchers) in selectors.filter(|(name, _)| !name.contains([' ', '\n'])) {
        for (label, values) in matchers.split(", ").filter_map(|it| it.split_once('=')) {
            let is_foreseeable = !["instance", "code", "route!"].contains(&label);
            for value in values.trim_matches(['~', '"']).split('|').filter(|_| is_foreseeable) {
                let pair = format!("{}=\"{value}\"", label.trim_end_matches('!'));
                let has_it = |line: &&str| line[5..].starts_with(name) && line.contains(&pair);
                assert!(series.iter().any(has_it), "no iacp_{name} has {pair}");
            }
        }
    }
}

#[test]
#[ignore = "needs prometheus, promtool and curl"]
fn promtool_accepts_it_all_and_prometheus_scrapes_a_node_and_runs_every_query() {
    let (overlay, http) = with_everything();
    let site = &overlay.site;
    let run = |program: &str, arguments: &[&str]| {
        let mut command = Command::new(program);
        command.args(arguments);
        Process::spawn(command)
    };
    let config = in_repository("deploy/prometheus/prometheus.yml");
    run("promtool", &["check", "config", &config]).wait().exits(0);
    let tests = in_repository("deploy/prometheus/alerts.test.yml");
    run("promtool", &["test", "rules", &tests]).wait().exits(0);
    let (rules, tests) = (read("deploy/prometheus/alerts.yml"), fs::read_to_string(tests).unwrap());
    let alerts = Vec::from_iter(rules.lines().filter_map(|it| it.trim().strip_prefix("- alert: ")));
    assert_mentions(&tests, &alerts);

    site.write("scrape", &http.get("/metrics").text());
    let mut lint = Command::new("promtool");
    let lint = lint.args(["check", "metrics"]).stdin(File::open(site.path("scrape")).unwrap());
    let verdict = lint.output().expect("promtool runs");
    assert!(verdict.status.success(), "{verdict:?}");

    let config = fs::read_to_string(config).unwrap().replace("15s", "1s");
    site.write("prometheus.yml", &config.replace("127.0.0.1:4780", &http.0.to_string()));
    site.write("alerts.yml", &rules);
    let (web, path) = (site.address(60), |name| site.path(name).display().to_string());
    let flags = [
        format!("--config.file={}", path("prometheus.yml")),
        format!("--storage.tsdb.path={}", path("tsdb")),
        format!("--web.listen-address={web}"),
    ];
    let _prometheus = run("prometheus", &flags.each_ref().map(String::as_str));
    let ask = |endpoint: &str, parameter: &str| {
        let url = format!("http://{web}/api/v1/{endpoint}");
        let reply =
            run("curl", &["-sG", "--noproxy", "*", "--data-urlencode", parameter, &url]).wait();
        serde_json::from_str::<Value>(&reply.stdout).unwrap_or_default()
    };
    let query = |text: &str| ask("query", &format!("query={text}"));
    wait_until("two scrapes", || {
        query("rate(iacp_uptime_seconds[1m]) and up == 1")["data"]["result"][0].is_object()
    });
    for text in dashboard_queries() {
        // A quiet node may have nothing above zero.
        let text =
            text.replace("$instance", ".+").replace("$__rate_interval", "1m").replace(" > 0", "");
        let reply = query(&text);
        assert!(reply["data"]["result"][0].is_object(), "{text} gave {reply}");
    }
    let loaded = wait_for("every rule to be evaluated", || {
        let groups = ask("rules", "type=alert")["data"]["groups"].as_array()?.clone();
        let rules = groups.iter().flat_map(|group| group["rules"].as_array().unwrap().clone());
        Some(Vec::from_iter(rules)).filter(|all| all.iter().all(|rule| rule["health"] == "ok"))
    });
    assert_eq!(loaded.len(), alerts.len());
    wait_until("the absent partner to be noticed", || {
        query(r#"ALERTS{alertname="IacpPartnerDown"}"#)["data"]["result"][0]["metric"]["peer"]
            == "b.example"
    });
}
