//! With programs that share no code with the gateway.

use std::process::{Command, Stdio};

use nix::sys::signal::Signal;
use serde_json::json;

use super::Partners;
use crate::harness::*;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/examples/fams_peer.py");

fn command(partners: &Partners, program: &str, arguments: &str) -> Command {
    let mut command = Command::new(program);
    command.args((program == "python3").then_some(SCRIPT)).args(arguments.split(' '));
    command.current_dir(partners.site.path("")).stdin(Stdio::null()).stdout(Stdio::piped());
    command
}

#[test]
#[ignore = "needs openssl, and python3 with PyJWT and cryptography"]
fn the_python_peer_peers_in_both_directions_with_each_algorithm() {
    let keys = [
        ("EdDSA", None),
        ("ES256", Some("ec -pkeyopt ec_paramgen_curve:P-256")),
        ("RS256", Some("rsa:2048")),
    ];
    for (role, (algorithm, key)) in
        ["connect", "listen"].into_iter().flat_map(|it| keys.map(|key| (it, key)))
    {
        let partners = Partners::new(2);
        for (i, key) in (0..2).filter_map(|i| Some((i, key?))) {
            let request = format!(
                "req -x509 -nodes -newkey {key} -keyout {i}-gateway.key -out {i}-gateway.pem \
                 -subj /O=Example -addext subjectAltName=DNS:gw{i}.example"
            );
            assert!(command(&partners, "openssl", &request).output().unwrap().status.success());
        }
        let address = partners.address(usize::from(role == "listen"));
        partners.append(0, "[[federation.peer]]\ngateway_id = 'gw1.example'\ncertificate = '1-gateway.pem'\nexport = ['*']\n");
        partners.append(0, &format!("address = '{}'\n", partners.address(1)));
        let gateway = partners.start(0);
        partners.add(0, "synced", "--capability a --capability b");

        let arguments =
            format!("{role} {address} gw1.example 1-gateway.pem 1-gateway.key 0-gateway.pem");
        let python = command(&partners, "python3", &arguments).spawn().unwrap();
        partners.await_ids(0, &["synced", "three", "two"]);
        assert_eq!(partners.ids(0, "--capability python --origin gw1.example"), ["three", "two"]);
        partners.add(0, "updated", "");
        gateway.stop(Signal::SIGTERM).exits(0);

        let output = python.wait_with_output().unwrap();
        assert!(output.status.success(), "{role} {algorithm}");
        let mut lines = json_lines(&String::from_utf8_lossy(&output.stdout));
        assert_eq!(lines.pop().unwrap(), json!({ "notification": [4, 0] }));
        let endpoint = "https://example.net/synced";
        assert_eq!(
            lines[0],
            json!({ "announce": "synced", "endpoint": endpoint, "capabilities": ["a", "b"], "alg": algorithm })
        );
        let of = |kind: &str| Vec::from_iter(lines.iter().filter_map(|line| line[kind].as_str()));
        assert_eq!([of("announce"), of("withdraw")], [["synced", "updated"]; 2]);
    }
}

#[test]
#[ignore = "needs openssl"]
fn tls_1_2_is_refused() {
    let partners = Partners::pair();
    let _gateway = partners.start(0);
    for (version, is_taken) in [("tls1_3", true), ("tls1_2", false)] {
        let address = partners.address(0);
        let arguments = format!(
            "s_client -connect {address} -{version} -alpn fams -cert 1-gateway.pem -key 1-gateway.key"
        );
        let output = command(&partners, "openssl", &arguments).output().unwrap();
        assert_eq!(
            String::from_utf8_lossy(&output.stdout).contains("ALPN protocol: fams"),
            is_taken
        );
    }
}

#[test]
#[ignore = "needs dnsmasq"]
fn a_peer_is_found_through_srv_records() {
    let partners = Partners::new(2);
    let (server, listen) = (partners.site.address(90), |i| partners.address(i).to_string());
    let _dns = Dnsmasq::start(
        server,
        "_fams._tcp.partner.test",
        &[partners.address(9), partners.address(1)],
    );
    partners.edit(0, |config| format!("dns_server = '{server}'\n{config}"));
    partners.append(0, &partners.stanzas[1].replace(&listen(1), "partner.test"));
    // The partner never dials.
    partners.append(1, &partners.stanza(0, "'*'").replace("address =", "# address ="));
    let _nodes = [0, 1].map(|i| partners.start(i));
    partners.add(1, "found", "");
    partners.await_ids(0, &["found"]);
}
