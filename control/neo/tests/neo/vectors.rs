//! Every case of the vectors from Meshline's SDK.

use std::path::Path;

use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::signature::{ED25519, UnparsedPublicKey};
use data_encoding::{BASE64, HEXLOWER};
use iacp_meshline::json::{BASE64URL, Object};
use iacp_meshline::{Context, Invalid, SigningKey};
use iacp_neo::{Wallet, peer_id};
use serde_json::Value;

use crate::context;

fn load(name: &str) -> Value {
    let folder = std::env::var_os("IACP_VECTORS").expect("IACP_VECTORS is set");
    let path = Path::new(&folder).join(format!("meshline/{name}.subset.json"));
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

fn cases(list: &Value) -> &[Value] {
    list.as_array().filter(|cases| !cases.is_empty()).expect("there are cases")
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn hex(value: &Value) -> Vec<u8> {
    HEXLOWER.decode(text(value).as_bytes()).unwrap()
}

fn base64url<const N: usize>(value: &Value) -> [u8; N] {
    BASE64URL.decode(text(value).as_bytes()).unwrap().try_into().unwrap()
}

fn assert_output(output: &[u8], expected: &Value) {
    assert_eq!(str::from_utf8(output).unwrap(), expected["canonical_json"]);
    assert_eq!(output, hex(&expected["utf8_hex"]));
    assert_eq!(digest(&SHA256, output).as_ref(), hex(&expected["sha256_hex"]));
}

#[test]
#[ignore = "needs IACP_VECTORS"]
fn canonical_json() {
    let all = &load("common-v1")["canonical_json"];
    for case in cases(&all["vectors"]) {
        let input = hex(&case["input_utf8_hex"]);
        let object = Object::parse(&input).unwrap();
        let output = match text(&case["operation"]) {
            "canonical_json" => object.canonical(),
            "network_bound_json" => object.bound(&context(), &[]).unwrap(),
            other => panic!("{other}"),
        };
        assert_output(&output, &case["expected"]);
    }
    for case in cases(&all["rejection_vectors"]) {
        assert!(Object::parse(text(&case["input_json"]).as_bytes()).is_err(), "{case}");
    }
}

#[test]
#[ignore = "needs IACP_VECTORS"]
fn encodings() {
    let all = load("common-v1");
    for case in cases(&all["base64url"]["cases"]) {
        let expected = (case["expected_accepted"] == true).then(|| hex(&case["decoded_hex"]));
        assert_eq!(BASE64URL.decode(text(&case["input"]).as_bytes()).ok(), expected, "{case}");
    }
    for case in cases(&all["unsigned_varint"]["prefix_cases"]) {
        let value = peer_id::read_varint(&hex(&case["input_hex"])).map(|(it, _)| it.to_string());
        assert_eq!(value.is_some(), case["expected_accepted"], "{case}");
        assert_eq!(value.as_deref(), case["decoded_value_decimal"].as_str(), "{case}");
    }
}

#[test]
#[ignore = "needs IACP_VECTORS"]
fn network_binding() {
    let all = &load("common-v1")["network_binding"];
    for case in cases(&all["format_cases"]) {
        let context = serde_json::from_value::<Context>(case["input"].clone());
        assert_eq!(context.is_ok(), case["expected_accepted"], "{case}");
        context.into_iter().for_each(|context| assert_eq!(context.to_string(), case["input"]));
    }
    for case in cases(&all["binding_cases"]) {
        let (input, operation) = (text(&case["input_json"]).as_bytes(), text(&case["operation"]));
        let object =
            if operation == "local_input" { Object::parse(input) } else { Object::received(input) };
        match (text(&case["expected"]), object.and_then(|it| it.bound(&context(), &[operation]))) {
            ("accepted", Ok(output)) => assert_output(&output, case),
            ("forbidden_wire_context", Err(Invalid::CarriesContext))
            | ("context_mismatch", Err(Invalid::OtherContext)) => {}
            other => panic!("{}: {other:?}", case["name"]),
        }
    }
}

#[test]
#[ignore = "needs IACP_VECTORS"]
fn signatures() {
    let all = load("identity-auth-v1");
    let (case, auth) = (&all["device_certificate"], &all["session_auth"]["account_auth"]);
    let key = SigningKey::from_scalar(&base64url(&case["private_key"])).unwrap().public();
    assert_eq!(key.to_string(), case["public_key"]);
    assert_eq!(key.account(&context()).to_string(), case["account"]);

    let unsigned = case["unsigned_object"].to_string();
    let mut object = Object::received(unsigned.as_bytes()).unwrap();
    let first = object.bound(&context(), &["device_signature", "account_signature"]).unwrap();
    assert_eq!(first, hex(&case["device_signing_input_utf8_hex"]));
    let device = UnparsedPublicKey::new(&ED25519, base64url::<32>(&case["device_public_key"]));
    device.verify(&first, &base64url::<64>(&case["device_signature"])).unwrap();
    object.set("device_signature", text(&case["device_signature"]).to_owned());
    let second = object.bound(&context(), &["account_signature"]).unwrap();
    assert_eq!(second, hex(&case["account_signing_input_utf8_hex"]));

    let payload = auth["auth_payload"].to_string();
    let login = Object::received(payload.as_bytes()).unwrap().bound(&context(), &[]).unwrap();
    assert_eq!(login, hex(&auth["signing_input_utf8_hex"]));
    assert_eq!(digest(&SHA256, &login).as_ref(), hex(&auth["signing_input_sha256_hex"]));
    let legacy = hex(&auth["legacy_signing_input_utf8_hex"]);
    let signatures =
        [&case["account_signature"], &auth["signature"], &auth["legacy_signature"]].map(base64url);
    assert!(signatures.iter().any(|signature: &[u8; 64]| signature[32] >= 0x80), "a high S");
    let checker = key.checker().unwrap();
    for (i, input) in [second, login, legacy].iter().enumerate() {
        for (j, signature) in signatures.iter().enumerate() {
            assert_eq!(checker.accepts(input, signature), i == j);
        }
    }
}

#[test]
#[ignore = "needs IACP_VECTORS"]
fn wallets() {
    for case in cases(&load("nep6-wallets")["vectors"]) {
        let wallet: Wallet = serde_json::from_value(case["wallet"].clone()).unwrap();
        for (at, account) in cases(&case["wallet"]["accounts"]).iter().enumerate() {
            let key = wallet.public_key(Some(text(&account["address"]).parse().unwrap())).unwrap();
            assert_eq!(key.0[..], hex(&case["publicKeys"][at]));
            assert_eq!(BASE64.encode(&key.script()), account["contract"]["script"]);
        }
        assert!(wallet.public_key(None).unwrap_err().contains("choose"));
    }
}
