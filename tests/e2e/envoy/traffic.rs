//! What a program's traffic does behind a real Envoy.

use iacp_client::Name;
use nix::sys::signal::Signal;

use super::stage::*;
use crate::harness::*;
use crate::lagrix;

const TILL: &str = "org.example.till";
const NO_ENDPOINT: &str = "no healthy upstream";
const NO_HANDSHAKE: &str = "upstream connect error";

fn publish(overlay: &Overlay, name: &str, place: usize) {
    overlay.publish(0, name, &overlay.site.address(place).to_string()).ok();
}

fn revoke(overlay: &Overlay, name: &str) {
    overlay.cli(0, &format!("revoke --key {name}.key --reason key-compromise")).ok();
}

fn serve(overlay: &Overlay, flags: &str) -> Process {
    let (listen, via) = (overlay.site.address(XDS), overlay.nodes[0].address);
    let common = format!("--listen {listen} --via {via} --certificate caller.pem --key caller.key");
    let mut process = overlay.site.spawn_client(&format!("envoy serve {common} {flags}"), &[]);
    process.await_output("ready");
    process
}

/// With [`TILL`]'s root registered to `owner`.
fn with_names(mut overlay: Overlay) -> Overlay {
    overlay.set("quorum.claim_bits", 4);
    overlay.start_all();
    overlay.site.key("owner");
    overlay.cli(0, "name register org.example --key owner.key").ok();
    overlay
}

fn bind(overlay: &Overlay, agent: &str) {
    overlay
        .cli(0, &format!("name bind {TILL} --key owner.key --to {}", identity(agent).eid()))
        .ok();
}

/// Node 0 serves xDS, for one agent with a tunnel among `others`.
fn traffic_follows_a_move_and_stops_at_a_revocation(mut overlay: Overlay, others: usize) {
    let (eid, tunnel) = (overlay.site.key("agent").to_string(), overlay.site.address(TUNNEL));
    let (fleet, listen) = (fleet(0..others, 1), overlay.site.address(XDS));
    let node = &mut overlay.nodes[0];
    node.set("envoy.listen", listen.to_string());
    node.set("envoy.certificate", "caller.pem");
    node.set("envoy.key", "caller.key");
    node.set("envoy.agents", Vec::from_iter(fleet.iter().map(|it| it.eid().to_string())));
    node.set("envoy.tunnels", vec![format!("{tunnel}={eid}")]);
    overlay.start_all();
    overlay.await_peers(overlay.all(), overlay.nodes.len() - 1);
    let site = &overlay.site;
    let _agents =
        [(0, "here"), (1, "there")].map(|(at, it)| agent(site, PLACES[at], "agent", "caller", it));
    let _caller = caller(site);
    for record in &fleet {
        await_answer(site, HTTP, &record.eid().to_string(), NO_ENDPOINT);
    }

    publish(&overlay, "agent", PLACES[0]);
    [HTTP, TUNNEL].into_iter().for_each(|place| await_answer(site, place, &eid, "here"));
    let mut open_tunnel = Line::open(tunnel).unwrap();
    assert_eq!(open_tunnel.get(&eid).unwrap(), "here");

    publish(&overlay, "agent", PLACES[1]);
    [HTTP, TUNNEL].into_iter().for_each(|place| await_answer(site, place, &eid, "there"));
    assert_eq!(open_tunnel.get(&eid).unwrap(), "here");

    revoke(&overlay, "agent");
    await_answer(site, HTTP, &eid, NO_ENDPOINT);
    wait_until("the open tunnel to be cut", || open_tunnel.get(&eid).is_none());
    assert_eq!(Line::open(tunnel).unwrap().get(&eid), None);
    assert!(!overlay.nodes[0].process().stderr().contains("rejected"));
}

#[test]
#[ignore = "needs Envoy"]
fn among_a_thousand_agents_traffic_follows_a_move_and_stops_at_a_revocation() {
    traffic_follows_a_move_and_stops_at_a_revocation(Overlay::planned(Backend::Auto, 7), 999);
}

#[test]
#[ignore = "needs Envoy"]
fn in_an_open_overlay_traffic_follows_a_move_and_stops_at_a_revocation() {
    let mut overlay = Overlay::planned(Backend::Auto, 4);
    overlay.open_up();
    traffic_follows_a_move_and_stops_at_a_revocation(overlay, 3);
}

#[test]
#[ignore = "needs Envoy"]
fn among_super_nodes_traffic_follows_a_move_and_stops_at_a_revocation() {
    let chain = lagrix::chain_with(0..4);
    traffic_follows_a_move_and_stops_at_a_revocation(lagrix::planned(4, &chain.config()), 3);
}

#[test]
#[ignore = "needs Envoy"]
fn both_ends_must_prove_their_keys_and_a_name_takes_its_pin_along() {
    let overlay = with_names(Overlay::planned(Backend::Auto, 1));
    let site = &overlay.site;
    let _agents = [
        agent(site, PLACES[0], "first", "caller", "first"),
        agent(site, PLACES[1], "second", "caller", "second"),
        agent(site, PLACES[2], "second", "stranger", "exclusive"),
    ];
    let tunnel = site.address(TUNNEL);
    let (_server, _caller) = (serve(&overlay, &format!("--tunnel {tunnel}={TILL}")), caller(site));
    await_answer(site, HTTP, TILL, NO_ENDPOINT);

    bind(&overlay, "first");
    publish(&overlay, "first", PLACES[1]);
    await_answer(site, HTTP, TILL, NO_HANDSHAKE);
    publish(&overlay, "first", PLACES[0]);
    await_answer(site, TUNNEL, TILL, "first");
    let mut open_tunnel = Line::open(tunnel).unwrap();
    assert_eq!(open_tunnel.get(TILL).unwrap(), "first");

    publish(&overlay, "second", PLACES[1]);
    bind(&overlay, "second");
    await_answer(site, HTTP, TILL, "second");
    wait_until("the tunnel to the first to be cut", || open_tunnel.get(TILL).is_none());
    publish(&overlay, "second", PLACES[2]);
    await_answer(site, HTTP, TILL, NO_HANDSHAKE);

    bind(&overlay, "first");
    await_answer(site, HTTP, TILL, "first");
    revoke(&overlay, "owner");
    await_answer(site, HTTP, TILL, NO_ENDPOINT);
}

