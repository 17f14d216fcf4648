//! A member's ticket is only as good as the node key that got it.

use iacp_lagrix::mock::REGISTRY;
use iacp_proto::call::{Caller, Failure};
use iacp_proto::lagrix::SuperNodes;
use iacp_proto::wire::{Reason, Request};

use super::*;

/// Speaks for the second wallet with the key of this name.
fn member(key: &str, serial: u64) -> Caller<()> {
    let (network, own) = (Network::default(), identity(key));
    let credential = wallet_of(1).sign(&network, REGISTRY, own.eid(), serial);
    let book = SuperNodes::new(network.clone(), REGISTRY, Some(credential));
    book.admit(wallet_of(0).sign(&network, REGISTRY, identity("node-0").eid(), 1));
    let mut caller = Caller::new(network, Some(own), &mut rand::rng());
    caller.admit_by(book);
    caller
}

#[test]
fn a_ticket_ends_when_its_node_key_is_replaced_or_revoked() {
    let chain = chain_with(0..2);
    let mut overlay = planned(1, &chain.config());
    start(&mut overlay, 1);
    let socket = overlay.site.socket_toward(overlay.nodes[0].address);
    let ask =
        |caller: &mut Caller<()>| overlay.ask_as(caller, &socket, 0, Request::GetHealth).map(drop);
    let refused = |reason: Reason| Err(Failure::Refused(reason.into()));
    let (mut first, mut second) = (member("first", 1), member("second", 2));
    assert_eq!(ask(&mut first), Ok(()));
    assert_eq!(ask(&mut second), Ok(()));
    assert_eq!(ask(&mut first), refused(Reason::NotMember));

    overlay.site.key("second");
    overlay.cli(0, "revoke --key second.key --reason key-compromise").ok();
    wait_until("the bar", || overlay.count(0, "/barred_keys") == 1);
    assert_eq!(ask(&mut second), refused(Reason::Barred));
}
