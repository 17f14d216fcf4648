//! The rules under a made-up clock, on both shelves.

use std::num::NonZeroUsize;

use iacp_proto::record::Versions;

use super::rules::{Cache, Shelf};
use super::*;
use crate::{Config, Content, Eid, Identity, Key, Network, Record, Standing};

const START_MS: u64 = 1_000_000;
const TTL_MS: u64 = 300_000;
const FAR_MS: u64 = u64::MAX;

fn sign(network: &Network, agent: u32, generation: u64, expires_ms: u64, port: u16) -> Record {
    let agent = Identity::from_seed(Key::of(&agent.to_be_bytes()).0);
    let content = Content::at(([192, 0, 2, 1], port).into());
    Record::sign(network, &agent, generation, expires_ms, &content).unwrap()
}

fn record(agent: u32, generation: u64) -> Record {
    sign(&Network::default(), agent, generation, FAR_MS, 443)
}

fn confirmed(record: &Record) -> Resolution {
    let (eid, mut versions) = (record.eid(), Versions::default());
    versions.merge(record);
    let (standing, record) = (Standing::Nominal, Some(record.clone()));
    Resolution {
        eid,
        standing,
        record,
        versions,
        ledger: Default::default(),
        successor: None,
        answered: 6,
        needed: 5,
    }
}

impl<S: Shelf> Cache<S> {
    fn enter(&mut self, record: &Record) -> Eid {
        self.admit(START_MS, &confirmed(record));
        record.eid()
    }

    fn served(&mut self, eid: Eid) -> Option<u64> {
        self.get(START_MS, eid)?.resolution.versions.generation()
    }
}

fn with_state_dir(test: impl FnOnce(Config)) {
    let folder = tempfile::tempdir().unwrap();
    test(Config { state_dir: Some(folder.path().join("state")), ..Config::default() });
}

fn saved(config: &Config) -> Cache<impl Shelf + use<>> {
    SavedCache::new(config).open(true).unwrap().unwrap()
}

macro_rules! on_each_shelf {
    ($($rule:ident),+ $(,)?) => {$(
        mod $rule {
            #[test]
            fn in_memory() {
                super::$rule(super::MemoryCache::in_memory(&Default::default()));
            }

            #[test]
            fn in_a_file() {
                super::with_state_dir(|config| super::$rule(super::saved(&config)));
            }
        }
    )+};
}

on_each_shelf!(
    hits_never_extend_an_entrys_life,
    only_confirmed_nominal_records_are_served,
    a_newer_or_conflicting_record_invalidates,
    an_update_touches_only_existing_entries,
);

fn hits_never_extend_an_entrys_life(mut cache: Cache<impl Shelf>) {
    let eid = cache.enter(&record(0, 5));
    let cached_for = Some(Duration::from_millis(TTL_MS - 1));
    let hit = Resolved { resolution: confirmed(&record(0, 5)), cached_for };
    assert_eq!(cache.get(START_MS + TTL_MS - 1, eid), Some(hit));
    assert_eq!(cache.get(START_MS + TTL_MS, eid), None);
    assert_eq!(cache.get(START_MS - 1, eid), None, "the clock went back");

    let brief = cache.enter(&sign(&Network::default(), 1, 5, START_MS + 10, 443));
    assert!(cache.get(START_MS + 9, brief).is_some());
    assert_eq!(cache.get(START_MS + 10, brief), None);
}

fn only_confirmed_nominal_records_are_served(mut cache: Cache<impl Shelf>) {
    let nominal = confirmed(&record(0, 5));
    cache.witness(START_MS, &record(0, 5));
    assert_eq!(cache.served(nominal.eid), None);
    let absent = Resolution { record: None, versions: Versions::default(), ..nominal.clone() };
    for news in [absent, Resolution { standing: Standing::Conflict, ..nominal }] {
        let eid = cache.enter(&record(0, 5));
        assert_eq!(cache.served(eid), Some(5));
        cache.admit(START_MS, &news);
        assert_eq!(cache.served(eid), None);
    }
}

fn a_newer_or_conflicting_record_invalidates(mut cache: Cache<impl Shelf>) {
    let eid = cache.enter(&record(0, 5));
    let not_authentic = sign(&"staging".parse().unwrap(), 0, 9, FAR_MS, 443);
    for harmless in [record(0, 4), record(0, 5), not_authentic] {
        cache.witness(START_MS, &harmless);
        assert_eq!(cache.served(eid), Some(5));
    }
    cache.witness(START_MS, &record(0, 6));
    assert_eq!(cache.served(eid), None);
    cache.enter(&record(0, 5));
    assert_eq!(cache.served(eid), None, "a late answer brought the old record back");
    cache.enter(&record(0, 6));
    assert_eq!(cache.served(eid), Some(6));
    cache.witness(START_MS, &sign(&Network::default(), 0, 6, FAR_MS, 80));
    assert_eq!(cache.served(eid), None);
}

fn an_update_touches_only_existing_entries(mut cache: Cache<impl Shelf>) {
    let eid = cache.enter(&record(0, 5));
    (0..2).for_each(|agent| cache.update(START_MS, &confirmed(&record(agent, 6))));
    assert_eq!([eid, record(1, 6).eid()].map(|eid| cache.served(eid)), [Some(6), None]);
}

#[test]
fn memory_evicts_the_least_recently_used() {
    let cache = CacheLimits { entries: NonZeroUsize::new(2).unwrap(), ..CacheLimits::default() };
    let mut cache = MemoryCache::in_memory(&Config { cache, ..Config::default() });
    let [first, second] = [0, 1].map(|agent| cache.enter(&record(agent, 1)));
    cache.served(first);
    let third = cache.enter(&record(2, 1));
    assert_eq!([first, second, third].map(|eid| cache.served(eid)), [Some(1), None, Some(1)]);
}

#[test]
fn the_file_is_bounded_and_spares_what_is_in_use() {
    with_state_dir(|config| {
        let mut cache = saved(&config);
        let eids: Vec<_> = (0..100).map(|agent| cache.enter(&record(agent, 1))).collect();
        let (busy, idle) = eids.split_at(20);
        for agent in 100..20_000 {
            cache.enter(&record(agent, 1));
            if agent % 500 == 0 {
                assert!(busy.iter().all(|&eid| cache.served(eid).is_some()));
            }
        }
        assert!(idle.iter().filter_map(|&eid| cache.served(eid)).count() < 10);
        let length = config.state_dir.unwrap().join("cache").metadata().unwrap().len();
        assert!(length <= 12_800_000, "{length}");
    });
}

#[test]
fn the_file_serves_no_damaged_record() {
    with_state_dir(|config| {
        let (record, path) = (record(0, 5), config.state_dir.clone().unwrap().join("cache"));
        let eid = saved(&config).enter(&record);
        let mut bytes = std::fs::read(&path).unwrap();
        let address = bytes.windows(6).rposition(|at| at == [192, 0, 2, 1, 1, 187]).unwrap();
        bytes[address + 3] = 2;
        for damaged in [&bytes[..], &bytes[..address], b"no cache at all"] {
            std::fs::write(&path, damaged).unwrap();
            let mut cache = saved(&config);
            assert_eq!(cache.served(eid), None);
            cache.enter(&record);
            assert_eq!(cache.served(eid), Some(5));
        }
    });
}
