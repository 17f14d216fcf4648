//! Delegations and bindings.

use iacp_client::{GrantDraft, Target};
use nix::sys::signal::Signal;
use serde_json::json;

use super::*;

#[test]
fn a_name_resolves_through_its_chain_and_follows_each_change() {
    let zone = Zone::on(running(12));
    let found = zone.resolve("ORG.Example.Shop.Till").ok();
    assert_fields(
        &found,
        json!({ "name": TILL, "eid": zone.agent, "locator": HERE, "standing": "nominal" }),
    );
    let links = found["chain"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| json!([it["role"], it["name"], it["to"]]));
    let expected = json!([
        ["root", ROOT, zone.owner],
        ["delegation", SHOP, zone.manager],
        ["binding", TILL, zone.agent]
    ]);
    assert_eq!(Value::from_iter(links), expected);

    let unpublished = identity("unpublished").eid();
    zone.bind(TILL, "manager", unpublished).ok();
    assert_eq!(
        zone.resolve(TILL).fails(exit::ABSENT, &["has no record"])["eid"],
        json!(unpublished)
    );
    zone.name(&format!("unbind {TILL} --key manager.key")).ok();
    zone.resolve(TILL).fails(exit::ABSENT, &["bound to no agent"]);
    zone.bind(TILL, "owner", zone.agent).ok();
    assert_eq!(
        zone.resolve(TILL).ok()["chain"].as_array().unwrap().len(),
        2,
        "the owner keeps its authority"
    );
    zone.resolve("com.example").fails(exit::ABSENT, &["no root"]);
    zone.bind("com.example", "owner", zone.agent).fails(exit::FAILED, &["no root"]);
}

#[test]
fn a_delegate_has_its_subtree_and_nothing_else() {
    let zone = Zone::on(running(7));
    for outside in ["org.example.shopping", "org.example.shopping.till", ROOT] {
        zone.bind(outside, "manager", zone.agent).fails(exit::FAILED, &[outside, "no authority"]);
        // Signed without a look at the chain, so that it is the nodes that refuse.
        zone.name(&format!("bind {outside} --key manager.key --to {} -o deed", zone.agent)).ok();
        zone.name("submit deed").fails(exit::FAILED, &[outside, "no authority"]);
        zone.resolve(outside).exits(exit::ABSENT);
    }
    zone.bind(SHOP, "manager", zone.agent).ok();
    let renewal = format!("delegate {SHOP} --key manager.key --to {}", zone.manager);
    zone.name(&renewal).fails(exit::FAILED, &["no authority"]);
}

#[test]
fn a_link_that_has_expired_has_not_begun_or_is_withdrawn_breaks_the_chain() {
    let zone = Zone::on(running(7));
    let delegate = |flags| {
        zone.name(&format!("delegate {SHOP} --key owner.key --to {} {flags}", zone.manager)).ok()
    };
    let link =
        |cause| json!({ "name": SHOP, "role": "delegation", "key": zone.manager, "cause": cause });
    delegate("--ttl 1ms");
    assert_eq!(zone.broken(&[SHOP, "expired at"]), link("expired"));
    zone.bind(TILL, "manager", zone.owner).fails(exit::FAILED, &["expired at"]);
    delegate("--from 2999-01-01T00:00:00Z");
    assert_eq!(zone.broken(&["not valid before 2999"]), link("not-yet-valid"));
    zone.name(&format!("withdraw {SHOP} --key owner.key")).ok();
    assert_eq!(zone.broken(&["withdrawn"]), link("withdrawn"));
    delegate("");
    assert_eq!(zone.resolve(TILL).ok()["eid"], json!(zone.agent));
}

