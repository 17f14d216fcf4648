//! What a locator record's signatures and stamp cover, and its limits.

use iacp_proto::Network;
use iacp_proto::record::{Content, Form, Record, RecordError, Versions};
use iacp_proto::wire::{Kind, PART_BYTES, Reply, Request};
use iacp_rig::samples::{self, address, identity, largest_record};

const SIGNATURE_BYTES: usize = 64;
const STAMP_BYTES: usize = 8;

fn full() -> Content {
    let content = Content { app_digest: Some([7; 32]), ..Content::at(address(1)) };
    content.with_endpoint("https://agent.example/a2a").with_endpoint("wss://agent.example")
}

fn sign(host: Option<u32>, content: &Content) -> Result<Record, RecordError> {
    let (host, network) = (host.map(identity), Network::default());
    Record::sign_as(Form::Evolve, host.as_ref(), &network, &identity(1), 5, 6, content)
}

fn is_accepted(bytes: &[u8]) -> bool {
    Record::parse(bytes).is_ok_and(|record| record.is_authentic(&Network::default()))
}

#[test]
fn a_record_gives_back_what_was_signed() {
    for (host, content) in [(None, full()), (Some(2), full()), (None, Content::default())] {
        let record = Record::parse(sign(host, &content).unwrap().as_bytes()).unwrap();
        assert_eq!(
            (record.eid(), record.generation(), record.expires_ms()),
            (identity(1).eid(), 5, 6)
        );
        assert_eq!(record.host(), host.map(|host| identity(host).eid()));
        assert_eq!(record.is_reachable(), content != Content::default());
        assert_eq!(record.content(), content);
    }
}

#[test]
fn every_bit_but_the_stamps_is_signed_and_no_byte_can_be_added_or_cut() {
    for host in [None, Some(2)] {
        let bytes = sign(host, &full()).unwrap().as_bytes().to_vec();
        for at in 0..bytes.len() {
            for bit in 0..8 {
                let mut changed = bytes.clone();
                changed[at] ^= 1 << bit;
                assert_eq!(is_accepted(&changed), at >= bytes.len() - STAMP_BYTES, "byte {at}");
            }
            assert!(!is_accepted(&bytes[..at]));
        }
        assert!(!is_accepted(&[&bytes[..], &[0]].concat()));
    }
}

#[test]
fn signature_and_stamp_hold_on_one_network_only() {
    let (own, other) = (Network::default(), "staging".parse().unwrap());
    let record = sign(None, &full()).unwrap().stamped(&own, 14);
    assert!(record.is_authentic(&own) && record.work(&own) >= 14);
    assert!(!record.is_authentic(&other) && record.work(&other) < 14);
}

#[test]
fn a_stamp_pays_for_one_record_and_is_never_weakened() {
    let network = Network::default();
    let paid = crate::signed(1, 10, 1).stamped(&network, 14);
    assert_eq!(paid.clone().stamped(&network, 4), paid);
    let mut refresh = crate::signed(1, 11, 1).as_bytes().to_vec();
    let stamp_at = refresh.len() - STAMP_BYTES;
    refresh[stamp_at..].copy_from_slice(&paid.as_bytes()[stamp_at..]);
    assert!(Record::parse(&refresh).unwrap().work(&network) < 14);
}

#[test]
fn a_host_signature_cannot_be_borrowed_or_stood_in_for_by_the_agents() {
    // An agent that hosts itself makes both signatures with one key, so only their purposes differ.
    let bytes = sign(Some(1), &full()).unwrap().as_bytes().to_vec();
    let other = sign(Some(1), &Content::at(address(2))).unwrap().as_bytes().to_vec();
    let host_at = |bytes: &[u8]| bytes.len() - STAMP_BYTES - SIGNATURE_BYTES;
    let with = |signature: &[u8]| {
        [&bytes[..host_at(&bytes)], &signature[..SIGNATURE_BYTES], &[0; STAMP_BYTES]].concat()
    };
    assert!(is_accepted(&with(&bytes[host_at(&bytes)..])));
    assert!(!is_accepted(&with(&bytes[host_at(&bytes) - SIGNATURE_BYTES..])));
    assert!(!is_accepted(&with(&other[host_at(&other)..])));
}

#[test]
fn a_batch_blames_exactly_the_records_with_a_bad_signature() {
    let (records, verdicts): (Vec<_>, Vec<_>) = (0..100)
        .map(|n| {
            let mut bytes = sign((n % 2 == 0).then_some(2), &full()).unwrap().as_bytes().to_vec();
            let in_last_signature = bytes.len() - STAMP_BYTES - 20;
            bytes[in_last_signature] ^= u8::from(n % 7 == 0);
            (Record::parse(&bytes).unwrap(), n % 7 != 0)
        })
        .unzip();
    assert_eq!(Record::check_all(&records, &Network::default()), verdicts);
}

#[test]
fn content_past_a_limit_is_refused_alike_by_validate_and_sign() {
    let endpoints = |count| Content { endpoints: vec!["a:b".into(); count], ..Content::default() };
    let (largest, mut too_long) =
        (largest_record(1, 'a').content(), largest_record(1, 'a').content());
    too_long.endpoints[0].push('a');
    let mut cases = vec![
        (largest, Ok(())),
        (too_long, Err(RecordError::TooLong(Record::MAX_BYTES + 1))),
        (endpoints(16), Ok(())),
        (endpoints(17), Err(RecordError::TooManyEndpoints(17))),
        (endpoints(256), Err(RecordError::TooManyEndpoints(256))),
    ];
    for uri in ["", "agent.example/a2a", "https://a b", "https://ä.example", "a:\u{1b}[2J"] {
        cases.push((Content::default().with_endpoint(uri), Err(RecordError::Endpoint(uri.into()))));
    }
    for locator in ["0.0.0.0:1", "[::]:1", "192.0.2.1:0"].map(|text| text.parse().unwrap()) {
        cases.push((Content::at(locator), Err(RecordError::Locator(locator))));
    }
    for (content, expected) in cases {
        assert_eq!(content.validate(), expected);
        assert_eq!(sign(None, &content).map(drop), expected);
    }
}

#[test]
fn the_largest_record_fits_one_ticketed_datagram_each_way() {
    let (record, mut versions) = (samples::largest_record(1, 'a'), Versions::default());
    assert_eq!(record.as_bytes().len(), Record::MAX_BYTES);
    versions.merge(&record);
    let (mut store, mut value) = (Vec::new(), Vec::new());
    Request::Store(Kind::Locator, record.as_bytes()).write(&mut store);
    Reply::Value { roster_version: 1, items: versions.encode() }.write(&mut value);
    assert!(store.len().max(value.len()) <= PART_BYTES);
}
