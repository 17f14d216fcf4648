//! Meshline's JSON, identifiers and routes, and what a relay or a Neo node may answer.

use std::fmt::Display;
use std::str::FromStr;

use data_encoding::BASE64;
use iacp_meshline::json::{MAX_INTEGER, Object};
use iacp_meshline::{Account, Address, Context, Draft, Route, ScriptHash, SigningKey, Terms};
use iacp_neo::Descriptor;
use iacp_proto::Network;
use iacp_proto::routes::{Pass, Proven, Submission};
use iacp_rig::samples::identity;
use serde_json::{Value, json};

use crate::{Parser, Target, one_spelling};

pub const TARGET: Target = Target(&[
    Parser { check: strict_json, seeds: || vec![MEMBERS.into(), route(1).document().into()] },
    Parser { check: identifier, seeds: identifier_seeds },
    Parser { check: proven, seeds: proven_routes },
    Parser { check: submission, seeds: submission_seeds },
    Parser { check: descriptor, seeds: descriptor_seeds },
    Parser { check: registry_entry, seeds: entry_seeds },
]);

const CONTEXT: Context = Context { magic: 860_833_102, registry: ScriptHash([7; 20]) };
const MEMBERS: &str =
    r#"{ "b": [true, -9007199254740991, {}], "\ud83d\ude00": "\u001f\n\/", "\ufb33": "é" }"#;

/// RFC 8785, written out, over what `serde_json` alone reads. `None` for an unsafe number.
fn canonical(value: &Value) -> Option<String> {
    Some(match value {
        Value::Number(number) => {
            number.as_i64().filter(|it| it.unsigned_abs() <= MAX_INTEGER)?.to_string()
        }
        Value::String(text) => quoted(text),
        Value::Array(items) => {
            format!("[{}]", items.iter().map(canonical).collect::<Option<Vec<_>>>()?.join(","))
        }
        Value::Object(members) => {
            let mut members = Vec::from_iter(members);
            members.sort_by_cached_key(|(name, _)| Vec::from_iter(name.encode_utf16()));
            let members =
                members.iter().map(|(name, value)| Some(quoted(name) + ":" + &canonical(value)?));
            format!("{{{}}}", members.collect::<Option<Vec<_>>>()?.join(","))
        }
        Value::Null | Value::Bool(_) => value.to_string(),
    })
}

fn quoted(text: &str) -> String {
    let spell = |letter: char| match "\"\\\x08\t\n\x0c\r".find(letter) {
        Some(at) => format!("\\{}", &"\"\\btnfr"[at..=at]),
        None if letter < ' ' => format!("\\u{:04x}", u32::from(letter)),
        None => letter.into(),
    };
    format!("\"{}\"", String::from_iter(text.chars().map(spell)))
}

fn strict_json(bytes: &[u8]) -> Option<()> {
    let object = Object::parse(bytes).ok()?;
    let ours = String::from_utf8(object.canonical()).unwrap();
    assert_eq!(Object::parse(ours.as_bytes()).unwrap(), object);
    assert_eq!(Some(ours), canonical(&serde_json::from_slice(bytes).unwrap()));
    Some(())
}

fn identifier(bytes: &[u8]) -> Option<()> {
    fn is_read<T: FromStr + Display>(text: &str) -> bool {
        text.parse::<T>().inspect(|value| assert_eq!(value.to_string(), text)).is_ok()
    }
    let text = str::from_utf8(bytes).ok()?;
    let readers =
        [is_read::<Account>, is_read::<Address>, is_read::<Context>, is_read::<ScriptHash>];
    readers.iter().any(|is_read| is_read(text)).then_some(())
}

fn identifier_seeds() -> Vec<Vec<u8>> {
    let account = key(1).public().account(&CONTEXT);
    let all: [&dyn Display; _] = [&account, &account.address, &CONTEXT, &CONTEXT.registry];
    all.map(|it| it.to_string().into()).into()
}

fn proven(bytes: &[u8]) -> Option<()> {
    let proven = one_spelling(bytes, Proven::parse, Proven::encode)?;
    let (route, shortest) = (proven.route(), proven.route().canonical());
    assert!(shortest.document().len() <= Route::MAX_CANONICAL_BYTES);
    assert_eq!(shortest.contents().digest(), route.contents().digest());
    let plain: Value = serde_json::from_str(route.document()).unwrap();
    assert_eq!(plain["revision"], route.terms().revision);
    assert_eq!(plain["account"], route.contents().account.to_string());
    Some(())
}

fn submission(bytes: &[u8]) -> Option<()> {
    one_spelling(bytes, Submission::parse, Submission::encode)?;
    assert!(bytes.len() <= Submission::MAX_BYTES);
    Some(())
}

fn key(number: u8) -> SigningKey {
    SigningKey::from_scalar(&[number; 32]).unwrap()
}

fn route(revision: u64) -> Route {
    let terms =
        Terms { revision, relay_id: key(2).public().relay_id(), updated_at: 1, expires_at: 9 };
    let draft = Draft::sign(&CONTEXT, &key(1), terms, Object::parse(MEMBERS.as_bytes()).unwrap());
    draft.unwrap().countersign(&key(2)).unwrap()
}

pub(crate) fn proven_routes() -> Vec<Vec<u8>> {
    [1, 2].map(|revision| Proven::new(route(revision), key(2).public()).encode()).into()
}

fn submission_seeds() -> Vec<Vec<u8>> {
    let pass = Pass::sign(&Network::default(), &CONTEXT, &key(2), identity(0).eid(), 9);
    [None, Some(pass)].map(|pass| Submission { route: route(1), pass }.encode()).into()
}

/// Only what the relay has signed is taken, however it is spelt.
fn descriptor(bytes: &[u8]) -> Option<()> {
    let descriptor = Descriptor::verify(bytes, &CONTEXT).ok()?;
    assert_eq!((descriptor.key.key(), descriptor.expires_at), (key(2).public(), 9));
    Some(())
}

fn descriptor_seeds() -> Vec<Vec<u8>> {
    let sign = |multiaddr: &str| {
        let endpoints = ["https://relay.example:8443/v1", "wss://[::1]", multiaddr];
        Descriptor::sign(&CONTEXT, &key(2), &endpoints.map(String::from), 9).unwrap()
    };
    let digest = "ab".repeat(32);
    vec![
        sign(&format!("/ip4/192.0.2.1/tcp/4001/p2p/f01721220{digest}")),
        sign(&format!("/dns/relay.example/tcp/4001/p2p/Qm{}", "b".repeat(44))),
    ]
}

/// The node will fetch this URL, and put it in its log.
fn registry_entry(bytes: &[u8]) -> Option<()> {
    let entry = iacp_neo::Entry::from_stack_item(&serde_json::from_slice(bytes).ok()?)?;
    let url = entry.descriptor_url?;
    assert!(url.is_https() && url.reveal().ends_with("/relay/descriptor"));
    assert!(!url.reveal().contains(|it: char| it.is_control() || "?# ".contains(it)));
    assert!(!url.to_string().contains('@'));
    Some(())
}

fn entry_seeds() -> Vec<Vec<u8>> {
    let text = |bytes: &[u8]| json!({"type": "ByteString", "value": BASE64.encode(bytes)});
    let time = json!({"type": "Integer", "value": "1730000000000"});
    let fields = [text(&[1; 20]), text(b"https://relay.example:8443/v1/"), text(b"active"), time];
    vec![json!({"type": "Struct", "value": fields}).to_string().into()]
}
