//! Section 5.

use iacp_fams::message::{Code, Message};
use iacp_fams::*;

use crate::rig::*;

fn dialling(peer: usize) -> Rig {
    Rig::with(|config| config.peer[peer].address = Some("192.0.2.1:4790".parse().unwrap()))
}

#[test]
fn a_session_passes_through_the_five_states_with_these_bytes() {
    assert_eq!(Rig::new().status("a").state, State::Idle);
    let mut rig = dialling(0);
    let link = rig.dials[0];
    assert_eq!((rig.status("a").state, rig.drain(link)), (State::Connect, vec![]));
    rig.gateway.secured(rig.now, link, credentials("a"));
    assert_eq!(rig.status("a").state, State::OpenSent);
    assert_eq!(rig.drain(link), b"\x01\x01\0\0\0\0\0\x11\x01\x2c\x01\0m\x01\0\x01\x01");
    // Every reserved bit is set, and a parameter is unknown.
    rig.send_bytes(link, b"\x01\x01\xff\xff\0\0\0\x16\0\x3c\x01\xffa\x63\0\x02hi\x01\0\x01\x01");
    assert_eq!(rig.status("a").state, State::OpenConfirm);
    assert_eq!(rig.drain(link), b"\x01\x04\0\0\0\0\0\x08");
    // Any message will do for the first KEEPALIVE.
    rig.send_bytes(link, b"\x01\x02\xff\xfe\0\0\0\x08");
    let status = rig.status("a");
    assert_eq!(
        (status.state, status.hold_time_s, status.counts[&Count::FullSyncs]),
        (State::Established, Some(60), 1)
    );
    assert_eq!(rig.drain(link), b"\x01\x02\0\0\0\0\0\x08");
    rig.send_bytes(link, b"\x01\x05\0\0\0\0\0\x0f\x05\x02\0\x03no\x1b");
    let status = rig.status("a");
    assert_eq!((status.state, rig.notified(link)), (State::Idle, None));
    assert_eq!(status.last_error.unwrap(), "received 5/2 (export policy): no");
}

#[test]
fn each_bad_header_and_open_gets_its_code() {
    let cases: [(&[u8], Code); 11] = [
        (b"\x02\x01\0\0\0\0\0\x11", Code(1, 1)),
        (b"\x01\x02\0\0\0\0\0\x07", Code(1, 2)),
        (b"\x01\x02\0\0\0\x01\0\0", Code(1, 2)),
        (b"\x01\x04\0\0\0\0\0\x09", Code(1, 2)),
        (b"\x01\x01\0\0\0\0\0\x0d\0\x1e\x02\0a", Code(1, 2)),
        (b"\x01\x06\0\0\0\0\0\x08", Code(1, 3)),
        (b"\x01\x04\0\0\0\0\0\x08", Code(1, 3)),
        (b"\x01\x01\0\0\0\0\0\x11\0\x1e\x01\0a\x01\0\x01\x02", Code(2, 1)),
        (b"\x01\x01\0\0\0\0\0\x0d\0\x1d\x01\0a", Code(2, 2)),
        (b"\x01\x01\0\0\0\0\0\x0d\0\0\x01\0a", Code(2, 2)),
        (b"\x01\x01\0\0\0\0\0\x0d\0\x1e\x01\0z", Code(2, 3)),
    ];
    for (bytes, code) in cases {
        let mut rig = Rig::new();
        let link = rig.call("a");
        rig.send_bytes(link, bytes);
        assert_eq!(rig.notified(link), Some(code), "{bytes:?}");
    }
}

#[test]
fn only_the_configured_or_dialled_peer_gets_a_session() {
    let mut rig = dialling(0);
    let (stranger, dialled) = (rig.call("other"), rig.dials[0]);
    rig.open(stranger, "other", 30);
    rig.gateway.secured(rig.now, dialled, credentials("z"));
    rig.open(dialled, "z", 30);
    assert_eq!(
        [stranger, dialled].map(|link| rig.notified(link)),
        [Some(Code(5, 1)), Some(Code(2, 3))]
    );
}

#[test]
fn a_message_of_65535_octets_is_received() {
    let mut rig = Rig::new();
    let a = rig.establish("a");
    let sized = |id, bytes| {
        signed("a", &Agent { provenance: Some("p".repeat(bytes)), ..agent(id) }, T0, Flag::Announce)
    };
    // Base64 skips some lengths, so it takes three records to hit any sum.
    let sizes = |id, range: std::ops::Range<usize>| Vec::from_iter(range.map(|n| sized(id, n)));
    let (xs, ys, zs) = (sizes("x", 27_000..27_003), sizes("y", 0..3), sizes("z", 0..1000));
    let all = (0..9000).map(|n| [&xs[n % 3], &ys[n / 3 % 3], &zs[n / 9]].map(Record::clone));
    let mut fitting =
        all.filter(|it| 8 + it.iter().map(|it| it.bytes().len()).sum::<usize>() == 65_535);
    rig.segment(a, &fitting.next().unwrap(), false);
    assert_eq!(rig.ids(), ["x", "y", "z"]);
}

