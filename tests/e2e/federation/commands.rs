//! Setting a peering up, changing it, and the mistakes on the way.

use std::os::unix::fs::PermissionsExt;

use nix::sys::signal::Signal;
use serde_json::json;

use super::Partners;
use crate::harness::*;

#[test]
fn two_companies_with_no_certificates_come_to_peer_and_export_only_what_they_list() {
    let partners = Partners::new(2);
    let key = partners.site.path("0-gateway.key").metadata().unwrap();
    assert_eq!(key.permissions().mode() & 0o777, 0o600);
    partners.append(0, &partners.stanzas[1].replace("127.0.0.1", "localhost"));
    let (zero, _one) = (partners.start(0), partners.start(1));
    partners.add(
        0,
        "shop-till",
        "--capability pay --capability refund --endpoint http://10.0.0.7/",
    );
    partners.add(0, "payroll", "--capability pay");
    wait_until("the cause to show", || {
        partners.status(0)["sessions"][0]["last_error"]
            .to_string()
            .contains("does not trust this gateway")
    });

    partners.append(1, &partners.stanza(0, "'*'"));
    partners.cli(1, "reload").ok();
    partners.add(1, "scale", "--type tool");
    partners.await_ids(0, &["payroll", "scale", "shop-till"]);
    wait_until("the full sync", || partners.status(1)["sessions"][0]["counts"]["full_syncs"] == 1);
    assert_eq!(partners.ids(1, ""), ["scale"]);

    partners.edit(0, |config| config.replace("export = []", "export = ['shop-*']"));
    partners.cli(0, "reload").ok();
    partners.await_ids(1, &["scale", "shop-till"]);
    assert_fields(
        &partners.agents(1, "--capability pay")[0],
        json!({
            "id": "shop-till", "origin": "gw0.example",
            "endpoints": ["https://example.net/shop-till"], "capabilities": ["pay", "refund"],
        }),
    );
    assert_eq!(partners.ids(0, "--type tool"), ["scale"]);
    assert_eq!(partners.ids(0, "--origin gw0.example --capability refund"), ["shop-till"]);
    let plain = |command| partners.site.plain_cli(&format!("{command} -c 1.toml")).exits(0).stdout;
    assert_mentions(&plain("federation status"), &["gw0.example", "established for", "accepted 1"]);
    assert_mentions(&plain("agent list"), &["shop-till", "pay,refund"]);

    zero.stop(Signal::SIGTERM).exits(0);
    partners.await_ids(1, &["scale"]);
    assert_eq!(partners.status(1)["sessions"][0]["counts"]["withdrawals"], 1);
    let _zero = partners.start(0);
    partners.await_ids(1, &["scale", "shop-till"]);
}

#[test]
fn each_mistake_is_refused_with_its_cause() {
    let partners = Partners::new(2);
    partners.cli(0, "federation init again.example").fails(exit::USAGE, &["already"]);
    partners.cli(9, "federation init Upper.example").fails(exit::USAGE, &["lowercase"]);
    for (setting, cause) in [
        ("hold_time=29s", "federation.hold_time must be from 30s"),
        ("clock_skwe=1s", "clock_skew"),
        ("gateway_id=other.example", "not for gateway_id other.example"),
        ("key=1-gateway.key", "the key is not the certificate's"),
        ("certificate=missing.pem", "missing.pem"),
        ("peer=[{gateway_id='b.example'}]", "needs a certificate or a ca"),
        ("peer=[{gateway_id='b.example',certificate='1-gateway.pem'}]", "does not name it"),
        ("peer=[{gateway_id='b.example',address='192.0.2.1'}]", "HOST:PORT"),
    ] {
        partners.cli(0, &format!("check --set federation.{setting}")).fails(exit::USAGE, &[cause]);
    }
    partners.cli(0, "agent list").fails(exit::FAILED, &["no node is running"]);
    partners.edit(1, |config| config.split("[federation]").next().unwrap().to_owned());
    partners.append(0, "records_per_origin = 1\n");
    let _nodes = [0, 1].map(|i| partners.start(i));
    partners.cli(1, "federation status").fails(exit::FAILED, &["without a [federation] section"]);
    partners.add(0, "one", "");
    partners.add(0, "one", "--capability replaced");
    for (command, code, cause) in [
        ("add x", exit::USAGE, "--endpoint"),
        ("add x --endpoint nonsense", exit::USAGE, "not an absolute URI"),
        ("add x --endpoint http://192.168.0.1", exit::USAGE, "no endpoint is public"),
        ("add x --card 0.toml", exit::USAGE, "not an A2A agent card"),
        ("add x --endpoint https://example.net", exit::FAILED, "records_per_origin"),
        ("remove x", exit::ABSENT, "no local agent"),
    ] {
        partners.cli(0, &format!("agent {command}")).fails(code, &[cause]);
    }
}
