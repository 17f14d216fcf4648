use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use data_encoding::BASE64;
use iacp_meshline::{RelayId, ScriptHash};
use iacp_neo::{Entry, Registry, RegistryError};
use iacp_rpc::mock::Server;
use iacp_rpc::{Cause, Client, Options};
use serde_json::{Value, json};

use crate::context;

const RELAY: &str = "0x7efe7ee0d3e349e085388c351955e5172605de66";
/// The same, as the contract gives it.
const RELAY_BYTES: &str = "Zt4FJhflVRk1jDiF4Enj0+B+/n4=";

fn relay() -> RelayId {
    RELAY.parse().unwrap()
}

/// Runs `read` against a node that gives these results in turn, and then errors. Gives its calls too.
fn replay<R>(results: &[Value], read: impl FnOnce(&Registry) -> R) -> (R, Vec<Value>) {
    let (results, calls) =
        (Mutex::new(VecDeque::from(results.to_vec())), Arc::new(Mutex::new(Vec::new())));
    let log = calls.clone();
    let server = Server::http(move |request| {
        request.json_rpc(|method, params| {
            log.lock().unwrap().push(json!([method, params]));
            results.lock().unwrap().pop_front().ok_or((-107, "Unknown session".into()))
        })
    });
    let client = Client::new(&Options::default()).unwrap();
    let result = read(&Registry::new(client, server.url(""), context()));
    (result, calls.lock().unwrap().clone())
}

fn item(endpoint: &str, status: &str) -> Value {
    json!({"type": "Struct", "value": [
        {"type": "ByteString", "value": RELAY_BYTES},
        {"type": "Buffer", "value": BASE64.encode(endpoint.as_bytes())},
        {"type": "ByteString", "value": BASE64.encode(status.as_bytes())},
        {"type": "Integer", "value": "1730000000000"},
    ]})
}

fn active() -> Value {
    item("https://relay.example/meshline/v1", "active")
}

fn halt(item: Value) -> Value {
    json!({"state": "HALT", "stack": [item]})
}

fn get(result: Value) -> Result<Option<Entry>, RegistryError> {
    replay(&[result], |registry| registry.relay(relay())).0
}

#[test]
fn the_node_must_be_on_the_context_s_network() {
    let check = |version| replay(&[version], Registry::check_network);
    let on = |magic: u64| json!({"protocol": {"network": magic}});
    assert_eq!(check(on(860833102)), (Ok(()), vec![json!(["getversion", []])]));
    let (found, wanted) = (860833102 + (1 << 32), 860833102);
    assert_eq!(check(on(found)).0, Err(RegistryError::OtherNetwork { found, wanted }));
    assert!(matches!(check(json!({"network": 860833102})).0, Err(RegistryError::Shape(_))));
}

#[test]
fn one_relay_is_read_with_get_relay() {
    let (entry, calls) = replay(&[halt(active())], |registry| registry.relay(relay()));
    let (contract, argument) =
        (context().registry.to_string(), json!({"type": "Hash160", "value": RELAY}));
    assert_eq!(calls, [json!(["invokefunction", [contract, "getRelay", [argument]]])]);
    let descriptor_url = "https://relay.example/meshline/v1/relay/descriptor".parse().ok();
    assert_eq!(entry, Ok(Some(Entry { relay: relay(), descriptor_url, is_active: true })));

    assert_eq!(get(halt(json!({"type": "Any"}))), Ok(None));
    for status in ["disabled", "suspended", "Active"] {
        assert!(!get(halt(item("https://a.example", status))).unwrap().unwrap().is_active);
    }
    for endpoint in ["http://a.example", "https://a.example?x", "https://u:p@a.example"] {
        assert_eq!(get(halt(item(endpoint, "active"))).unwrap().unwrap().descriptor_url, None);
    }
}

#[test]
fn no_error_is_taken_for_absence() {
    assert_eq!(
        get(json!({"state": "FAULT", "stack": [{"type": "Any"}]})),
        Err(RegistryError::Fault)
    );
    let spoiled = |pointer, value| {
        let mut item = active();
        *item.pointer_mut(pointer).unwrap() = value;
        halt(item)
    };
    for result in [
        json!({"state": "HALT", "stack": []}),
        json!({"state": "HALT", "stack": [active(), active()]}),
        halt(json!({"type": "Any", "value": 1})),
        spoiled("/type", json!("Map")),
        spoiled("/value", json!([])),
        spoiled("/value/0/value", json!(BASE64.encode(&[1; 20]))),
        spoiled("/value/0/value", json!(RELAY_BYTES.replace('/', "_"))),
        spoiled("/value/2/type", json!("Integer")),
        spoiled("/value/3/value", json!(1)),
    ] {
        assert!(matches!(get(result.clone()), Err(RegistryError::Shape(_))), "{result}");
    }
    let (refused, _) = replay(&[], |registry| registry.relay(ScriptHash([0; 20])));
    assert!(
        matches!(refused, Err(RegistryError::Rpc(it)) if matches!(it.cause, Cause::Rpc { code: -107, .. }))
    );
}

#[test]
fn the_list_comes_through_a_session_or_inline() {
    let mut opened = halt(json!({"type": "InteropInterface", "interface": "IIterator", "id": "i"}));
    opened["session"] = "s".into();
    let (traverse, terminate) =
        (json!(["traverseiterator", ["s", "i", 100]]), json!(["terminatesession", ["s"]]));
    let pages =
        [opened.clone(), json!([active(), active()]), json!([active()]), json!([]), json!(true)];
    let (entries, calls) = replay(&pages, Registry::relays);
    assert_eq!(entries.unwrap().len(), 3);
    assert_eq!(calls[0][1], json!([context().registry.to_string(), "listRelays", []]));
    assert_eq!(calls[1..], [traverse.clone(), traverse.clone(), traverse, terminate.clone()]);

    let (cut_short, calls) = replay(&pages[..2], Registry::relays);
    assert!(cut_short.is_err());
    assert_eq!(calls.last(), Some(&terminate));
    let endless = Vec::from_iter([opened].into_iter().chain(vec![json!([active()]); 500]));
    let (result, calls) = replay(&endless, Registry::relays);
    assert!(result == Err(RegistryError::Truncated) && calls.len() < 200);

    let inline = |truncated| {
        let item =
            json!({"type": "InteropInterface", "iterator": [active()], "truncated": truncated});
        replay(&[halt(item)], Registry::relays).0.map(|entries| entries.len())
    };
    assert_eq!((inline(false), inline(true)), (Ok(1), Err(RegistryError::Truncated)));
}

#[test]
fn the_latest_neo_block_may_be_five_minutes_old() {
    let results = [json!(8), json!({"time": 0})];
    let check = |age_s: u64| replay(&results, |registry| registry.check_progress(age_s * 1000)).0;
    assert_eq!([300, 301].map(check), [Ok(()), Err(RegistryError::Behind(301))]);
}
