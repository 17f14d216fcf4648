//! What a worker sends in all to unproven addresses, and in errors.

use iacp_planes::Incident;
use iacp_proto::wire::{MessageType, Token};
use iacp_rig::samples::identity;

use super::*;

/// The outcome of each of `count` attempts must be `expected`. Says how many were answered.
fn answered(
    count: usize,
    expected: Outcome,
    mut attempt: impl FnMut() -> (Outcome, Option<Answer>),
) -> usize {
    let results = (0..count).map(|_| attempt()).inspect(|result| assert_eq!(result.0, expected));
    results.filter(|result| result.1.is_some()).count()
}

#[test]
fn past_their_budget_unproven_addresses_get_silence_and_proven_ones_answers() {
    let rig = &mut Rig::new(limited(|limits| limits.unproven_rate = 100));
    let mut sources = (1..).map(|prefix| prefix << 8);
    let mut forge = |rig: &mut Rig| forged_ping(rig, sources.next().unwrap());
    assert_eq!(streak(Outcome::Ping, || forge(rig)), 100);
    assert_eq!(forge(rig), (Outcome::UnprovenLimited, None));
    let peer = &mut proven(rig, address(DISTANT));
    assert_eq!(ping(rig, peer).0, Outcome::Ping);
    rig.pass(100 * MILLISECOND);
    assert_eq!(streak(Outcome::Ping, || forge(rig)), 10);
}

#[test]
fn a_request_that_cannot_be_opened_is_refused_within_the_budgets() {
    for outcome in [Outcome::WrongNetwork, Outcome::UnknownTicket, Outcome::Unproven] {
        let rig = &mut Rig::new(limited(|limits| {
            (limits.unproven_rate, limits.error_rate) = (10, 5);
        }));
        let peer = &mut ticketed(rig, STRANGER, None);
        match outcome {
            Outcome::WrongNetwork => peer.network = "other".parse().unwrap(),
            Outcome::UnknownTicket => rig.pass(600 * SECOND),
            _ => peer.address = address(DISTANT),
        }
        let mut attempt = |rig: &mut Rig, token| {
            peer.token = token;
            ping(rig, peer)
        };
        assert_eq!(answered(30, outcome, || attempt(rig, Token::NONE)), 10);
        assert_eq!(rig.node.incidents(Incident::ErrorWithheld), 20);
        let token = proven(rig, address(STRANGER)).token;
        let expected = if outcome == Outcome::Unproven { 0 } else { 5 };
        assert_eq!(answered(30, outcome, || attempt(rig, token)), expected);
    }
}

#[test]
fn past_the_error_budget_only_members_hear_errors_and_answers_go_on() {
    let rig = &mut Rig::new(limited(|limits| limits.error_rate = 10));
    let [client, member] =
        &mut [None, Some(&identity(1))].map(|holder| ticketed(rig, STRANGER, holder));
    let mut malformed = |peer: &mut Peer| {
        let datagram = peer.sealed_parts(MessageType::FindNode, &[]).remove(0);
        send(rig, peer, &datagram)
    };
    assert_eq!(answered(30, Outcome::Malformed, || malformed(client)), 10);
    assert_eq!(answered(30, Outcome::Malformed, || malformed(member)), 30);
    let open = &mut proven(rig, address(DISTANT));
    assert_eq!(
        ask(rig, open, &Request::GetRoster { version: 0, offset: 0 }),
        (Outcome::TicketRequired, None)
    );
    assert_eq!(rig.node.incidents(Incident::ErrorWithheld), 21);
    for peer in [client, open] {
        assert!(matches!(ping(rig, peer).1, Some(Reply::Pong(_))));
    }
}

#[test]
fn a_prefix_over_its_limit_leaves_half_of_the_budget_to_others() {
    let rig =
        &mut Rig::new(limited(|limits| (limits.prefix_rate, limits.unproven_rate) = (20, 100)));
    assert_eq!(answered(20, Outcome::Ping, || forged_ping(rig, STRANGER)), 20);
    assert_eq!(answered(150, Outcome::PrefixLimited, || forged_ping(rig, STRANGER)), 30);
    let mut sources = (1..).map(|prefix| prefix << 8);
    assert_eq!(streak(Outcome::Ping, || forged_ping(rig, sources.next().unwrap())), 50);
}

#[test]
fn busy_never_amplifies_and_brings_the_token_that_gets_round_it() {
    let rig = &mut Rig::new(limited(|limits| limits.prefix_rate = 1));
    forged_ping(rig, STRANGER);
    let peer = &mut Peer::at(address(STRANGER));
    let bare = peer.open(&Request::Ping);
    assert_eq!(send(rig, peer, &bare), (Outcome::PrefixLimited, None));
    assert_eq!(ping(rig, peer), (Outcome::PrefixLimited, busy(1000)));
    assert_eq!(ping(rig, peer).0, Outcome::Ping);
}
