//! The Debian package and its units, under a real systemd, by the steps of docs/install.md.

use serde_json::{Value, json};

use super::server::{ADDRESS, Server};
use super::take_first_steps;
use crate::harness::*;

const CONFIG: &str = "/etc/iacp/iacp.toml";
const AF_XDP_DROP_IN: &str = "/etc/systemd/system/iacp.service.d/af-xdp.conf";

/// A roster of one, started.
fn serving() -> Server {
    let server = Server::with_package();
    let node =
        server.iacp(&format!("init /etc/iacp --data-dir /var/lib/iacp --listen {ADDRESS}:4700"));
    server.sh(&format!(
        "cd /tmp; iacp key new admin.key; iacp key new agent.key
         iacp roster new roster.pem --key admin.key {}
         install -m 644 roster.pem /etc/iacp/
         systemctl enable --now iacp",
        node["member"]
    ));
    server
}

fn status(server: &Server) -> Value {
    server.iacp(&format!("status -c {CONFIG}"))
}

fn assert_serves(server: &Server) {
    wait_until("the node to catch up", || status(server)["catching_up"] == false);
    let flags = format!("--via {ADDRESS}:4700 --timeout 30s");
    let eid =
        &server.iacp(&format!("publish --key /tmp/agent.key --locator {HERE} {flags}"))["eid"];
    assert_eq!(server.iacp(&format!("resolve {eid} {flags}"))["locator"], HERE);
}

fn process_status(server: &Server) -> String {
    server.sh("cat /proc/$(systemctl show iacp --value -p MainPID)/status")
}

/// `systemd-analyze verify` only warns about a setting that it does not know.
fn assert_sound_and_hardened(server: &Server) {
    let verified =
        server.try_sh("systemd-analyze verify iacp.service iacp-tune@eth0.service").exits(0);
    assert_eq!(verified.stdout + &verified.stderr, "");
    server.sh("systemd-analyze security --offline=true --threshold=24 iacp.service");
}

#[test]
#[ignore = "needs root, systemd, dpkg-dev, man, zsh and fish"]
fn the_installed_program_works_for_an_unprivileged_user_and_is_removed_cleanly() {
    let server = Server::with_package();
    server.sh(&format!("test ! -e {}/Cargo.toml", super::CHECKOUT));
    server.sh("useradd --create-home user");
    let _dev = take_first_steps(([127, 0, 0, 1], 4700).into(), |arguments| {
        let user = "setpriv --reuid user --regid user --clear-groups --reset-env";
        server.command(&format!("cd ~user; exec {user} iacp {arguments}"))
    });
    assert_eq!(server.sh("ps -C iacp -o user= | sort -u"), "user");

    assert_mentions(&server.sh("man iacp-doctor"), &["--script"]);
    let bash = r#". /usr/share/bash-completion/completions/iacp
        COMP_WORDS=(iacp doc) COMP_CWORD=1; _iacp iacp doc iacp; echo "${COMPREPLY[@]}""#;
    assert_eq!(server.sh(&format!("bash -c '{bash}'")), "doctor");
    assert_mentions(&server.sh("fish -c 'complete -C \"iacp doctor --scr\"'"), &["--script"]);
    server.sh("zsh -c 'autoload compinit; compinit -D; [[ $_comps[iacp] == _iacp ]] && zsh -n /usr/share/zsh/vendor-completions/_iacp'");

    assert_eq!(server.sh("dpkg --verify iacp"), "");
    server.sh("dpkg --purge iacp; test ! -e /usr/bin/iacp -a ! -e /etc/iacp -a ! -e /var/lib/iacp");
}

