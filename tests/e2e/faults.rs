//! Nodes that die, come back, or have fallen behind.

use std::time::Duration;

use iacp_client::{Completion, Config, Error, Published, Record, WriteError};
use iacp_proto::wire::{Kind, Request};
use nix::sys::signal::Signal::{SIGKILL, SIGTERM};
use serde_json::json;

use crate::harness::*;

on_each_backend!(
    all_works_with_two_of_seven_dead,
    three_of_seven_dead_is_unavailable_and_never_absent,
    acknowledged_records_survive_sigkill_of_every_node_under_load,
    a_read_repairs_stale_and_empty_replicas,
    a_node_restarts_at_once_on_its_port,
);

fn all_works_with_two_of_seven_dead(backend: Backend) {
    let mut overlay = Overlay::running(backend, 7);
    let agent = overlay.site.key("agent");
    let mut connected_before = overlay.client(0);
    connected_before.publish(&identity("agent"), &at(HERE), HOUR).unwrap();
    overlay.stop(0..2, SIGKILL);

    assert_eq!(overlay.resolve(2, agent).ok()["locator"], HERE);
    assert_eq!(overlay.publish(3, "agent", THERE).ok()["replicas"], 5);
    let dead_then_live = format!("{},{}", overlay.nodes[0].address, overlay.nodes[4].address);
    assert_fields(
        &overlay.cli_at(&dead_then_live, &format!("resolve {agent}")).ok(),
        json!({ "locator": THERE, "answered": 5, "confirmed": true }),
    );
    assert_eq!(connected_before.resolve(agent).unwrap().record.unwrap().content(), at(THERE));
    overlay.cli(5, "unpublish --key agent.key").ok();
    overlay.resolve(6, agent).fails(exit::ABSENT, &["unpublished"]);
}

fn three_of_seven_dead_is_unavailable_and_never_absent(backend: Backend) {
    let mut overlay = Overlay::running(backend, 7);
    let agent = overlay.site.key("agent");
    overlay.publish(0, "agent", HERE).ok();
    overlay.stop(4..7, SIGKILL);

    // On a busy machine a short timeout may lose some of the living too, hence the retries.
    let unavailable = |command: &str, count: &str, expected: u64| {
        wait_for("the four living nodes to be heard", || {
            let ended = overlay.cli(0, &format!("{command} --timeout 500ms"));
            assert!(!ended.stdout.contains("not found"), "{ended:?}");
            let result = ended.fails(exit::UNAVAILABLE, &["unavailable"]);
            (result[count] == expected).then_some(result)
        })
    };
    for eid in [agent, identity("never published").eid()] {
        let result = unavailable(&format!("resolve {eid}"), "answered", 4);
        assert_fields(&result, json!({ "confirmed": false, "needed": 5 }));
    }
    unavailable(&format!("publish --key agent.key --locator {THERE}"), "replicas", 0);
    overlay.site.key("other");
    overlay.site.cli(&format!("sign --key other.key --locator {HERE} -o other.rec")).ok();
    unavailable("publish --record other.rec", "replicas", 4);

    let hasty = Config { timeout: Duration::from_millis(500), ..overlay.client_config(0) };
    let mut client = wait_for("a connection", || overlay.site.connect(hasty.clone()).ok());
    assert!(matches!(client.resolve(agent), Err(Error::Unavailable(_))));
    let partial = client.store(record(&identity("third"), 1, &at(HERE)));
    assert!(matches!(partial, Err(Error::Write(WriteError::Unavailable(_)))), "{partial:?}");

    overlay.start(4..5);
    assert_eq!(overlay.resolve(4, agent).ok()["locator"], HERE);
}

