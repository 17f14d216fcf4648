//! `iacp migrate` from node 0 to node 1, through a relay that can cut, change and record the stream.

use std::fs;
use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::MetadataExt;

use rand::Rng;

use super::*;

/// The records of a move, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    Welcome,
    Begin,
    Chunk,
    End,
    Stored,
    Commit,
    Active,
}

const STATE_BYTES: usize = 200_000;
/// Of a record with no fields: its length, nonce, type and tag.
const BARE_BYTES: usize = 4 + 12 + 1 + 16;

struct Hosts {
    overlay: Overlay,
    agent: Eid,
    state: Vec<u8>,
}

impl Hosts {
    fn new() -> Self {
        let (overlay, mut state) = (running(Backend::Auto, 2), vec![0; STATE_BYTES]);
        rand::rng().fill_bytes(&mut state);
        fs::create_dir_all(overlay.site.path("state-0/deep")).unwrap();
        fs::write(overlay.site.path("state-0/deep/memory"), &state).unwrap();
        overlay.site.key("backup");
        Self { agent: publish_at(&overlay, 0, "agent"), overlay, state }
    }

    fn receive(&self, launcher: &str, node: usize, flags: &str) -> (Process, SocketAddr) {
        let place =
            format!("--socket gateway-{node}.sock --locator {}", self.overlay.nodes[node].address);
        let command = format!(
            "--json migrate receive --key backup.key --agent {} --listen 127.0.0.1:0 {place} {flags}",
            self.agent
        );
        let process = Process::spawn(self.overlay.site.command(launcher, &command));
        let address = wait_for("the backup", || {
            process.stderr().split_once('\n')?.0.rsplit_once('@')?.1.parse().ok()
        });
        (process, address)
    }

    fn send(&self, node: usize, state: &str, backup: &str, to: SocketAddr) -> Process {
        let (via, to) = (self.overlay.nodes[0].address, format!("{}@{to}", identity(backup).eid()));
        let flags = format!(
            "--socket gateway-{node}.sock --state {state} --to {to} --via {via} --timeout 30s"
        );
        self.overlay.site.spawn_client(&format!("--json migrate send --key agent.key {flags}"), &[])
    }

    /// Sends through a relay, which stops for good at the record for which `meddle` says so.
    fn intercept(
        &self,
        node: usize,
        state: &str,
        backup: SocketAddr,
        mut meddle: impl FnMut(Step, &mut Vec<u8>) -> bool,
    ) -> (Process, [TcpStream; 2], Vec<u8>) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let sender = self.send(node, state, "backup", listener.local_addr().unwrap());
        let mut ends = [
            wait_for("the sender", || listener.accept().ok()).0,
            TcpStream::connect(backup).unwrap(),
        ];
        let (mut recording, mut step) = (Vec::new(), Step::Welcome);
        let take = |end: &mut TcpStream, count| {
            let mut bytes = vec![0; count];
            end.set_read_timeout(Some(PATIENCE)).unwrap();
            end.read_exact(&mut bytes).map(|()| bytes).unwrap()
        };
        for from in [1, 0] {
            recording = take(&mut ends[from], 40);
            ends[1 - from].write_all(&recording).unwrap();
        }
        loop {
            let from = usize::from(matches!(step, Step::Welcome | Step::Stored | Step::Active));
            let mut record = take(&mut ends[from], 4);
            let length = u32::from_be_bytes(record[..].try_into().unwrap());
            record.extend(take(&mut ends[from], length as usize));
            if step == Step::Chunk && record.len() == BARE_BYTES {
                step = Step::End;
            }
            if meddle(step, &mut record) {
                return (sender, ends, recording);
            }
            recording.extend(record.iter().filter(|_| from == 0));
            ends[1 - from].write_all(&record).unwrap();
            step = match step {
                Step::Welcome => Step::Begin,
                Step::Begin | Step::Chunk => Step::Chunk,
                Step::End => Step::Stored,
                Step::Stored => Step::Commit,
                Step::Commit | Step::Active => Step::Active,
            };
        }
    }

    fn has_state(&self, folder: &str) -> bool {
        fs::read(self.overlay.site.path(&format!("{folder}/deep/memory")))
            .is_ok_and(|bytes| bytes == self.state)
    }
}