#[test]
#[ignore = "needs root, systemd, dpkg-dev and curl"]
fn the_service_runs_confined_and_survives_a_bad_config_an_upgrade_and_a_restore() {
    let server = serving();
    assert_sound_and_hardened(&server);
    let first = status(&server);
    assert_eq!(first["backend"], "io-uring");
    assert_mentions(&process_status(&server), &["CapBnd:\t0000000000000000", "Seccomp:\t2"]);
    assert_eq!(server.sh("ps -C iacp -o user="), "iacp");
    assert_eq!(server.sh(&format!("stat -c '%U:%G %a' {CONFIG}")), "root:iacp 640");
    assert_serves(&server);
    // The filter would fail these quietly: the node could not tell the clock's state, or its card.
    let allowed = server
        .sh("systemctl show iacp -p SystemCallFilter -p ProtectClock -p RestrictAddressFamilies");
    assert_mentions(&allowed, &[" adjtimex", " clock_adjtime", "ProtectClock=no", "AF_NETLINK"]);

    server.sh("systemctl reload iacp");
    server.sh(&format!("cp {CONFIG} /tmp/good; echo 'backnd = 1' >> {CONFIG}"));
    server.try_sh("systemctl reload iacp").exits(1);
    server.sh(&format!("cp {CONFIG} /tmp/bad; cp /tmp/good {CONFIG}; dpkg -i /tmp/iacp.deb"));
    assert_eq!(status(&server)["pid"], first["pid"]);

    server.try_sh(&format!("cp /tmp/bad {CONFIG}; systemctl restart iacp")).exits(1);
    assert_mentions(&server.sh("systemctl show iacp -p ExecStartPre"), &["status=2"]);
    server.sh(&format!(
        r#"cp /tmp/good {CONFIG}; printf '\n[api]\nlisten = "127.0.0.1:4780"\n' >> {CONFIG}
           systemctl restart iacp"#
    ));
    assert_mentions(&server.sh("curl --fail http://127.0.0.1:4780/metrics"), &["iacp_ready"]);
    assert_fields(&status(&server), json!({ "eid": first["eid"], "records": 1 }));

    server.sh(&format!(
        "iacp backup /tmp/backup -c {CONFIG}; systemctl stop iacp; rm /var/lib/iacp/*
         iacp restore /tmp/backup --alone -c {CONFIG}; systemctl reset-failed; systemctl start iacp"
    ));
    assert_fields(&status(&server), json!({ "eid": first["eid"], "records": 1 }));

    server.sh("dpkg --purge iacp; test -e /var/lib/iacp/node.key");
    assert_eq!(server.sh("ps -C iacp -o pid= || true"), "");
}

#[test]
#[ignore = "needs root, systemd and dpkg-dev"]
fn systemd_replaces_a_node_that_stops_feeding_its_watchdog() {
    let server = serving();
    server.sh("mkdir /etc/systemd/system/iacp.service.d; cd /etc/systemd/system/iacp.service.d
         printf '[Service]\\nWatchdogSec=4s\\nTimeoutAbortSec=1s\\nRestartSec=0\\n' > brisk.conf
         systemctl daemon-reload; systemctl restart iacp");
    let show = |property: &str| server.sh(&format!("systemctl show iacp --value -p {property}"));
    let started = show("WatchdogTimestampMonotonic");
    wait_until("systemd to hear the node", || show("WatchdogTimestampMonotonic") != started);
    assert_eq!(show("NRestarts"), "0");
    server.sh("systemctl kill --signal STOP iacp");
    wait_until("a new node", || show("NRestarts") == "1" && show("SubState") == "running");
    assert_serves(&server);
}

#[test]
#[ignore = "needs root, systemd and dpkg-dev"]
fn the_tuning_unit_and_doctors_mend_make_the_service_fit_for_af_xdp() {
    let server = serving();
    server.sh(&format!(
        r#"systemctl stop iacp
           sed -i -e 's/^backend = .*/backend = "af-xdp"/' -e 's/^workers = .*/workers = "{}"/' {CONFIG}
           systemctl enable --now iacp-tune@eth0"#,
        two_cpus()[1]
    ));
    assert_mentions(&server.sh("ethtool -l eth0 | tr -d '\\t'"), &["settings:\nRX:1\n"]);
    server.try_sh("systemctl start iacp").exits(1);

    let report = server.iacp(&format!("doctor -c {CONFIG}"));
    let mut findings = report["checks"].as_array().unwrap().iter();
    let mend = &findings.find(|it| it["check"] == "capabilities").unwrap()["mend"];
    mend.as_array().unwrap().iter().for_each(|command| _ = server.sh(command.as_str().unwrap()));
    server.sh(&format!("test -e {AF_XDP_DROP_IN}; systemctl restart iacp"));
    assert_eq!(status(&server)["backend"], "af-xdp");
    // CAP_NET_ADMIN, CAP_NET_RAW and CAP_BPF.
    assert_mentions(&process_status(&server), &["CapBnd:\t0000008000003000"]);
    assert_eq!(server.iacp(&format!("doctor -c {CONFIG}"))["failures"], 0);
    assert_serves(&server);
    assert_sound_and_hardened(&server);
}
