//! `iacp bench` measures valid replies. How many is not for a test to say.

use serde_json::{Value, json};

use crate::harness::*;

on_each_backend!(every_workload_runs_on_its_own_node, every_workload_runs_via_an_overlay);

const WORKLOADS: [&str; 5] = ["ping", "find-node", "find-value", "store", "resolve"];
const TINY: &str = "--duration 200ms --window 8 --sources 8 --records 50";

#[track_caller]
fn assert_sound(result: &Value, workload: &str) {
    assert_fields(result, json!({ "workload": workload, "invalid": 0 }));
    for field in ["replies", "reply_bytes", "p50_us", "p99_us"] {
        assert!(result[field].as_f64() > Some(0.0), "{field} in {result}");
    }
    assert!(result["lost"].is_u64() && result["replies_per_s"].is_number(), "{result}");
}

fn every_workload_runs_on_its_own_node(backend: Backend) {
    let site = Site::new(backend);
    for workload in WORKLOADS {
        let command = format!("bench --json --workload {workload} {TINY} {}", site.node_flags());
        let result = site.spawn_node(&command).wait().ok();
        assert_sound(&result, workload);
        assert_mentions(result["node"].as_str().unwrap(), &[backend.name()]);
    }
}

fn every_workload_runs_via_an_overlay(backend: Backend) {
    let overlay = Overlay::running(backend, 3);
    wait_until("node 0 to know both others", || overlay.status(0)["peers"] == 2);
    for workload in WORKLOADS {
        let result = overlay.cli(0, &format!("bench --workload {workload} {TINY}")).ok();
        assert_sound(&result, workload);
    }
    let paced = overlay.cli(0, "bench --workload ping --rate 100 --duration 500ms").ok();
    assert_sound(&paced, "ping");
    assert!(paced["sent"].as_u64() <= Some(51), "{paced}");
}

#[test]
fn its_own_node_can_hold_revocations_and_reports_their_filter() {
    let site = Site::new(Backend::Auto);
    let result = site.cli(&format!("bench --workload find-value {TINY} --revocations 2000")).ok();
    assert_sound(&result, "find-value");
    assert_mentions(result["node"].as_str().unwrap(), &["2050 records"]);
    let filter = |field: &str| result["filter"][field].as_f64().unwrap();
    assert_eq!(filter("entries"), 2000.0);
    assert!(filter("bytes_per_entry") <= 3.0 && filter("false_hit_share") <= 0.001, "{result}");
}

#[test]
fn a_node_that_limits_the_benchmark_is_reported_as_busy() {
    let mut overlay = Overlay::planned(Backend::Auto, 1);
    overlay.set("limits.prefix_rate", 500);
    overlay.set("limits.trip_factor", 1_000_000);
    overlay.start_all();
    let result = overlay.cli(0, "bench --workload ping --sources 1 --duration 1s").ok();
    assert!(result["busy"].as_u64() > Some(0) && result["busy"] == result["invalid"], "{result}");
}

#[test]
fn the_session_workload_runs_on_its_own_node_and_via_another() {
    let mut overlay = Overlay::planned(Backend::Auto, 1);
    let command = format!("bench --workload session {TINY} --sessions 20");
    let own = overlay.site.cli(&format!("{command} --spoiled 3")).ok();
    assert_sound(&own, "session");
    let dropped = own["dropped_per_s"].as_f64().unwrap() * own["duration_s"].as_f64().unwrap();
    assert!(dropped.round() >= 3.0 * own["replies"].as_f64().unwrap(), "{own}");
    assert!(own["sessions"].as_u64() >= Some(20), "{own}");

    overlay.set("sessions.socket", "gateway.sock");
    overlay.start_all();
    overlay.cli(0, &command).fails(exit::USAGE, &["--socket"]);
    assert_sound(&overlay.cli(0, &format!("{command} --socket gateway.sock")).ok(), "session");
}

#[test]
fn a_sweep_writes_its_report_and_plot() {
    let site = Site::new(Backend::Auto);
    let sweep = format!("bench --sweep --link-mbit 1000 {TINY} --report");
    site.cli(&format!("{sweep} missing/sweep.json")).fails(exit::USAGE, &["missing"]);

    let printed = site.cli(&format!("{sweep} sweep.json")).ok();
    let report: Value = serde_json::from_str(&site.read("sweep.json")).unwrap();
    assert_fields(&printed, report.clone());
    assert_eq!(report["closed_loop"]["invalid"], 0);
    assert!(report["highest_lossless_per_s"].is_number() && report["line_rate_share"].is_number());
    assert!(!report["steps"].as_array().unwrap().is_empty());
    assert_mentions(&site.read("sweep.svg"), &["<svg", "</svg>"]);
}
