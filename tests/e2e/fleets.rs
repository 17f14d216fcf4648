//! `publish --manifest`.

use std::fs;
use std::io::Write;
use std::process::Stdio;

use iacp_client::Manifest;
use nix::sys::signal::Signal;
use serde_json::json;

use crate::harness::*;

#[test]
fn each_line_gets_its_own_result_and_a_bad_one_stops_nothing() {
    let overlay = Overlay::running(Backend::Auto, 3);
    fs::create_dir(overlay.site.path("fleet")).unwrap();
    let [first, last] = ["fleet/first", "fleet/last"].map(|name| overlay.site.key(name));
    let too_long = "x".repeat(3 * Manifest::MAX_LINE_BYTES);
    let bad = [
        (r#"{"key": "first.key""#, "EOF while parsing an object at column"),
        (r#"["first.key", "192.0.2.1:1", []]"#, "expected an object"),
        (r#"{"locator": "192.0.2.1:1"}"#, "missing field `key`"),
        (r#"{"key": "first.key"}"#, "give `locator`"),
        (r#"{"key": "first.key", "endpoint": "https://a.example"}"#, "unknown field `endpoint`"),
        (r#"{"key": "first.key", "locator": "a.example:1"}"#, "not IP:PORT"),
        (r#"{"key": "first.key", "endpoints": ["a b"]}"#, "absolute URI"),
        (r#"{"key": "absent.key", "locator": "192.0.2.1:1"}"#, "fleet/absent.key"),
        (&too_long, "longer than 16384 bytes"),
    ];
    let text = format!(
        "{}\n \n{}\n{}",
        json!({ "key": "first.key", "locator": HERE }),
        bad.map(|(line, _)| line).join("\n"),
        json!({ "key": "last.key", "locator": null, "endpoints": ["https://a.example"] }),
    );
    overlay.site.write("fleet/all.jsonl", &with_bom_and_crlf(&text));

    let ended = overlay.cli(0, "publish --manifest fleet/all.jsonl").exits(exit::FAILED);
    assert_mentions(&ended.stderr, &["2 published and 9 failed", "agents/s"]);
    let results = json_lines(&ended.stdout);
    assert_eq!(results.len(), 11);
    assert_fields(&results[0], json!({ "line": 1, "eid": first, "event": "published" }));
    assert_fields(&results[10], json!({ "line": 12, "eid": last, "event": "published" }));
    for ((line, result), (_, cause)) in (3..).zip(&results[1..]).zip(bad) {
        assert_fields(result, json!({ "line": line, "event": "failed" }));
        assert_mentions(result["error"].as_str().unwrap(), &[&format!("line {line}: "), cause]);
    }
    assert_eq!(overlay.resolve(1, first).ok()["locator"], HERE);
    assert_eq!(overlay.resolve(1, last).ok()["endpoints"], json!(["https://a.example"]));
}

#[test]
fn the_keys_of_a_manifest_on_stdin_start_at_the_working_directory() {
    let overlay = Overlay::running(Backend::Auto, 1);
    let (site, line) = (&overlay.site, json!({ "key": "agent.key", "locator": HERE }).to_string());
    site.key("agent");
    site.write("fleet.jsonl", &line);
    let (pipe, mut writer) = std::io::pipe().unwrap();
    writer.write_all(line.as_bytes()).unwrap();
    drop(writer);
    let via = overlay.nodes[0].address;
    let publish = format!("publish --manifest /dev/stdin --via {via} --timeout 30s");
    for stdin in [Stdio::from(pipe), fs::File::open(site.path("fleet.jsonl")).unwrap().into()] {
        let ended = site.command("", &publish).stdin(stdin).output().unwrap();
        assert!(ended.status.success(), "{ended:?}");
    }
}

#[test]
fn a_listed_publisher_streams_a_manifest_of_several_rounds() {
    let mut overlay = Overlay::planned(Backend::Auto, 1);
    overlay.draft.publishers = vec![overlay.site.key("platform")];
    overlay.start_all();
    // Written plainly, since thousands of synced files would take long.
    let (mut eids, mut text) = (Vec::new(), String::new());
    for n in 0..8300 {
        let agent = identity(&n.to_string());
        overlay.site.write(&format!("{n}.key"), &agent.to_pem());
        text +=
            &format!("{}\n", json!({ "key": format!("{n}.key"), "endpoints": [format!("a:{n}")] }));
        eids.push(agent.eid());
    }
    overlay.site.write("fleet.jsonl", &text);

    let ended =
        overlay.cli(0, "publish --manifest fleet.jsonl --publisher-key platform.key").exits(0);
    let reported: Vec<_> =
        json_lines(&ended.stdout).iter().map(|result| result["eid"].clone()).collect();
    assert_eq!(json!(reported), json!(eids));
    for (n, found) in overlay.client(0).resolve_all(eids).enumerate() {
        assert_eq!(found.unwrap().record.unwrap().content().endpoints, [format!("a:{n}")]);
    }
}

#[test]
fn the_exit_code_tells_an_outage_from_an_unusable_manifest() {
    let mut overlay = Overlay::running(Backend::Auto, 3);
    let agent = overlay.site.key("agent");
    overlay.site.write("fleet.jsonl", &json!({ "key": "agent.key", "locator": HERE }).to_string());
    overlay.site.write("blank.jsonl", "\n\n");
    fs::write(overlay.site.path("wide.jsonl"), b"\xff\xfe{\0").unwrap();
    let unusable = [
        ("absent.jsonl", "absent.jsonl"),
        (".", "directory"),
        ("blank.jsonl", "no agents"),
        ("wide.jsonl", "UTF-16"),
        ("fleet.jsonl --ttl 49h", "48h"),
        ("fleet.jsonl --key agent.key", "--key"),
    ];
    for (arguments, phrase) in unusable {
        overlay.cli(0, &format!("publish --manifest {arguments}")).fails(exit::USAGE, &[phrase]);
    }

    overlay.stop(1..3, Signal::SIGKILL);
    let ended = overlay.cli(0, "publish --manifest fleet.jsonl --timeout 3s");
    let result = ended.fails(exit::UNAVAILABLE, &["nothing was written"]);
    assert_fields(&result, json!({ "line": 1, "eid": agent, "replicas": 0 }));
}
