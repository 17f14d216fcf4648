//! Files that are read whole, and what they may ask for.

use serde_json::json;

use super::*;

const PEM_BYTES: usize = 8 << 20;
const SCRYPT: &str = include_str!("../../../control/lagrix/tests/keystores/ethers-scrypt.json");
const PBKDF2: &str =
    include_str!("../../../control/lagrix/tests/keystores/eth-keyfile-pbkdf2.json");

#[test]
fn the_longest_file_is_read_whole_and_a_longer_or_endless_one_is_refused() {
    let overlay = start_capped(Overlay::planned(Backend::Auto, 1));
    let site = &overlay.site;
    site.key("agent");
    site.cli(&format!("sign --key agent.key --locator {HERE} -o agent.rec")).ok();
    site.cli("route key --new account.pem").ok();
    site.write("wallet.json", SCRYPT);
    site.write("password", "correct horse\n");
    let publish = format!("publish --via {} --timeout 30s --record", overlay.nodes[0].address);
    for (limit, command, file) in [
        (PEM_BYTES, "key show", "agent.key"),
        (PEM_BYTES, "roster show", "roster.pem"),
        (PEM_BYTES, &publish, "agent.rec"),
        (FILE_BYTES, "status -c", "node-0.toml"),
        (FILE_BYTES, "route key", "account.pem"),
        (FILE_BYTES, "supernode show --password-file password", "wallet.json"),
    ] {
        on_both_sides(limit, |bytes| {
            site.write("long", &padded(&site.read(file), bytes));
            capped(site, &format!("{command} long"))
        });
        capped(site, &format!("{command} /dev/zero"))
            .fails(exit::USAGE, &["/dev/zero", &limit.to_string()]);
    }
    on_both_sides(FILE_BYTES, |bytes| {
        site.write("long", &("correct horse\n".to_owned() + &" ".repeat(bytes - 14)));
        capped(site, "supernode show wallet.json --password-file long")
    });
}

#[test]
fn no_file_that_a_node_reads_can_be_endless() {
    let overlay = Overlay::planned(Backend::Auto, 1);
    let site = &overlay.site;
    let (context, unused) = (crate::meshline::CONTEXT, site.address(1));
    let meshline = format!("--set meshline.context={context} --set meshline");
    site.write("plain.toml", &format!("listen = ['{}']\n", site.address(0)));
    site.write("gateway.toml", &site.read("plain.toml"));
    site.cli(&format!("federation init a.example -c gateway.toml --listen {unused}")).ok();
    for (config, flags) in [
        ("plain", "--set key=/dev/zero".to_owned()),
        ("plain", "--set admission.roster=/dev/zero".into()),
        ("plain", format!("{meshline}.descriptors=['/dev/zero']")),
        ("plain", format!("{meshline}.rpc_url=http://{unused} --set meshline.ca_file=/dev/zero")),
        ("gateway", "--set federation.key=/dev/zero".into()),
        ("gateway", "--set federation.certificate=/dev/zero".into()),
        ("gateway", "--set federation.ca=/dev/zero".into()),
    ] {
        let ended = capped(site, &format!("run -c {config}.toml {flags}"));
        assert!(matches!(ended.status.code(), Some(exit::FAILED | exit::USAGE)), "{ended:?}");
        assert_mentions(&ended.stdout, &["/dev/zero", "such a file has at most"]);
    }
    let restored = capped(site, "restore /dev/zero -c plain.toml");
    assert!(matches!(restored.status.code(), Some(exit::FAILED | exit::USAGE)), "{restored:?}");
    assert_mentions(&restored.stdout, &["backup"]);
}

#[test]
fn a_manifest_s_line_is_taken_skipped_or_given_up_on_by_its_length() {
    let overlay = start_capped(Overlay::planned(Backend::Auto, 1));
    overlay.site.key("agent");
    let entry = json!({ "key": "agent.key", "locator": HERE }).to_string();
    let line = |bytes: usize, end| " ".repeat(bytes - entry.len()) + &entry + end;
    let cases = [
        (line(16_384, "\n"), None),
        (line(16_384, "\r\n"), None),
        (line(16_385, "\n"), Some("longer than 16384 bytes")),
        (line(16_385, "\r\n"), Some("longer than 16384 bytes")),
        (line(FILE_BYTES - 1, "\n"), Some("longer than 16384 bytes")),
        (line(100, "\n"), None),
        (line(FILE_BYTES, "\n") + &entry, Some("no line ends within 2097152 bytes")),
    ];
    overlay.site.write("fleet", &String::from_iter(cases.iter().map(|(line, _)| &**line)));
    let results = json_lines(&via(&overlay, "publish --manifest fleet").exits(exit::FAILED).stdout);
    assert_eq!(results.len(), cases.len());
    for (result, (_, error)) in results.iter().zip(&cases) {
        match error {
            Some(error) => assert_mentions(&result["error"].to_string(), &[error]),
            None => assert_eq!(result["event"], "published"),
        }
    }
    via(&overlay, "publish --manifest /dev/zero").fails(exit::FAILED, &["no line ends"]);
}

/// The cost is judged before the password is asked for, so none of it is spent here.
#[test]
fn a_keystore_s_cost_is_limited() {
    let site = Site::new(Backend::Auto);
    let scrypt = |n: u32, r: u32, p: u32| {
        (SCRYPT.replace(r#""n":1024"#, &format!(r#""n":{n}"#)))
            .replace(r#""p":1,"r":8"#, &format!(r#""p":{p},"r":{r}"#))
    };
    let pbkdf2 = |rounds: u32| PBKDF2.replace(r#""c": 1000"#, &format!(r#""c": {rounds}"#));
    for (keystore, answer) in [
        (scrypt(1 << 20, 8, 16), "needs its password"),
        (scrypt(1 << 20, 9, 16), "at most 1 GiB"),
        (scrypt(1 << 20, 8, 17), "16 lanes"),
        (scrypt(2, 1 << 22, 16), "at most 1 GiB"),
        (pbkdf2(16_000_000), "needs its password"),
        (pbkdf2(16_000_001), "at most 16000000 rounds"),
    ] {
        site.write("wallet.json", &keystore);
        capped(&site, "supernode show wallet.json").fails(exit::USAGE, &[answer]);
    }
}
