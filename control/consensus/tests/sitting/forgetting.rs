//! A member that was restored from a backup must not back a claim where it may have backed another.

use std::time::Duration;

use iacp_consensus::{Action, Seat, Sitting};
use iacp_proto::Network;
use iacp_proto::names::{ClaimVote, Message, RootClaim, Step};

use crate::{claim, key};

const RESTORED: u8 = 0;
const TICK: Duration = Duration::from_millis(100);

fn sit(member: u8, may_have_forgotten: bool, saved: &[Message], claim: &RootClaim) -> Sitting {
    let seat = Seat {
        network: Network::default(),
        identity: key(member),
        quorum: (0..7).map(|member| key(member).eid()).collect(),
        registry: claim.name().registry_key(),
        roster_version: 1,
        height: 1,
        timeout: Duration::from_secs(1),
        may_have_forgotten,
    };
    let mut sitting = Sitting::new(Duration::ZERO, seat, None, saved);
    sitting.offer(claim.clone());
    sitting
}

/// Runs until the decision, with repeats and without loss. Gives its round and all that was cast.
fn decide(mut sittings: Vec<Sitting>) -> (u32, Vec<Message>) {
    let mut cast = Vec::new();
    for now in (0..1000).map(|ticks| TICK * ticks) {
        let mut sent = Vec::from_iter(sittings.iter().flat_map(|it| it.spoken().cloned()));
        for sitting in &mut sittings {
            sitting.advance(now);
            while let Some(action) = sitting.poll() {
                match action {
                    Action::Cast(message, _) => {
                        cast.push((*message).clone());
                        sent.push(*message);
                    }
                    Action::Decide(decision) => return (decision.round, cast),
                    Action::Check(_) => {}
                }
            }
        }
        for sitting in &mut sittings {
            sent.iter().for_each(|message| sitting.receive(now, message));
        }
    }
    panic!("there was no decision");
}

/// The first round in which the restored member has proposed a claim or voted for one.
fn first_backing(cast: &[Message]) -> Option<u32> {
    let own = cast.iter().filter(|it| it.voter == key(RESTORED).eid() && it.vote.value.is_some());
    own.map(|it| it.vote.round).min()
}

#[test]
fn it_backs_nothing_in_the_rounds_that_it_can_have_reached_and_still_completes_a_quorum() {
    const LAST_ROUND: u32 = 3;
    let claim = claim(10);
    // Four others have got this far, so before the restore it may have gone one round further.
    let saved = |member| {
        let vote = ClaimVote {
            step: Step::Prevote,
            registry: claim.name().registry_key(),
            roster_version: 1,
            height: 1,
            round: LAST_ROUND,
            value: None,
        };
        [Message::sign(&Network::default(), &key(member), vote)]
    };
    let quorum = |may_have_forgotten| {
        let others = (3..7).map(|member| sit(member, false, &saved(member), &claim));
        decide(others.chain([sit(RESTORED, may_have_forgotten, &[], &claim)]).collect())
    };
    assert_eq!(first_backing(&quorum(false).1), Some(LAST_ROUND + 1));
    let (round, cast) = quorum(true);
    assert!(first_backing(&cast) > Some(LAST_ROUND + 2));
    assert_eq!(first_backing(&cast), Some(round));
}

#[test]
fn enough_others_decide_at_once_and_a_quorum_that_is_all_restored_decides_later() {
    let claim = claim(10);
    let with_restored = |count| decide((0..7).map(|it| sit(it, it < count, &[], &claim)).collect());
    let (round, cast) = with_restored(1);
    assert_eq!((round, first_backing(&cast)), (0, None));
    assert_eq!(with_restored(7).0, 3);
}