fn acknowledged_records_survive_sigkill_of_every_node_under_load(backend: Backend) {
    const IN_FLIGHT: usize = 256;
    const BEFORE_THE_KILL: usize = 1000;
    let mut overlay = Overlay::planned(backend, 7);
    overlay.set("records.work_bits", 0);
    overlay.set("limits.work_gamma", 0);
    overlay.start_all();

    let (mut client, mut acknowledged) = (overlay.client(0), Vec::<Published>::new());
    for n in 0..IN_FLIGHT + BEFORE_THE_KILL {
        client.begin_store(record(&identity(&format!("agent-{n}")), 1, &at(HERE)));
        if n >= IN_FLIGHT {
            match client.next_completion(PATIENCE).unwrap() {
                Some((_, Completion::Stored(Ok(published)))) => acknowledged.push(published),
                other => panic!("a store ended in {other:?}"),
            }
        }
    }
    overlay.stop(overlay.all(), SIGKILL);
    // The last words of the dying are the likeliest to have been premature.
    while let Some((_, completion)) = client.next_completion(Duration::from_millis(300)).unwrap() {
        if let Completion::Stored(Ok(published)) = completion {
            acknowledged.push(published);
        }
    }
    drop(client);

    overlay.start_all();
    // Counted before any read can repair a loss.
    let held = overlay.copies();
    let promised: usize = acknowledged.iter().map(|published| published.replicas).sum();
    assert!(held >= promised, "{held} copies are held, and {promised} were acknowledged");
    let mut client = overlay.client(6);
    let found = client.resolve_all(acknowledged.iter().map(|published| published.record.eid()));
    for (resolution, published) in found.zip(&acknowledged) {
        assert_eq!(resolution.unwrap().record.as_ref(), Some(&published.record));
    }
}

fn a_read_repairs_stale_and_empty_replicas(backend: Backend) {
    let mut overlay = Overlay::planned(backend, 7);
    overlay.set("repair.sync_interval", "1h");
    overlay.set("records.work_bits", 0);
    overlay.start_all();
    // Five replicas get generation 2, node 6 gets generation 1, and node 5 gets nothing.
    let spread = |name: String| {
        let (agent, expires_ms) = (identity(&name), iacp_proto::Now::read().after(HOUR).unix_ms);
        let [old, new] = [(1, HERE), (2, THERE)].map(|(generation, place)| {
            Record::sign(&Default::default(), &agent, generation, expires_ms, &at(place)).unwrap()
        });
        for (node, record) in [(6, &old)].into_iter().chain((0..5).map(|node| (node, &new))) {
            overlay.ask(node, Request::Store(Kind::Locator, record.shared())).unwrap();
        }
        [old, new]
    };
    let held = |record: &Record| [5, 6].map(|node| overlay.held_by(node, record.eid()));
    let is_behind = |old: &Record| held(old) == [vec![], vec![old.clone()]];

    // Whatever `sync_interval` is, a node pulls from each peer once it first reaches it, which may be
    // seconds after the start. A record that nobody reads shows whether such a pull has interfered.
    let mut round = 0;
    wait_until("a repair that only the read can have made", || {
        round += 1;
        let [unread, _] = spread(format!("unread-{round}"));
        let [old, new] = spread(format!("agent-{round}"));
        if !is_behind(&old) {
            return false;
        }
        wait_until("both replicas to be repaired", || {
            assert_eq!(overlay.resolve(6, new.eid()).ok()["locator"], THERE);
            held(&new) == [[new.clone()], [new.clone()]]
        });
        is_behind(&unread)
    });
}

fn a_node_restarts_at_once_on_its_port(backend: Backend) {
    let mut overlay = Overlay::running(backend, 1);
    // One client throughout, so that it meets a node that has lost its ticket.
    let (mut client, agent) = (overlay.client(0), identity("agent"));
    for signal in [SIGKILL, SIGTERM].repeat(3) {
        let published = client.publish(&agent, &at(HERE), HOUR).unwrap();
        overlay.restart(0..1, signal);
        assert_eq!(client.resolve(agent.eid()).unwrap().record, Some(published.record), "{signal}");
    }
}
