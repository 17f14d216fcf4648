//! What a key's standing does to the names that depend on it.

use serde_json::json;

use super::*;

impl Zone {
    /// Signs two bindings of one name and generation, as the files `one` and `other`.
    fn equivocate(&self, curator: &str, generation: u64) {
        for (file, to) in [("one", self.agent), ("other", self.owner)] {
            self.name(&format!(
                "bind {SHOP}.x --key {curator}.key --to {to} --generation {generation} -o {file}"
            ))
            .ok();
        }
    }

    fn revoke(&self, key: &str, flags: &str) {
        self.overlay
            .cli(0, &format!("revoke --key {key}.key --reason key-compromise {flags}"))
            .ok();
    }
}

#[test]
fn an_owner_recovers_from_a_leaked_agent_key() {
    let zone = Zone::on(running(7));
    zone.revoke("agent", "");
    let revoked = zone.resolve(TILL).fails(exit::UNTRUSTED, &["revoked"]);
    assert_fields(
        &revoked,
        json!({ "name": TILL, "eid": zone.agent, "standing": "revoked", "locator": null }),
    );
    let new = zone.overlay.site.key("new");
    zone.overlay.publish(0, "new", THERE).ok();
    zone.bind(TILL, "manager", new).ok();
    assert_fields(&zone.resolve(TILL).ok(), json!({ "eid": new, "locator": THERE }));
}

#[test]
fn two_bindings_for_one_generation_put_the_zone_in_quarantine_as_it_was() {
    let zone = Zone::on(running(7));
    zone.name(&format!("bind {TILL} --key manager.key --to {} -o signed-before", zone.owner)).ok();
    zone.equivocate("manager", 5);
    zone.name("submit one").ok();
    zone.name("submit other").fails(exit::FAILED, &["is an offence"]);
    let ledger = || zone.overlay.cli(0, &format!("ledger {}", zone.manager)).ok();
    let ledger = wait_for("the replicas' own ticket", || {
        Some(ledger()).filter(|it| it["standing"] == "challenged")
    });
    assert_eq!(ledger["entries"][0]["evidence"]["grants"][0]["name"], format!("{SHOP}.x"));

    zone.bind(TILL, "manager", zone.owner).fails(exit::FAILED, &[SHOP, "quarantine"]);
    zone.name("submit signed-before").fails(exit::FAILED, &[SHOP, "quarantine"]);
    let found = zone.resolve(TILL).ok();
    assert_eq!(
        (&found["eid"], &found["chain"][1]["standing"]),
        (&json!(zone.agent), &json!("challenged"))
    );
    zone.bind(TILL, "owner", zone.agent).ok();
}

#[test]
fn a_slashed_curator_voids_all_below_it() {
    let mut overlay = planned(7);
    overlay.set("quorum.challenge_window", "0s");
    overlay.set("quorum.slash_after", 1);
    overlay.start_all();
    let zone = Zone::on(overlay);
    zone.equivocate("owner", 5);
    zone.overlay.cli(0, "accuse one other --key agent.key").ok();
    let link = json!({ "name": ROOT, "role": "root", "key": zone.owner, "cause": "slashed" });
    assert_eq!(zone.broken(&[ROOT, "is slashed"]), link);
    zone.bind(TILL, "manager", zone.agent).fails(exit::FAILED, &["is slashed"]);
}

#[test]
fn a_revoked_delegate_voids_its_names_until_they_are_signed_anew() {
    let zone = Zone::on(running(7));
    let heir = zone.overlay.site.key("heir");
    zone.revoke("manager", "--successor heir.key");
    assert_eq!(zone.broken(&[SHOP, "is revoked"])["key"], json!(zone.manager));
    zone.bind(TILL, "heir", zone.agent).fails(exit::FAILED, &["no authority"]);

    zone.name(&format!("delegate {SHOP} --key owner.key --to {heir}")).ok();
    assert_eq!(zone.broken(&[TILL, "no authority"])["cause"], "unauthorised");
    zone.bind(TILL, "heir", zone.agent).ok();
    zone.resolve(TILL).ok();
}
