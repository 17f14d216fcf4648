//! `iacp doctor` on this host. Large machines are in its unit tests.

use serde_json::Value;

use crate::harness::*;

#[track_caller]
fn finding<'a>(report: &'a Value, check: &str) -> &'a Value {
    report["checks"].as_array().unwrap().iter().find(|it| it["check"] == check).expect(check)
}

#[test]
fn doctor_goes_by_the_config_and_by_the_node_that_runs_with_it() {
    let mut overlay = Overlay::planned(Backend::IoUring, 1);
    overlay.set("dataplane.socket_buffer_bytes", 4096);
    overlay.start_all();
    let report = overlay.site.cli("doctor -c node-0.toml").ok();
    assert_eq!(report["pid"], overlay.nodes[0].process().pid().as_raw());
    assert_eq!(report["cores"], overlay.site.cli("check -c node-0.toml").ok()["cores"]);
    for (check, verdict) in [("io-uring", "ok"), ("buffers", "ok"), ("queues", "skip")] {
        assert_eq!(finding(&report, check)["verdict"], verdict, "{report}");
    }

    let greedy = "doctor --set dataplane.socket_buffer_bytes=1073741824";
    let mend = "sysctl -w net.core.rmem_max=1073741824 net.core.wmem_max=1073741824";
    assert_eq!(finding(&overlay.site.cli(greedy).ok(), "buffers")["mend"][0], mend);
    assert_mentions(&overlay.site.plain_cli(greedy).exits(0).stdout, &["warn  buffers", mend]);
    let script = overlay.site.plain_cli(&format!("{greedy} --script")).exits(0).stdout;
    assert!(script.lines().any(|line| line == mend), "{script}");
}

#[test]
fn doctor_fails_if_the_node_could_not_start() {
    let site = Site::new(Backend::Auto);
    site.write(
        "xdp.toml",
        "listen = ['192.0.2.9:4700']\n[dataplane]\nbackend = 'af-xdp'\ninterface = 'missing0'",
    );
    let report = site.cli("doctor -c xdp.toml").fails(exit::FAILED, &["cannot run as configured"]);
    assert_eq!(finding(&report, "queues")["verdict"], "fail");
    let plain = site.plain_cli("doctor -c xdp.toml").exits(exit::FAILED);
    assert_mentions(&plain.stdout, &["FAIL  queues", "missing0"]);
    site.cli("doctor --set dataplane.backend=af-xdp").fails(exit::USAGE, &["dataplane.interface"]);
    site.cli("doctor --set cores.workers=8191").fails(exit::USAGE, &["CPU 8191"]);
}

#[test]
#[ignore = "needs root: creates network namespaces"]
fn the_mends_for_queues_and_tracking_work_on_a_real_kernel() {
    let overlay = Overlay::planned_at(Site::on(Lan::new(1, 4), Backend::Auto), 1);
    overlay.save();
    let host = &overlay.site.lan().hosts[0].namespace;
    host.nft("add table inet firewall; add chain inet firewall input { type filter hook input priority 0; }");
    host.nft("add rule inet firewall input ct state established accept");
    let doctor = || {
        overlay.site.spawn_node("doctor -c node-0.toml --set cores.workers=0 --json").wait().ok()
    };

    let before = doctor();
    for check in ["queues", "conntrack"] {
        // Twice, as at a restart of the tuning unit.
        for mend in [finding(&before, check)["mend"][0].as_str().expect(check); 2] {
            host.inside(|| super::run("sh", &["-ec", mend]));
        }
        assert_eq!(finding(&doctor(), check)["verdict"], "ok");
    }
    assert_mentions(&host.run("ethtool -l eth0").replace('\t', ""), &["settings:\nRX:1\n"]);

    let mut overlay = overlay;
    overlay.start_all();
    overlay.client(0).publish(&identity("agent"), &at(HERE), HOUR).unwrap();
    let host = &overlay.site.lan().hosts[0].namespace;
    assert_eq!(host.run("cat /proc/sys/net/netfilter/nf_conntrack_count"), "0\n");
}
