//! The edges of what a replica accepts and remembers, to the millisecond.

use std::time::Duration;

use iacp_proto::Network;
use iacp_proto::record::{Policy, Record};
use iacp_proto::wire::{Items, Kind, Reason, Refusal};
use iacp_rig::samples::START;

use crate::signed;

const NOW: u64 = START.unix_ms;
const SKEW: u64 = 5000;
const REACH: u64 = 48 * 3_600_000 + SKEW;

#[test]
fn times_are_checked_to_the_millisecond() {
    use Reason::{Expired, ExpiryTooFar, FutureGeneration};
    for (generation, expires_ms, new, copy) in [
        (NOW + SKEW, NOW + 1, None, None),
        (NOW + SKEW + 1, NOW + 1, Some(FutureGeneration), Some(FutureGeneration)),
        (u64::MAX, NOW + 1, Some(FutureGeneration), Some(FutureGeneration)),
        (0, NOW + REACH, None, None),
        (0, NOW + REACH + 1, Some(ExpiryTooFar), Some(ExpiryTooFar)),
        (0, u64::MAX, Some(ExpiryTooFar), Some(ExpiryTooFar)),
        (0, NOW, Some(Expired), None),
        (0, NOW - REACH, Some(Expired), None),
        (0, NOW - REACH - 1, Some(Expired), Some(Expired)),
    ] {
        let (policy, record) = (Policy::default(), signed(generation, expires_ms, 1));
        let found = (policy.check_new(&record, NOW).err(), policy.check_copy(&record, NOW).err());
        assert_eq!(found, (new, copy), "generation {generation}, expiry {expires_ms}");
    }
}

#[test]
fn extreme_settings_do_not_overflow() {
    let policy = Policy { max_ttl: Duration::MAX, clock_skew: Duration::MAX, ..Policy::default() };
    assert_eq!(policy.check_new(&signed(u64::MAX, u64::MAX, 1), NOW), Ok(()));
}

#[test]
fn a_key_is_forgotten_only_when_no_record_that_it_replaced_can_come_back() {
    let policy = Policy::default();
    let (old, new) = (signed(1, NOW + REACH, 1), signed(2, NOW + 1, 2));
    assert_eq!((policy.check_new(&old, NOW), policy.check_new(&new, NOW)), (Ok(()), Ok(())));
    let items = Items::encode([(Kind::Locator, new.as_bytes())]);
    let forgotten_at = new.expires_ms() + REACH + 1;
    assert!(!policy.have_lapsed(&items, forgotten_at - 1));
    assert!(policy.have_lapsed(&items, forgotten_at));
    assert_eq!(policy.check_new(&old, forgotten_at), Err(Reason::Expired));

    let rival = signed(2, NOW + 2, 3);
    let conflict = Items::encode([&new, &rival].map(|record| (Kind::Locator, record.as_bytes())));
    assert!(!policy.have_lapsed(&conflict, forgotten_at));
}

#[test]
fn a_stamp_one_bit_short_is_refused_with_the_bits_wanted() {
    let network = Network::default();
    let record = signed(1, NOW, 1).stamped(&network, 8);
    let check = |bits| Record::stamp_of(record.as_bytes(), &network).unwrap().check(bits);
    let bits = record.work(&network) as u8;
    assert_eq!(check(bits), Ok(()));
    assert_eq!(
        check(bits + 1),
        Err(Refusal { reason: Reason::WeakStamp, detail: (bits + 1).into() })
    );
}
