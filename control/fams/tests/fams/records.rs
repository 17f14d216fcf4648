//! Section 6.

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair, RsaKeyPair};
use data_encoding::BASE64URL_NOPAD as BASE64URL;
use iacp_fams::message::{Code, Message};
use iacp_fams::tlv::{self, Tlvs};
use iacp_fams::*;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::rig::*;

const VERSION: Version = Version { timestamp: T0, ttl: 300, flag: Flag::Announce };
const PAYLOAD: &[u8] = b"\x01\0\x01x\x02\0\x05agent\x03\0\x03u:1\x03\0\x03u:2\x04\0\x01a\
    \x05\0\x08\0\0\0\0\x6b\x49\xd2\0\x06\0\x04\0\0\x01\x2c\x07\0\x07\0\x01c\0\x02dd\x08\0\x01\0\
    \x0a\0\x04mtls\x0b\0\x03u:t\x0c\0\x01p\x0d\0\x03u:c\x0e\0\x01\x01";

/// `payload` with a Signature TLV of this header, by `a`, before the TLV of this index.
fn assemble(payload: &[u8], header: &str, index: usize) -> Vec<u8> {
    let input = format!("{}.{}", BASE64URL.encode(header.as_bytes()), BASE64URL.encode(payload));
    let jws =
        format!("{input}.{}", BASE64URL.encode(&signing_key("a").sign_bare(input.as_bytes())));
    let mut tlvs = Tlvs(payload);
    tlvs.by_ref().take(index).for_each(drop);
    let mut bytes = payload[..payload.len() - tlvs.0.len()].to_vec();
    tlv::put(&mut bytes, tlv::SIGNATURE, jws.as_bytes());
    [&bytes, tlvs.0].concat()
}

fn by_hand(payload: &[u8], index: usize) -> Vec<u8> {
    assemble(payload, r#"{"alg":"EdDSA","kid":"a"}"#, index)
}

#[test]
fn all_fourteen_tlvs_are_written_and_read_as_the_draft_has_them() {
    let texts = |all: &[&str]| all.iter().map(|it| it.to_string()).collect();
    let full = Agent {
        endpoints: texts(&["u:1", "u:2"]),
        capabilities: texts(&["c", "dd"]),
        authentication: texts(&["mtls"]),
        trust_reference: Some("u:t".into()),
        provenance: Some("p".into()),
        card_uri: Some("u:c".into()),
        relay: true,
        ..agent("x")
    };
    let bytes = by_hand(PAYLOAD, usize::MAX);
    assert_eq!(Record::sign(&full, "a", VERSION, &signing_key("a")).bytes(), bytes);
    let record = Record::parse(&bytes).unwrap();
    assert_eq!((record.agent(), record.origin(), record.version()), (full, "a", VERSION));
}

#[test]
fn a_records_extent_is_found_wherever_its_signature_stands() {
    let records = Vec::from_iter((0..=14).map(|index| by_hand(PAYLOAD, index)));
    let mut rest = &records.concat()[..];
    for bytes in &records {
        let record = Record::take(&mut rest).unwrap();
        assert!(record.bytes() == bytes && record.is_signed_by(&public_key("a")));
    }
    assert_eq!(rest, b"");
}

#[test]
fn unknown_tlvs_are_ignored_and_relayed_unchanged() {
    let mut rig = Rig::with(|config| config.peer[1].relay = patterns(&["a"]));
    let bytes = by_hand(&[b"\xe0\0\x02hi", PAYLOAD, b"\x0f\0\0"].concat(), 3);
    rig.synced("a", &[Record::parse(&bytes).unwrap()]);
    assert_eq!(rig.ids(), ["x"]);
    let z = rig.establish("z");
    assert_eq!(rig.exported(z)[0].bytes(), bytes);
}

#[test]
fn each_algorithm_verifies_under_its_own_key_alone() {
    let p256 = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).unwrap();
    let rsa = RsaKeyPair::generate(aws_lc_rs::rsa::KeySize::Rsa2048).unwrap();
    let load = |private: &[u8], public: &[u8]| {
        (SigningKey::from_der(private).unwrap(), PublicKey::from_der(public).unwrap())
    };
    let keys = [
        (signing_key("a"), public_key("a")),
        (signing_key("z"), public_key("z")),
        load(p256.to_pkcs8v1().unwrap().as_ref(), p256.public_key().as_der().unwrap().as_ref()),
        load(rsa.as_der().unwrap().as_ref(), rsa.public_key().as_der().unwrap().as_ref()),
    ];
    for (signer, (private, _)) in keys.iter().enumerate() {
        let record = Record::sign(&agent("x"), "a", VERSION, private);
        for (checker, (_, public)) in keys.iter().enumerate() {
            assert_eq!(record.is_signed_by(public), signer == checker);
        }
    }
}

