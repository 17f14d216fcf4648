//! Neither a flood nor a full table shields a key, and strangers cannot crowd agents out.

use iacp_client::{Cause, Revocation};

use super::*;

#[test]
fn a_revocation_passes_a_tripped_zone_and_a_full_table() {
    let settings = [
        ("records.limit", 1.into()),
        ("limits.zone_rate", 1.into()),
        ("limits.cooldown", "60s".into()),
    ];
    let overlay = running_with(1, &settings);
    let (agent, _) = (overlay.agent("agent"), overlay.site.key("other"));
    overlay.publish(0, "other", HERE).fails(exit::FAILED, &["full"]);

    let flood = Vec::from_iter((1..64).map(|n| record(&identity("agent"), n, &at(HERE))));
    wait_until("the zone to trip", || {
        overlay.hasty_client(0).store_all(&flood);
        overlay.status(0)["packets"]["zone_tripped"].as_u64() > Some(0)
    });
    overlay.revoke("agent", "").ok();
    overlay.resolve(0, agent).fails(exit::UNTRUSTED, &["revoked"]);
}

#[test]
fn evidence_about_a_stranger_needs_a_stamp_and_has_a_quota_of_its_own() {
    let settings = [("records.stranger_limit", 1.into()), ("records.work_bits", 10.into())];
    let (overlay, network) = (running_with(1, &settings), Network::default());
    let unstamped = |name| {
        let sign =
            |n| Revocation::sign(&network, &identity(name), Cause::Administrative, None, n, 0);
        let mut all = (1..).map(|sequence| Evidence::Revocation(sign(sequence).unwrap()));
        all.find(|evidence| evidence.work(&network) == 0).unwrap()
    };
    let [first, second] = ["first", "second"].map(|name| overlay.site.key(name));
    assert_eq!(refusal(overlay.submit(unstamped("first"), 0)), (Reason::WeakStamp, 10));
    overlay.revoke("first", "").ok();
    overlay.resolve(0, first).fails(exit::UNTRUSTED, &["revoked"]);
    overlay.revoke("second", "").fails(exit::FAILED, &["full"]);
    overlay.resolve(0, second).fails(exit::ABSENT, &["no record"]);

    overlay.publish(0, "second", HERE).ok();
    assert!(matches!(overlay.submit(unstamped("second"), 0), Ok(Reply::Ballot { .. })));
    overlay.resolve(0, second).fails(exit::UNTRUSTED, &["revoked"]);
}
