//! Which of an agent's records count.

use iacp_proto::Network;
use iacp_proto::record::{Content, Form, Record, Verdict, Versions};
use iacp_proto::wire::{Items, Kind};
use iacp_rig::samples::{self, address, identity};
use rand::RngExt;
use rand::seq::{IndexedRandom, SliceRandom};

use crate::signed;

fn merged<'a>(records: impl IntoIterator<Item = &'a Record>) -> Versions {
    let mut versions = Versions::default();
    for record in records {
        let before = versions.clone();
        assert_eq!(versions.merge(record), versions != before, "merge says what it did");
    }
    versions
}

fn hosted(generation: u64, expires_ms: u64, place: u32) -> Record {
    let (host, agent, content) = (Some(&identity(2)), identity(1), Content::at(address(place)));
    let network = Network::default();
    Record::sign_as(Form::Migration, host, &network, &agent, generation, expires_ms, &content)
        .unwrap()
}

#[test]
fn merging_is_idempotent_and_the_same_in_any_order_or_grouping() {
    let mut rng = samples::rng(1);
    let pool: Vec<_> = (0..36)
        .flat_map(|n| [signed, hosted].map(|sign| sign(n % 3, n / 3 % 3, n as u32 / 9)))
        .collect();
    for case in 0..3000 {
        let count = rng.random_range(1..12);
        let mut records: Vec<_> = pool.sample(&mut rng, count).collect();
        let mut expected = merged(records.iter().copied());
        assert_eq!(expected.generation(), records.iter().map(|r| r.generation()).max());
        let highest = records.iter().filter(|r| Some(r.generation()) == expected.generation());
        let contents: Vec<_> = highest.map(|record| record.content()).collect();
        assert_eq!(expected.is_conflict(), contents.iter().any(|other| *other != contents[0]));

        records.shuffle(&mut rng);
        let (left, right) = records.split_at(rng.random_range(0..=count));
        let mut joined = merged(left.iter().copied());
        joined.merge_all(&merged(right.iter().copied()));
        assert_eq!(joined, expected, "case {case}");
        assert!(!records.iter().any(|record| expected.merge(record)), "case {case}");
        assert_eq!(Versions::decode(&expected.encode()), Ok(expected));
    }
}

#[test]
fn the_highest_generation_wins_however_long_an_older_one_lasts() {
    let (old, new) = (signed(1, 9000, 1), signed(2, 10, 2));
    let versions = merged([&old, &new, &old]);
    assert_eq!(versions.records(), [new]);
    assert_eq!((versions.verdict(1), versions.verdict(2)), (Verdict::Superseded, Verdict::Stored));
}

#[test]
fn a_refresh_extends_and_never_shortens_or_conflicts() {
    let (first, refresh) = (signed(1, 10, 1), hosted(1, 20, 1));
    let versions = merged([&first, &refresh, &first]);
    assert_eq!((versions.records(), versions.verdict(1)), (&[refresh][..], Verdict::Stored));
}

/// Anyone can make one, so it must not cost replicas a write.
#[test]
fn another_stamp_on_a_held_record_changes_nothing() {
    let record = signed(1, 10, 1);
    let restamped = record.clone().stamped(&Network::default(), 10);
    assert_ne!(record, restamped);
    assert!(!merged([&record]).merge(&restamped) && !merged([&restamped]).merge(&record));
}

#[test]
fn a_conflict_keeps_two_records_as_evidence_until_a_higher_generation() {
    let mut versions = merged(&[3, 1, 2].map(|place| signed(1, 10, place)));
    assert_eq!(versions.records(), [signed(1, 10, 1), signed(1, 10, 2)]);
    assert!(versions.merge(&signed(1, 99, 1)));
    assert_eq!(versions.verdict(1), Verdict::Conflict);
    assert!(versions.merge(&signed(2, 10, 1)));
    assert_eq!((versions.records().len(), versions.verdict(2)), (1, Verdict::Stored));
}

#[test]
fn records_of_two_agents_do_not_decode_as_one() {
    let records = [1, 2].map(samples::record);
    let items = Items::encode(records.iter().map(|record| (Kind::Locator, record.as_bytes())));
    assert!(Versions::decode(&items).is_err());
}