#[test]
fn a_header_must_name_a_key_and_that_keys_algorithm() {
    let passes = |header| {
        Record::parse(&assemble(PAYLOAD, header, 99)).unwrap().is_signed_by(&public_key("a"))
    };
    assert!(passes(r#"{"x5t#S256":"abc","alg":"Ed25519","other":[1]}"#));
    for header in [
        r#"{"alg":"none","kid":"a"}"#,
        r#"{"alg":"HS256","kid":"a"}"#,
        r#"{"alg":"ES256","kid":"a"}"#,
        r#"{"alg":"none","alg":"EdDSA","kid":"a"}"#,
        r#"{"alg":"EdDSA","kid":"a","crit":["b64"]}"#,
        r#"{"alg":"EdDSA"}"#,
        r#"{"kid":"a"}"#,
    ] {
        assert!(!passes(header), "{header}");
    }
}

#[test]
fn any_change_to_a_record_breaks_it() {
    let (bytes, key) = (by_hand(PAYLOAD, 5), public_key("a"));
    let passes = |bytes: &[u8]| Record::take(&mut &*bytes).is_ok_and(|it| it.is_signed_by(&key));
    assert!(passes(&bytes));
    for at in 0..bytes.len() {
        let mut changed = bytes.clone();
        changed[at] ^= 1;
        assert!(!passes(&changed) && !passes(&bytes[..at]), "at {at}");
    }
    let reordered = [&bytes[4..12], &bytes[..4], &bytes[12..]].concat();
    assert!(!Record::parse(&reordered).unwrap().is_signed_by(&key));
}

#[test]
fn a_malformed_record_ends_the_session_with_its_code() {
    let without = |kind| {
        let mut bytes = Vec::new();
        let whole = by_hand(PAYLOAD, 99);
        Tlvs(&whole)
            .filter(|tlv| tlv.0 != kind)
            .for_each(|(kind, value)| tlv::put(&mut bytes, kind, value));
        bytes
    };
    let mut cases = Vec::from_iter((1..=9).map(|kind| (without(kind), Code(6, 2))));
    cases.push((by_hand(PAYLOAD, 99)[..20].to_vec(), Code(6, 1)));
    for extra in [
        &b"\x01\0\x01y"[..],
        b"\x03\0\x01\xff",
        b"\x05\0\x01\0",
        b"\x07\0\x02\0\x09",
        b"\x08\0\x01\x02",
    ] {
        cases.push((by_hand(&[extra, PAYLOAD].concat(), 99), Code(6, 1)));
    }
    for (bytes, code) in cases {
        for message in [Message::Update(&bytes), Message::FullSync { more: false, records: &bytes }]
        {
            let mut rig = Rig::new();
            let a = rig.synced("a", &[]);
            rig.send(a, message);
            assert_eq!((rig.notified(a), rig.ids().len()), (Some(code), 0), "{bytes:?}");
        }
    }
}

#[test]
fn mangled_streams_let_in_nothing_that_was_not_signed() {
    let (mut stream, mut rng) = (Vec::new(), StdRng::seed_from_u64(1));
    Message::Open { hold_time: 30, gateway_id: "a" }.write(&mut stream);
    Message::FullSync { more: false, records: &by_hand(PAYLOAD, 2).repeat(2) }.write(&mut stream);
    Message::Update(withdraw("a", "y", T0).bytes()).write(&mut stream);
    let (original, mut survivors) = (Record::parse(&by_hand(PAYLOAD, 2)).unwrap().agent(), 0);
    for _ in 0..2000 {
        let (mut rig, mut bytes) = (Rig::new(), stream.clone());
        for _ in 0..rng.random_range(1..4) {
            bytes[rng.random_range(0..stream.len())] = rng.random();
        }
        let a = rig.call("a");
        bytes.chunks(rng.random_range(1..300)).for_each(|bytes| rig.send_bytes(a, bytes));
        for listing in rig.gateway.search(rig.now, &Query::default()).unwrap().agents {
            assert_eq!(listing.agent, original);
            survivors += 1;
        }
    }
    assert!((1..2000).contains(&survivors));
}
