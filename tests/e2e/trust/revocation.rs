//! `revoke`, `unrevoke`, and successors.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use iacp_client::{Cause, Standing};
use serde_json::json;
use strum::VariantNames;

use super::*;

#[test]
fn every_reason_revokes_and_a_repeat_changes_nothing() {
    let overlay = Overlay::running(Backend::Auto, 7);
    assert_eq!(Cause::VARIANTS.len(), 6);
    for reason in Cause::VARIANTS {
        let (agent, flags) = (overlay.agent(reason), format!("--reason {reason}"));
        let first = overlay.revoke(reason, &flags).ok();
        assert_fields(
            &first,
            json!({ "eid": agent, "reason": reason, "new": true, "votes": 4, "needed": 5 }),
        );
        assert_fields(
            &overlay.resolve(6, agent).fails(exit::UNTRUSTED, &["revoked", reason]),
            json!({ "standing": "revoked", "reason": reason, "locator": null, "confirmed": true }),
        );
        let again = overlay.revoke(reason, &flags).ok();
        assert_fields(&again, json!({ "new": false, "date": first["date"] }));
        assert_eq!(entries(&overlay.ledger(agent)), ["revocation in-force"]);
    }
    overlay.revoke("administrative", "--reason whim").fails(exit::USAGE, &["key-compromise"]);
    overlay.cli(0, "revoke --key administrative.key").fails(exit::USAGE, &["--reason"]);
    overlay.revoke("absent", "").fails(exit::USAGE, &["absent.key"]);
}

#[test]
fn a_successor_is_a_claim_that_is_followed_only_on_request() {
    let overlay = Overlay::running(Backend::Auto, 3);
    let [first, second] = ["first", "second"].map(|name| overlay.agent(name));
    let (third, follow) = (overlay.site.key("third"), format!("resolve {first} --follow"));
    overlay.revoke("first", "--successor first.key").fails(exit::USAGE, &["own successor"]);
    overlay.revoke("first", "--successor second.key").ok();
    let shown = overlay.resolve(1, first).fails(exit::UNTRUSTED, &["claims", &second.to_string()]);
    assert_fields(&shown, json!({ "successor": second, "locator": null }));

    overlay.revoke("second", "--successor third.key").ok();
    let absent = overlay.cli(1, &follow).fails(exit::ABSENT, &["no record", &first.to_string()]);
    assert_eq!(absent["eid"], json!(third));
    overlay.publish(0, "third", THERE).ok();
    assert_fields(
        &overlay.cli(1, &follow).ok(),
        json!({ "eid": third, "locator": THERE, "followed": [first, second] }),
    );

    // Only a certificate that was signed offline can close a loop.
    overlay.revoke("third", "--successor first.key").fails(exit::FAILED, &["is revoked"]);
    overlay.revoke("third", "--successor first.key -o loop.cert").ok();
    overlay.cli(0, "revoke --record loop.cert").ok();
    assert_fields(
        &overlay.cli(1, &follow).fails(exit::UNTRUSTED, &["revoked"]),
        json!({ "eid": third, "followed": [first, second] }),
    );
}

#[test]
fn rival_successors_cancel_out_and_neither_can_undo_the_other() {
    let overlay = Overlay::running(Backend::Auto, 3);
    let [agent, ..] = ["agent", "heir", "thief"].map(|name| overlay.agent(name));
    overlay.revoke("agent", "--successor thief.key").ok();
    overlay.revoke("agent", "--successor heir.key").ok();
    overlay.unrevoke(agent, "thief").fails(exit::FAILED, &[&identity("heir").eid().to_string()]);
    assert_fields(
        &overlay.cli(1, &format!("resolve {agent} --follow")).fails(exit::UNTRUSTED, &["revoked"]),
        json!({ "eid": agent, "successor": null, "followed": [] }),
    );
}

#[test]
fn the_library_follows_eight_successors_and_no_more() {
    let overlay = Overlay::running(Backend::Auto, 1);
    let (keys, mut client) =
        (Vec::from_iter((0..10).map(|n| identity(&format!("key-{n}")))), overlay.client(0));
    client.publish(&keys[9], &at(HERE), HOUR).unwrap();
    for pair in keys.windows(2) {
        client.revoke(&pair[0], Cause::OperationalRotation, Some(&pair[1])).unwrap();
    }
    for (start, standing) in [(1, Standing::Nominal), (0, Standing::Revoked)] {
        let trail = client.follow(keys[start].eid()).unwrap();
        assert_eq!((trail.revoked.len(), trail.end.eid), (8, keys[start + 8].eid()));
        assert_eq!(trail.end.standing, standing);
    }
}

