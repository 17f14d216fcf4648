//! What a reload, a backup and a restore do to a gateway.

use nix::sys::signal::Signal::{SIGHUP, SIGKILL};
use serde_json::json;

use super::Partners;
use crate::harness::*;

impl Partners {
    /// Adds a key to the `[federation]` section.
    fn set(&self, i: usize, line: &str) {
        self.edit(i, |text| text.replace("[federation]\n", &format!("[federation]\n{line}\n")));
    }
}

#[test]
fn peers_limits_and_redaction_change_while_the_session_that_they_do_not_touch_stays() {
    let partners = Partners::new(3);
    partners.append(0, &partners.stanza(1, "'*'"));
    // Only gateway 0 dials, so that no collision counts as a second session.
    let undialled = partners.stanza(0, "").replace("address =", "# address =");
    (1..3).for_each(|i| partners.append(i, &undialled));
    let mut nodes = [0, 1, 2].map(|i| partners.start(i));
    partners.add(0, "till", "--endpoint https://till.corp.example.org/");
    partners.await_ids(1, &["till"]);
    let endpoints = || partners.agents(1, "")[0]["endpoints"].as_array().unwrap().len();
    assert_eq!(endpoints(), 2);

    partners.append(0, &partners.stanza(2, "'*'"));
    partners.set(0, "records_per_origin = 1\ninternal_domains = ['corp.example.org']\nttl = '1m'");
    let certificate = partners.site.read("0-gateway.pem");
    partners.site.write("0-gateway.pem", &partners.site.read("1-gateway.pem"));
    partners.cli(0, "reload").fails(exit::USAGE, &["nothing was reloaded", "not for gateway_id"]);
    assert_eq!(partners.status(0)["sessions"].as_array().unwrap().len(), 1);

    partners.site.write("0-gateway.pem", &certificate);
    nodes[0].signal(SIGHUP);
    partners.await_ids(2, &["till"]);
    wait_until("the endpoint to be redacted", || endpoints() == 1);
    partners.cli(0, "agent add x --endpoint https://example.net").fails(exit::FAILED, &["1 local"]);
    assert_fields(
        &partners.cli(0, "reload").ok(),
        json!({ "applied": [], "needs_restart": ["federation.ttl"], "certificates": true }),
    );
    assert_eq!(partners.status(1)["sessions"][0]["counts"]["sessions"], 1);
}

#[test]
fn a_certificate_that_is_replaced_under_the_same_name_is_taken() {
    let partners = Partners::pair();
    let _nodes = [0, 1].map(|i| partners.start(i));
    partners.add(0, "till", "");
    partners.await_ids(1, &["till"]);
    partners.site.cli("federation init gw0.example -c new.toml").ok();
    let [old, new] = ["0", "new"].map(|it| partners.site.read(&format!("{it}-gateway.pem")));
    for ending in ["pem", "key"] {
        let text = partners.site.read(&format!("new-gateway.{ending}"));
        partners.site.write(&format!("0-gateway.{ending}"), &text);
    }
    partners.edit(1, |config| config.replace(&old, &new));
    assert_eq!(partners.cli(1, "reload").ok()["applied"], json!(["federation.peer"]));
    assert_eq!(partners.cli(0, "reload").ok()["applied"], json!([]));
    partners.add(0, "scale", "");
    partners.await_ids(1, &["scale", "till"]);
}

#[test]
fn a_restored_gateway_has_its_agents_and_signs_past_what_it_signed_after_the_backup() {
    let partners = Partners::pair();
    let [zero, _one] = [0, 1].map(|i| partners.start(i));
    partners.add(0, "till", "--capability old");
    assert_eq!(partners.cli(0, "backup b").ok()["federation"], true);
    partners.add(0, "till", "--capability new");
    wait_until("the change to arrive", || partners.ids(1, "--capability new") == ["till"]);
    zero.stop(SIGKILL);

    partners.cli(0, "restore b").fails(exit::FAILED, &["store.redb and federation.redb"]);
    partners.cli(0, "restore b --replace").ok();
    let _zero = partners.start(0);
    wait_until("the restored record", || partners.ids(1, "--capability old") == ["till"]);
    let counts = &partners.status(1)["sessions"][0]["counts"];
    assert_eq!([&counts["stale"], &counts["conflicts"]].map(|it| it.as_u64().unwrap_or(0)), [0, 0]);
}
