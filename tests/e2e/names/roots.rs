//! Claims to roots.

use iacp_client::{Deed, Error, Network, RootClaim};
use iacp_proto::call::Failure;
use iacp_proto::wire::{Reason, Refusal, Request};
use iacp_proto::{Change, Member};
use nix::sys::signal::Signal;
use serde_json::json;

use super::*;

#[test]
fn a_root_has_one_owner_and_no_other_above_or_below() {
    let overlay = running(7);
    let (owner, _) = (overlay.site.key("owner"), overlay.site.key("rival"));
    let register =
        |name: &str, key: &str| overlay.cli(0, &format!("name register {name} --key {key}.key"));
    let first = register("Org.EXAMPLE", "owner");
    assert_mentions(&first.stderr, &["hashes tried, of 1024"]);
    let first = first.ok();
    assert_fields(&first, json!({ "name": ROOT, "curator": owner, "new": true, "votes": 5 }));
    assert!(first["escrow_index"].as_str().unwrap().starts_with("00"));
    for taken in [ROOT, "org", TILL] {
        let refused = register(taken, "rival");
        assert_eq!(refused.stderr, "", "no work is done for {taken}");
        refused.fails(exit::FAILED, &[ROOT, &owner.to_string()]);
    }
    assert_fields(&register(ROOT, "owner").ok(), json!({ "new": false }));
    register(SHOP, "owner").ok();
    register("org.examples", "rival").ok();
    register("org", "owner").fails(exit::FAILED, &["org.examples"]);
}

#[test]
fn of_claims_that_race_exactly_one_wins() {
    let overlay = &running(9);
    for (round, names) in
        [["a", "a", "a"], ["b", "b.c", "b.c.d"], ["c.d", "c.d", "c"]].into_iter().enumerate()
    {
        let mut clients = [0, 4, 8].map(|via| overlay.client(via));
        let results = std::thread::scope(|scope| {
            let racers = clients.iter_mut().zip(names).enumerate().map(|(n, (client, name))| {
                scope.spawn(move || {
                    client.register(&identity(&format!("racer-{n}")), name.parse().unwrap(), |_| {})
                })
            });
            Vec::from_iter(racers)
                .into_iter()
                .map(|racer| racer.join().unwrap())
                .collect::<Vec<_>>()
        });
        let [winner] = &Vec::from_iter(results.iter().flatten())[..] else {
            panic!("round {round}: {results:?}")
        };
        for error in results.iter().filter_map(|result| result.as_ref().err()) {
            assert!(
                matches!(error, Error::NameTaken { owner, .. } if *owner == winner.claim.curator()),
                "{error}"
            );
        }
    }
}

#[test]
fn five_of_seven_decide_and_four_do_not() {
    let mut overlay = running(7);
    overlay.site.key("owner");
    overlay.stop(5..7, Signal::SIGKILL);
    // The dead members' turns to propose come up among these.
    for name in ["org.a", "org.b", "org.c", "org.d"] {
        overlay.cli(0, &format!("name register {name} --key owner.key")).ok();
    }
    overlay.stop(4..5, Signal::SIGKILL);
    overlay
        .cli(0, "name register org.e --key owner.key --timeout 500ms")
        .fails(exit::UNAVAILABLE, &["unavailable"]);
    overlay.cli(0, "resolve org.a.x --timeout 500ms").fails(exit::UNAVAILABLE, &["unavailable"]);
}

#[test]
fn names_outlast_a_kill_of_every_node_a_wiped_disk_and_a_new_roster() {
    let mut zone = Zone::on(running(7));
    zone.overlay.restart(0..7, Signal::SIGKILL);
    zone.overlay.wipe(3);
    zone.overlay.await_caught_up(0..7);
    assert_eq!(zone.overlay.count(3, "/records"), 6, "an agent, two registries and three pages");
    let absent = Member { eid: identity("newcomer").eid(), addresses: Vec::new() };
    zone.overlay.amend(0, &Change::SetMember(absent));
    zone.overlay.await_roster(0..7);

    assert_eq!(zone.resolve(TILL).ok()["eid"], json!(zone.agent));
    zone.name("register org --key manager.key").fails(exit::FAILED, &[ROOT]);
    zone.name("register org.other --key manager.key").ok();
}

#[test]
fn a_claim_needs_its_work_and_its_signature() {
    let (overlay, network) = (running(1), Network::default());
    let claim = RootClaim::sign(&network, &identity("owner"), ROOT.parse().unwrap());
    let submit = |bytes: Vec<u8>| overlay.ask(0, Request::SubmitDeed(bytes.into())).unwrap_err();
    let weak = Refusal { reason: Reason::WeakStamp, detail: CLAIM_BITS.into() };
    assert_eq!(submit(Deed::Claim(claim.clone()).encode()), Failure::Refused(weak));

    let nonce = claim.challenge(&network).solve(CLAIM_BITS);
    let mut forged = Deed::Claim(claim.with_nonce(nonce)).encode();
    *forged.iter_mut().nth_back(20).unwrap() ^= 1;
    assert_eq!(submit(forged), Failure::Refused(Reason::BadSignature.into()));
}

#[test]
fn an_open_overlay_says_that_names_need_a_roster() {
    let mut overlay = planned(1);
    overlay.open_up();
    overlay.set("repair.solitude", "0s");
    overlay.start_all();
    overlay.site.key("owner");
    overlay
        .cli(0, "name register org --key owner.key")
        .fails(exit::FAILED, &["need an overlay with a roster"]);
}

#[test]
fn a_bad_name_is_refused_with_its_cause() {
    let site = Site::new(Backend::Auto);
    let (long_label, long_name) = ("x".repeat(64), vec!["x".repeat(60); 5].join("."));
    for (name, cause) in [
        ("org.exämple", "'ä'"),
        ("org.a_b", "'_'"),
        ("org..example", "empty label"),
        ("org.example.", "empty label"),
        ("org.a-", "'-'"),
        (&long_label, "limit is 63"),
        (&long_name, "limit is 253"),
        (&["a"; 17].join("."), "limit is 16"),
    ] {
        site.cli(&format!("resolve {name}")).fails(exit::USAGE, &[cause]);
        site.cli(&format!("name register {name} --key owner.key")).fails(exit::USAGE, &[cause]);
    }
}
