//! Sessions between the client library and gateways, through real nodes.

mod denials;
mod emilia;
mod migration;
mod reload;
mod revocation;

use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use iacp_client::{Config, Eid, Identity, Message, Session, SessionError};
use iacp_session::gateway::{Command, Event, Link};
use iacp_session::{Data, MAX_ENVELOPE_BYTES};
use nix::sys::signal::Signal;
use serde_json::json;

use crate::harness::*;

on_each_backend!(messages_of_every_size_go_to_the_gateway_and_back);

/// How long a caller waits for a silent node.
const SHORT: Duration = Duration::from_secs(2);
const MOMENT: Duration = Duration::from_millis(50);

/// Node `i` has the gateway socket `gateway-i.sock`. Nothing runs yet.
pub fn planned(backend: Backend, size: usize) -> Overlay {
    let mut overlay = Overlay::planned(backend, size);
    for (index, node) in overlay.nodes.iter_mut().enumerate() {
        node.set("sessions.socket", format!("gateway-{index}.sock"));
    }
    overlay
}

fn running(backend: Backend, size: usize) -> Overlay {
    let mut overlay = planned(backend, size);
    overlay.start_all();
    overlay
}

/// Saves the key `name`, and publishes it at `node`.
pub fn publish_at(overlay: &Overlay, node: usize, name: &str) -> Eid {
    let eid = overlay.site.key(name);
    overlay.publish(node, name, &overlay.nodes[node].address.to_string()).ok();
    eid
}

fn open(
    overlay: &Overlay,
    caller: &str,
    agent: impl Into<iacp_client::Callee>,
) -> Result<Session, SessionError> {
    let config = Config { timeout: SHORT, ..overlay.client_config(0) };
    overlay.site.connect(config)?.open_session(&identity(caller), agent)
}

/// Repeats a message until something answers it.
#[track_caller]
fn ask(session: &mut Session, envelope: &[u8], payload: &[u8]) -> Message {
    wait_for("an answer", || {
        session.send(envelope, payload).ok()?;
        std::iter::from_fn(|| session.receive(MOMENT).ok()?)
            .find(|answer| answer.payload.ends_with(payload))
    })
}

