//! A reload changes the limits on sessions, and ends none.

use super::*;

#[test]
fn a_session_outlasts_a_reload_whose_limits_bind_it_and_new_ones() {
    let mut overlay = running(Backend::Auto, 1);
    let (agent, _echo) = (publish_at(&overlay, 0, "agent"), Echo::at(&overlay, 0, "agent"));
    let mut session = open(&overlay, "caller", agent).unwrap();
    ask(&mut session, b"", b"before");

    overlay.set("sessions.per_source", 1);
    overlay.set("sessions.frame_rate", 5);
    overlay.set("sessions.idle", "1h");
    assert_fields(
        &overlay.reload(0).ok(),
        json!({
            "applied": ["sessions.frame_rate", "sessions.per_source"],
            "needs_restart": ["sessions.idle"],
        }),
    );
    wait_until("the rate to bind", || {
        (0..10).for_each(|_| session.send(b"", b"").unwrap());
        overlay.count(0, "/packets/session_limited") > 0
    });
    assert!(open(&overlay, "second", agent).is_err());

    overlay.nodes[0].unset("sessions.per_source");
    overlay.reload(0).ok();
    assert_eq!(ask(&mut session, b"", b"after").payload, b"0:after");
    open(&overlay, "second", agent).unwrap();
}
