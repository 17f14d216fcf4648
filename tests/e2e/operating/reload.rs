//! `iacp reload` and SIGHUP. Sessions and federation have theirs in their own folders.

use iacp_proto::wire::Reason;
use nix::sys::signal::Signal::SIGHUP;
use serde_json::json;

use super::servers::{OPEN, Servers};
use crate::harness::*;

fn lone_node() -> Overlay {
    let mut overlay = Overlay::brisk(1);
    overlay.start_all();
    overlay
}

/// Offers the records of new agents until one gets `wanted`.
#[track_caller]
fn await_verdict(overlay: &Overlay, first_agent: usize, wanted: Result<(), Reason>) {
    let mut agent = first_agent;
    wait_until(&format!("{wanted:?}"), || {
        agent += 1;
        overlay.offer(0, &fleet(agent..agent + 1, 1)[0]) == wanted
    });
}

#[test]
fn a_reload_reaches_the_workers_the_verifiers_and_control() {
    let mut overlay = lone_node();
    let (held, mut client) = (fleet(0..1, 1), overlay.client(0));
    overlay.store_all(0, &held);
    let steps: [(&str, toml::Value, Reason); 3] = [
        ("records.limit", 1.into(), Reason::Full),
        ("records.max_ttl", "1m".into(), Reason::ExpiryTooFar),
        ("records.work_bits", 30.into(), Reason::WeakStamp),
    ];
    for (key, value, refusal) in steps {
        overlay.set(key, value);
        assert_fields(&overlay.reload(0).ok(), json!({ "applied": [key], "needs_restart": [] }));
        await_verdict(&overlay, 1, Err(refusal));
    }
    let handshakes = overlay.count(0, "/packets/handshake");
    assert_eq!(client.resolve(held[0].eid()).unwrap().record.as_ref(), held.first());
    assert_eq!(overlay.count(0, "/packets/handshake"), handshakes, "its ticket has lasted");

    overlay.set("records.work_bits", 0);
    ["records.limit", "records.max_ttl"].iter().for_each(|key| overlay.nodes[0].unset(key));
    overlay.save();
    overlay.nodes[0].signal(SIGHUP);
    overlay.await_log(0, "applied records.limit, records.max_ttl, records.work_bits");
    await_verdict(&overlay, 10_000, Ok(()));
}

#[test]
fn a_rate_binds_the_tickets_that_are_out_and_leaves_no_debt_when_it_is_lifted() {
    let mut overlay = lone_node();
    let (mut client, held) = (overlay.hasty_client(0), fleet(0..20, 1));
    overlay.store_all(0, &held);
    let mut resolve_all =
        || client.resolve_all(held.iter().map(|it| it.eid())).all(|it| it.is_ok());
    overlay.set("limits.ticket_rate", 1);
    assert_eq!(overlay.reload(0).ok()["applied"], json!(["limits.ticket_rate"]));
    wait_until("the limit to bind", || {
        !resolve_all() && overlay.status(0)["packets"]["ticket_limited"] != 0
    });

    // At this rate one handshake leaves the prefix in debt for longer than the test waits.
    overlay.set("limits.prefix_rate", 1);
    overlay.reload(0).ok();
    wait_until("the debt", || {
        overlay.site.cli(&format!(
            "resolve {} --timeout 200ms --via {}",
            held[0].eid(),
            overlay.nodes[0].address
        ));
        overlay.count(0, "/packets/prefix_limited") > 0
    });
    ["limits.ticket_rate", "limits.prefix_rate"].iter().for_each(|key| overlay.nodes[0].unset(key));
    overlay.reload(0).ok();
    wait_until("the limit to go", resolve_all);
    overlay.resolve(0, held[0].eid()).ok();
}

#[track_caller]
fn assert_signal_is_refused(overlay: &mut Overlay, cause: &str) {
    let node = &mut overlay.nodes[0];
    let logged = node.process().stderr().len();
    node.signal(SIGHUP);
    wait_until(cause, || node.process().stderr()[logged..].contains(cause));
}

#[test]
fn a_bad_file_changes_nothing() {
    let mut overlay = lone_node();
    overlay.set("records.work_bits", 30);
    overlay.save();
    let good = overlay.site.read("node-0.toml");
    overlay.site.write("roster.txt", "no roster");
    for (text, cause) in [
        (good.clone() + "limits.brust = '1s'", "nearest known key is \"burst\""),
        (good.clone() + "limits.burst = '1h'", "limits.burst must be from"),
        (good.clone() + "[limits", "node-0.toml, line"),
        (good.replace("roster.pem", "roster.txt"), "admission.roster"),
    ] {
        overlay.site.write("node-0.toml", &text);
        overlay.site.cli("reload -c node-0.toml").fails(exit::USAGE, &[cause]);
        assert_signal_is_refused(&mut overlay, cause);
    }
    overlay.site.write("node-0.toml", "");
    assert_signal_is_refused(&mut overlay, "node-0.toml is empty");
    std::fs::remove_file(overlay.site.path("node-0.toml")).unwrap();
    assert_signal_is_refused(&mut overlay, "node-0.toml: No such file");
    assert_eq!(overlay.offer(0, &fleet(0..1, 1)[0]), Ok(()));
    assert_eq!(overlay.reload(0).ok()["applied"], json!(["records.work_bits"]));
}

