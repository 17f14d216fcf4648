//! What offences cost an agent and its host.

use iacp_client::{Form, Record, expiry_after};
use serde_json::json;

use super::*;

/// Its moving average settles within seconds.
fn quick_to_judge(size: usize) -> Overlay {
    running_with(size, &[("quorum.reputation_interval", "100ms".into())])
}

#[track_caller]
fn await_reputation_below(overlay: &Overlay, eid: Eid, bound: f64) {
    let mut client = overlay.client(0);
    wait_until("the reputation to fall", || client.reputation(eid).unwrap() < bound);
}

fn hosted(agent: &str, host: &str, generation: u64, locator: &str) -> Record {
    let (network, expires_ms) = (Network::default(), expiry_after(HOUR).unwrap());
    let (agent, host, content) = (identity(agent), identity(host), at(locator));
    Record::sign_as(Form::Register, Some(&host), &network, &agent, generation, expires_ms, &content)
        .unwrap()
}

#[test]
fn offences_raise_the_work_of_an_agent_and_of_all_that_its_host_signs_for() {
    let (overlay, network) = (quick_to_judge(1), Network::default());
    let [agent, host] = ["agent", "host"].map(|name| overlay.site.key(name));
    overlay.cli(0, &format!("publish --key agent.key --locator {HERE} --host-key host.key")).ok();
    overlay.convict("agent", 1..6);
    // It falls toward 0.6, and from 0.625 down that costs four bits.
    [agent, host].into_iter().for_each(|eid| await_reputation_below(&overlay, eid, 0.62));

    let store = |sign: &dyn Fn(u64) -> Record| {
        let usual = (1..).map(sign).find(|record| record.work(&network) == 4).unwrap();
        overlay.ask(0, Request::Store(Kind::Locator, usual.shared()))
    };
    let alone = |name| move |generation| record(&identity(name), generation, &at(HERE));
    assert_eq!(refusal(store(&alone("agent"))), (Reason::WeakStamp, 8));
    assert_eq!(refusal(store(&|n| hosted("mate", "host", n, HERE))), (Reason::WeakStamp, 8));
    assert!(matches!(store(&alone("mate")), Ok(Reply::StoreAck(_))));

    overlay.publish(0, "agent", THERE).ok();
    assert!(overlay.held_by(0, agent)[0].work(&network) >= 8);
}

#[test]
fn a_host_shares_the_blame_at_its_own_replicas_until_the_agent_rebuts() {
    let overlay = quick_to_judge(12);
    let (roster, agent) = (overlay.roster(), overlay.site.key("agent"));
    let replicas_of = |eid: Eid| {
        let holds = |node: &usize| roster.is_replica(&overlay.nodes[*node].eid, &eid.key());
        Vec::from_iter(overlay.all().filter(holds))
    };
    // So that some of the host's replicas must hear of the offence from others.
    let is_elsewhere = |name: &String| replicas_of(identity(name).eid()) != replicas_of(agent);
    let name = (0..).map(|n| format!("host-{n}")).find(is_elsewhere).unwrap();
    let host = overlay.site.key(&name);
    overlay.cli(0, &format!("publish --key agent.key --locator {HERE} --host-key {name}.key")).ok();
    assert_eq!(overlay.resolve(1, agent).ok()["host"], json!(host));
    overlay.convict("agent", 1..2);

    let await_opinions = |expected: Range<u16>| {
        for node in replicas_of(host) {
            wait_until("a replica's opinion", || {
                let answer = overlay.ask(node, Request::GetReputation(host));
                matches!(answer, Ok(Reply::Reputation(score)) if expected.contains(&score))
            });
        }
    };
    await_opinions(7600..9000);
    let ledger = overlay.ledger(host);
    assert!(
        ledger["standing"] == "nominal" && ledger["reputation"].as_f64() < Some(0.9),
        "{ledger}"
    );
    overlay.revoke("agent", "").ok();
    await_opinions(10_000..10_001);
}

#[test]
fn naming_a_host_without_its_signature_does_nothing() {
    let (overlay, network) = (quick_to_judge(1), Network::default());
    let (agent, victim) = (overlay.agent("agent"), identity("victim").eid());
    // The agent's own signature holds, and the host's is another key's.
    let framed = [HERE, THERE].map(|locator| {
        let mut bytes = hosted("agent", "victim", 5, locator).as_bytes().to_vec();
        let tail = bytes.len() - 64 - 8;
        bytes[tail..]
            .copy_from_slice(&hosted("agent", "accomplice", 5, locator).as_bytes()[tail..]);
        Record::parse(&bytes).unwrap().stamped(&network, 4)
    });
    assert_eq!(framed[0].host(), Some(victim));
    assert_eq!(overlay.offer(0, &framed[0]), Err(Reason::BadSignature));
    let [a, b] = framed;
    let offence = Evidence::Offence(Offence::new(a, b).unwrap());
    assert_eq!(refusal(overlay.submit(offence, 0)).0, Reason::BadSignature);

    overlay.convict("agent", 5..6);
    await_reputation_below(&overlay, agent, 0.9);
    assert_eq!(overlay.ledger(victim)["reputation"], 1.0);
}