#[test]
fn keepalives_come_within_a_third_of_the_hold_time_even_amid_a_full_sync() {
    let mut rig = Rig::new();
    (0..1000).for_each(|n| {
        rig.gateway.put_agent(Agent { provenance: Some("p".repeat(3000)), ..agent(&n.to_string()) })
    });
    let (a, mut times) = (rig.call("a"), Vec::new());
    rig.open(a, "a", 30);
    // The peer takes one segment a second.
    for second in 0..100 {
        rig.send(a, Message::Keepalive);
        let bytes = rig.gateway.transmit(rig.now, a);
        times.extend(messages(&bytes).contains(&Message::Keepalive).then_some(second));
        rig.pass(SECOND);
    }
    assert!(rig.status("a").queued > 0 && times.len() > 9);
    assert!(times.windows(2).all(|pair| (8..=10).contains(&(pair[1] - pair[0]))), "{times:?}");
}

#[test]
fn a_silent_peer_is_dropped_with_its_partial_sync_and_dialled_again() {
    let mut rig = dialling(0);
    let link = rig.dials[0];
    rig.gateway.secured(rig.now, link, credentials("a"));
    rig.open(link, "a", 30);
    rig.segment(link, &[announce("a", "partial", T0)], true);
    rig.pass(SECOND * 29);
    rig.drain(link);
    assert!(rig.is_open(link));
    rig.pass(SECOND);
    assert_eq!((rig.notified(link), rig.status("a").state), (Some(Code(3, 0)), State::Connect));
    rig.synced("a", &[announce("a", "whole", T0)]);
    assert_eq!(rig.ids(), ["whole"]);
}

#[test]
fn a_peer_that_talks_but_never_reads_has_a_bounded_queue_and_is_dropped() {
    let mut rig = Rig::new();
    let a = rig.synced("a", &[]);
    rig.drain(a);
    for second in 0..400 {
        rig.add(Agent { provenance: Some(second.to_string()), ..agent("busy") });
        rig.send(a, Message::Keepalive);
        assert!(second >= 300 || rig.status("a").queued == 1);
        rig.pass(SECOND);
    }
    assert_eq!(rig.notified(a), Some(Code(3, 0)));
}

#[test]
fn a_collision_keeps_the_connection_that_the_larger_id_made() {
    for (index, name) in ["a", "z"].into_iter().enumerate() {
        for ours_opens_first in [true, false] {
            let mut rig = dialling(index);
            let (ours, theirs) = (rig.dials[0], rig.call(name));
            rig.gateway.secured(rig.now, ours, credentials(name));
            let order = if ours_opens_first { [ours, theirs] } else { [theirs, ours] };
            order.into_iter().for_each(|link| rig.open(link, name, 30));
            let (kept, closed) = if name < "m" { (ours, theirs) } else { (theirs, ours) };
            rig.send(kept, Message::Keepalive);
            let status = rig.status(name);
            assert_eq!(
                (rig.notified(closed), status.state, status.last_error),
                (None, State::Established, None)
            );
        }
    }
}

#[test]
fn a_peer_that_restarts_keeps_its_records_and_replaces_its_old_connection() {
    let mut rig = Rig::new();
    let old = rig.synced("a", &[announce("a", "x", T0)]);
    let new = rig.establish("a");
    assert_eq!((rig.is_open(old), rig.is_open(new)), (false, true));
    assert_eq!(rig.ids(), ["x"]);
}

#[test]
fn a_retry_timer_always_runs_and_is_as_long_as_the_cause_demands() {
    let wait = |rig: &mut Rig| {
        let (dials, start) = (rig.dials.len(), rig.now.uptime);
        while rig.dials.len() == dials {
            assert!(rig.now.uptime < start + SECOND * 400);
            rig.pass(Gateway::TICK);
        }
        (rig.now.uptime - start).as_secs_f64()
    };
    let mut rig = dialling(0);
    let waits = [1., 2., 4., 8., 16., 30., 30., 30., 30.].map(|most| {
        rig.gateway.lost(rig.now, *rig.dials.last().unwrap(), "refused".into());
        let waited = wait(&mut rig);
        assert!((most * 0.9..=most).contains(&waited), "{waited} of {most}");
        waited
    });
    assert!(waits[6..].iter().any(|waited| *waited != waits[5]), "no jitter");
    for (code, least) in [(1, 300.), (2, 300.), (3, 30.), (4, 30.), (5, 30.), (6, 300.)] {
        let mut rig = dialling(0);
        rig.gateway.secured(rig.now, rig.dials[0], credentials("a"));
        rig.send(rig.dials[0], Message::Notification(Code(code, 4).because("")));
        assert!((least..=least + 1.).contains(&wait(&mut rig)), "code {code}");
    }
}

#[test]
fn a_new_config_resets_only_the_sessions_that_it_changes() {
    let mut rig = Rig::new();
    let [a, z] = ["a", "z"].map(|name| rig.synced(name, &[announce(name, name, T0)]));
    let mut config = rig.gateway.config().clone();
    config.peer[0] = peer("b");
    rig.gateway.reconfigure(rig.now, config.clone(), None, Keys::new());
    rig.synced("b", &[]);
    assert_eq!(
        (rig.notified(a), rig.is_open(z), rig.ids()),
        (Some(Code(4, 0)), true, vec!["z".into()])
    );

    rig.add(agent("x"));
    rig.gateway.reconfigure(rig.now, config, Some(signing_key("new")), Keys::new());
    let again = rig.establish("z");
    assert_eq!((rig.notified(z), rig.exported(again)), (Some(Code(4, 0)), vec![]));
    rig.pass(SECOND);
    assert!(rig.exported(again)[0].is_signed_by(&public_key("new")));
}
