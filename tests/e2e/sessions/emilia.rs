//! The Python gateway in `deploy/gateway`, with the real `emilia-verify`.

use std::path::PathBuf;

use iacp_client::Key;
use serde_json::Value;

use super::*;

const PACKAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/gateway");

fn python(overlay: &Overlay, arguments: &str) -> Process {
    let mut command = std::process::Command::new("python3");
    command.arg("-B").args(arguments.split_whitespace());
    command.env("PYTHONPATH", PACKAGE).current_dir(overlay.site.path(""));
    Process::spawn(command)
}

/// Hosts `agent.key` at `node`.
pub fn spawn(overlay: &Overlay, node: usize, flags: &str) -> Process {
    let place = format!("--socket gateway-{node}.sock --state state-{node}");
    python(overlay, &format!("-m iacp_gateway serve --key agent.key {place} {flags}"))
}

/// The same, and waits until the node knows.
pub fn serve(overlay: &Overlay, node: usize, flags: &str) -> Process {
    let mut gateway = spawn(overlay, node, flags);
    gateway.await_output("registered");
    gateway
}

/// Signed by `issuer.key` unless `flags` say otherwise.
pub fn receipt(overlay: &Overlay, caller: &str, message: &str, flags: &str) -> Vec<u8> {
    let parties =
        format!("--agent {} --caller {}", identity("agent").eid(), identity(caller).eid());
    let issue = format!("-m iacp_gateway issue --key issuer.key {parties} {flags} {message}");
    python(overlay, &issue).wait().exits(0).stdout.into_bytes()
}

pub fn answer(session: &mut Session, receipt: &[u8], message: &str) -> String {
    session.send(receipt, message.as_bytes()).unwrap();
    String::from_utf8(session.receive(PATIENCE).unwrap().expect("an answer").payload).unwrap()
}

/// Sends one message in a new session, and gives the gateway's refusal of it.
pub fn violation(
    overlay: &Overlay,
    gateway: &Process,
    caller: &str,
    envelope: &[u8],
) -> (Session, Value) {
    let mut session = open(overlay, caller, identity("agent").eid()).unwrap();
    session.send(envelope, b"pay").unwrap();
    let is_refusal =
        |line: &Value| line["caller"] == json!(identity(caller).eid()) && line["granted"] == false;
    let verdict = wait_for("a verdict", || {
        gateway.stdout().lines().filter_map(|line| serde_json::from_str(line).ok()).find(is_refusal)
    });
    assert_eq!(
        verdict["envelope_sha256"],
        hex::encode(Key::of(envelope).0),
        "it has arrived unchanged"
    );
    (session, verdict)
}

#[test]
#[ignore = "needs python3 with the emilia-verify package"]
fn a_good_receipt_passes_and_any_other_ends_in_a_silent_teardown_and_a_deny() {
    let overlay = running(Backend::Auto, 1);
    let (agent, pins) =
        (publish_at(&overlay, 0, "agent"), format!("--issuer {}", overlay.site.key("issuer")));
    let gateway = serve(&overlay, 0, &pins);
    let (mut honest, mut thrifty) =
        (open(&overlay, "honest", agent).unwrap(), open(&overlay, "replayer", agent).unwrap());
    let spent = receipt(&overlay, "replayer", "pay", "");
    assert_eq!(answer(&mut thrifty, &spent, "pay"), "1: pay");
    assert_eq!(answer(&mut honest, &receipt(&overlay, "honest", "one", ""), "one"), "1: one");
    gateway.stop(Signal::SIGKILL);
    let gateway = serve(&overlay, 0, &pins);

    let doubled = String::from_utf8(receipt(&overlay, "doubler", "pay", "")).unwrap().replacen(
        '{',
        r#"{"payload": {},"#,
        1,
    );
    let cases = [
        ("replayer", spent, "replayed"),
        ("forger", receipt(&overlay, "forger", "pay", "--key agent.key"), "forged"),
        ("laggard", receipt(&overlay, "laggard", "pay", "--seconds=-1"), "expired"),
        ("hoarder", receipt(&overlay, "hoarder", "pay", "--seconds=90000"), "valid for too long"),
        ("swapper", receipt(&overlay, "swapper", "look", ""), "for another action"),
        ("thief", receipt(&overlay, "honest", "pay", ""), "for another action"),
        ("doubler", doubled.into_bytes(), "a member comes twice"),
        ("mute", Vec::new(), "not JSON"),
    ];
    let cut = cases.map(|(caller, envelope, expected)| {
        let (session, verdict) = violation(&overlay, &gateway, caller, &envelope);
        assert_eq!(verdict["violation"], expected, "{caller}");
        session
    });
    wait_until("only the honest session to be left", || {
        overlay.count(0, "/sessions/sessions") == 1
    });
    // Neither a teardown nor a refusal arrives: the session dies of silence, and so does the next.
    thread::scope(|scope| {
        for mut session in cut {
            scope.spawn(move || {
                assert!(matches!(session.receive(PATIENCE), Err(SessionError::Silent(_))))
            });
        }
    });
    assert_fields(&overlay.status(0)["sessions"], json!({ "denied": 8, "rejected": 0 }));
    assert_eq!(overlay.count(0, "/barred_keys"), 0);
    assert_eq!(answer(&mut honest, &receipt(&overlay, "honest", "two", ""), "two"), "2: two");
}

#[test]
#[ignore = "needs IACP_VECTORS, and python3 with the emilia-verify package"]
fn emilias_vectors_arrive_unchanged_and_get_their_expected_verdicts() {
    let folder = PathBuf::from(std::env::var_os("IACP_VECTORS").expect("IACP_VECTORS is set"))
        .join("emilia");
    let load = |name| {
        serde_json::from_slice::<Value>(&std::fs::read(folder.join(name)).unwrap()).unwrap()["vectors"].take()
    };
    let suites = [load("receipts.v1.json"), load("trust-receipt.exec.v1.json")];
    let vectors: Vec<_> = suites.iter().flat_map(|suite| suite.as_array().unwrap()).collect();
    assert_eq!(vectors.len(), 30);
    let pins = |vector: &Value| match &vector["verification"] {
        Value::Null => json!({ "issuers": [vector["public_key"]] }),
        keys => {
            let mut trust = vector["verify_opts"].clone();
            trust["approverKeys"] = keys["approver_keys"].clone();
            trust["logPublicKey"] = keys["log_public_key"].clone();
            json!({ "trust": trust })
        }
    };
    let caller = |index| format!("caller-{index}");
    let policy = vectors
        .iter()
        .enumerate()
        .map(|(index, vector)| (identity(&caller(index)).eid(), pins(vector)));

    let overlay = running(Backend::Auto, 1);
    publish_at(&overlay, 0, "agent");
    overlay.site.write("policy.json", &Value::from_iter(policy).to_string());
    let gateway = serve(&overlay, 0, "--policy policy.json");
    for (index, vector) in vectors.iter().enumerate() {
        let envelope =
            serde_json::to_vec_pretty(vector.get("document").unwrap_or(&vector["trust_receipt"]))
                .unwrap();
        // Even the authentic ones are for no message to this agent.
        let (_, verdict) = violation(&overlay, &gateway, &caller(index), &envelope);
        assert_eq!(verdict["authentic"], vector["expect"]["valid"], "{}: {verdict}", vector["id"]);
    }
    let tests = python(&overlay, &format!("-m unittest discover {PACKAGE}/tests")).wait().exits(0);
    assert_mentions(&tests.stderr, &["Ran 8 tests"]);
}
