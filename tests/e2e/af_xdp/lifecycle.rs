//! Starting, failing to start, ending, and losing the link.

use nix::sys::signal::Signal::{SIGKILL, SIGTERM};

use super::{assert_serves_by_af_xdp, host, packets};
use crate::harness::*;

#[test]
#[ignore = "needs root: creates network namespaces"]
fn the_program_ends_with_the_node_which_restarts_at_once() {
    let mut overlay = Overlay::running(Backend::AfXdp, 1);
    for signal in [SIGKILL, SIGTERM] {
        assert!(host(&overlay, 0).has_xdp_program());
        overlay.stop(0..1, signal);
        assert!(!host(&overlay, 0).has_xdp_program(), "after {signal}");
        overlay.start_all();
        assert_serves_by_af_xdp(&overlay);
        overlay.restart(0..1, signal);
        assert_serves_by_af_xdp(&overlay);
    }
}

#[test]
#[ignore = "needs root: creates network namespaces"]
fn a_second_instance_is_named_and_the_first_goes_on() {
    let overlay = Overlay::running(Backend::AfXdp, 1);
    let flags = format!("--set data_dir=second --set listen={}:7000", host(&overlay, 0).ipv4());
    overlay.refusal(&flags).fails(exit::FAILED, &[INTERFACE, "second instance"]);
    assert_serves_by_af_xdp(&overlay);
}

#[test]
#[ignore = "needs root: creates network namespaces"]
fn a_wrong_interface_or_queue_is_named_by_run_and_by_check() {
    let overlay = Overlay::planned(Backend::AfXdp, 1);
    for (setting, phrases) in [
        ("interface=eth9", ["eth9", "no such interface"]),
        ("interface=lo", ["on lo", "not an Ethernet interface"]),
        ("queues=[1]", ["dataplane.queues", "1 receive queues of eth0"]),
    ] {
        let flags = format!("--set dataplane.{setting}");
        overlay.refusal(&flags).fails(exit::FAILED, &phrases);
        overlay.site.cli(&format!("check -c node-0.toml {flags}")).fails(exit::FAILED, &phrases);
    }
}

#[test]
#[ignore = "needs root: creates network namespaces"]
fn each_missing_privilege_is_named() {
    let overlay = Overlay::planned(Backend::AfXdp, 1);
    overlay.save();
    for capability in ["bpf", "net_admin", "net_raw", "ipc_lock"] {
        // CAP_SYS_ADMIN would stand in for the first two, and a high limit for the last.
        let launcher =
            format!("prlimit --memlock=65536 setpriv --bounding-set -sys_admin,-{capability}");
        let ended = overlay.spawn_run_on(0, &launcher, "-c node-0.toml").wait();
        ended.fails(exit::FAILED, &[INTERFACE, &format!("CAP_{}", capability.to_uppercase())]);
        assert!(!host(&overlay, 0).has_xdp_program());
    }
}

#[test]
#[ignore = "needs root: creates network namespaces"]
fn check_does_not_disturb_a_running_node() {
    let overlay = Overlay::running(Backend::AfXdp, 1);
    // It shows the program's id.
    let link = || host(&overlay, 0).namespace.run(&format!("ip link show {INTERFACE}"));
    let before = link();
    let checked = overlay.site.cli("check -c node-0.toml").ok();
    assert_mentions(&checked.to_string(), &["af-xdp", "1 of 1 queues of eth0"]);
    assert_eq!(link(), before);
    assert_serves_by_af_xdp(&overlay);
}

#[test]
#[ignore = "needs root: creates network namespaces"]
fn a_node_survives_its_link_going_down_and_up() {
    let overlay = Overlay::running(Backend::AfXdp, 1);
    let (node, switch) = (host(&overlay, 0), &overlay.site.lan().switch);
    let (agent, port) = (identity("agent").eid(), node.switch_port());
    // An operator's doing, and then a pulled cable.
    for (side, interface) in [(node, INTERFACE), (switch, &*port)] {
        // Under load, so that replies may be on their way.
        let before = packets(&overlay, 0);
        let load =
            format!("bench --workload ping --duration 60s --via {}", overlay.nodes[0].address);
        let load = overlay.site.spawn_client(&load, &[]);
        wait_until("the load", || packets(&overlay, 0) > before + 1000);
        side.namespace.run(&format!("ip link set {interface} down"));
        drop(load);
        overlay.cli(0, &format!("resolve {agent} --timeout 300ms")).fails(exit::UNAVAILABLE, &[]);
        side.namespace.run(&format!("ip link set {interface} up"));
        assert_serves_by_af_xdp(&overlay);
    }
}
