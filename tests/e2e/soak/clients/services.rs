//! Sessions, and all that follows an agent: watches, a federation and Envoy.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use iacp_client::RejectReason::{Busy, Unscreened};
use iacp_client::{Client, DEFAULT_TTL, Identity, SessionError, Update, Watcher};
use iacp_session::gateway::{Command, Event, Link};
use serde_json::json;

use super::{Role, SECOND, Stage, serial_in, serial_of};
use crate::envoy::stage::{XDS, caller_with, certify};
use crate::harness::*;
use crate::meshline;
use crate::soak::history::{Act, Failure, Feature, History, Kind, Outcome, Value};
use crate::soak::{PARTNER, STEADY, eventually};

const FOLLOWED: &str = "busy-0";
const GATEWAY_SOCKET: &str = "gateway.sock";
const API_PORT: u16 = 4780;
const FEDERATION_PORT: u16 = 4790;

/// Switches on all that a node can serve. The partner exports to the steady node.
pub fn configure(overlay: &mut Overlay) {
    let (site, week_s) = (overlay.site.clone(), 7 * 24 * 3600);
    site.write("relay.json", &meshline::descriptor("relay", meshline::now_s() + week_s));
    overlay.set("meshline.context", meshline::CONTEXT);
    overlay.set("meshline.descriptors", vec!["relay.json"]);
    overlay.set("quorum.claim_bits", 4);

    let address = |node, port| SocketAddr::new(site.address(node).ip(), port).to_string();
    for (node, peer) in [(STEADY, PARTNER), (PARTNER, STEADY)] {
        site.cli(&format!("federation init gw{node}.example -c {node}.toml")).ok();
        let settings = json!({
            "gateway_id": format!("gw{node}.example"),
            "listen": address(node, FEDERATION_PORT),
            "certificate": format!("{node}-gateway.pem"),
            "key": format!("{node}-gateway.key"),
            "hold_time": "30s", "connect_retry": "1s", "backoff": "1s", "error_backoff": "1s",
            "peer": [{
                "gateway_id": format!("gw{peer}.example"),
                "address": address(peer, FEDERATION_PORT),
                "certificate": format!("{peer}-gateway.pem"),
                "export": ["*"],
            }],
        });
        overlay.nodes[node].set("federation", toml::Value::try_from(settings).unwrap());
    }

    certify(&site, "caller");
    let steady = &mut overlay.nodes[STEADY];
    steady.set("api.listen", address(STEADY, API_PORT));
    steady.set("sessions.socket", GATEWAY_SOCKET);
    steady.set("envoy.listen", xds_address(&site).to_string());
    steady.set("envoy.certificate", "caller.pem");
    steady.set("envoy.key", "caller.key");
    steady.set("envoy.agents", vec![identity(FOLLOWED).eid().to_string()]);
}

fn xds_address(site: &Site) -> SocketAddr {
    SocketAddr::new(site.address(STEADY).ip(), site.address(XDS).port())
}

/// In each round a new gateway registers, and a new session carries one message to it and back.
pub fn caller<'a>(stage: &'a Stage, patient: &mut Client) -> Role<'a> {
    let (agent, history, mut client) = (identity("echo"), &stage.history, stage.client());
    patient.publish(&agent, &at(&stage.entrance.to_string()), DEFAULT_TTL).unwrap();
    Role::new(SECOND, move |round| {
        let subject = Kind::Echo.of("echo");
        let sent =
            Act::Write { subject: subject.clone(), value: Some(round), is_acknowledged: true };
        history.note(Feature::Session, history.now(), sent);
        let began = history.now();
        let outcome = echo(&mut client, &stage.site, &agent, &format!("round:{round}"));
        history.saw(Feature::Session, subject, began, outcome.map(|text| serial_in(&text)));
    })
}

fn echo(client: &mut Client, site: &Site, agent: &Identity, text: &str) -> Outcome<String> {
    let mut gateway = Link::connect(&site.path(GATEWAY_SOCKET), Some(2 * SECOND))?;
    gateway.register(agent, "", HOUR);
    // The node may not have seen the last round's gateway go.
    let Event::Registered { .. } = gateway.receive()?.0 else { return Err(Failure::Unavailable) };
    let mut call = client.open_session(&identity("caller"), agent.eid())?;
    call.send(b"", text.as_bytes())?;
    loop {
        if let (Event::Message { session, data, .. }, commands) = gateway.receive()? {
            commands.push(&Command::Send { session, data });
            break;
        }
    }
    gateway.flush()?;
    let answer = call.receive(SECOND)?.ok_or(Failure::Unavailable)?;
    _ = call.close();
    Ok(String::from_utf8_lossy(&answer.payload).into_owned())
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        let is_late = matches!(error.kind(), ErrorKind::TimedOut);
        if is_late { Self::Unavailable } else { Self::Other(error.to_string()) }
    }
}