fn answered_by(session: &mut Session, question: &str) -> usize {
    usize::from(ask(session, b"", question.as_bytes()).payload[0] - b'0')
}

#[test]
fn a_caller_keeps_its_session_while_the_agent_moves_and_either_side_is_killed_at_each_step() {
    let hosts = Hosts::new();
    let (overlay, mut echo) = (&hosts.overlay, Echo::at(&hosts.overlay, 0, "agent"));
    let mut session = overlay.client(0).open_session(&identity("caller"), hosts.agent).unwrap();
    let (id, mut state) = (session.id(), "state-0".to_owned());
    let steps = [
        Step::Welcome,
        Step::Begin,
        Step::Chunk,
        Step::End,
        Step::Stored,
        Step::Commit,
        Step::Active,
    ];
    // To and fro, so that each round starts from what the last has left.
    for (round, (step, kills_sender)) in
        steps.into_iter().flat_map(|step| [(step, true), (step, false)]).enumerate()
    {
        let (old, new, arrived) = (round % 2, 1 - round % 2, format!("state-{}", round + 1));
        let flags = format!("--state {arrived}");
        let (receiver, address) = hosts.receive("", new, &flags);
        let (sender, ends, _) = hosts.intercept(old, &state, address, |at, _| at == step);
        let mut receiver = Some((receiver, address));
        if kills_sender {
            drop(sender);
            drop(ends);
        } else {
            drop(receiver.take());
            drop(ends);
            assert!(!sender.wait().status.success());
        }
        assert!(hosts.has_state(&state));
        if step < Step::Commit {
            assert_eq!(answered_by(&mut session, &format!("stayed {round}")), old, "{step:?}");
            assert_eq!(
                overlay.resolve(0, hosts.agent).ok()["locator"],
                json!(overlay.nodes[old].address)
            );
        }
        assert_eq!(
            hosts.has_state(&format!("{arrived}.migration/stored/state")),
            matches!(step, Step::Stored | Step::Commit)
        );
        if step < Step::Active {
            let (receiver, address) = receiver.unwrap_or_else(|| hosts.receive("", new, &flags));
            assert_fields(
                &hosts.send(old, &state, "backup", address).wait().ok(),
                json!({ "sessions": 1 }),
            );
            assert_fields(&receiver.wait().ok(), json!({ "sessions": 1 }));
        }
        assert!(hosts.has_state(&arrived), "{step:?}");
        (echo, state) = (Echo::at(overlay, new, "agent"), arrived);
        assert_eq!(answered_by(&mut session, &format!("moved {round}")), new, "{step:?}");
        wait_until("the caller to follow", || {
            session.receive(Duration::ZERO).is_ok()
                && session.address() == overlay.nodes[new].address
        });
        assert_eq!(session.id(), id, "it is still the first session");
        assert_eq!(
            overlay.resolve(0, hosts.agent).ok()["locator"],
            json!(overlay.nodes[new].address)
        );
    }
    drop(echo);
}

#[test]
fn a_stream_that_is_changed_replayed_or_for_another_key_is_refused() {
    let hosts = Hosts::new();
    let _echo = Echo::at(&hosts.overlay, 0, "agent");
    let (receiver, address) = hosts.receive("", 1, "--state state-1");
    let await_refusals = |count| {
        wait_until("a refusal", || receiver.stderr().matches("not authentic").count() == count)
    };

    let mut has_changed = false;
    let (sender, ends, _) = hosts.intercept(0, "state-0", address, |step, record| {
        record[20] ^= u8::from(step == Step::Chunk);
        std::mem::replace(&mut has_changed, step == Step::Chunk)
    });
    await_refusals(1);
    drop((ends, sender));

    let (sender, ends, recording) =
        hosts.intercept(0, "state-0", address, |step, _| step == Step::End);
    drop((ends, sender));
    let mut replay = TcpStream::connect(address).unwrap();
    _ = replay.write_all(&recording).and_then(|()| replay.shutdown(Shutdown::Write));
    await_refusals(2);

    hosts.send(0, "state-0", "stranger", address).wait().fails(exit::FAILED, &["not authentic"]);
    assert_eq!(fs::read_dir(hosts.overlay.site.path("state-1.migration")).unwrap().count(), 0);
    assert_eq!(
        answered_by(&mut open(&hosts.overlay, "caller", hosts.agent).unwrap(), "still here"),
        0
    );
}

