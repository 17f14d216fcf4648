//! `iacp dev`.

use std::path::Path;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::harness::*;

on_each_backend!(dev_runs_seven_nodes_as_documented, dev_keeps_its_records_and_settings_in_its_dir);

fn spawn_dev(site: &Site, flags: &str) -> Process {
    site.spawn_node(&format!("dev --port {} {flags}", site.address(0).port()))
}

fn announcement(dev: &mut Process) -> Value {
    serde_json::from_str(&dev.await_output("\n")).unwrap()
}

fn is_alive(pid: Pid) -> bool {
    Path::new(&format!("/proc/{pid}")).exists()
}

fn dev_runs_seven_nodes_as_documented(backend: Backend) {
    let site = Site::new(backend);
    let mut dev = spawn_dev(&site, &format!("--dir D {}", site.node_flags()));
    let banner = dev.await_output("Ctrl-C");
    assert!(banner.starts_with("ready"), "{banner}");

    let pid =
        |node| Pid::from_raw(site.read(&format!("D/node-{node}/pid")).trim().parse().unwrap());
    let pids: Vec<_> = (0..7).map(pid).collect();
    for (node, pid) in pids.iter().enumerate() {
        assert_fields(
            &site.cli(&format!("status -c D/node-{node}/iacp.toml")).ok(),
            json!({
                "pid": pid.as_raw(), "listen": [site.address(node)], "peers": 6,
                "backend": backend.name(),
            }),
        );
    }

    let outputs = try_commands(&site, &banner);
    assert_mentions(&outputs[0], &["nominal", "https://sample.example"]);
    assert_mentions(&outputs[3], &["nominal", "192.0.2.7:443"]);

    let url = banner.lines().find_map(|line| line.trim().strip_prefix("curl http://")).unwrap();
    let (address, path) = url.split_at(url.find('/').unwrap());
    assert_eq!(address, format!("127.0.0.1:{}", site.address(80).port()));
    if backend != Backend::AfXdp {
        let http = Http(address.parse().unwrap());
        wait_until("a resolve over HTTP", || http.get(path).status == 200);
    }

    kill(pids[3], Signal::SIGKILL).unwrap();
    wait_until("dev to notice", || dev.stderr().contains("node 3 has ended"));
    site.cli(&format!("unpublish --key agent.key --via {} --timeout 30s", site.address(1))).ok();
    site.cli("status -c D/node-3/iacp.toml").fails(exit::FAILED, &["no node is running"]);
    assert_eq!(pids.iter().filter(|&&pid| is_alive(pid)).count(), 6);

    dev.stop(Signal::SIGTERM).exits(0);
    assert!(!pids.into_iter().any(is_alive));
}

/// Runs the banner's commands as a shell would, and gives what each printed.
fn try_commands(site: &Site, banner: &str) -> Vec<String> {
    let program = shlex::try_quote(env!("CARGO_BIN_EXE_iacp")).unwrap();
    let run = |command: &str| {
        let patience = if command.contains("--via") { "--timeout 30s" } else { "" };
        site.plain_cli(&format!("{} {patience}", command.replace(&*program, ""))).exits(0).stdout
    };
    let expand = |line: &str| match line.split_once("$(") {
        Some((before, rest)) => {
            let (inner, after) = rest.rsplit_once(')').unwrap();
            format!("{before}{}{after}", run(inner))
        }
        None => line.to_owned(),
    };
    let commands = banner.lines().filter(|line| line.trim().starts_with(&*program));
    commands.map(|line| run(&expand(line))).collect()
}

fn dev_keeps_its_records_and_settings_in_its_dir(backend: Backend) {
    let site = Site::new(backend);
    let (agent, flags) = (site.key("agent"), "--json --nodes 3 --dir D");
    let via = format!("--via {} --network staging --timeout 30s", site.address(2));
    let mut dev = spawn_dev(&site, &format!("{flags} --set network=staging {}", site.node_flags()));
    let first = announcement(&mut dev);
    site.cli(&format!("publish --key agent.key --locator {HERE} {via}")).ok();
    dev.stop(Signal::SIGINT).exits(0);
    for node in 0..3 {
        let config: toml::Table = site.read(&format!("D/node-{node}/iacp.toml")).parse().unwrap();
        assert_eq!(config["network"].as_str(), Some("staging"));
        assert_eq!(config["dataplane"]["backend"].as_str(), Some(backend.name()));
    }

    let mut dev = spawn_dev(&site, flags);
    assert_eq!(announcement(&mut dev), first);
    assert_eq!(site.cli(&format!("resolve {agent} {via}")).ok()["locator"], HERE);
    dev.stop(Signal::SIGTERM).exits(0);
}

#[test]
fn dev_without_a_dir_leaves_nothing_behind() {
    let site = Site::new(Backend::Auto);
    let mut dev = spawn_dev(&site, "--json --nodes 1");
    let dir = site.path(announcement(&mut dev)["dir"].as_str().unwrap());
    assert!(dir.join("node-0/iacp.toml").is_file());
    dev.stop(Signal::SIGTERM).exits(0);
    assert!(!dir.exists());
}

#[test]
fn dev_names_the_node_whose_port_is_taken() {
    let site = Site::new(Backend::Auto);
    let _holder = site.occupy(1);
    let ended = spawn_dev(&site, "--json --nodes 2").wait();
    ended.fails(exit::FAILED, &["node 1", &site.address(1).to_string(), "port is already in use"]);
}
