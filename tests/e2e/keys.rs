//! Key files.

use std::os::unix::fs::PermissionsExt;

use crate::harness::*;

/// The first key of RFC 8032, as `openssl genpkey -algorithm ed25519` lays one out.
const OPENSSL_PEM: &str = "-----BEGIN PRIVATE KEY-----
MC4CAQAwBQYDK2VwBCIEIJ1hsZ3v/VpguoRK9JLsLMREScVpezJpGXA7rAMcrn9g
-----END PRIVATE KEY-----
";
const OPENSSL_EID: &str = "d75a980182b10ab7d54bfed3c964073a0ee172f3daa62325af021a68f707511a";

#[test]
fn a_new_key_is_private_and_never_overwritten() {
    let site = Site::new(Backend::Auto);
    let eid = site.cli("key new agent.key").ok()["eid"].clone();
    assert_eq!(eid.as_str().unwrap().len(), 64);
    assert_eq!(site.path("agent.key").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    // The same PKCS#8 prefix as OpenSSL's, which refuses the other version.
    assert_eq!(site.read("agent.key")[..48], OPENSSL_PEM[..48]);

    site.cli("key new agent.key").fails(exit::FAILED, &["agent.key", "exists"]);
    site.cli(&format!("sign --key agent.key --locator {HERE} -o agent.key"))
        .fails(exit::FAILED, &["agent.key", "exists"]);
    assert_eq!(site.cli("key show agent.key").ok()["eid"], eid);
    assert_ne!(site.cli("key new other.key").ok()["eid"], eid);
}

#[test]
fn a_key_from_openssl_works_also_with_bom_and_crlf() {
    let overlay = Overlay::running(Backend::Auto, 1);
    for text in [OPENSSL_PEM.to_owned(), with_bom_and_crlf(OPENSSL_PEM)] {
        overlay.site.write("agent.key", &text);
        let shown = overlay.site.plain_cli("key show agent.key").exits(0);
        assert_eq!(shown.stdout, format!("{OPENSSL_EID}\n"));
        assert_eq!(overlay.publish(0, "agent", HERE).ok()["eid"], OPENSSL_EID);
    }
    let found = overlay.cli(0, &format!("resolve {}", OPENSSL_EID.to_uppercase())).ok();
    assert_eq!(found["eid"], OPENSSL_EID);
}

#[test]
fn a_file_that_is_no_ed25519_key_is_named() {
    let site = Site::new(Backend::Auto);
    let x25519 = OPENSSL_PEM.replace("K2Vw", "K2Vu");
    let public = OPENSSL_PEM.replace("PRIVATE", "PUBLIC");
    for (text, cause) in [(&*x25519, "not an Ed25519 key"), (&public, "PUBLIC KEY"), ("", "PEM")] {
        site.write("wrong.key", text);
        site.cli("key show wrong.key").fails(exit::USAGE, &["wrong.key", cause]);
    }
}
