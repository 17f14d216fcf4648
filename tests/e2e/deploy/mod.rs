//! The files in deploy/, `iacp doctor`, and the ways to install.

mod cargo_install;
mod doctor;
mod kubernetes;
mod notify;
mod package;
mod server;

use std::net::SocketAddr;
use std::process::Command;

use nix::sys::signal::Signal;

use crate::harness::*;

const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");

/// Runs a program of the host in the checkout, to its successful end.
#[track_caller]
fn run(program: &str, arguments: &[&str]) -> String {
    let mut command = Command::new(program);
    command.args(arguments).current_dir(CHECKOUT);
    // Without the harness's deadline, since some of these compile or compress.
    let output = command.output().expect(program);
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(output.status.success(), "{program} {arguments:?} said:\n{stdout}{stderr}");
    stdout.trim().to_owned()
}

/// The README's first steps, by whatever `iacp` makes of a command's arguments.
fn take_first_steps(via: SocketAddr, iacp: impl Fn(&str) -> Command) -> Process {
    let mut dev = Process::spawn(iacp(&format!("dev --port {}", via.port())));
    dev.await_output("ready");
    let cli = |arguments: &str| Process::spawn(iacp(&format!("--json {arguments}"))).wait().ok();
    let agent = cli("key new agent.key")["eid"].as_str().unwrap().to_owned();
    let flags = format!("--via {via} --timeout 30s");
    cli(&format!("publish --key agent.key --locator {HERE} {flags}"));
    assert_fields(
        &cli(&format!("resolve {agent} {flags}")),
        serde_json::json!({ "locator": HERE, "confirmed": true, "needed": 5 }),
    );
    dev
}

#[test]
fn completions_and_manual_pages_cover_the_public_commands() {
    let site = Site::new(Backend::Auto);
    let pages = site.cli("man-pages man/man1").ok()["pages"].as_u64().unwrap();
    assert_eq!(std::fs::read_dir(site.path("man/man1")).unwrap().count() as u64, pages);
    assert_mentions(&site.read("man/man1/iacp-roster-push.1"), &["\\-\\-skip", "IACP_VIA"]);
    assert!(!site.path("man/man1/iacp-bench-node.1").exists());
    site.cli("man-pages man/man1/iacp.1").fails(exit::FAILED, &["iacp.1"]);

    let script = site.cli("completions fish").ok();
    assert_mentions(script["script"].as_str().unwrap(), &["doctor", "-l via"]);
    site.cli("completions cmd").fails(exit::USAGE, &["cmd"]);
}

#[test]
fn init_keeps_the_data_where_it_is_told_and_reuses_a_key_that_is_there() {
    let site = Site::new(Backend::Auto);
    let first = site.cli("init etc --data-dir var").ok();
    assert!(site.path("var/node.key").exists() && !site.path("etc/data").exists());
    assert_mentions(&site.read("etc/iacp.toml"), &[site.path("var").to_str().unwrap()]);
    assert_eq!(site.cli("init again --data-dir var").ok()["eid"], first["eid"]);
}

fn stop_cleanly(process: Process) {
    process.stop(Signal::SIGTERM).exits(0);
}