impl From<SessionError> for Failure {
    fn from(error: SessionError) -> Self {
        match error {
            SessionError::Directory(error) => error.into(),
            SessionError::Silent(_) | SessionError::Rejected { reason: Unscreened | Busy, .. } => {
                Self::Unavailable
            }
            other => Self::Other(other.to_string()),
        }
    }
}

/// These may lag, so [`await_followers`] is what holds them to the latest write.
pub fn followers(stage: &Stage, http: Http) -> Role<'_> {
    let (eid, history) = (identity(FOLLOWED).eid(), stage.history.clone());
    stage.site.cli(&format!("agent add followed --eid {eid} -c node-{PARTNER}.toml")).ok();
    let watcher = Watcher::start(stage.config()).unwrap();
    let note = move |update: &Update| {
        if let Ok(answer) = update {
            glimpse(&history, Feature::Watch, answer.agent().and_then(serial_of));
        }
    };
    let subscription = watcher.watch(iacp_client::Subject::Agent(eid), false, note).unwrap();
    let (envoy, admin) = envoy_with_admin(&stage.site);
    Role::new(SECOND, move |_| {
        let _running = (&subscription, &envoy);
        let event = http.get(&format!("/v1/watch/{eid}")).event();
        glimpse(&stage.history, Feature::HttpWatch, event["locator"].as_str().and_then(serial_in));

        let listing = http.get(&format!("/v1/agents?origin=gw{PARTNER}.example")).json(200);
        let endpoint = listing["agents"][0]["endpoints"][0].as_str();
        glimpse(&stage.history, Feature::Federation, endpoint.and_then(serial_in));

        let clusters = clusters_of(admin).unwrap_or_default();
        let mut endpoints = clusters.lines().filter_map(|it| it.strip_prefix(&format!("{eid}::")));
        let serial = endpoints.find_map(|rest| serial_in(rest.split_once("::")?.0));
        glimpse(&stage.history, Feature::Xds, serial);

        if http.metrics().keys().any(|series| series.starts_with("iacp_federation_")) {
            stage.history.count(Feature::Metrics);
        }
    })
}

fn envoy_with_admin(site: &Site) -> (Process, SocketAddr) {
    let (xds, admin) = (xds_address(site), site.address(XDS - 1));
    let socket = |it: SocketAddr| format!("address: {}, port_value: {}", it.ip(), it.port());
    let section = format!("admin: {{ address: {{ socket_address: {{ {} }} }} }}", socket(admin));
    let changes = [
        (&*socket(site.address(XDS)), socket(xds)),
        ("static_resources:", format!("{section}\nstatic_resources:")),
    ];
    (caller_with(site, &changes, &["--log-level", "warn"]), admin)
}

fn clusters_of(admin: SocketAddr) -> io::Result<String> {
    let mut stream = TcpStream::connect(admin)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(b"GET /clusters HTTP/1.1\r\nhost: envoy\r\nconnection: close\r\n\r\n")?;
    io::read_to_string(stream)
}

fn glimpse(history: &History, feature: Feature, value: Value) {
    history.saw(feature, Kind::Record.of(FOLLOWED), Duration::ZERO, Ok(value));
}

pub fn await_followers(history: &History) {
    let subject = Kind::Record.of(FOLLOWED);
    let latest = wait_for("a write", || history.highest(Feature::Store, &subject));
    for feature in [Feature::Watch, Feature::HttpWatch, Feature::Federation, Feature::Xds] {
        eventually(&format!("{feature:?} to show {latest}"), || {
            history.highest(feature, &subject) >= Some(latest)
        });
    }
}

/// What an operator does to the steady node. It rewrites the configs, so it is no role.
pub fn operate(overlay: &mut Overlay, history: &History) {
    let cli = |command: &str| overlay.site.cli(&format!("{command} -c node-{STEADY}.toml")).ok();
    cli("agent add passing --endpoint https://example.net/passing");
    cli("backup steady.backup");
    cli("restore steady.backup --check");
    cli("agent remove passing");
    fs::remove_file(overlay.site.path("steady.backup")).unwrap();
    history.count(Feature::Backup);

    let rate = 2000 + history.successes(Feature::Reload) as i64;
    overlay.nodes[STEADY].set("limits.zone_rate", rate);
    assert_eq!(overlay.reload(STEADY).ok()["applied"], json!(["limits.zone_rate"]));
    history.count(Feature::Reload);
}