#[test]
#[ignore = "needs Envoy"]
fn the_last_good_endpoint_outlasts_an_outage_and_a_restart_of_the_server() {
    let mut overlay = with_names(Overlay::planned(Backend::Auto, 1));
    let _agent = agent(&overlay.site, PLACES[0], "agent", "caller", "here");
    let eid = identity("agent").eid().to_string();
    bind(&overlay, "agent");
    publish(&overlay, "agent", PLACES[0]);
    let (server, _caller) = (serve(&overlay, &format!("{TILL} {eid}")), caller(&overlay.site));
    [TILL, &eid].into_iter().for_each(|host| await_answer(&overlay.site, HTTP, host, "here"));
    let http = overlay.site.address(HTTP);
    let get = |host| Line::open(http).unwrap().get(host).unwrap();

    overlay.stop(0..1, Signal::SIGKILL);
    wait_until("the outage to be noticed", || server.stderr().contains("keeps what it has"));
    assert_eq!(get(TILL), "here");
    server.stop(Signal::SIGTERM).exits(0);
    let _server = serve(&overlay, TILL);
    // That shows that Envoy has heard the new server out.
    wait_until("the EID's cluster to go", || get(&eid) != "here");
    assert_eq!(get(TILL), "here");

    overlay.start_all();
    revoke(&overlay, "agent");
    await_answer(&overlay.site, HTTP, TILL, NO_ENDPOINT);
}

#[test]
#[ignore = "needs Envoy"]
fn an_outage_of_a_names_replica_hides_no_change_to_its_agent() {
    let mut overlay = Overlay::planned(Backend::Auto, 4);
    overlay.draft.replicas = 1;
    let mut overlay = with_names(overlay);
    let placement = overlay.roster().placement().clone();
    let holder =
        |key| overlay.nodes.iter().position(|it| placement.is_replica(&it.eid, &key)).unwrap();
    let lost = holder(TILL.parse::<Name>().unwrap().key());
    let mut names = (0..).map(|number| format!("agent-{number}"));
    let name = names.find(|name| holder(identity(name).eid().key()) != lost).unwrap();
    let _agent = agent(&overlay.site, PLACES[0], &name, "caller", "here");
    bind(&overlay, &name);
    publish(&overlay, &name, PLACES[0]);
    let (server, _caller) = (serve(&overlay, TILL), caller(&overlay.site));
    await_answer(&overlay.site, HTTP, TILL, "here");

    overlay.stop(lost..lost + 1, Signal::SIGKILL);
    wait_until("the outage to be noticed", || server.stderr().contains("keeps what it has"));
    overlay.cli((lost + 1) % 4, &format!("unpublish --key {name}.key")).ok();
    await_answer(&overlay.site, HTTP, TILL, NO_ENDPOINT);
}

#[test]
#[ignore = "needs Envoy"]
fn an_envoy_without_flags_cuts_a_tunnel_to_a_revoked_key() {
    let overlay = Overlay::running(Backend::Auto, 1);
    let site = &overlay.site;
    let _agent = agent(site, PLACES[0], "agent", "caller", "here");
    let (eid, tunnel) = (identity("agent").eid().to_string(), site.address(TUNNEL));
    publish(&overlay, "agent", PLACES[0]);
    let _server = serve(&overlay, &format!("--tunnel {tunnel}={eid}"));
    let _caller = caller_with(site, &[], &[]);
    await_answer(site, TUNNEL, &eid, "here");
    let mut lines = Vec::from_iter((0..8).map(|_| Line::open(tunnel).unwrap()));
    assert!(lines.iter_mut().all(|line| line.get(&eid).is_some()));

    revoke(&overlay, "agent");
    wait_until("a tunnel to be cut", || lines[0].get(&eid).is_none());
    // A gradual drain would end each at a random read.
    assert!(lines.iter_mut().all(|line| line.get(&eid).is_none()));
}

#[test]
#[ignore = "needs Envoy"]
fn the_sample_ends_a_request_that_is_never_finished() {
    let overlay = Overlay::running(Backend::Auto, 1);
    let site = &overlay.site;
    let _agent = agent(site, PLACES[0], "agent", "caller", "here");
    let eid = identity("agent").eid().to_string();
    publish(&overlay, "agent", PLACES[0]);
    let (_server, _caller) =
        (serve(&overlay, &eid), caller_with(site, &[("15s", "3s".into())], &[]));
    await_answer(site, HTTP, &eid, "here");
    let unfinished = format!("POST / HTTP/1.1\r\nhost: {eid}\r\ncontent-length: 9\r\n\r\n");
    let answer = Line::open(site.address(HTTP)).unwrap().exchange(&unfinished);
    assert_eq!(answer.as_deref(), Some("downstream duration timeout"));
}
