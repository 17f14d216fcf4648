//! `iacp route sign`, and a signer that shares no code with it.

use std::process::Command;

use serde_json::json;

use super::*;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/meshline/signer.py");

#[test]
fn the_account_signs_and_then_its_relay() {
    let mut overlay = Overlay::closed(1);
    let site = &overlay.site;
    let new_key = |name| site.cli(&format!("route key --new {name}.pem --context {CONTEXT}"));
    let (ann, relay) = (new_key("ann").ok(), new_key("relay").ok());
    new_key("ann").fails(exit::FAILED, &["never overwritten"]);
    let describe = format!("route describe --key relay.pem --context {CONTEXT} -o relay.json");
    site.cli(&format!("{describe} --endpoint {}", ENDPOINTS[0])).fails(exit::USAGE, &["multiaddr"]);
    site.cli(&format!("{describe} --endpoint {}", ENDPOINTS.join(" --endpoint "))).ok();
    site.write("members.json", &with_bom_and_crlf("{\n\"note\": \"é\"\n}\n"));
    overlay.start_all();

    let draft =
        format!("route sign --key ann.pem --relay-id {}", relay["relay_id"].as_str().unwrap());
    overlay.site.write("reserved.json", r#"{"expires_at":5}"#);
    overlay
        .cli(0, &format!("{draft} --members reserved.json -o draft.json"))
        .fails(exit::FAILED, &["expires_at"]);
    let before_ms = Now::read().unix_ms;
    let drafted = overlay.cli(0, &format!("{draft} --members members.json -o draft.json")).ok();
    assert!(drafted["revision"].as_u64() >= Some(before_ms));
    overlay.cli(0, "route publish draft.json").fails(exit::FAILED, &["iacp route sign"]);
    let countersign = |flags| overlay.cli(0, &format!("route sign draft.json {flags}"));
    countersign("--key ann.pem -o route.json").fails(exit::FAILED, &["the route names"]);
    countersign("--key relay.pem -o ann.pem").fails(exit::FAILED, &["left as it is"]);
    countersign("--key relay.pem -o route.json").ok();
    overlay.cli(0, "route publish route.json").ok();
    let resolved =
        overlay.cli(0, &format!("route resolve {}", ann["account"].as_str().unwrap())).ok();
    assert_fields(
        &resolved["route"],
        json!({"note": "é", "revision": drafted["revision"], "relay_id": relay["relay_id"]}),
    );
}

#[test]
fn no_revision_is_signed_twice() {
    const FAR: u64 = 1 << 52;
    let mut overlay = Overlay::closed(1);
    overlay.start_all();
    overlay.save_p256("ann");
    overlay.save_p256("relay");
    let draft = |flags: &str| {
        let relay_id = key("relay").public().relay_id();
        overlay.cli(
            0,
            &format!("route sign --key ann.pem --relay-id {relay_id} -o draft.json {flags}"),
        )
    };
    let offline = format!("--offline --context {CONTEXT}");
    overlay.publish_route(&route("ann", FAR), "").ok();
    assert!(draft(&offline).ok()["revision"].as_u64() < Some(FAR));
    let countersign = |flags: &str| {
        overlay.cli(0, &format!("route sign draft.json --key relay.pem -o route.json {flags}"))
    };
    countersign("").fails(exit::FAILED, &["signed already"]);
    draft(&format!("--revision {FAR}")).fails(exit::FAILED, &["signed already"]);
    assert_eq!(draft("").ok()["revision"], FAR + 1);
    assert_eq!(draft(&offline).ok()["revision"], FAR + 2);
    countersign(&offline).ok();
    countersign(&offline).ok();

    // Another of the account's devices has used the same revision.
    let rival = Draft::sign(&context(), &key("ann"), terms("relay", FAR + 2), Object::default());
    overlay.site.write("draft.json", str::from_utf8(rival.unwrap().document()).unwrap());
    countersign(&offline).fails(exit::FAILED, &["signed already"]);
    draft(&format!("--revision {}", (1_u64 << 53) - 1)).ok();
    draft("").fails(exit::FAILED, &["2^53"]);
}

#[test]
#[ignore = "needs python3 with the cryptography package"]
fn routes_and_wallets_from_an_independent_signer_work_and_it_accepts_ours() {
    let mut overlay = Overlay::closed(4);
    let folder = overlay.site.path("");
    let python = |step| {
        let output =
            Command::new("python3").args([SCRIPT, step, CONTEXT]).current_dir(&folder).output();
        let output = output.unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    let printed = python("write");
    let (account, relay_id) = printed.trim().split_once(' ').unwrap();
    overlay.start_all();
    for name in ["low-s", "high-s", "4096"] {
        overlay.cli(0, &format!("route publish {name}.json")).ok();
        overlay.cli(1, &format!("route resolve {account} -o out.json")).ok();
        assert_eq!(overlay.site.read("out.json"), overlay.site.read(&format!("{name}.json")));
    }
    overlay.cli(0, "route publish 4097.json").fails(exit::FAILED, &["4097 bytes"]);

    let draft = format!(
        "route sign --key wallet.json --relay-id {relay_id} --members members.json -o draft.json"
    );
    overlay.cli(0, &draft).fails(exit::USAGE, &["--password-file"]);
    overlay.site.write("password", "cafe\r\n");
    overlay
        .cli(0, &format!("{draft} --password-file password"))
        .fails(exit::USAGE, &["password is wrong"]);
    overlay.site.write("password", &with_bom_and_crlf("café\n"));
    assert_eq!(
        overlay.cli(0, &format!("{draft} --password-file password")).ok()["account"],
        account
    );
    overlay.cli(0, "route sign draft.json --key relay.pem -o ours.json").ok();
    python("verify");
}
