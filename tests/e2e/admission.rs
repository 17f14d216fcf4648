//! Whom nodes accept records from, and which nodes a client accepts.

use iacp_client::{Config, Network, Record};
use iacp_proto::call::Failure;
use iacp_proto::wire::{Kind, Reason, Refusal, Request};
use serde_json::json;

use crate::harness::*;

on_each_backend!(
    only_listed_publishers_may_submit_and_they_need_no_stamp,
    a_weak_stamp_is_refused_and_the_client_strengthens_it,
    a_client_refuses_the_wrong_admin_node_or_network,
);

const WORK_BITS: u8 = 12;

fn unstamped(name: &str) -> Record {
    let sign = |generation| record(&identity(name), generation, &at(HERE));
    (1..).map(sign).find(|record| record.work(&Network::default()) == 0).unwrap()
}

fn only_listed_publishers_may_submit_and_they_need_no_stamp(backend: Backend) {
    let mut overlay = Overlay::planned(backend, 3);
    let agent = overlay.site.key("agent");
    overlay.draft.publishers = vec![overlay.site.key("platform")];
    overlay.set("records.work_bits", WORK_BITS);
    overlay.start_all();

    overlay.publish(0, "agent", HERE).fails(exit::FAILED, &["publishers"]);
    overlay.resolve(1, agent).fails(exit::ABSENT, &["no record"]);
    let listed = format!("publish --key agent.key --locator {HERE} --publisher-key platform.key");
    overlay.cli(0, &listed).ok();
    assert_eq!(overlay.resolve(1, agent).ok()["locator"], HERE);

    let config = Config { identity: Some(identity("platform")), ..overlay.client_config(0) };
    let record = unstamped("other");
    overlay.site.connect(config).unwrap().store(record.clone()).unwrap();
    assert_eq!(overlay.client(2).resolve(record.eid()).unwrap().record, Some(record));
}

fn a_weak_stamp_is_refused_and_the_client_strengthens_it(backend: Backend) {
    let mut overlay = Overlay::planned(backend, 1);
    overlay.set("records.work_bits", WORK_BITS);
    overlay.start_all();

    let weak = unstamped("agent");
    let refusal = Refusal { reason: Reason::WeakStamp, detail: WORK_BITS.into() };
    let answer = overlay.ask(0, Request::Store(Kind::Locator, weak.shared()));
    assert_eq!(answer.err(), Some(Failure::Refused(refusal)));
    assert_eq!(overlay.held_by(0, weak.eid()), []);

    weak.save(overlay.site.path("weak.rec")).unwrap();
    overlay.cli(0, "publish --record weak.rec").ok();
    assert!(overlay.held_by(0, weak.eid())[0].work(&Network::default()) >= WORK_BITS.into());
}

fn a_client_refuses_the_wrong_admin_node_or_network(backend: Backend) {
    let overlay = Overlay::running(backend, 1);
    let (agent, node) = (overlay.site.key("agent"), &overlay.nodes[0]);
    let (admin, stranger) = (overlay.admin.eid().to_string(), identity("other").eid().to_string());
    overlay.publish(0, "agent", HERE).ok();
    let resolve = |via: &str, flags: &str| overlay.cli_at(via, &format!("resolve {agent} {flags}"));
    let address = node.address.to_string();

    let pinned = resolve(&format!("{}@{address}", node.eid), &format!("--trust {admin}"));
    assert_eq!(pinned.ok()["locator"], HERE);
    let refusals = [
        (resolve(&address, &format!("--trust {stranger}")), vec![&*admin, &*stranger]),
        (resolve(&format!("{stranger}@{address}"), ""), vec!["another EID"]),
        (resolve(&address, "--network staging"), vec!["another network"]),
    ];
    for (ended, phrases) in refusals {
        assert_fields(&ended.fails(exit::FAILED, &phrases), json!({ "confirmed": false }));
    }

    let sign = format!("sign --key agent.key --locator {THERE} --network staging -o staging.rec");
    overlay.site.cli(&sign).ok();
    overlay.cli(0, "publish --record staging.rec").fails(exit::FAILED, &["signature", "network"]);
}
