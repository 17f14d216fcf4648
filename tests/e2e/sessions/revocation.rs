//! Revoked callers and agents.

use iacp_client::{Callee, Cause, Offence, RejectReason, Standing};

use super::*;

fn revoke(overlay: &Overlay, name: &str, successor: Option<&str>) {
    overlay
        .client(0)
        .revoke(&identity(name), Cause::KeyCompromise, successor.map(identity).as_ref())
        .unwrap();
}

fn end_of(session: &mut Session) -> SessionError {
    wait_for("the session to end", || session.receive(MOMENT).err())
}

#[test]
fn a_revoked_caller_loses_its_session_whether_or_not_the_node_holds_its_key() {
    let mut overlay = planned(Backend::Auto, 4);
    overlay.draft.replicas = 1;
    overlay.set("sessions.recheck", "1s");
    overlay.start_all();
    let (agent, _echo) = (publish_at(&overlay, 0, "agent"), Echo::at(&overlay, 0, "agent"));
    let (roster, node) = (overlay.roster(), overlay.nodes[0].eid);
    for is_held in [true, false] {
        let fits = |name: &String| {
            roster.placement().is_replica(&node, &identity(name).eid().key()) == is_held
        };
        let caller = (0..).map(|number| format!("caller-{number}")).find(fits).unwrap();
        let mut session = open(&overlay, &caller, agent).unwrap();
        ask(&mut session, b"", b"hello");
        revoke(&overlay, &caller, Some("heir"));
        let end = end_of(&mut session);
        let SessionError::Rejected { reason: RejectReason::CallerBarred, successor } = end else {
            panic!("{end:?}")
        };
        assert_eq!(successor, Some(identity("heir").eid()));
    }
}

#[test]
fn a_revoked_agents_sessions_end_and_go_on_to_its_successor_only_on_request() {
    let mut overlay = planned(Backend::Auto, 1);
    overlay.set("sessions.forward", true);
    overlay.start_all();
    let [old, new] = ["old", "new"].map(|name| publish_at(&overlay, 0, name));
    let _echoes = ["old", "new"].map(|name| Echo::at(&overlay, 0, name));
    let mut plain = open(&overlay, "caller", old).unwrap();
    let mut following = open(&overlay, "caller", Callee::or_successor(old)).unwrap();
    assert!(!ask(&mut following, b"", b"before").is_forwarded);
    revoke(&overlay, "old", Some("new"));

    let end = end_of(&mut plain);
    assert!(
        matches!(end, SessionError::Untrusted { standing: Standing::Revoked, successor, .. } if successor == Some(new)),
        "{end:?}"
    );
    assert!(ask(&mut following, b"", b"after").is_forwarded);
    let call = format!("call {old} hello --key new.key --wait 30s");
    assert_fields(
        &overlay.cli(0, &call).fails(exit::UNTRUSTED, &["revoked"]),
        json!({ "successor": new }),
    );
    assert_fields(&overlay.cli(0, &format!("{call} --follow")).ok(), json!({ "forwarded": true }));
}

#[test]
fn a_caller_leaves_a_revoked_agent_whose_node_goes_on_serving_it() {
    // The agent's node is in an overlay of its own, so it never hears of the revocation.
    let [directory, host] = [(); 2].map(|()| running(Backend::Auto, 1));
    let (agent, _echo) = (directory.site.key("agent"), Echo::at(&host, 0, "agent"));
    directory.publish(0, "agent", &host.nodes[0].address.to_string()).ok();
    let config = Config { recheck: MOMENT, ..directory.client_config(0) };
    let mut client = directory.site.connect(config).unwrap();
    let mut session = client.open_session(&identity("caller"), agent).unwrap();
    let id = session.id();
    assert_eq!(session.receive(4 * MOMENT).unwrap(), None);
    ask(&mut session, b"", b"a good key keeps its session");
    assert_eq!(session.id(), id);

    revoke(&directory, "agent", None);
    let end = end_of(&mut session);
    assert!(matches!(end, SessionError::Untrusted { standing: Standing::Revoked, .. }), "{end:?}");
    assert!(session.send(b"", b"secret").is_err());
    wait_until("the node to be told", || host.count(0, "/sessions/sessions") == 0);
}

/// Offences alone go no lower than 0.6, so it takes a member that has also stopped answering.
#[test]
fn a_key_whose_reputation_falls_below_three_tenths_loses_its_session() {
    let mut overlay = planned(Backend::Auto, 4);
    overlay.nodes[0].set("quorum.reputation_interval", "300ms");
    overlay.nodes[0].set("repair.heartbeat_interval", "100ms");
    overlay.nodes[0].set("routing.ping_timeout", "100ms");
    overlay.set("sessions.recheck", "1s");
    overlay.start_all();
    let (agent, _echo) = (publish_at(&overlay, 0, "agent"), Echo::at(&overlay, 0, "agent"));
    let mut session = open(&overlay, "node-3", agent).unwrap();
    overlay.stop(3..4, Signal::SIGKILL);
    let mut client = overlay.client(0);
    for generation in 1..=5 {
        let [a, b] = [HERE, THERE].map(|it| record(&identity("node-3"), generation, &at(it)));
        client.accuse(Offence::new(a, b).unwrap(), &identity("accuser")).unwrap();
    }
    let end = end_of(&mut session);
    assert!(
        matches!(end, SessionError::Rejected { reason: RejectReason::Disgraced, .. }),
        "{end:?}"
    );
}

#[test]
fn a_caller_stops_talking_to_an_agent_whose_standing_it_cannot_learn() {
    let mut overlay = running(Backend::Auto, 2);
    let (agent, _echo) = (publish_at(&overlay, 0, "agent"), Echo::at(&overlay, 0, "agent"));
    let config = Config { timeout: SHORT / 5, recheck: MOMENT, ..overlay.client_config(0) };
    let mut session = wait_for("a session", || {
        overlay.site.connect(config.clone()).ok()?.open_session(&identity("caller"), agent).ok()
    });
    overlay.stop(1..2, Signal::SIGKILL);
    let refused = (0..20).find_map(|_| {
        thread::sleep(MOMENT);
        session.send(b"", b"secret").err()
    });
    assert!(matches!(refused, Some(SessionError::Directory(_))), "{refused:?}");
    overlay.start(1..2);
    ask(&mut session, b"", b"again");
}
