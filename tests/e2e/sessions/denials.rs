//! A caller that a gateway has shut out stays out.

use super::*;

fn deny(overlay: &Overlay, caller: &str) {
    let mut link = Link::connect(&overlay.site.path("gateway-0.sock"), Some(PATIENCE)).unwrap();
    link.register(&identity("agent"), "", HOUR);
    assert!(matches!(link.receive().unwrap().0, Event::Registered { .. }));
    let _session = open(overlay, caller, identity("agent").eid()).unwrap();
    let (Event::Opened { session, .. }, commands) = link.receive().unwrap() else { panic!() };
    commands.push(&Command::Deny { session });
    assert!(matches!(link.receive().unwrap().0, Event::Closed { .. }));
}

#[test]
fn a_denial_outlasts_a_stop_and_a_kill_of_the_node() {
    let mut overlay = running(Backend::Auto, 1);
    let agent = publish_at(&overlay, 0, "agent");
    deny(&overlay, "first");
    overlay.restart(0..1, Signal::SIGTERM);
    let echo = Echo::at(&overlay, 0, "agent");
    let config = Config { timeout: SHORT / 2, ..overlay.client_config(0) };
    let refused = overlay.site.connect(config).unwrap().open_session(&identity("first"), agent);
    assert!(matches!(refused, Err(SessionError::Silent(_))));
    drop(echo);
    wait_until("the gateway to be gone", || overlay.count(0, "/sessions/gateways") == 0);

    let size = || overlay.site.path("node-0/denials").metadata().unwrap().len();
    let before = size();
    deny(&overlay, "second");
    wait_until("the file to grow", || size() > before);
    overlay.restart(0..1, Signal::SIGKILL);
    let _echo = Echo::at(&overlay, 0, "agent");
    wait_until("both denials", || overlay.count(0, "/sessions/denied") == 2);
    ask(&mut open(&overlay, "innocent", agent).unwrap(), b"", b"served");
}
