//! Whose answers a client counts.

use std::time::Duration;

use iacp_lagrix::mock::REGISTRY;
use iacp_proto::call::Failure;
use iacp_proto::wire::Request;

use super::*;

#[test]
fn a_stranger_that_a_member_names_is_not_counted() {
    let (chain, flatterer) = (chain_with(0..3), chain_with(0..4));
    let mut overlay = planned(4, &chain.config());
    for node in [2, 3] {
        overlay.nodes[node].set("admission.evm.rpc_url", flatterer.config().rpc_url.reveal());
    }
    let accomplice = overlay.nodes[2].address.to_string();
    overlay.nodes[3].set("bootstrap", vec![accomplice]);
    start(&mut overlay, 3);
    overlay.start(3..4);
    overlay.await_peers(2..3, 3);

    let [member, stranger] = [1, 3].map(|node| overlay.nodes[node].eid);
    let config =
        iacp_client::Config { timeout: Duration::from_secs(2), ..overlay.client_config(0) };
    wait_until("the entrance's word on both", || {
        let Ok(mut client) = overlay.site.connect(config.clone()) else { return false };
        let answers = client.ask_members(&[member, stranger], &Request::Ping).unwrap();
        assert!(answers.iter().all(|(node, answer)| *node == member || answer.is_err()));
        answers.iter().all(|(node, answer)| match answer {
            Ok(_) => *node == member,
            Err(failure) => (*node, *failure) == (stranger, Failure::Stranger),
        })
    });

    // With a chain of its own, a client needs no honest entrance.
    let flags = format!("--registry {REGISTRY} --chain-rpc {}", chain.config().rpc_url.reveal());
    let agent = overlay.site.key("agent");
    let published = overlay.cli(2, &format!("publish --key agent.key --locator {HERE} {flags}"));
    assert_eq!(published.ok()["replicas"], 3);
    assert_eq!(overlay.count(3, "/packets/store"), 0);
    overlay.cli(3, &format!("resolve {agent} {flags}")).fails(exit::FAILED, &["not an active"]);
    let elsewhere = flags.replace("0xab", "0xcd");
    overlay.cli(0, &format!("resolve {agent} {elsewhere}")).fails(exit::FAILED, &["not an active"]);
    chain.state().is_down = true;
    let blind = overlay.cli(0, &format!("resolve {agent} {flags} --timeout 1s"));
    blind.fails(exit::UNAVAILABLE, &[]);
}

#[test]
fn a_client_insists_on_the_node_id_or_mode_that_it_was_given() {
    let chain = chain_with(0..1);
    let mut overlay = planned(1, &chain.config());
    start(&mut overlay, 1);
    let (agent, node) = (identity("agent").eid(), &overlay.nodes[0]);
    let resolve =
        |via: Eid| overlay.cli_at(&format!("{via}@{}", node.address), &format!("resolve {agent}"));
    resolve(node.eid).fails(exit::ABSENT, &[]);
    resolve(wallet_of(1).key().node_id()).fails(exit::FAILED, &[]);
    overlay.cli(0, &format!("resolve {agent} --trust {agent}")).fails(exit::FAILED, &["no say"]);

    let rostered = Overlay::running(Backend::Auto, 1);
    let flags = format!("--registry {REGISTRY} --chain-rpc {}", chain.config().rpc_url.reveal());
    rostered.cli(0, &format!("resolve {agent} {flags}")).fails(exit::FAILED, &["no super-node"]);
    rostered.cli(0, &format!("supernode find {agent}")).fails(exit::FAILED, &["no super-nodes"]);
}
