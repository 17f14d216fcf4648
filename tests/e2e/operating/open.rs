//! Overlays without a roster.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::servers::{OPEN, Servers};
use crate::harness::*;

#[test]
fn dev_runs_an_open_overlay_that_a_client_with_an_admin_refuses() {
    let servers = Servers::new();
    let (site, admin) = (&servers.site, identity("admin").eid());
    let settings = "--set admission.mode=pow --set admission.key_bits=6";
    let mut dev =
        site.spawn_node(&format!("dev --json --port {} {settings}", site.address(0).port()));
    let ready: Value = serde_json::from_str(&dev.await_output("\n")).unwrap();
    assert_fields(&ready, json!({ "admin": null }));

    let (agent, via) =
        (site.key("agent"), |node| format!("--via {} --timeout 30s", site.address(node)));
    site.cli(&format!("publish --key agent.key --locator {HERE} {}", via(1))).ok();
    let resolve = format!("resolve {agent} {}", via(6));
    assert_fields(
        &site.cli(&resolve).ok(),
        json!({ "locator": HERE, "confirmed": true, "needed": 5 }),
    );

    let refusal = ["is open", &admin.to_string()];
    site.cli(&format!("{resolve} --trust {admin}")).fails(exit::FAILED, &refusal);
    servers.sign("new", &agent.to_string());
    site.cli(&format!("roster push roster.pem {}", via(0))).fails(exit::FAILED, &refusal);
    dev.stop(Signal::SIGTERM).exits(0);
}

#[test]
fn a_key_without_enough_work_is_refused() {
    let mut servers = Servers::new();
    servers.init(OPEN);
    let worth = servers.site.key("lazy").work();
    let flags = format!("--set key=../lazy.key --set admission.key_bits={}", worth + 1);
    let advice = [&format!("worth {worth} bits"), &*format!("iacp key new --work {}", worth + 1)];
    servers.spawn(0, &flags).wait().fails(exit::USAGE, &advice);
}

#[test]
fn the_first_node_is_told_to_get_seeds_and_shows_its_key_bits() {
    let mut servers = Servers::new();
    let init = format!("init s0 {OPEN} --listen {}", servers.site.address(0));
    assert_mentions(&servers.site.plain_cli(&init).exits(0).stdout, &["to `bootstrap`"]);
    servers.start(0);
    assert_fields(&servers.status(0), json!({ "key_bits": 4, "roster": null, "removed": false }));
    assert_mentions(&servers.site.plain_cli("status -c s0/iacp.toml").stdout, &["worth 4 bits"]);
}
