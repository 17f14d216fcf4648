//! Each rule that a route must obey by itself.

use iacp_meshline::json::{BASE64URL, Json, MAX_INTEGER, Object};
use iacp_meshline::{Account, Context, Draft, Invalid, PublicKey, Route, SigningKey, Terms};
use serde_json::{Value, json};

const CONTEXT: &str = "neo:860833102:0x5979ba79431672a38a18a32cdc48fd7317818b70";
const NOW_S: u64 = 1_800_000_000;

fn context() -> Context {
    CONTEXT.parse().unwrap()
}

fn key(scalar: u8) -> SigningKey {
    SigningKey::from_scalar(&std::array::from_fn(|i| if i == 31 { scalar } else { 0 })).unwrap()
}

fn account() -> SigningKey {
    key(2)
}

fn relay() -> SigningKey {
    key(1)
}

fn terms() -> Terms {
    let relay_id = relay().public().relay_id();
    Terms { revision: 7, relay_id, updated_at: NOW_S, expires_at: NOW_S + 60 }
}

fn draft(members: &str) -> Result<Draft, Invalid> {
    Draft::sign(&context(), &account(), terms(), Object::parse(members.as_bytes())?)
}

fn route(members: &str) -> Route {
    draft(members).unwrap().countersign(&relay()).unwrap()
}

fn validate(document: impl AsRef<[u8]>) -> Result<Route, Invalid> {
    let route = Route::parse(document.as_ref(), &context())?;
    route.check_signatures(&relay().public().checker().unwrap()).map(|()| route)
}

fn edited(route: &Route, edit: impl FnOnce(&mut Value)) -> String {
    let mut value = serde_json::from_str(route.document()).unwrap();
    edit(&mut value);
    value.to_string()
}

/// Both have signed it, so only the rule can refuse it.
fn signed_with(name: &str, value: Value) -> Result<Route, Invalid> {
    let text = edited(&route("{}"), |route| {
        route[name] = value;
        route.as_object_mut().unwrap().remove("relay_signature");
    });
    let mut object = Object::parse(text.as_bytes())?;
    account().sign_into(&mut object, "account_signature", &context())?;
    relay().sign_into(&mut object, "relay_signature", &context())?;
    validate(object.canonical())
}

#[test]
fn identities_and_the_key_are_those_of_the_specification() {
    let key = key(1).public();
    assert_eq!(key.address().to_string(), "NVHt5YtAnadMwntAVAJLUy36M2nLYKHUeK");
    assert_eq!(key.relay_id().to_string(), "0x7efe7ee0d3e349e085388c351955e5172605de66");
    let account: Account = "neo:860833102:NUz6PKTAM7NbPJzkKJFNay3VckQtcDkgWo".parse().unwrap();
    assert_eq!(
        data_encoding::HEXLOWER.encode(&context().key_of(&account)),
        "b1b429fe49c9bc96bb2d30b6a904e9c49630f28492583ba8732129c797410938"
    );
    let elsewhere = Context { registry: key.relay_id(), ..context() };
    assert_ne!(elsewhere.key_of(&account), context().key_of(&account));
    for wrong in [
        "neo:860833102:NUz6PKTAM7NbPJzkKJFNay3VckQtcDkgWp",
        "neo:0860833102:NUz6PKTAM7NbPJzkKJFNay3VckQtcDkgWo",
        "neo:860833102:AK2nJJpJr6o664CWJKi1QRXjqeic2zRp8y",
        "NUz6PKTAM7NbPJzkKJFNay3VckQtcDkgWo",
    ] {
        assert!(wrong.parse::<Account>().is_err(), "{wrong}");
    }
}