#[test]
fn a_key_can_stay_offline_and_an_old_or_altered_file_changes_nothing() {
    let overlay = running(7);
    let [_, old, new] = ["owner", "old", "new"].map(|name| overlay.site.key(name));
    // Nothing listens there.
    let sign =
        |what: &str| overlay.cli_at("127.0.0.1:9", &format!("name {what} --key owner.key")).ok();
    let submit = |file: &str| overlay.cli(0, &format!("name submit {file}"));
    sign(&format!("register {ROOT} -o root"));
    sign(&format!("bind {TILL} --to {old} -o first"));
    sign(&format!("bind {TILL} --to {new} -o second"));
    submit("first").fails(exit::FAILED, &["no root"]);
    overlay.site.write("root", &with_bom_and_crlf(&overlay.site.read("root")));
    for file in ["root", "first", "second", "second"] {
        submit(file).ok();
    }
    submit("first").fails(exit::FAILED, &["later generation"]);

    let mut unsigned = iacp_client::Deed::load(overlay.site.path("second")).unwrap().encode();
    unsigned.iter_mut().rev().skip(8).take(64).for_each(|byte| *byte = 0);
    iacp_client::Deed::parse(&unsigned).unwrap().save(overlay.site.path("unsigned")).unwrap();
    submit("unsigned").fails(exit::FAILED, &["signature is not valid"]);
    submit("owner.key").fails(exit::USAGE, &["IACP NAME"]);
    assert_eq!(
        overlay.cli(0, &format!("resolve {TILL}")).fails(exit::ABSENT, &[])["eid"],
        json!(new)
    );
}

#[test]
fn a_chain_has_up_to_eight_delegations() {
    let (overlay, mut name) = (running(1), ROOT.to_owned());
    let (mut client, curator) =
        (overlay.client(0), |depth: usize| identity(&format!("curator-{depth}")));
    client.register(&curator(0), name.parse().unwrap(), |_| {}).unwrap();
    for depth in 0..9 {
        name += ".x";
        let draft =
            GrantDraft::delegation(name.parse().unwrap(), curator(depth + 1).eid(), 0..u64::MAX);
        match client.grant(&curator(depth), draft) {
            Ok(_) => assert!(depth < 8),
            Err(error) => assert!(depth == 8 && error.to_string().contains("at most 8"), "{error}"),
        }
    }
    client
        .grant(&curator(8), GrantDraft::binding(name.parse().unwrap(), Some(curator(0).eid())))
        .unwrap();
    assert_eq!(client.resolve_name(&name.parse().unwrap()).unwrap().chain.0.len(), 10);
}

#[test]
fn a_warm_client_checks_no_signature_twice() {
    let zone = Zone::on(running(1));
    let (mut client, name) = (zone.overlay.client(0), TILL.parse().unwrap());
    let mut checks = || {
        let before = client.signatures_checked();
        assert!(matches!(client.resolve_name(&name).unwrap().target, Target::Agent(_)));
        client.signatures_checked() - before
    };
    // Each link has its signer's and the one node's, and the agent has a record.
    assert_eq!([checks(), checks()], [7, 0]);
    zone.bind(TILL, "manager", zone.agent).ok();
    assert_eq!([checks(), checks()], [2, 0]);
}

#[test]
fn many_grants_go_at_once_and_a_repeated_name_is_no_offence() {
    let zone = Zone::on(running(7));
    let (mut client, names) =
        (zone.overlay.client(0), Vec::from_iter((0..150).map(|n| format!("{SHOP}.n{}", n % 140))));
    let target = |n: usize| identity(&format!("target-{n}")).eid();
    let drafts = names
        .iter()
        .enumerate()
        .map(|(n, name)| GrantDraft::binding(name.parse().unwrap(), Some(target(n))));
    let drafts = Vec::from_iter(drafts);
    client
        .grant_all(&identity("manager"), &drafts)
        .into_iter()
        .for_each(|result| _ = result.unwrap());
    let found = client
        .resolve_names(&Vec::from_iter(drafts[10..].iter().map(|draft| draft.name.clone())))
        .unwrap();
    for (n, found) in (10..).zip(found) {
        assert!(
            matches!(found.unwrap().target, Target::Agent(agent) if agent.eid == target(n)),
            "{n}"
        );
    }
    assert!(client.resolve(zone.manager).unwrap().ledger.is_empty());
}

#[test]
fn a_watcher_follows_a_name_to_its_next_agent() {
    let zone = Zone::on(running(1));
    let via = zone.overlay.nodes[0].address;
    let mut watcher =
        zone.overlay.site.spawn_client(&format!("--json resolve {TILL} --watch --via {via}"), &[]);
    watcher.await_output(HERE);
    let next = zone.overlay.site.key("next");
    zone.overlay.publish(0, "next", THERE).ok();
    zone.bind(TILL, "manager", next).ok();
    watcher.await_output(THERE);
    let lines = json_lines(&watcher.stop(Signal::SIGTERM).stdout);
    assert_eq!(
        Value::from_iter(lines.iter().map(|line| line["eid"].clone())),
        json!([zone.agent, next])
    );
}
