//! `accuse`, the challenge that it opens, and `ledger`.

use iacp_client::{Entry, Form, Record, Standing};
use iacp_proto::trust::Slash;
use serde_json::json;

use super::*;

/// Signs `a.rec` and `b.rec` as `agent`, and accuses with them.
fn accuse(overlay: &Overlay, flags: [&str; 2]) -> Ended {
    for (flags, file) in flags.into_iter().zip(["a.rec", "b.rec"]) {
        let key = if flags.contains("--key") { "" } else { "--key agent.key" };
        overlay.site.cli(&format!("sign {key} {flags} -o {file}")).ok();
    }
    overlay.cli(0, "accuse a.rec b.rec --key accuser.key")
}

fn signed(locator: &str, generation: u64) -> String {
    format!("--locator {locator} --generation {generation}")
}

#[test]
fn an_offence_opens_a_challenge_and_counts_once() {
    let overlay = Overlay::running(Backend::Auto, 7);
    let (agent, accuser) = (overlay.agent("agent"), overlay.site.key("accuser"));
    let clean = json!({ "standing": "nominal", "offences": 0, "reputation": 1.0, "entries": [] });
    assert_fields(&overlay.ledger(agent), clean);

    let first = accuse(&overlay, [&signed(HERE, 5), &signed(THERE, 5)]).ok();
    assert_fields(&first, json!({ "eid": agent, "generation": 5, "new": true, "votes": 4 }));
    let replay = json!({ "new": false, "date": first["date"] });
    assert_fields(&overlay.cli(1, "accuse b.rec a.rec --key agent.key").ok(), replay.clone());
    assert_fields(&accuse(&overlay, [&signed(HERE, 5), &signed("192.0.2.9:1", 5)]).ok(), replay);
    assert_fields(
        &overlay.resolve(2, agent).ok(),
        json!({ "standing": "challenged", "locator": HERE }),
    );
    overlay.publish(0, "agent", THERE).ok();

    let ledger = overlay.ledger(agent);
    assert_fields(&ledger, json!({ "standing": "challenged", "offences": 1 }));
    assert_eq!(entries(&ledger), ["offence challenged"]);
    let entry = &ledger["entries"][0];
    assert_fields(entry, json!({ "submitter": accuser, "roster_version": 1 }));
    assert!(entry["closes"].as_str() > entry["date"].as_str(), "{entry}");
    let votes = entry["votes"].as_array().unwrap();
    let has_voted =
        |node: &usize| votes.iter().any(|it| it["voter"] == json!(overlay.nodes[*node].eid));
    assert_eq!(overlay.all().filter(has_voted).count(), 4);

    // The ledger holds all that it takes to repeat the accusation.
    for (at, file) in ["a.rec", "b.rec"].into_iter().enumerate() {
        overlay.site.write(file, entry["evidence"]["records"][at]["pem"].as_str().unwrap());
    }
    assert_eq!(overlay.cli(0, "accuse a.rec b.rec --key accuser.key").ok()["new"], false);
    let plain = format!("ledger {agent} --timeout 30s --via {}", overlay.nodes[0].address);
    let text = overlay.site.plain_cli(&plain).exits(0).stdout;
    assert_mentions(&text, &["challenged", HERE, THERE, "closes", "votes", &accuser.to_string()]);
}

#[test]
fn what_proves_no_offence_is_refused_with_its_cause() {
    let overlay = Overlay::running(Backend::Auto, 1);
    let (agent, _) = (overlay.agent("agent"), overlay.site.key("accuser"));
    let (here, there, future) = (signed(HERE, 5), signed(THERE, 5), u64::MAX / 2);
    let refusals = [
        (here.clone(), signed(THERE, 6), "generations 5 and 6"),
        (format!("{here} --ttl 300s"), format!("{here} --ttl 600s"), "say the same"),
        (here.clone(), format!("{there} --key accuser.key"), "two different keys"),
        (here.clone(), format!("{there} --network staging"), "signature"),
        (signed(HERE, future), signed(THERE, future), "not valid yet"),
    ];
    for (a, b, cause) in refusals {
        accuse(&overlay, [&a, &b]).fails(exit::FAILED, &[cause]);
    }
    overlay.cli(0, "accuse a.rec agent.key --key accuser.key").fails(exit::USAGE, &["agent.key"]);

    let (network, key) = (Network::default(), identity("agent"));
    let pair = |network: &Network, expires_ms| {
        let sign = |locator| Record::sign(network, &key, 5, expires_ms, &at(locator)).unwrap();
        Evidence::Offence(Offence::new(sign(HERE), sign(THERE)).unwrap())
    };
    let now_ms = Now::read().unix_ms;
    let uncertified = Entry::from(pair(&network, now_ms)).encode();
    let slash = Evidence::Slash(Slash { eid: agent, generations: vec![5] });
    let answers = [
        (overlay.submit(pair(&network, now_ms), 6 * 60_000), Reason::StaleFiling),
        (overlay.submit(pair(&network, now_ms - 31 * 86_400_000), 0), Reason::OutOfTime),
        (overlay.submit(pair(&"staging".parse().unwrap(), now_ms), 0), Reason::BadSignature),
        (overlay.submit(slash, 0), Reason::NoSlashDue),
        (overlay.ask(0, Request::Commit(uncertified.into())), Reason::BadCertificate),
    ];
    for (answer, reason) in answers {
        assert_eq!(refusal(answer).0, reason);
    }
    assert_fields(&overlay.ledger(agent), json!({ "standing": "nominal", "entries": [] }));
}

