//! Gateways that deny, lag, die and come back.

use iacp_planes::Outcome;
use iacp_proto::Network;
use iacp_relay::SessionsConfig;
use iacp_rig::samples::identity;
use iacp_session::gateway::{Cause, Command};
use iacp_session::{FrameType, Grant, Reason};

use crate::world::*;

#[test]
fn a_deny_is_silent_ends_all_the_callers_sessions_and_lasts_as_its_namespace_says() {
    let deny_in = [("org.example", 20), ("org.example.bank", 60)]
        .map(|(space, minutes)| (space.to_owned(), (minutes * MINUTE).into()));
    for (name, minutes) in
        [("", 5), ("org.examples", 5), ("org.example.shop", 20), ("ORG.example.bank.till", 60)]
    {
        let mut world = World::new(SessionsConfig {
            deny_in: deny_in.clone().into(),
            ..SessionsConfig::default()
        });
        world.register(world.gateway, &agent(), name);
        let [mut offending, mut second, mut other] = [1, 1, 2].map(|number| world.open(number));
        assert_eq!(world.command(world.gateway, Command::Deny { session: offending.id() }), []);
        assert_eq!(world.say(&mut offending, b""), (Outcome::UnknownSession, vec![]));
        assert_eq!(world.say(&mut second, b""), (Outcome::Denied, vec![]));
        assert_eq!(
            world.heard(),
            [&offending, &second].map(|it| Told::Closed(it.id(), Cause::Denied))
        );
        assert_eq!(world.say(&mut other, b"").0, Outcome::SessionData);
        assert!(world.rig.node.facts.tables.barred.is_empty(), "a deny is not a revocation");

        world.pass(minutes * MINUTE - SECOND);
        assert_eq!(world.refusal(1), None, "{name}");
        world.pass(SECOND);
        world.heard();
        world.open(1);
    }
}

#[test]
fn hanging_up_before_the_verdict_is_no_escape() {
    let mut world = World::default();
    let mut caller = world.open(1);
    world.deliver(caller.address, &caller.frame(FrameType::Teardown, &[]));
    world.command(world.gateway, Command::Deny { session: caller.id() });
    assert_eq!(world.refusal(1), None);
}

#[test]
fn a_gateway_that_does_not_read_loses_messages_and_holds_nobody_up() {
    let (mut world, neighbour) = (World::default(), identity(101));
    let (mut caller, brisk) = (world.open(1), world.host.connect().unwrap());
    world.register(brisk, &neighbour, "");
    for _ in 0..5000 {
        assert_eq!(world.say(&mut caller, &[0; 1100]).0, Outcome::SessionData);
    }
    assert_eq!(world.refusal(2), Some(Reason::Busy));
    let mut other = world.dial(2, neighbour.eid(), None).unwrap();
    world.say(&mut other, b"served");
    assert_eq!(world.told(brisk).last(), Some(&message(b"served")));

    world.deliver(caller.address, &caller.frame(FrameType::Teardown, &[]));
    let (mut heard, lost) = (world.heard(), world.host.tally().undelivered as usize);
    assert_eq!(heard.pop(), Some(Told::Closed(caller.id(), Cause::Caller)), "that is never lost");
    assert!(lost > 1000 && heard.len() + lost == 5000, "{lost}");
}

#[test]
fn a_stalled_relay_costs_a_worker_only_messages() {
    let mut world = World::default();
    let mut caller = world.open(1);
    let mut say = || world.rig.deliver(caller.address, &caller.data(&[0; 1100])).0;
    let taken = (0..5000).take_while(|_| say() == Outcome::SessionData).count();
    assert!(taken < 5000 && say() == Outcome::QueueFull);
    let ack = world.rig.deliver(caller.address, &caller.frame(FrameType::Ack, &[0; 16])).1;
    caller.read(&ack);
    world.settle();
    assert_eq!(world.heard().len(), taken);
}

#[test]
fn sessions_wait_for_a_gateway_to_come_back_but_not_for_ever() {
    let mut world = World::default();
    let mut caller = world.open(1);
    world.host.disconnect(world.rig.now, world.gateway);
    world.say(&mut caller, b"lost");
    assert_eq!((world.refusal(2), world.host.tally().undelivered), (Some(Reason::NoGateway), 1));

    world.pass(MINUTE - SECOND);
    world.gateway = world.host.connect().unwrap();
    let opened =
        Told::Opened { session: caller.id(), caller: identity(1).eid(), addressed: agent().eid() };
    assert_eq!(world.register(world.gateway, &agent(), ""), [Told::Registered, opened]);
    world.say(&mut caller, b"heard");
    assert_eq!(world.heard(), [message(b"heard")]);

    world.host.disconnect(world.rig.now, world.gateway);
    world.pass(MINUTE);
    assert_eq!(world.say(&mut caller, b"").0, Outcome::UnknownSession);
    assert_eq!(world.refusal(2), Some(Reason::NotHosted));
}

#[test]
fn an_agent_has_one_gateway_which_needs_its_grant_for_this_node() {
    let mut world = World::default();
    let rival = world.host.connect().unwrap();
    assert_eq!(world.register(rival, &agent(), ""), [Told::Refused(Reason::Taken)]);
    assert_eq!(world.register(rival, &identity(101), "org..a"), [Told::Refused(Reason::BadName)]);
    let grant = Grant::sign(
        &Network::default(),
        &identity(101),
        identity(1).eid(),
        world.rig.now.unix_ms + 1000,
    );
    world.command(rival, Command::Register { grant, name: b"" });
    world.command(rival, Command::Unregister { agent: agent().eid() });
    assert_eq!(world.told(rival), [Reason::BadGrant, Reason::NotHosted].map(Told::Refused));

    let mut caller = world.open(1);
    let sent = world.command(world.gateway, Command::Unregister { agent: agent().eid() });
    assert_eq!(caller.read(&sent).0, FrameType::Teardown);
    assert_eq!(world.register(rival, &agent(), ""), [Told::Registered]);
}

#[test]
fn unread_events_cost_a_gateway_its_messages_and_then_its_connection() {
    // Two workers with one session each.
    let mut world = World::new(SessionsConfig { limit: 1, ..SessionsConfig::default() });
    let (mut caller, gateway) = (world.open(1), world.gateway);
    let sync = |world: &mut World| world.host.command(world.rig.now, gateway, Command::Sync {});
    // A Synced takes five bytes, so this stops at most that far short.
    let fill = |world: &mut World, bytes: usize| {
        while world.host.events(gateway).unwrap().len() + 5 < bytes {
            sync(world);
        }
    };
    fill(&mut world, 4 << 20);
    for lost in [0, 1] {
        world.say(&mut caller, b"");
        assert_eq!(world.host.tally().undelivered, lost);
    }
    fill(&mut world, (8 << 20) + 2 * 512);
    for is_connected in [true, false] {
        sync(&mut world);
        assert_eq!(world.host.events(gateway).is_some(), is_connected);
    }
}
