//! The log: its forms, its rate, and a reader that has stopped.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::harness::*;

const CUT_OFF: &str = "an HTTP connection is cut off";

/// Each makes the node log one line at the level `debug`.
fn send_junk(http: Http, times: usize) {
    for _ in 0..times {
        let mut stream = http.connect();
        stream.write_all(b"\0\r\n\r\n").unwrap();
        _ = stream.read_to_end(&mut Vec::new());
    }
}

fn lines(http: Http, result: &str) -> usize {
    http.metrics()[&format!("iacp_log_lines_total{{result=\"{result}\"}}")] as usize
}

fn verbose(size: usize, rate: u32) -> Overlay {
    let mut overlay = Overlay::planned(Backend::Auto, size).with_http();
    overlay.set("log.level", "debug");
    overlay.set("log.format", "json");
    overlay.set("log.rate", rate);
    overlay
}

#[test]
fn a_flood_of_one_line_is_cut_and_counted_and_hides_no_other() {
    let mut overlay = verbose(1, 1);
    overlay.save();
    let mut node = overlay.spawn_run("-c node-0.toml");
    node.await_output("\n");
    let http = overlay.http(0);
    send_junk(http, 200);
    wait_until("the count", || lines(http, "suppressed") > 0);
    let log = json_lines(&node.stop(Signal::SIGTERM).exits(0).stderr);
    let shown = Vec::from_iter(log.iter().filter(|it| it["message"].to_string().contains(CUT_OFF)));
    let left_out: u64 = log.iter().filter_map(|line| line["suppressed"].as_u64()).sum();
    assert!(shown.len() >= 10 && left_out > 0);
    assert_eq!(shown.len() as u64 + left_out, 200);
    assert_fields(shown[0], json!({ "level": "DEBUG", "threadName": "api" }));
    assert!(shown[0]["timestamp"].is_string() && shown[0]["peer"].is_string());
    assert!(log.iter().any(|line| line["message"] == "stopped"));

    overlay.nodes[0].unset("log.level");
    overlay.nodes[0].unset("log.format");
    overlay.start_all();
    send_junk(overlay.http(0), 1);
    let text = overlay.nodes[0].process().stderr();
    assert!(text.contains(" INFO back end") && !text.contains(CUT_OFF), "{text}");
    overlay.set("log.level", "debug");
    overlay.save();
    overlay.site.cli("reload -c node-0.toml").ok();
    send_junk(overlay.http(0), 1);
    wait_until("the line", || overlay.nodes[0].process().stderr().contains(CUT_OFF));
}

struct Reaped(Child);

impl Drop for Reaped {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[test]
fn a_blocked_stderr_holds_up_neither_control_nor_a_stop() {
    let mut overlay = verbose(2, 1_000_000);
    overlay.start(1..2);
    let mut command = overlay.site.command("", "run --json -c node-0.toml");
    let mut node = Reaped(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap());
    let ready = BufReader::new(node.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let http = Http::of(&serde_json::from_str(&ready).unwrap());
    let block = |dropped| {
        wait_until("the pipe and the queue to fill", || {
            send_junk(http, 500);
            lines(http, "dropped") > dropped
        })
    };
    block(0);

    // Control logs that its node was removed, and must go on to acknowledge the change.
    let dropped = lines(http, "dropped");
    overlay.amend(0, &iacp_proto::Change::RemoveMember(overlay.nodes[0].eid));
    wait_until("control to log", || lines(http, "dropped") > dropped);
    http.get("/readyz").fails(503, &["removed"]);

    let mut log = BufReader::new(node.0.stderr.take().unwrap()).lines();
    let parse =
        |line: std::io::Result<String>| serde_json::from_str::<Value>(&line.unwrap()).unwrap();
    assert!(log.by_ref().map(parse).any(|line| line["dropped"].as_u64() > Some(0)));
    block(lines(http, "dropped"));
    kill(Pid::from_raw(node.0.id() as i32), Signal::SIGTERM).unwrap();
    assert!(wait_for("the stop", || node.0.try_wait().unwrap()).success());
}