#[test]
fn a_state_that_inflates_past_the_limit_is_refused_unread_under_a_memory_cap() {
    let hosts = Hosts::new();
    let _echo = Echo::at(&hosts.overlay, 0, "agent");
    let zeros = fs::File::create(hosts.overlay.site.path("state-0/zeros")).unwrap();
    // Inflating a terabyte would outlast the test's patience, and 48 MB the cap.
    zeros.set_len(1 << 40).unwrap();
    let (receiver, address) = hosts.receive("prlimit --data=33554432", 1, "--state state-1");
    hosts
        .send(0, "state-0", "backup", address)
        .wait()
        .fails(exit::FAILED, &["larger than the limit of 1073741824"]);
    zeros.set_len(48 << 20).unwrap();
    hosts.send(0, "state-0", "backup", address).wait().ok();
    assert!(receiver.wait().ok()["bytes"].as_u64() > Some(48 << 20) && hosts.has_state("state-1"));
}

#[test]
fn the_folder_that_an_agent_has_left_is_marked_until_the_agent_arrives_there_again() {
    let hosts = Hosts::new();
    let marks = || [0, 1].map(|it| hosts.overlay.site.path(&format!("state-{it}.moved")).exists());
    for (old, new) in [(0, 1), (1, 0)] {
        let _echo = Echo::at(&hosts.overlay, old, "agent");
        let (receiver, address) = hosts.receive("", new, &format!("--state state-{new}"));
        hosts.send(old, &format!("state-{old}/"), "backup", address).wait().ok();
        receiver.wait().ok();
        assert_eq!(marks(), [old == 0, old == 1]);
        fs::remove_dir_all(hosts.overlay.site.path(&format!("state-{old}"))).unwrap();
    }
}

#[test]
#[ignore = "needs python3 with the emilia-verify package"]
fn the_python_gateway_moves_with_its_sessions_state_and_its_spent_receipts() {
    let hosts = Hosts::new();
    let (overlay, pins) =
        (&hosts.overlay, format!("--issuer {}", hosts.overlay.site.key("issuer")));
    let old = emilia::serve(overlay, 0, &pins);
    let mode = overlay.site.path("state-0/gateway.sqlite").metadata().unwrap().mode();
    assert_eq!(mode & 0o77, 0, "the folder was there before, and is open to all");
    let mut session = overlay.client(0).open_session(&identity("caller"), hosts.agent).unwrap();
    let spent = emilia::receipt(overlay, "caller", "pay", "");
    assert_eq!(emilia::answer(&mut session, &spent, "pay"), "1: pay");

    let (receiver, address) = hosts.receive("", 1, "--state state-1");
    hosts.send(0, "state-0", "backup", address).wait().ok();
    receiver.wait().ok();
    assert_mentions(&old.wait().exits(0).stdout, &["moved"]);
    let new = emilia::serve(overlay, 1, &pins);
    assert_eq!(
        emilia::answer(&mut session, &emilia::receipt(overlay, "caller", "more", ""), "more"),
        "2: more"
    );
    assert_eq!(emilia::violation(overlay, &new, "caller", &spent).1["violation"], "replayed");
    let stale = emilia::spawn(overlay, 0, &pins).wait().exits(exit::FAILED);
    assert_mentions(&stale.stderr, &["state-0.moved"]);
}
