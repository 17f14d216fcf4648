use iacp_meshline::json::Object;
use iacp_meshline::{Context, Invalid, SigningKey};
use iacp_neo::Descriptor;
use multibase::Base;
use serde_json::{Value, json};

use crate::context;

const HTTPS: &str = "https://relay.example/meshline/v1";

fn multihash(fill: u8) -> Vec<u8> {
    [&[0x12, 32][..], &[fill; 32]].concat()
}

fn tcp(fill: u8) -> String {
    format!("/dns/relay.example/tcp/4001/p2p/{}", bs58::encode(multihash(fill)).into_string())
}

fn signed_with(name: &str, value: Value) -> Result<Descriptor, Invalid> {
    let relay = SigningKey::generate();
    let plain = Descriptor::sign(&context(), &relay, &[HTTPS.into(), tcp(1)], 100).unwrap();
    let mut document: Value = serde_json::from_slice(&plain).unwrap();
    document[name] = value;
    let text = document.to_string();
    let mut object = Object::parse(text.as_bytes())?;
    relay.sign_into(&mut object, "relay_signature", &context())?;
    Descriptor::verify(&object.canonical(), &context())
}

#[test]
fn a_descriptor_is_signed_for_one_context_until_its_expiry() {
    let relay = SigningKey::generate();
    let document = Descriptor::sign(&context(), &relay, &[HTTPS.into(), tcp(1)], 100).unwrap();
    let descriptor = Descriptor::verify(&document, &context()).unwrap();
    assert_eq!(descriptor.key.key(), relay.public());
    assert!(descriptor.is_current(99) && !descriptor.is_current(100));
    let forged = Invalid::Signature("relay_signature");
    assert_eq!(
        Descriptor::verify(&document, &Context { magic: 1, ..context() }).unwrap_err(),
        forged
    );
    let extended = String::from_utf8(document).unwrap().replace(":100,", ":101,");
    assert_eq!(Descriptor::verify(extended.as_bytes(), &context()).unwrap_err(), forged);
}

#[test]
fn each_member_has_its_rule() {
    let numbered = |count| json!(Vec::from_iter((0..count).map(|n| format!("c{n}"))));
    for (name, value) in [
        ("$type", json!("meshline.account.route")),
        ("relay_id", json!(context().registry.to_string())),
        ("expires_at", json!(-1)),
        ("capabilities", numbered(65)),
        ("capabilities", json!(["a", "a"])),
        ("capabilities", json!([""])),
        ("capabilities", json!(["a".repeat(129)])),
        ("endpoints", json!([HTTPS])),
        ("endpoints", json!([tcp(1)])),
        ("endpoints", json!(["wss://relay.example", tcp(1)])),
    ] {
        let result = signed_with(name, value.clone());
        assert!(matches!(result, Err(Invalid::Member(it, _)) if it == name), "{value}");
    }
    assert_eq!(signed_with("capabilities", Value::Null).unwrap_err(), Invalid::Null);
    signed_with("capabilities", numbered(64)).unwrap();
    signed_with("capabilities", json!(["a".repeat(128)])).unwrap();
    signed_with("unknown", json!({"a": [1]})).unwrap();
}

#[test]
fn one_bad_endpoint_voids_it_and_other_transports_are_ignored() {
    let with = |endpoint: &str| signed_with("endpoints", json!([HTTPS, tcp(1), endpoint]));
    let as_cid = |base, codec| {
        let cid = multibase::encode(base, [&[1, codec][..], &multihash(1)].concat());
        format!("/ip6/2001:db8::1/tcp/1/ws/p2p/{cid}")
    };
    for good in [
        "wss://relay.example:8443/a@b",
        "/ip4/192.0.2.1/udp/4001/quic-v1",
        &format!("https://relay.example/{}", "a".repeat(490)),
        "mailto:ops@relay.example",
        &as_cid(Base::Base32Lower, 0x72),
        &as_cid(Base::Base36Lower, 0x72),
    ] {
        with(good).expect(good);
    }
    for bad in [
        HTTPS,
        "https://relay.example/?",
        "https://relay.example/#",
        "https://user@relay.example",
        "https://relay.example/a b",
        "wss://relay.example\\x",
        "HTTPS://relay.example",
        "https://",
        &format!("https://relay.example/{}", "a".repeat(491)),
        "/dns/relay.example/tcp/4001",
        &tcp(1).replace("4001", "0"),
        &tcp(1).replace("dns", "ip4"),
        &format!("{}1", tcp(1)),
        &tcp(2),
        &as_cid(Base::Base32Lower, 0x70),
    ] {
        assert!(matches!(with(bad), Err(Invalid::Member("endpoints", _))), "{bad}");
    }
}