#[test]
fn what_needs_a_restart_is_named_each_time_until_it_is_undone() {
    let mut overlay = lone_node();
    overlay.set("routing.alpha", 5);
    overlay.set("limits.table_slots", 64);
    overlay.set("limits.burst", "2s");
    let waiting = json!(["limits.table_slots", "routing.alpha"]);
    for applied in [json!(["limits.burst"]), json!([])] {
        assert_fields(
            &overlay.reload(0).ok(),
            json!({ "applied": applied, "needs_restart": waiting }),
        );
    }
    let warning = "not applied before a restart: limits.table_slots, routing.alpha";
    assert_mentions(&overlay.site.plain_cli("reload -c node-0.toml").exits(0).stdout, &[warning]);
    overlay.await_log(0, warning);

    overlay.set("routing.alpha", 3);
    overlay.nodes[0].unset("limits.table_slots");
    assert_eq!(overlay.reload(0).ok()["needs_restart"], json!([]));
    overlay.draft.version += 1;
    assert_eq!(overlay.reload(0).ok()["needs_restart"], json!(["admission.roster"]));
}

#[test]
fn the_nodes_own_settings_survive_and_the_commands_are_not_taken_for_applied() {
    let mut overlay = Overlay::brisk(1);
    overlay.save();
    let mut node = overlay.spawn_run("-c node-0.toml --set records.work_bits=30");
    node.await_output("\n");
    overlay.set("limits.burst", "2s");
    assert_fields(
        &overlay.reload(0).ok(),
        json!({ "applied": ["limits.burst"], "overridden": ["records.work_bits"] }),
    );
    assert_eq!(overlay.offer(0, &fleet(0..1, 1)[0]), Err(Reason::WeakStamp));

    let reload = |flags: &str| overlay.site.cli(&format!("reload {flags}"));
    reload("-c node-0.toml --set records.work_bits=30").ok();
    reload("--set data_dir=node-0").ok();
    reload("-c node-0.toml --set limits.burst=3s").fails(exit::USAGE, &["not started with --set"]);
    overlay.site.write("copy.toml", &overlay.site.read("node-0.toml"));
    reload("-c copy.toml").fails(exit::USAGE, &["was started with node-0.toml"]);
    drop(node);
    reload("-c node-0.toml").fails(exit::FAILED, &["no node is running"]);
}

#[test]
fn a_node_joins_through_a_seed_that_a_reload_brings() {
    let mut servers = Servers::new();
    for server in 0..2 {
        servers.init(OPEN);
        servers.start(server);
    }
    let (site, file) = (&servers.site, "s1/iacp.toml");
    let seeds = format!("['{}']", site.address(0));
    site.write(file, &site.read(file).replacen("[]", &seeds, 1));
    assert_eq!(servers.status(1)["peers"], 0);
    assert_eq!(site.cli(&format!("reload -c {file}")).ok()["applied"], json!(["bootstrap"]));
    servers.await_peers(0..2, 1);
}

#[test]
fn a_reload_refuses_a_file_that_the_node_could_not_start_with() {
    let (mut overlay, [own, other]) = (Overlay::brisk(1), two_cpus());
    overlay.set("cores.housekeeping", own.to_string());
    overlay.start_all();
    overlay.site.key("stranger");
    for (key, value, cause) in [
        ("api.publisher_key", "absent.key", "absent.key"),
        ("cores.verify", "1000", "CPU 1000"),
        ("key", "stranger.key", "not in the roster"),
    ] {
        let reloaded = format!("{key} = '{value}'\n");
        let saved = overlay.site.read("node-0.toml");
        let others = saved.lines().filter(|line| !line.starts_with(&format!("{key} =")));
        overlay.site.write("node-0.toml", &(reloaded + &Vec::from_iter(others).join("\n")));
        for command in ["check", "reload"] {
            overlay.site.cli(&format!("{command} -c node-0.toml")).fails(exit::USAGE, &[cause]);
        }
        overlay.save();
    }
    // The thread that judges this may not use that CPU, but the process may.
    overlay.set("cores.verify", other.to_string());
    assert_eq!(overlay.reload(0).ok()["needs_restart"], json!(["cores.verify"]));
}
