//! Which locks bind a member.

use std::time::Duration;

use iacp_consensus::{Action, Seat, Sitting};
use iacp_proto::names::{Attestation, ClaimVote, Message, RootClaim, Ruling, Step};
use iacp_proto::{Key, Network};

use crate::{claim, key};

const ROUND: u32 = 4;
/// At height 1.
const PROPOSER: u8 = 5;
const VERSION: u32 = 2;

/// A sitting checks no signature.
fn lock(claim: &RootClaim, roster_version: u32, round: u32) -> Ruling {
    let signatures = (2..7).map(|member| (key(member).eid(), [0; 64])).collect();
    let attestation = Attestation { roster_version, signatures };
    Ruling { claim: claim.clone(), height: 1, round, attestation }
}

/// Of member 0, which takes the claim to be free.
fn prevote(
    inherited: Option<Ruling>,
    learnt: Option<Ruling>,
    (claim, lock): (&RootClaim, Option<Ruling>),
) -> Option<Key> {
    let (network, registry, now) =
        (Network::default(), claim.name().registry_key(), Duration::ZERO);
    let seat = Seat {
        network: network.clone(),
        identity: key(0),
        quorum: (0..7).map(|member| key(member).eid()).collect(),
        registry,
        roster_version: VERSION,
        height: 1,
        timeout: Duration::from_secs(1),
        may_have_forgotten: false,
    };
    let say = |member, step, value| {
        let vote =
            ClaimVote { step, registry, roster_version: VERSION, height: 1, round: ROUND, value };
        Message::sign(&network, &key(member), vote)
    };
    let mut sitting = Sitting::new(now, seat, inherited.as_ref(), &[]);
    learnt.iter().for_each(|lock| sitting.learn(lock));
    sitting.offer(claim.clone());
    (1..4).for_each(|member| sitting.receive(now, &say(member, Step::Prevote, None)));
    let proposal = say(PROPOSER, Step::Propose, Some(claim.id()));
    sitting.receive(now, &Message { claim: Some(claim.clone()), lock, ..proposal });
    sitting.advance(now);
    let cast = std::iter::from_fn(|| sitting.poll()).find_map(|action| match action {
        Action::Cast(message, _) => Some(message.vote),
        _ => None,
    });
    assert_eq!(cast.map(|vote| (vote.step, vote.round)), Some((Step::Prevote, ROUND)));
    cast?.value
}

#[test]
fn an_inherited_lock_yields_only_to_a_later_one() {
    let (a, b) = (claim(10), claim(11));
    for version in [VERSION - 1, VERSION] {
        let vote_on = |proposal| prevote(Some(lock(&a, version, 2)), None, proposal);
        assert_eq!(vote_on((&a, None)), Some(a.id()));
        assert_eq!(vote_on((&b, None)), None);
        assert_eq!(vote_on((&b, Some(lock(&b, version, 1)))), None);
        assert_eq!(vote_on((&b, Some(lock(&b, version, 3)))), Some(b.id()));
    }
}

#[test]
fn a_lock_that_liars_show_late_stops_no_round() {
    let (a, b) = (claim(10), claim(11));
    let proposal = (&b, Some(lock(&b, VERSION, 1)));
    assert_eq!(prevote(None, Some(lock(&a, VERSION, 2)), proposal), Some(b.id()));
}