#[test]
fn a_certificate_signed_in_advance_revokes_without_the_key() {
    let overlay = Overlay::running(Backend::Auto, 3);
    let (site, agent) = (&overlay.site, overlay.agent("agent"));
    // Nothing listens at this address.
    let sign = format!("revoke --key agent.key --reason key-compromise --via {}", site.address(9));
    site.cli(&format!("{sign} -o agent.cert")).ok();
    site.cli(&format!("{sign} -o staging.cert --network staging")).ok();
    site.cli(&format!("{sign} -o agent.key")).fails(exit::FAILED, &["agent.key", "exists"]);
    assert_eq!(fs::metadata(site.path("agent.cert")).unwrap().permissions().mode() & 0o777, 0o600);

    overlay.cli(0, "revoke --record agent.key").fails(exit::USAGE, &["IACP REVOCATION"]);
    overlay.cli(0, "revoke --record staging.cert").fails(exit::FAILED, &["signature", "network"]);
    assert_eq!(overlay.resolve(1, agent).ok()["standing"], "nominal");

    fs::remove_file(site.path("agent.key")).unwrap();
    assert_eq!(overlay.cli(0, "revoke --record agent.cert").ok()["eid"], json!(agent));
    overlay.resolve(1, agent).fails(exit::UNTRUSTED, &["revoked"]);
}

#[test]
fn only_the_successor_reverses_a_revocation_and_only_that_one() {
    let overlay = Overlay::running(Backend::Auto, 3);
    let (agent, heir) = (overlay.agent("agent"), overlay.site.key("heir"));
    overlay.unrevoke(agent, "heir").fails(exit::FAILED, &["not revoked"]);
    overlay.revoke("agent", "--successor heir.key -o agent.cert").ok();
    overlay.cli(0, "revoke --record agent.cert").ok();
    overlay.await_barred(overlay.all(), 1);
    overlay.unrevoke(agent, "agent").fails(exit::FAILED, &["only", &heir.to_string()]);

    overlay.unrevoke(agent, "heir").ok();
    assert_eq!(entries(&overlay.ledger(agent)), ["revocation reversed", "reversal in-force"]);
    overlay.await_barred(overlay.all(), 0);
    overlay.cli(0, "revoke --record agent.cert").fails(exit::FAILED, &["reversed"]);
    overlay.publish(0, "agent", THERE).ok();
    assert_fields(
        &overlay.resolve(1, agent).ok(),
        json!({ "standing": "nominal", "locator": THERE, "successor": null }),
    );

    overlay.revoke("agent", "").ok();
    overlay.unrevoke(agent, "heir").fails(exit::FAILED, &["final"]);
    overlay.resolve(1, agent).fails(exit::UNTRUSTED, &["revoked"]);
}

#[test]
fn the_same_command_revokes_again_after_a_reversal_and_the_fourth_time_for_good() {
    let overlay = Overlay::running(Backend::Auto, 3);
    let (agent, _) = (overlay.agent("agent"), overlay.site.key("heir"));
    for round in 1..=4 {
        assert_eq!(overlay.revoke("agent", "--successor heir.key").ok()["new"], true);
        overlay.resolve(1, agent).fails(exit::UNTRUSTED, &["revoked"]);
        if round < 4 {
            overlay.unrevoke(agent, "heir").ok();
            overlay.resolve(2, agent).ok();
        }
    }
    overlay.unrevoke(agent, "heir").fails(exit::FAILED, &["no longer be reversed"]);
    overlay.resolve(1, agent).fails(exit::UNTRUSTED, &["revoked"]);
}

#[test]
fn reversal_and_forwarding_end_with_their_windows_and_the_revocation_stays() {
    let windows = [("quorum.reversal_window", "0s".into()), ("quorum.forward_window", "0s".into())];
    let overlay = running_with(3, &windows);
    let [agent, _] = ["agent", "heir"].map(|name| overlay.agent(name));
    overlay.revoke("agent", "--successor heir.key").ok();
    overlay.unrevoke(agent, "heir").fails(exit::FAILED, &["no longer be reversed"]);
    assert_fields(
        &overlay.cli(1, &format!("resolve {agent} --follow")).fails(exit::UNTRUSTED, &["revoked"]),
        json!({ "eid": agent, "successor": null }),
    );
}
