//! The nodes' part in hot-docking.

use iacp_planes::Outcome;
use iacp_proto::record::{Content, Form, Record};
use iacp_proto::{Identity, Network};
use iacp_relay::GatewayId;
use iacp_rig::Sent;
use iacp_rig::samples::{address, identity};
use iacp_session::gateway::Command;
use iacp_session::{FrameType, Header, Reason};

use crate::world::*;

const OLD_NODE: u32 = 900;
const NEW_NODE: u32 = 901;

fn ticket(signer: &Identity) -> Record {
    Record::sign_as(
        Form::Migration,
        None,
        &Network::default(),
        signer,
        2,
        u64::MAX,
        &Content::at(address(NEW_NODE)),
    )
    .unwrap()
}

/// Gives the connection that holds the freeze, and the agent's only session.
fn export(world: &mut World) -> (GatewayId, Vec<u8>) {
    let (mover, agent) = (world.host.connect().unwrap(), agent().eid());
    world.command(mover, Command::Freeze { agent });
    assert_eq!((world.heard(), world.told(mover)), (vec![Told::Pause], vec![]));
    world.command(world.gateway, Command::Paused { agent });
    let [Told::Exported(session), Told::Frozen { has_moved: false }] = &world.told(mover)[..]
    else {
        panic!()
    };
    (mover, session.clone())
}

#[test]
fn a_session_goes_on_at_the_new_host_and_the_old_one_redirects_for_five_minutes() {
    let (mut old, mut new, ticket) = (World::default(), World::default(), ticket(&agent()));
    let mut caller = old.open(1);
    let seen = caller.data(b"before");
    old.deliver(caller.address, &seen);
    old.heard();
    let (mover, session) = export(&mut old);
    assert_eq!(
        (old.say(&mut caller, b"during").0, old.refusal(2)),
        (Outcome::Frozen, Some(Reason::Moving))
    );
    let last_answer = old.answer(&caller, b"work that was under way");
    let last_sequence = caller.read(&last_answer).1;
    old.command(mover, Command::Move { agent: agent().eid(), ticket: ticket.as_bytes() });
    assert_eq!(old.heard(), [Told::Moved]);
    new.import(new.gateway, &session);
    assert!(matches!(new.heard()[..], [Told::Opened { .. }]));

    let late = caller.data(b"after");
    let (outcome, sent) = old.deliver(caller.address, &late);
    let [passed_on, vector] = &sent[..] else { panic!("{outcome:?} {sent:?}") };
    assert_eq!(*passed_on, Sent { to: address(NEW_NODE), bytes: late.clone() });
    assert_eq!((vector.to, &vector.bytes[Header::BYTES..]), (caller.address, ticket.as_bytes()));
    assert_eq!(old.deliver(caller.address, &late), (Outcome::Replayed, vec![]));
    assert_eq!(
        FrameType::of(&old.knock(2, agent().eid(), None).1[0].bytes),
        Some(FrameType::MigrationVector)
    );
    assert_eq!(old.register(old.gateway, &agent(), ""), [Told::Refused(Reason::Moved)]);

    assert_eq!(new.deliver(caller.address, &seen).0, Outcome::Replayed);
    new.deliver(address(OLD_NODE), &late);
    assert_eq!(new.heard(), [message(b"after")]);
    let answer = new.answer(&caller, b"from the new host");
    assert!(caller.read(&answer).1 > last_sequence);

    for _ in 0..4 {
        old.pass(MINUTE);
        assert_eq!(old.say(&mut caller, b"").0, Outcome::Redirected);
    }
    old.pass(MINUTE);
    assert_eq!(old.say(&mut caller, b""), (Outcome::UnknownSession, vec![]));
    assert_eq!(old.refusal(2), Some(Reason::NotHosted));
}

#[test]
fn a_move_that_is_abandoned_or_has_a_wrong_ticket_leaves_the_agent_where_it_was() {
    let mut world = World::default();
    let mut caller = world.open(1);
    let (mover, _) = export(&mut world);
    world.command(
        mover,
        Command::Move { agent: agent().eid(), ticket: ticket(&identity(9)).as_bytes() },
    );
    world.command(
        world.gateway,
        Command::Move { agent: agent().eid(), ticket: ticket(&agent()).as_bytes() },
    );
    assert_eq!(
        [world.told(mover), world.heard()],
        [[Told::Refused(Reason::BadMove)], [Told::Refused(Reason::BadMove)]]
    );
    world.host.disconnect(world.rig.now, mover);
    world.settle();
    world.say(&mut caller, b"again");
    assert_eq!(world.heard(), [Told::Resume, message(b"again")]);
}

#[test]
fn a_session_that_is_denied_while_the_gateway_pauses_does_not_move() {
    let (mut world, agent) = (World::default(), agent().eid());
    let (caller, mover) = (world.open(1), world.host.connect().unwrap());
    world.command(mover, Command::Freeze { agent });
    world.command(world.gateway, Command::Deny { session: caller.id() });
    world.command(world.gateway, Command::Paused { agent });
    assert_eq!(world.told(mover), [Told::Frozen { has_moved: false }]);
}

#[test]
fn a_late_answer_to_an_abandoned_pause_does_not_start_the_next_move() {
    let (mut world, agent) = (World::default(), agent().eid());
    let mut caller = world.open(1);
    let [abandoned, mover] = [(); 2].map(|()| world.host.connect().unwrap());
    world.command(abandoned, Command::Freeze { agent });
    world.host.disconnect(world.rig.now, abandoned);
    world.settle();
    world.say(&mut caller, b"unsaved");
    world.command(mover, Command::Freeze { agent });
    assert_eq!(world.heard(), [Told::Pause, Told::Resume, message(b"unsaved"), Told::Pause]);
    world.command(world.gateway, Command::Paused { agent });
    assert_eq!(world.told(mover), []);
    world.command(world.gateway, Command::Paused { agent });
    assert!(matches!(world.told(mover)[..], [Told::Exported(_), Told::Frozen { .. }]));
}

#[test]
fn a_new_gateway_owes_no_answer_to_the_last_ones_pause() {
    let mut world = World::default();
    world.open(1);
    let abandoned = world.host.connect().unwrap();
    world.command(abandoned, Command::Freeze { agent: agent().eid() });
    world.host.disconnect(world.rig.now, abandoned);
    world.host.disconnect(world.rig.now, world.gateway);
    world.gateway = world.host.connect().unwrap();
    world.register(world.gateway, &agent(), "");
    export(&mut world);
}