#[test]
fn json_is_strict() {
    let nested =
        |depth: usize| format!(r#"{{"a":{}1{}}}"#, "[".repeat(depth - 1), "]".repeat(depth - 1));
    assert!(Object::parse(nested(16).as_bytes()).is_ok());
    for wrong in [
        nested(17).as_bytes(),
        br#"{"a":{"b":1,"\u0062":1}}"#,
        br#"{"\udc00":1}"#,
        br#"{"a":01}"#,
        br#"{"a":[1E2]}"#,
        br#"{"a":18446744073709551616}"#,
        br#"{"a":1}x"#,
        br#"{"a":1,}"#,
        b"{\"a\":\"\xff\"}",
        b"{\"a\":\"\n\"}",
        b"\xef\xbb\xbf{}",
        b"[]",
        b"",
    ] {
        assert!(matches!(Object::parse(wrong), Err(Invalid::Json(_))), "{}", wrong.escape_ascii());
    }
}

#[test]
fn the_canonical_form_sorts_by_utf16_and_escapes_the_least() {
    let text = r#" {"\uff21":"\/\u007f\u2028", "\ud83d\ude00":"\u001F\b", "$d":[2,1], " ":null} "#;
    let object = Object::parse(text.as_bytes()).unwrap();
    let tail = "\"$d\":[2,1],\"\u{1f600}\":\"\\u001f\\b\",\"\u{ff21}\":\"/\u{7f}\u{2028}\"}";
    assert_eq!(object.canonical(), format!("{{\" \":null,{tail}").as_bytes());
    assert_eq!(
        object.bound(&context(), &[]).unwrap(),
        format!("{{\" \":null,\"$context\":\"{CONTEXT}\",{tail}").as_bytes()
    );
}

#[test]
fn every_member_is_mandatory_and_typed() {
    let route = route("{}");
    let members: serde_json::Map<_, _> = serde_json::from_str(route.document()).unwrap();
    assert_eq!(members.len(), 9);
    for name in members.keys() {
        let without = validate(edited(&route, |it| _ = it.as_object_mut().unwrap().remove(name)));
        assert!(matches!(without, Err(Invalid::Missing(it)) if it == name), "{name}");
        for wrong in [json!([]), json!(true), json!(-1), json!("1")] {
            let mistyped = validate(edited(&route, |it| it[name] = wrong));
            assert!(matches!(mistyped, Err(Invalid::Member(it, _)) if it == name), "{name}");
        }
    }
}

#[test]
fn valid_signatures_excuse_no_member() {
    let own = account().public();
    for (name, value) in [
        ("$type", json!("meshline.relay.descriptor")),
        ("account", json!(relay().public().account(&context()).to_string())),
        ("account_public_key", json!(format!("{own}="))),
        ("relay_id", json!(terms().relay_id.to_string().replace('e', "E"))),
        ("expires_at", json!(NOW_S)),
        ("expires_at", json!(NOW_S + Terms::MAX_LIFETIME_S + 1)),
    ] {
        assert!(matches!(signed_with(name, value), Err(Invalid::Member(it, _)) if it == name));
    }
    let abroad = json!(format!("neo:5:{}", own.address()));
    assert_eq!(signed_with("account", abroad).unwrap_err(), Invalid::OtherNetwork(5, 860833102));
    assert_eq!(signed_with("$context", json!(CONTEXT)).unwrap_err(), Invalid::CarriesContext);
    assert_eq!(signed_with("x", json!([{"y": null}])).unwrap_err(), Invalid::Null);
    assert!(matches!(signed_with("revision", json!(MAX_INTEGER + 1)), Err(Invalid::Json(_))));
    signed_with("revision", json!(MAX_INTEGER)).unwrap();
    signed_with("revision", json!(0)).unwrap();
    signed_with("expires_at", json!(NOW_S + Terms::MAX_LIFETIME_S)).unwrap();
    signed_with("x", json!({"$context": "an application's own"})).unwrap();
}

#[test]
fn a_key_must_be_a_compressed_point() {
    let mut uncompressed_tag = account().public().0;
    uncompressed_tag[0] = 4;
    let off_the_curve = std::array::from_fn(|i| [2, 0, 1][i.min(1) + i / 32]);
    for key in [uncompressed_tag, off_the_curve, [0; 33]].map(PublicKey) {
        let text = edited(&route("{}"), |it| {
            it["account"] = key.account(&context()).to_string().into();
            it["account_public_key"] = key.to_string().into();
        });
        assert!(matches!(validate(text), Err(Invalid::Member("account_public_key", _))));
    }
}

#[test]
fn times_are_held_against_the_clock() {
    assert_eq!(terms().check_times(NOW_S - 6, 5), Err(Invalid::FromTheFuture));
    assert_eq!(terms().check_times(NOW_S - 5, 5), Ok(()));
    assert_eq!(terms().check_times(NOW_S + 59, 5), Ok(()));
    assert_eq!(terms().check_times(NOW_S + 60, 5), Err(Invalid::Expired));
}

#[test]
fn signatures_cover_unknown_members_the_context_and_each_other() {
    let route = route(r#"{"x":{"y":[1]}}"#);
    let [account_fails, relay_fails] =
        ["account_signature", "relay_signature"].map(Invalid::Signature);
    assert_eq!(
        validate(edited(&route, |it| it["x"]["y"][0] = 2.into())).unwrap_err(),
        account_fails
    );
    assert_eq!(validate(edited(&route, |it| it["z"] = json!([]))).unwrap_err(), account_fails);

    let elsewhere = Context { registry: terms().relay_id, ..context() };
    let moved = Route::parse(route.document().as_bytes(), &elsewhere).unwrap();
    assert_eq!(moved.check_signatures(&relay().public().checker().unwrap()), Err(account_fails));

    // Nonces are random, so this is another valid signature over the same contents.
    let again: Value =
        serde_json::from_slice(draft(r#"{"x":{"y":[1]}}"#).unwrap().document()).unwrap();
    let swapped = edited(&route, |it| it["account_signature"] = again["account_signature"].clone());
    assert_eq!(validate(swapped).unwrap_err(), relay_fails);

    let stranger = key(3);
    let by_stranger = route.check_signatures(&stranger.public().checker().unwrap());
    assert!(matches!(by_stranger, Err(Invalid::OtherRelay(..))));
    assert!(matches!(draft("{}").unwrap().countersign(&stranger), Err(Invalid::OtherRelay(..))));
    assert!(Draft::parse(route.document().as_bytes(), &context()).is_err());
}

#[test]
fn high_and_low_s_both_verify() {
    let mut seen = [false; 2];
    while seen != [true; 2] {
        let route = validate(route("{}").document()).unwrap();
        let object = Object::parse(route.document().as_bytes()).unwrap();
        let Some(Json::Text(signature)) = object.get("relay_signature") else { panic!() };
        seen[usize::from(BASE64URL.decode(signature.as_bytes()).unwrap()[32] >> 7)] = true;
    }
}

#[test]
fn contents_ignore_spelling_and_signatures_and_the_bytes_are_kept() {
    let (first, second) = (route(r#"{"x":"é"}"#), route(r#"{"x":"é"}"#));
    let spelled =
        format!("\t{}\r\n", second.document().replace(',', " ,\n").replace('é', "\\u00E9"));
    let second = validate(&spelled).unwrap();
    assert_eq!(second.document(), spelled);
    assert_ne!(second.canonical().document(), first.document());
    assert_eq!(second.contents().digest(), first.contents().digest());
    assert_ne!(route(r#"{"x":"e\u0301"}"#).contents().digest(), first.contents().digest());
}

#[test]
fn the_limit_is_4096_canonical_bytes() {
    let room = Route::MAX_CANONICAL_BYTES - route(r#"{"x":""}"#).document().len();
    let padded = |bytes| format!(r#"{{"x":"{}"}}"#, "a".repeat(bytes));
    let full = route(&padded(room));
    assert_eq!(full.document().len(), 4096);
    validate(full.document().replace("aa", "\\u0061a")).unwrap();
    assert_eq!(draft(&padded(room + 1)).unwrap_err(), Invalid::TooLarge(4097));
    assert_eq!(signed_with("x", json!("a".repeat(room + 1))).unwrap_err(), Invalid::TooLarge(4097));
}
