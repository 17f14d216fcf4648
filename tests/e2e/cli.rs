//! What holds for every command: `--json`, exit codes, streams and the environment.

use std::fs::File;
use std::process::Stdio;

use crate::harness::*;

#[test]
fn every_failure_has_its_exit_code_and_names_its_cause_in_both_forms() {
    let site = Site::new(Backend::Auto);
    let agent = site.key("agent");
    site.write("stopped.toml", "");
    // The site's port, where nothing listens.
    let via = format!("--via {} --timeout 100ms", site.address(0));
    let publish = format!("publish {via} --key agent.key");
    let cases = [
        ("nonsense".to_owned(), exit::USAGE, "nonsense"),
        (format!("resolve {via}"), exit::USAGE, "<EID|NAME>"),
        (format!("resolve {agent:.63} {via}"), exit::USAGE, "64 hex digits"),
        (format!("resolve {agent} --via no-port"), exit::USAGE, "HOST:PORT"),
        (publish.clone(), exit::USAGE, "--locator"),
        (format!("{publish} --locator {HERE} --ttl 49h"), exit::USAGE, "48h"),
        (format!("{publish} --locator {HERE} --ttl 8d"), exit::USAGE, "1ms to 48h"),
        (format!("{publish} --locator {HERE} --ttl 0s"), exit::USAGE, "1ms to 48h"),
        (format!("{publish} --endpoint not-a-uri"), exit::USAGE, "not-a-uri"),
        (format!("publish {via} --record agent.key"), exit::USAGE, "IACP RECORD"),
        (format!("unpublish {via} --key missing.key"), exit::USAGE, "missing.key"),
        ("check -c missing.toml".to_owned(), exit::USAGE, "missing.toml"),
        ("status -c stopped.toml".to_owned(), exit::FAILED, "no node is running"),
        ("peers -c stopped.toml".to_owned(), exit::FAILED, "no node is running"),
        (format!("resolve {agent} {via}"), exit::UNAVAILABLE, "no answer"),
        (format!("{publish} --locator {HERE}"), exit::UNAVAILABLE, "no answer"),
        (format!("bench {via}"), exit::UNAVAILABLE, "no answer"),
    ];
    for (command, code, cause) in cases {
        site.cli(&command).fails(code, &[cause]);
        let plain = site.plain_cli(&command).exits(code);
        assert_eq!(plain.stdout, "", "{command}");
        assert_mentions(&plain.stderr, &[cause]);
    }
}

#[test]
fn output_for_people_has_the_facts() {
    let overlay = Overlay::running(Backend::Auto, 1);
    let (agent, node) = (overlay.site.key("agent").to_string(), &overlay.nodes[0]);
    let via = format!("--via {} --timeout 30s", node.address);
    let stdout = |command: &str| overlay.site.plain_cli(command).exits(0).stdout;
    let published = stdout(&format!("publish --key agent.key --locator {HERE} {via}"));
    assert_mentions(&published, &["published", &agent]);
    assert_mentions(&stdout(&format!("resolve {agent} {via}")), &[HERE, "nominal"]);
    assert_mentions(&stdout("status -c node-0.toml"), &[&node.eid.to_string(), "worker-0"]);
    assert_mentions(&stdout("check -c node-0.toml"), &["valid", "workers", "housekeeping"]);
}

#[test]
fn the_environment_stands_in_for_the_connection_flags() {
    let overlay = Overlay::running(Backend::Auto, 1);
    let (via, stranger) =
        (overlay.nodes[0].address.to_string(), identity("other").eid().to_string());
    let resolve = |variable| {
        let command = format!("resolve {stranger} --json --timeout 30s");
        overlay.site.spawn_client(&command, &[("IACP_VIA", &via), variable]).wait()
    };
    resolve(("IACP_NETWORK", "default")).fails(exit::ABSENT, &["not found"]);
    for name in ["IACP_NETWORK", "IACP_TRUST"] {
        resolve((name, "")).fails(exit::ABSENT, &["not found"]);
    }
    resolve(("IACP_NETWORK", "staging")).fails(exit::FAILED, &["another network", &via]);
    resolve(("IACP_TRUST", &stranger)).fails(exit::FAILED, &["trusted admin", &via]);
}

#[test]
fn a_result_that_cannot_be_written_is_a_failure_unless_its_reader_has_gone() {
    let site = Site::new(Backend::Auto);
    site.key("agent");
    let show = |stdout: Stdio| {
        let ended = site.command("", "key show agent.key").stdout(stdout).output().unwrap();
        (ended.status.code(), String::from_utf8(ended.stderr).unwrap())
    };
    let (code, stderr) = show(File::options().write(true).open("/dev/full").unwrap().into());
    assert_eq!(code, Some(exit::FAILED));
    assert_mentions(&stderr, &["stdout", "No space"]);
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    assert_eq!(show(writer.into()), (Some(0), String::new()));
}
