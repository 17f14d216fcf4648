//! The runner as a user meets it, on the servers that take no time to install.
#![cfg(target_os = "linux")]

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

fn runner(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_iacp-rivals"));
    command.args(arguments.split(' '));
    command
}

fn iacp() -> PathBuf {
    Path::new(env!("CARGO_BIN_EXE_iacp-rivals")).with_file_name("iacp")
}

fn namespaces_of(runner: u32) -> usize {
    let names = fs::read_dir("/run/netns").unwrap().map(|entry| entry.unwrap().file_name());
    names.filter(|name| name.to_string_lossy().starts_with(&format!("iacp-{runner}-"))).count()
}

/// Of a run that must succeed and leave no namespace behind.
fn report_of(command: &mut Command, out: &Path) -> serde_json::Value {
    let mut child = command.arg("--out").arg(out).spawn().unwrap();
    assert!(child.wait().unwrap().success());
    assert_eq!(namespaces_of(child.id()), 0);
    serde_json::from_slice(&fs::read(out.join("rivals.json")).unwrap()).unwrap()
}

#[test]
fn a_filter_that_matches_nothing_is_an_error() {
    let output = runner("--only nothing").output().unwrap();
    assert!(!output.status.success());
    assert!(String::from_utf8_lossy(&output.stderr).contains("no case matches"));
}

#[test]
#[ignore = "needs root and two CPUs, to make namespaces and pin threads"]
fn measures_the_echoes_and_cleans_up() {
    let out = tempfile::tempdir().unwrap();
    let mut command = runner("--only lookup/echo --rounds 2 --duration 100ms");
    let report = report_of(&mut command, out.path());
    let samples = report["samples"].as_array().unwrap();
    assert_eq!(samples.len(), 6);
    assert!(samples.iter().all(|sample| sample["reply_bytes"] == 1192 && sample["invalid"] == 0));
    assert!(fs::read_to_string(out.path().join("rivals.svg")).unwrap().contains("echo-af-xdp"));
}

#[test]
#[ignore = "needs root, two CPUs, apt to fetch etcd, and the iacp program of a workspace build"]
fn measures_a_cluster_beside_etcd_and_cleans_up() {
    let out = tempfile::tempdir().unwrap();
    let mut command = runner("--only etcd --rounds 1 --duration 50ms --cluster-keys 200");
    let report = report_of(command.arg("--cluster-program").arg(iacp()), out.path());
    let samples = report["samples"].as_array().unwrap();
    assert_eq!(samples.len(), 6);
    assert!(samples.iter().all(|sample| sample["replies"] != 0 && sample["invalid"] == 0));
    assert_eq!(samples[0]["case"], "cluster-read/iacp");
    assert!(samples[0]["costs"]["client_signature_checks"].as_f64().unwrap() > 0.0);
    assert_eq!(report["ratios"].as_array().unwrap().len(), 3);

    let clusters = &report["clusters"];
    assert!(clusters["etcd_version"].as_str().unwrap().starts_with("3."));
    let trials = clusters["etcd_calibration"].as_array().unwrap();
    let rate = |trial: &&serde_json::Value| trial["replies_per_s"].as_f64().unwrap();
    for (access, sample) in [("read", &samples[1]), ("write", &samples[5])] {
        let tried = trials.iter().filter(|trial| trial["access"] == access);
        let best = tried.max_by(|a, b| rate(a).total_cmp(&rate(b))).unwrap();
        assert!(best["chosen"] == true && best["window"] == sample["load"]["window"], "{best}");
    }
    assert!(fs::read_to_string(out.path().join("rivals.svg")).unwrap().contains("etcd-few-keys"));
}

#[test]
#[ignore = "needs root and two CPUs, to make namespaces and pin threads"]
fn cleans_up_when_interrupted() {
    let mut command = runner("--only lookup/echo-mmsg --rounds 100 --duration 100ms");
    let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().starts_with("round 1")));
    assert_eq!(namespaces_of(child.id()), 2);

    kill(Pid::from_raw(child.id() as i32), Signal::SIGINT).unwrap();
    assert!(lines.any(|line| line.unwrap().contains("interrupted")));
    assert!(!child.wait().unwrap().success());
    assert_eq!(namespaces_of(child.id()), 0);
}

#[test]
#[ignore = "needs root, two CPUs, and the iacp program that a build of the workspace leaves"]
fn floods_a_node_with_each_kind_and_cleans_up() {
    let mut command = runner("flood --duration 500ms --sources 5000 --program");
    let child = command.arg(iacp()).stdout(Stdio::piped()).spawn().unwrap();
    let (id, output) = (child.id(), child.wait_with_output().unwrap());
    assert!(output.status.success());
    assert_eq!(namespaces_of(id), 0);

    let table = String::from_utf8(output.stdout).unwrap();
    let rows: Vec<Vec<_>> =
        table.lines().skip(2).map(|row| row.split('|').map(str::trim).collect()).collect();
    let kinds: Vec<_> = rows.iter().map(|row| row[1]).collect();
    assert_eq!(kinds, ["junk", "bad-signatures", "handshakes", "updates", "new-keys"]);
    let records_added = |kind: usize| rows[kind][7].parse::<usize>().unwrap();
    assert!(records_added(1) == 0 && records_added(4) > 0, "{table}");
}
