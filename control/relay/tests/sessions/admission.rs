//! Who gets a session, and who loses one.

use iacp_planes::{BarredWriter, Outcome, Verdict};
use iacp_proto::Network;
use iacp_proto::wire::Token;
use iacp_relay::SessionsConfig;
use iacp_rig::samples::{address, identity};
use iacp_session::gateway::{Cause, Command};
use iacp_session::{FORWARDED, FrameType, Header, Initiator, Reason, Rejection};

use crate::world::*;

#[test]
fn an_init_costs_no_state_until_its_address_is_proven_and_opens_nothing_until_its_key_is() {
    let mut world = World::default();
    let initiator = Initiator::new(&Network::default(), &identity(1), agent().eid(), None, 1);
    let (outcome, sent) = world.rig.deliver(address(1), &initiator.frame(Token::NONE));
    assert!(
        outcome == Outcome::Unproven && sent[0].bytes.len() < initiator.frame(Token::NONE).len()
    );
    assert_eq!(world.deliver(address(2), &initiator.frame(token_in(&sent))).0, Outcome::Unproven);
    assert_eq!(world.host.tally().sessions, 0);

    let mut unproven = world.dial(1, agent().eid(), None).unwrap();
    world.command(world.gateway, Command::Deny { session: unproven.id() });
    assert_eq!((world.host.tally().sessions, world.host.tally().denied), (1, 0));
    world.pass(5 * SECOND);
    assert_eq!(world.say(&mut unproven, b"late").0, Outcome::UnknownSession);
    assert_eq!((world.heard(), world.host.tally().sessions), (vec![], 0));
}

#[test]
fn each_refusal_names_its_reason() {
    let mut world =
        World::new(SessionsConfig { limit: 2, per_source: 1, ..SessionsConfig::default() });
    assert_eq!(world.dial(1, identity(9).eid(), None).unwrap_err(), Some(Reason::NotHosted.into()));
    for (number, verdict, reason) in [
        (2, Verdict::Barred(None), Reason::CallerBarred),
        (3, Verdict::Disgraced, Reason::Disgraced),
        (4, Verdict::Unknown, Reason::Unscreened),
    ] {
        world.verdicts.insert(identity(number).eid(), verdict);
        assert_eq!(world.refusal(number), Some(reason));
    }
    world.open(5);
    assert_eq!(world.refusal(5), Some(Reason::Busy), "its source is at the limit");
    world.open(6);
    assert_eq!(world.refusal(7), Some(Reason::Busy), "the worker is");
    world.rig.landing = 1;
    world.open(7);
}

#[test]
fn a_bar_that_the_node_knows_ends_sessions_at_once_whether_busy_or_idle() {
    let mut world = World::default();
    let [mut busy, mut idle, mut innocent] = [1, 2, 3].map(|number| world.open(number));
    let tables = world.rig.node.facts.tables.clone();
    let bar = |eid| BarredWriter::default().set(&tables.barred, &eid, true);
    assert!(bar(identity(1).eid()) && bar(identity(2).eid()));
    let (outcome, sent) = world.say(&mut busy, b"too late");
    assert_eq!((outcome, busy.read(&sent).0), (Outcome::Barred, FrameType::ForcedTeardown));
    assert_eq!(idle.read(&world.pass(SECOND)).0, FrameType::ForcedTeardown);
    assert_eq!(world.heard(), [&busy, &idle].map(|it| Told::Closed(it.id(), Cause::Barred)));

    assert_eq!(world.say(&mut innocent, b"").0, Outcome::SessionData);
    bar(agent().eid());
    let sent = world.answer(&innocent, b"from a revoked agent");
    assert_eq!(innocent.read(&sent).0, FrameType::ForcedTeardown);
}

#[test]
fn a_bar_held_elsewhere_ends_sessions_at_the_recheck_and_a_short_outage_ends_none() {
    let mut world = World::default();
    let mut callers: Vec<_> = (1..=80).map(|number| world.open(number)).collect();
    world.verdicts.insert(identity(1).eid(), Verdict::Unknown);
    world.verdicts.insert(identity(80).eid(), Verdict::Barred(None));
    assert_eq!(callers[79].read(&world.pass(MINUTE)).0, FrameType::ForcedTeardown);
    assert_eq!(world.host.tally().sessions, 79);
}

#[test]
fn a_session_ends_once_its_keys_standing_has_been_unknown_five_times_in_a_row() {
    let mut world = World::default();
    let mut caller = world.open(1);
    let mut sessions_after = |verdict, minutes| {
        world.verdicts.insert(identity(1).eid(), verdict);
        for _ in 0..minutes {
            world.say(&mut caller, b"");
            world.pass(MINUTE);
        }
        world.host.tally().sessions
    };
    assert_eq!([sessions_after(Verdict::Unknown, 4), sessions_after(Verdict::Good, 1)], [1, 1]);
    assert_eq!([sessions_after(Verdict::Unknown, 4), sessions_after(Verdict::Unknown, 1)], [1, 0]);
}

#[test]
fn a_revoked_agents_callers_hear_of_the_successor_and_reach_it_only_if_both_sides_agree() {
    let (old, new) = (identity(50).eid(), agent().eid());
    let refusal = Some(Rejection { reason: Reason::AgentBarred, successor: Some(new) });
    let world = |forward| {
        let mut world = World::new(SessionsConfig { forward, ..SessionsConfig::default() });
        world.verdicts.insert(old, Verdict::Barred(Some(new)));
        world
    };
    assert_eq!(world(false).dial(1, old, Some(new)).unwrap_err(), refusal);
    let mut world = world(true);
    assert_eq!(world.dial(1, old, None).unwrap_err(), refusal);

    let mut caller = world.dial(1, old, Some(new)).unwrap();
    world.say(&mut caller, b"hello");
    let opened = Told::Opened { session: caller.id(), caller: identity(1).eid(), addressed: old };
    assert_eq!(
        world.heard(),
        [opened, Told::Message { flags: FORWARDED, envelope: vec![], payload: b"hello".into() }]
    );
    assert_eq!(world.pass(MINUTE), []);
    world.say(&mut caller, b"still here");

    // The seven days are over.
    world.verdicts.insert(old, Verdict::Barred(None));
    assert_eq!(caller.read(&world.pass(MINUTE)).0, FrameType::ForcedTeardown);
    assert_eq!(world.dial(1, old, Some(new)).unwrap_err(), Some(Reason::AgentBarred.into()));
}

/// How many of caller 1's INITs wait in silence before one is refused, and why it is.
fn inits_that_wait(mut world: World) -> Option<(u64, Reason)> {
    let (caller, agent) = (identity(1), agent().eid());
    (0..1000).find_map(|earlier| {
        let initiator = Initiator::new(&Network::default(), &caller, agent, None, 100 + earlier);
        let token = token_in(&world.rig.deliver(address(1), &initiator.frame(Token::NONE)).1);
        assert_eq!(world.rig.deliver(address(1), &initiator.frame(token)).1, []);
        let refusal = world.step_alone().pop()?.bytes;
        Some((earlier, Rejection::parse(&refusal[Header::BYTES..]).unwrap().reason))
    })
}

#[test]
fn the_most_inits_wait_for_a_standing_and_as_many_for_a_handshake() {
    assert_eq!(inits_that_wait(World::default()), Some((512, Reason::Busy)));
    let mut screened = World::default();
    screened.open(1);
    assert_eq!(inits_that_wait(screened), Some((512, Reason::Busy)));
}
