//! Configs, manifests and the files that they name, as people really save them.

use std::fs;

use serde_json::json;

use crate::harness::*;

/// Runs a command whose last word has spaces in it.
fn spawn(site: &Site, arguments: &str, last: &str) -> Process {
    let mut command = site.command("", &format!("--json {arguments}"));
    command.arg(last);
    Process::spawn(command)
}

/// With a byte-order mark, Windows line ends, blank lines all over, and no end to the last line.
fn save(site: &Site, name: &str, lines: &[String]) {
    site.write(name, &with_bom_and_crlf(&format!("\n \t\n{}", lines.join("  \n\n \n"))));
}

#[test]
fn a_node_runs_reloads_and_takes_a_fleet_from_windows_files_in_folders_with_spaces() {
    let overlay = Overlay::planned(Backend::Auto, 1);
    let (site, config, address) =
        (&overlay.site, "my node/my config.toml", overlay.nodes[0].address);
    overlay.save();
    let agents = ["first", "second"].map(|name| site.key(name));
    site.cli("federation init a.example -c a.toml").ok();
    let stanza = site.cli("federation init b.example -c b.toml").ok()["stanza"].clone();
    fs::create_dir(site.path("my node")).unwrap();
    for name in
        ["node-0.key", "roster.pem", "a-gateway.pem", "a-gateway.key", "first.key", "second.key"]
    {
        site.write(&format!("my node/the {name}"), &with_bom_and_crlf(&site.read(name)));
    }
    let lines = |work_bits| {
        [
            format!("listen = ['{address}']\ndata_dir = 'my data'\nkey = 'the node-0.key'"),
            format!("admission.roster = 'the roster.pem'\nrecords.work_bits = {work_bits}"),
            "[federation]\ngateway_id = 'a.example'".into(),
            "certificate = 'the a-gateway.pem'\nkey = 'the a-gateway.key'".into(),
            stanza.as_str().unwrap().trim_end().replace("address =", "# address ="),
        ]
    };
    save(site, config, &lines(5));
    let mut node = spawn(site, &format!("run --stop-with {} -c", std::process::id()), config);
    node.await_output("\n");
    assert_eq!(spawn(site, "status -c", config).wait().ok()["eid"], json!(overlay.nodes[0].eid));
    save(site, config, &lines(4));
    assert_fields(
        &spawn(site, "reload -c", config).wait().ok(),
        json!({ "applied": ["records.work_bits"], "needs_restart": [] }),
    );

    // The second mark is what joining two such files leaves.
    let line = |name| json!({ "key": format!("the {name}.key"), "locator": HERE });
    let manifest = "my node/my fleet.jsonl";
    save(site, manifest, &[line("first").to_string(), format!("\u{feff}{}", line("second"))]);
    spawn(site, &format!("publish --via {address} --timeout 30s --manifest"), manifest)
        .wait()
        .exits(0);
    agents
        .into_iter()
        .for_each(|agent| assert_eq!(overlay.resolve(0, agent).ok()["locator"], HERE));
}

#[test]
fn a_config_in_utf_16_is_told_how_to_be_saved() {
    let site = Site::new(Backend::Auto);
    let text = with_bom_and_crlf("network = 'staging'\n");
    let bytes = Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    fs::write(site.path("wide.toml"), bytes).unwrap();
    site.cli("check -c wide.toml").fails(exit::USAGE, &["wide.toml", "save it as UTF-8"]);
}