#[test]
fn a_replica_that_sees_a_conflict_files_it() {
    let overlay = Overlay::running(Backend::Auto, 4);
    let agent = identity("agent");
    let store = |locator| overlay.client(0).store(record(&agent, 7, &at(locator)));
    let [a, b] = [HERE, THERE].map(store);
    assert!(a.is_ok() && b.is_err(), "{a:?} {b:?}");
    let ledger = overlay.await_entries(agent.eid(), &["offence challenged"]);
    assert_fields(&ledger, json!({ "standing": "conflict", "offences": 1 }));
    assert!(overlay.nodes.iter().any(|it| json!(it.eid) == ledger["entries"][0]["submitter"]));
}

#[test]
fn a_compromise_declared_in_time_rebuts_and_no_other_reason_does() {
    let overlay = Overlay::running(Backend::Auto, 3);
    let agent = overlay.agent("agent");
    overlay.convict("agent", 1..2);
    overlay.revoke("agent", "--reason administrative").ok();
    assert_eq!(entries(&overlay.ledger(agent))[0], "offence challenged");
    overlay.revoke("agent", "--reason key-compromise").ok();
    let ledger = overlay.ledger(agent);
    assert_eq!(entries(&ledger)[0], "offence rebutted");
    assert_fields(&ledger, json!({ "standing": "revoked", "offences": 0 }));
}

#[test]
fn the_third_unrebutted_offence_slashes() {
    let overlay = running_with(7, &[("quorum.challenge_window", "300ms".into())]);
    let (agent, _) = (overlay.agent("agent"), overlay.site.key("accuser"));
    overlay.convict("agent", 1..3);
    let ledger = overlay.await_entries(agent, &["offence counted"; 2]);
    assert_fields(&ledger, json!({ "standing": "nominal", "offences": 2 }));

    overlay.convict("agent", 3..4);
    let mut expected = vec!["offence counted"; 3];
    expected.push("slash in-force");
    let ledger = overlay.await_entries(agent, &expected);
    assert_eq!(ledger["entries"][3]["evidence"]["generations"], json!([1, 2, 3]));
    let shown = overlay.resolve(1, agent).fails(exit::UNTRUSTED, &["slashed"]);
    assert_fields(&shown, json!({ "standing": "slashed", "locator": null }));
    overlay.await_barred(overlay.all(), 1);
    overlay.publish(0, "agent", THERE).fails(exit::FAILED, &["slashed"]);
    accuse(&overlay, [&signed(HERE, 4), &signed(THERE, 4)]).fails(exit::FAILED, &["already"]);

    // Too late for a rebuttal.
    overlay.revoke("agent", "").ok();
    assert_fields(&overlay.ledger(agent), json!({ "standing": "revoked", "offences": 3 }));
}

#[test]
fn an_app_digest_makes_an_evolve_and_two_for_one_generation_are_an_offence() {
    let overlay = Overlay::running(Backend::Auto, 1);
    let (agent, _) = (overlay.agent("agent"), overlay.site.key("accuser"));
    let [old, new] = ["ab", "cd"].map(|byte| byte.repeat(32));
    let publish = format!("publish --key agent.key --locator {HERE} --app-digest");
    overlay.cli(0, &format!("{publish} abcd")).fails(exit::USAGE, &["64 hex digits"]);
    overlay.cli(0, &format!("{publish} sha256:{old}")).ok();
    assert_eq!(overlay.resolve(0, agent).ok()["app_digest"], old);
    assert_eq!(overlay.held_by(0, agent)[0].form(), Form::Evolve);

    let [a, b] = [old, new].map(|digest| format!("{} --app-digest {digest}", signed(HERE, 5)));
    accuse(&overlay, [&a, &b]).ok();
    assert_eq!(overlay.client(0).resolve(agent).unwrap().standing, Standing::Challenged);
}
