//! Configs that work, and the messages for those that cannot.

use nix::libc;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use serde_json::json;

use crate::harness::*;

on_each_backend!(
    a_node_needs_no_config_file,
    a_port_in_use_is_named,
    a_second_node_cannot_share_the_port_of_several_workers,
    a_data_directory_in_use_is_named,
);

fn a_node_needs_no_config_file(backend: Backend) {
    let overlay = Overlay::planned(backend, 1);
    let flags = format!("--set listen={} {}", overlay.nodes[0].address, overlay.site.node_flags());
    let mut node = overlay.spawn_run(&flags);
    node.await_output("\n");
    let agent = overlay.site.key("agent");
    overlay.publish(0, "agent", HERE).ok();
    assert_eq!(overlay.resolve(0, agent).ok()["locator"], HERE);
    assert_fields(
        &overlay.site.cli("status").ok(),
        json!({ "records": 1, "backend": backend.name() }),
    );
}

#[test]
fn a_config_with_bom_and_crlf_works_and_its_paths_start_beside_it() {
    let overlay = Overlay::planned(Backend::Auto, 1);
    std::fs::create_dir(overlay.site.path("etc")).unwrap();
    let config = format!(
        "network = \"staging\"\nlisten = [\"{}\"]\n\n[dataplane] # comment\nbackend = \"mio\"\n",
        overlay.nodes[0].address
    );
    overlay.site.write("etc/iacp.toml", &with_bom_and_crlf(&config));
    let mut node = overlay.spawn_run("-c etc/iacp.toml");
    node.await_output("\n");
    assert_fields(
        &overlay.site.cli("status -c etc/iacp.toml").ok(),
        json!({ "network": "staging", "backend": "mio" }),
    );
    assert!(overlay.site.path("etc/data").is_dir());
}

#[test]
fn an_unknown_key_is_named_with_its_line_and_the_nearest_known_key() {
    let overlay = Overlay::planned(Backend::Auto, 1);
    let listen = format!("listen = [\"{}\"]", overlay.nodes[0].address);
    let config = format!("{listen}\n\n[cores]\nverify = \"auto\"\nwrokers = \"auto\"\n");
    let phrases = ["typo.toml, line 5", "\"wrokers\"", "nearest known key is \"workers\""];
    for text in [with_bom_and_crlf(&config), config] {
        overlay.site.write("typo.toml", &text);
        overlay.site.cli("check -c typo.toml").fails(exit::USAGE, &phrases);
        overlay.spawn_run("-c typo.toml").wait().fails(exit::USAGE, &phrases);
    }
    overlay.refusal("--set routing.alpah=2").fails(exit::USAGE, &["alpah", "\"alpha\""]);
}

#[test]
fn a_limit_out_of_range_is_named() {
    let overlay = Overlay::planned(Backend::Auto, 1);
    for (key, value) in [("ticket_rate", "0"), ("table_slots", "0"), ("cooldown", "2m")] {
        let key = format!("limits.{key}");
        overlay
            .refusal(&format!("--set {key}={value}"))
            .fails(exit::USAGE, &[&key, "must be from"]);
    }
}

#[test]
fn a_node_outside_its_roster_is_told_so() {
    let overlay = Overlay::planned(Backend::Auto, 1);
    let stranger = overlay.site.key("stranger").to_string();
    overlay.refusal("--set key=stranger.key").fails(exit::USAGE, &[&stranger, "not in the roster"]);
}

#[track_caller]
fn assert_port_is_refused(overlay: &Overlay) {
    let address = overlay.nodes[0].address.to_string();
    overlay
        .refusal("--set data_dir=second")
        .fails(exit::FAILED, &[&address, "port is already in use"]);
}

fn a_port_in_use_is_named(backend: Backend) {
    let overlay = Overlay::planned(backend, 1);
    let _holder = overlay.site.occupy(0);
    assert_port_is_refused(&overlay);
}

fn a_second_node_cannot_share_the_port_of_several_workers(backend: Backend) {
    let (mut overlay, [a, b]) = (Overlay::planned(backend, 1), two_cpus());
    overlay.set("cores.workers", format!("{a},{b}"));
    overlay.start_all();
    assert_port_is_refused(&overlay);

    // Each command has a new source port, so that both workers get some.
    let agent = overlay.site.key("agent");
    for locator in [HERE, THERE].repeat(5) {
        overlay.publish(0, "agent", locator).ok();
        assert_eq!(overlay.resolve(0, agent).ok()["locator"], locator);
    }
}

fn a_data_directory_in_use_is_named(backend: Backend) {
    let overlay = Overlay::running(backend, 1);
    let holder = overlay.nodes[0].process().pid();
    overlay
        .refusal(&format!("--set listen={}", overlay.site.address(1)))
        .fails(exit::FAILED, &["data directory node-0", &format!("in use by process {holder}")]);
    assert_eq!(overlay.status(0)["pid"], holder.as_raw());
}

/// As a container's default profile does.
fn block_io_uring() {
    let filter = SeccompFilter::new(
        [(libc::SYS_io_uring_setup, Vec::new())].into(),
        SeccompAction::Allow,
        SeccompAction::Errno(libc::EPERM as u32),
        std::env::consts::ARCH.try_into().unwrap(),
    );
    seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
}

#[test]
fn auto_takes_io_uring_where_it_works() {
    assert_eq!(Overlay::running(Backend::Auto, 1).status(0)["backend"], "io-uring");
}

#[test]
fn auto_falls_back_from_blocked_io_uring_and_says_why() {
    restricted(block_io_uring, || {
        let overlay = Overlay::running(Backend::Auto, 1);
        let (status, cause) = (overlay.status(0), ["io_uring", "seccomp"]);
        assert_eq!(status["backend"], "mio");
        assert_mentions(status["backend_reason"].as_str().unwrap(), &cause);
        assert_mentions(&overlay.nodes[0].process().stderr(), &cause);
        overlay.client(0).publish(&identity("agent"), &at(HERE), HOUR).unwrap();
    });
}

#[test]
fn blocked_io_uring_is_named_when_it_was_asked_for() {
    restricted(block_io_uring, || {
        let overlay = Overlay::planned(Backend::IoUring, 1);
        overlay.refusal("").fails(exit::FAILED, &["dataplane.backend", "io_uring", "seccomp"]);
    });
}