/// A gateway that answers each message with its label and the same bytes, until it is dropped.
pub struct Echo {
    is_stopping: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Echo {
    fn at(overlay: &Overlay, node: usize, name: &str) -> Self {
        Self::start(
            &overlay.site.path(&format!("gateway-{node}.sock")),
            &identity(name),
            format!("{node}:"),
        )
    }

    pub fn start(socket: &Path, agent: &Identity, label: String) -> Self {
        let mut link = wait_for("the gateway to register", || {
            let mut link = Link::connect(socket, Some(MOMENT)).ok()?;
            link.register(agent, "", HOUR);
            matches!(link.receive().ok()?.0, Event::Registered { .. }).then_some(link)
        });
        let is_stopping = Arc::new(AtomicBool::new(false));
        let stop = is_stopping.clone();
        let serve = move || {
            while !stop.load(Ordering::Relaxed) {
                match link.receive() {
                    Ok((Event::Message { session, data, .. }, commands)) => {
                        let payload = [label.as_bytes(), data.payload()].concat();
                        commands.push(&Command::Send {
                            session,
                            data: Data::new(data.envelope(), &payload).unwrap(),
                        });
                    }
                    Ok((Event::Pause { agent }, commands)) => {
                        commands.push(&Command::Paused { agent })
                    }
                    Err(error) if error.kind() != ErrorKind::TimedOut => return,
                    _ => {}
                }
            }
        };
        Self { is_stopping, thread: Some(thread::spawn(serve)) }
    }
}

impl Drop for Echo {
    fn drop(&mut self) {
        self.is_stopping.store(true, Ordering::Relaxed);
        _ = self.thread.take().map(JoinHandle::join);
    }
}

fn messages_of_every_size_go_to_the_gateway_and_back(backend: Backend) {
    let overlay = running(backend, 1);
    let (agent, _echo) = (publish_at(&overlay, 0, "agent"), Echo::at(&overlay, 0, "agent"));
    let mut session = open(&overlay, "caller", agent).unwrap();
    for size in [0, 1, 1164, 1165, 2070, MAX_ENVELOPE_BYTES] {
        let envelope: Vec<_> = (0..size).map(|at| (at % 251) as u8).collect();
        assert_eq!(ask(&mut session, &envelope, &(size as u16).to_be_bytes()).envelope, envelope);
    }
    assert!(matches!(
        session.send(&[0; MAX_ENVELOPE_BYTES + 1], b""),
        Err(SessionError::TooLong(_))
    ));
    assert_eq!(overlay.count(0, "/sessions/sessions"), 1);
    session.close().unwrap();
    wait_until("the session to end", || overlay.count(0, "/sessions/sessions") == 0);

    overlay.site.key("caller");
    let called = overlay.cli(0, &format!("call {agent} hello --key caller.key --wait 30s")).ok();
    assert_fields(&called, json!({ "answer": "0:hello", "forwarded": false }));
}

#[test]
fn a_name_serves_in_place_of_an_eid() {
    let mut overlay = planned(Backend::Auto, 1);
    overlay.set("quorum.claim_bits", 4);
    overlay.start_all();
    let (agent, _echo) = (publish_at(&overlay, 0, "agent"), Echo::at(&overlay, 0, "agent"));
    overlay.site.key("owner");
    let call = || overlay.cli(0, "call org.example.till hello --key owner.key --wait 30s");
    overlay.cli(0, "name register org.example --key owner.key").ok();
    call().fails(exit::ABSENT, &["bound to no agent"]);
    overlay.cli(0, &format!("name bind org.example.till --key owner.key --to {agent}")).ok();
    assert_eq!(call().ok()["answer"], "0:hello");
    overlay.cli(0, "revoke --key owner.key --reason key-compromise").ok();
    call().fails(exit::UNTRUSTED, &["org.example"]);
}

#[test]
fn a_session_outlasts_a_restart_of_its_gateway_and_reopens_after_one_of_its_node() {
    let mut overlay = running(Backend::Auto, 1);
    let (agent, echo) = (publish_at(&overlay, 0, "agent"), Echo::at(&overlay, 0, "agent"));
    let mut session = open(&overlay, "caller", agent).unwrap();
    ask(&mut session, b"", b"first");
    let id = session.id();
    drop(echo);
    wait_until("the gateway to be gone", || overlay.count(0, "/sessions/gateways") == 0);
    session.send(b"", b"lost").unwrap();
    wait_until("the loss to be counted", || overlay.count(0, "/sessions/undelivered") > 0);
    let _echo = Echo::at(&overlay, 0, "agent");
    ask(&mut session, b"", b"second");
    assert_eq!(session.id(), id);

    overlay.restart(0..1, Signal::SIGKILL);
    let _echo = Echo::at(&overlay, 0, "agent");
    ask(&mut session, b"", b"third");
    assert_ne!(session.id(), id);
}

#[test]
fn a_gateway_that_never_reads_or_talks_nonsense_holds_nothing_up() {
    let overlay = running(Backend::Auto, 1);
    let (deaf, agent) = (publish_at(&overlay, 0, "deaf"), publish_at(&overlay, 0, "agent"));
    let (socket, _echo) = (overlay.site.path("gateway-0.sock"), Echo::at(&overlay, 0, "agent"));
    let mut link = Link::connect(&socket, Some(PATIENCE)).unwrap();
    link.register(&identity("deaf"), "", HOUR);
    link.receive().unwrap();
    let mut flood = open(&overlay, "caller", deaf).unwrap();
    wait_until("the gateway's queue to fill", || {
        (0..100).for_each(|_| flood.send(&[0; MAX_ENVELOPE_BYTES], b"").unwrap());
        overlay.count(0, "/sessions/undelivered") > 0
    });
    let mut nonsense = std::os::unix::net::UnixStream::connect(&socket).unwrap();
    std::io::Write::write_all(&mut nonsense, b"GET / HTTP/1.1\r\n").unwrap();
    wait_until("it to be cut off", || {
        overlay.nodes[0].process().stderr().contains("malformed command")
    });
    ask(&mut open(&overlay, "caller", agent).unwrap(), b"", b"served");
    overlay.resolve(0, agent).ok();
}

#[test]
fn sessions_are_off_unless_configured_and_their_config_is_checked() {
    let mut overlay = Overlay::planned(Backend::Auto, 1);
    overlay.refusal("--set sessions.deny=4m").fails(exit::USAGE, &["sessions.deny", "5m"]);
    overlay
        .refusal("--set sessions.deny_in.example=61m")
        .fails(exit::USAGE, &["sessions.deny_in", "1h"]);
    overlay
        .refusal("--set sessions.socket=roster.pem")
        .fails(exit::FAILED, &["sessions.socket", "not a socket"]);
    overlay.start_all();
    let agent = publish_at(&overlay, 0, "agent");
    overlay
        .cli(0, &format!("call {agent} hello --key agent.key --timeout 1s"))
        .fails(exit::UNAVAILABLE, &["nothing answers"]);
    assert_eq!(overlay.status(0)["sessions"], json!(null));
    assert!(overlay.count(0, "/packets/unknown_type") > 0);
}

#[test]
fn a_super_node_hosts_sessions_under_its_node_key() {
    let chain = crate::lagrix::chain_with(0..1);
    let mut overlay = crate::lagrix::planned(1, &chain.config());
    overlay.set("sessions.socket", "gateway-0.sock");
    crate::lagrix::start(&mut overlay, 1);
    let (agent, _echo) = (publish_at(&overlay, 0, "agent"), Echo::at(&overlay, 0, "agent"));
    let mut session = wait_for("a session", || open(&overlay, "caller", agent).ok());
    assert_eq!(ask(&mut session, b"", b"hello").payload, b"0:hello");
}
