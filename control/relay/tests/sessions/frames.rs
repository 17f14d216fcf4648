//! The worker's checks.

use iacp_planes::Outcome;
use iacp_proto::ticket::ReplayWindow;
use iacp_proto::wire::Token;
use iacp_relay::SessionsConfig;
use iacp_rig::samples::{address, rng};
use iacp_session::gateway::{Cause, Command};
use iacp_session::{FrameType, MAX_DATA_BYTES, MAX_ENVELOPE_BYTES};
use rand::{Rng, RngExt};

use crate::world::*;

#[test]
fn the_largest_message_arrives_byte_for_byte_with_its_parts_in_any_order() {
    let (mut world, mut bytes) = (World::default(), vec![0; MAX_DATA_BYTES]);
    let mut caller = world.open(1);
    rng(1).fill_bytes(&mut bytes);
    let (envelope, payload) = bytes.split_at(MAX_ENVELOPE_BYTES);
    for part in caller.parts(envelope, payload).iter().rev() {
        assert_eq!(world.heard(), []);
        world.deliver(caller.address, part);
    }
    assert_eq!(
        world.heard(),
        [Told::Message { flags: 0, envelope: envelope.into(), payload: payload.into() }]
    );
}

#[test]
fn the_window_is_exact_at_its_edges_and_moves_only_for_authentic_frames() {
    let (mut world, reach) = (World::default(), ReplayWindow::REACH as usize);
    let mut caller = world.open(1);
    let frames: Vec<_> = (0..reach + 2).map(|n| caller.data(&n.to_be_bytes())).collect();
    let mut far_ahead = frames[0].clone();
    far_ahead[24] = 0x7f;
    let steps = [
        (&far_ahead, Outcome::Forged),
        (&frames[reach + 1], Outcome::SessionData),
        (&frames[reach + 1], Outcome::Replayed),
        (&frames[0], Outcome::Replayed),
        (&frames[1], Outcome::SessionData),
        (&frames[1], Outcome::Replayed),
        (&frames[reach], Outcome::SessionData),
    ];
    for (frame, outcome) in steps {
        assert_eq!(world.deliver(caller.address, frame), (outcome, vec![]));
    }
    assert_eq!(world.heard(), [reach + 1, 1, reach].map(|n| message(&n.to_be_bytes())));
}

#[test]
fn no_changed_bit_or_length_gets_a_frame_through_or_an_answer() {
    let mut world = World::default();
    let mut caller = world.open(1);
    let frame = caller.data(b"hello");
    let flipped = (0..frame.len() * 8).map(|bit| {
        let mut frame = frame.clone();
        frame[bit / 8] ^= 1 << (bit % 8);
        frame
    });
    let mut rng = rng(2);
    let noise = (0..3000).map(|_| {
        let mut bytes = frame[..rng.random_range(0..frame.len())].to_vec();
        bytes.extend((0..rng.random_range(0..1300)).map(|_| rng.random::<u8>()));
        bytes
    });
    let cut = (0..frame.len()).map(|length| frame[..length].to_vec());
    for changed in flipped
        .chain(noise)
        .chain(cut)
        .filter(|it| FrameType::of(it).is_some_and(FrameType::is_sealed))
    {
        assert_eq!(world.deliver(caller.address, &changed).1, []);
    }
    world.deliver(caller.address, &frame);
    assert_eq!(world.heard(), [message(b"hello")]);
}

#[test]
fn answers_follow_a_new_address_only_once_it_is_proven_even_on_another_worker() {
    let mut world = World::default();
    let mut caller = world.open(1);
    world.rig.landing = 1;
    let frame = caller.data(b"");
    let (outcome, sent) = world.deliver(address(2), &frame);
    assert_eq!((outcome, world.heard()), (Outcome::HandedOver, vec![message(b"")]));
    assert!(sent[0].to == address(2) && sent[0].bytes.len() <= frame.len());
    let answer = world.answer(&caller, b"to the old address");
    caller.read(&answer);

    caller.address = address(2);
    let ack = world.deliver(address(2), &caller.frame(FrameType::Ack, &token_in(&sent).0)).1;
    caller.read(&ack);
    let answer = world.answer(&caller, b"to the new one");
    caller.read(&answer);
}

#[test]
fn each_session_has_a_rate_of_its_own() {
    let mut world = World::new(SessionsConfig { frame_rate: 1, ..SessionsConfig::default() });
    let (mut hasty, mut other) = (world.open(1), world.open(2));
    world.pass(MINUTE);
    let passed = (0..100).filter(|_| world.say(&mut hasty, b"").0 == Outcome::SessionData).count();
    assert_eq!(passed, 60, "the rig's buckets hold a minute");
    assert_eq!(world.say(&mut other, b"").0, Outcome::SessionData);
}

#[test]
fn a_session_ends_from_either_side_or_when_idle() {
    let mut world = World::default();
    let [mut leaving, mut dismissed, mut idle] = [1, 2, 3].map(|number| world.open(number));
    let sent = world.deliver(leaving.address, &leaving.frame(FrameType::Teardown, &[])).1;
    assert_eq!(leaving.read(&sent).0, FrameType::TeardownAck);
    let sent = world.command(world.gateway, Command::Close { session: dismissed.id() });
    assert_eq!(dismissed.read(&sent).0, FrameType::Teardown);
    assert_eq!(world.pass(2 * MINUTE), []);
    let causes = [(&leaving, Cause::Caller), (&dismissed, Cause::Gateway), (&idle, Cause::Idle)];
    assert_eq!(world.heard(), causes.map(|(caller, cause)| Told::Closed(caller.id(), cause)));
    for caller in [&mut leaving, &mut dismissed, &mut idle] {
        assert_eq!(world.say(caller, b""), (Outcome::UnknownSession, vec![]));
    }
    assert_eq!(world.host.tally().sessions, 0);
}

#[test]
fn no_frame_makes_a_worker_allocate() {
    let mut world = World::default();
    let (mut caller, mut denied) = (world.open(1), world.open(2));
    world.command(world.gateway, Command::Deny { session: denied.id() });
    let (initiator, _) = world.knock(3, agent().eid(), None);
    let token = token_in(&world.deliver(caller.address, &initiator.frame(Token::NONE)).1);
    for _ in 0..100 {
        let good = caller.data(&[7; 1000]);
        let mut frames = vec![
            (Outcome::SessionData, good.clone()),
            (Outcome::Replayed, good.clone()),
            (Outcome::Malformed, good[..40].to_vec()),
            (Outcome::Forged, [caller.data(b""), vec![0]].concat()),
            (Outcome::UnknownSession, denied.data(b"")),
            (Outcome::SessionControl, caller.frame(FrameType::Ack, &[0; 16])),
            (Outcome::Unproven, initiator.frame(Token::NONE)),
            (Outcome::SessionInit, initiator.frame(token)),
        ];
        frames.extend(
            [Outcome::Part, Outcome::SessionData].into_iter().zip(caller.parts(&[1; 2000], b"")),
        );
        for (expected, mut frame) in frames {
            let allocations = allocation_counter::measure(|| {
                assert_eq!(world.rig.receive(caller.address, &mut frame), expected);
                world.rig.end_batch();
            });
            assert_eq!(allocations.count_total, 0, "{expected:?}");
        }
    }
}
