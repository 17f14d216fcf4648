//! From a keystore to a running member, and the mistakes on the way.

use iacp_lagrix::mock::REGISTRY;
use serde_json::json;

use super::*;

const KEYSTORE: &str = include_str!("../../../control/lagrix/tests/keystores/ethers-scrypt.json");

fn site_with_wallet() -> Site {
    let site = Site::new(Backend::Auto);
    site.write("wallet.json", KEYSTORE);
    site.write("password", &with_bom_and_crlf("correct horse\n"));
    site
}

fn init(site: &Site, chain: &MockChain, flags: &str) -> Ended {
    let (address, url) = (site.address(0), chain.config().rpc_url.reveal());
    site.cli(&format!(
        "init node --listen {address} --admission evm --registry {REGISTRY} --chain-rpc {url} {flags}"
    ))
}

#[test]
fn init_check_and_run_lead_from_a_keystore_to_a_member() {
    let (site, chain) = (site_with_wallet(), chain_with(0..0));
    let (address, node_id) = (wallet(1).address().to_string(), wallet(1).key().node_id());
    let who = json!({ "wallet": address, "node_id": node_id });
    init(&site, &chain, "--keystore wallet.json").fails(exit::USAGE, &["--password-file"]);
    init(&site, &chain, "--keystore wallet.json --password-file wallet.json")
        .fails(exit::USAGE, &["wrong password"]);
    assert!(!site.path("node").exists());
    assert_fields(
        &init(&site, &chain, "--keystore wallet.json --password-file password").ok(),
        who.clone(),
    );
    std::fs::remove_file(site.path("wallet.json")).unwrap();

    let check = || site.cli("check -c node/iacp.toml");
    let run = || site.spawn_node(&format!("run --json -c node/iacp.toml {}", site.node_flags()));
    check().fails(exit::USAGE, &[&address, "not an active super-node"]);
    run().wait().fails(exit::FAILED, &["not an active super-node"]);
    chain.state().active.insert(wallet(1).address());
    chain.state().chain_id = 8453;
    check().fails(exit::USAGE, &["serves chain 8453", "42161"]);
    run().wait().fails(exit::FAILED, &["serves chain 8453"]);
    chain.state().chain_id = REGISTRY.chain_id;
    chain.state().is_down = true;
    assert_fields(&check().ok()["evm"], json!({ "active": null }));
    chain.state().is_down = false;
    assert_fields(&check().ok()["evm"], json!({ "active": true }));

    let mut node = run();
    node.await_output("\n");
    assert_fields(&site.cli("status -c node/iacp.toml").ok()["evm"], who);
    wait_until("its own routing record", || {
        let find = format!("supernode find {node_id} --via {}", site.address(0));
        site.cli(&find).status.success()
    });
    let status = site.plain_cli("status -c node/iacp.toml").stdout;
    assert_mentions(&status, &[&address, "the chain answers"]);
}

#[test]
fn the_wallet_can_sign_elsewhere_and_mistakes_are_named() {
    let (site, chain) = (site_with_wallet(), chain_with(0..1));
    let key = init(&site, &chain, "").ok()["eid"].as_str().unwrap().to_owned();
    let check = |flags: &str| site.cli(&format!("check -c node/iacp.toml {flags}"));
    check("").fails(exit::USAGE, &["iacp supernode sign", &key]);
    let sign = |flags: String| {
        let command = format!("--json supernode sign wallet.json -o node/credential.pem {flags}");
        site.spawn_client(&command, &[("IACP_KEYSTORE_PASSWORD", "correct horse")]).wait().ok();
    };
    let (other_key, elsewhere) =
        (identity("other").eid(), REGISTRY.to_string().replace("42161", "1"));
    for (flags, cause) in [
        (format!("--node-key {other_key} --registry {REGISTRY}"), "is for node key"),
        (format!("--node-key {key} --registry {elsewhere}"), "is for registry"),
        (format!("--node-key {key} --registry {REGISTRY} --network x"), "not signed for network"),
    ] {
        sign(flags);
        check("").fails(exit::USAGE, &[cause]);
    }
    sign(format!("--node-key {key} --registry {REGISTRY}"));
    check("").ok();
    let shown = site.cli("supernode show wallet.json --password-file password").ok();
    assert_eq!(shown["wallet"], wallet(1).address().to_string());

    for (setting, cause) in [
        ("admission.mode=pow", "no say"),
        ("admission.evm.recheck=1ms", "admission.evm.recheck must"),
        ("admission.evm.unknown_rate=0", "admission.evm.unknown_rate must"),
        ("admission.evm.function=f(address)", "bare name"),
        ("admission.evm.rpc_url=localhost", "expected a URL"),
        ("admission.evm.ca_file=missing.pem", "missing.pem"),
    ] {
        check(&format!("--set {setting}")).fails(exit::USAGE, &[cause]);
    }
    site.cli("check --set admission.mode=evm").fails(exit::USAGE, &["admission.evm.registry"]);
    site.cli("init other --admission evm").fails(exit::USAGE, &["--registry"]);
}

#[test]
fn a_super_node_is_surveyed_backed_up_and_reloaded_like_any_other() {
    let chain = chain_with(0..3);
    let mut overlay = planned(3, &chain.config());
    start(&mut overlay, 3);
    wait_until("all three to be ready", || {
        let cluster = overlay.site.cli("status --cluster -c node-0.toml").stdout;
        serde_json::from_str::<Value>(&cluster).unwrap()["ready"] == 3
    });
    overlay.site.cli("reload -c node-0.toml").ok();
    let backup = overlay.site.cli("backup -c node-0.toml node.backup").ok();
    assert_eq!(backup["eid"], json!(identity("node-0").eid()));
}
