//! What is a name, and what is said of anything else.

use iacp_proto::names::{Deed, Name, NameError};

use super::{OWNER, claim, longest_name, name};

#[test]
fn a_name_is_read_in_any_letter_case() {
    let mixed = name(" Org.EXAMPLE.shop-2\n");
    assert_eq!((mixed.as_str(), mixed.depth()), ("org.example.shop-2", 3));
    assert_eq!(mixed.key(), name("org.example.shop-2").key());
    let prefixes = ["org", "org.example", "org.example.shop-2"].map(name);
    assert_eq!(Vec::from_iter(mixed.prefixes()), prefixes);
    assert_eq!(mixed.first_label(), prefixes[0]);
    assert_ne!(mixed.key(), mixed.registry_key());
}

#[test]
fn each_limit_can_be_reached() {
    assert_eq!(longest_name().as_str().len(), Name::MAX_BYTES);
    assert_eq!(name(&["x"; 16].join(".")).depth(), Name::MAX_LABELS);
    assert_eq!(name(&"a".repeat(31)).depth(), 1);
}

#[test]
fn anything_else_gets_a_message_that_names_the_cause() {
    use NameError::*;
    let cases = [
        ("org.ex\u{430}mple".to_owned(), Character('\u{430}'), "ASCII"),
        ("org.\u{212a}".into(), Character('\u{212a}'), "ASCII"),
        ("org.a b".into(), Character(' '), "' '"),
        ("org.a_b".into(), Character('_'), "'_'"),
        (format!("{}x", longest_name()), TooLong(254), "the limit is 253"),
        (["x"; 17].join("."), TooManyLabels(17), "the limit is 16"),
        ("x".repeat(64), LabelTooLong(64), "the limit is 63"),
        (String::new(), EmptyLabel, "empty label"),
        (".org".into(), EmptyLabel, "empty label"),
        ("org.".into(), EmptyLabel, "empty label"),
        ("org..shop".into(), EmptyLabel, "empty label"),
        ("org.-shop".into(), Hyphen("-shop".into()), "\"-shop\""),
        ("org-.shop".into(), Hyphen("org-".into()), "\"org-\""),
        ("a".repeat(32), LikeAnEid(32), "64 hex digits, not 32"),
        ("0".repeat(63), LikeAnEid(63), "64 hex digits, not 63"),
    ];
    for (text, error, words) in cases {
        assert!(error.to_string().contains(words), "{error}");
        assert_eq!(text.parse::<Name>(), Err(error), "{text:?}");
    }
}

#[test]
fn on_the_wire_a_name_has_one_spelling() {
    let bytes = Deed::Claim(claim(OWNER, "org")).encode();
    assert_eq!(&bytes[..5], b"\xa0\x03org");
    let respelt = |text: &[u8]| Deed::parse(&[&bytes[..2], text, &bytes[5..]].concat()).is_ok();
    assert_eq!(
        [b"net", b"Org", b" or", b"or\xff"].map(|it| respelt(it)),
        [true, false, false, false]
    );
}
