//! Ledgers merge in any order, and stay within one message.

use iacp_proto::record::Content;
use iacp_proto::trust::{Dossier, Slot, Standing};
use iacp_proto::wire::{MAX_MESSAGE_BYTES, Reply};
use iacp_rig::samples;
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};

use super::*;

/// Two records of `bytes` each.
fn sized_records(generation: u64, bytes: usize) -> [Record; 2] {
    let sign = |scheme, padding| {
        let content = Content::default().with_endpoint(format!("{scheme}:{}", "x".repeat(padding)));
        Record::sign(&NETWORK, &identity(AGENT), generation, T0 + DAY, &content).unwrap()
    };
    ["a", "b"].map(|scheme| sign(scheme, bytes - sign(scheme, 0).as_bytes().len()))
}

fn sized(generation: u64, bytes: usize) -> Evidence {
    let [a, b] = sized_records(generation, bytes);
    offence_of(a, b)
}

/// Each piece of evidence bare, and with certificates of dates that are hours and days apart.
fn pool(rng: &mut StdRng, generations: u64, sizes: &[usize], revocations: u64) -> Vec<Entry> {
    let offences = (1..=generations).flat_map(|it| sizes.iter().map(move |size| sized(it, *size)));
    let revocations = (0..revocations).map(|sequence| rotation(HEIR, sequence));
    let reversals = revocations.clone().map(|revocation| reversal(&revocation, HEIR));
    let slashes = [slash([1, 2, 3]), slash([2, 4, 5])];
    let mut entries = Vec::new();
    for evidence in offences.chain(revocations).chain(reversals).chain(slashes) {
        let mut date = || T0 + rng.random_range(0..12) * 7 * HOUR;
        entries.extend([date(), date()].map(|at| dated(evidence.clone(), at)));
        entries.push(evidence.into());
    }
    entries
}

fn within_bounds(rng: &mut StdRng) -> Vec<Entry> {
    pool(rng, 6, &[150, 200], 3)
}

fn past_bounds(rng: &mut StdRng) -> Vec<Entry> {
    pool(rng, 14, &[150, 500, Record::MAX_BYTES], 6)
}

fn some(rng: &mut StdRng, pool: &[Entry]) -> Ledger {
    let count = rng.random_range(0..20);
    ledger(pool.sample(rng, count).cloned())
}

fn union(a: &Ledger, b: &Ledger) -> Ledger {
    let mut union = a.clone();
    assert_eq!(union.merge(b.entries()), union != *a, "a merge says whether it changed anything");
    union
}

fn value_bytes(dossier: &Dossier) -> usize {
    let mut body = Vec::new();
    Reply::Value { roster_version: 1, items: dossier.encode() }.write(&mut body);
    body.len()
}

fn with_largest_records(ledger: Ledger) -> Dossier {
    let mut dossier = Dossier { ledger, ..Dossier::default() };
    sized_records(99, Record::MAX_BYTES).iter().for_each(|it| _ = dossier.versions.merge(it));
    dossier
}

#[test]
fn the_fullest_ledger_fits_one_message() {
    let revocations = (0..3).map(|sequence| rotation(HEIR, sequence));
    let reversals = revocations.clone().map(|revocation| reversal(&revocation, HEIR));
    let rest = revocations.chain(reversals).chain([slash(1..=u64::from(Terms::MAX_SLASH_AFTER))]);
    let rest: Vec<_> = rest.map(|evidence| dated(evidence, T0)).collect();
    let mut fullest = 0;
    for bytes in (132..=Record::MAX_BYTES).step_by(34) {
        let offences = (1..=12).map(|generation| dated(sized(generation, bytes), T0));
        let dossier = with_largest_records(ledger(rest.iter().cloned().chain(offences)));
        assert!(dossier.ledger.offences().len() >= 3);
        assert_eq!(Dossier::decode(&dossier.encode()).as_ref(), Ok(&dossier));
        assert!(dossier.ledger.entries().all(|entry| entry.encode().len() <= Entry::MAX_BYTES));
        fullest = fullest.max(value_bytes(&dossier));
    }
    assert!((MAX_MESSAGE_BYTES - 64..=MAX_MESSAGE_BYTES).contains(&fullest), "{fullest}");
}

#[test]
fn a_flood_of_offences_does_not_push_out_those_that_slash() {
    let mut held = ledger((1..=3).map(|generation| dated(offence(generation), T0)));
    for generation in 10..40 {
        held.merge([&sized(generation, Record::MAX_BYTES).into()]);
        assert_eq!(held.standing(T0 + HOUR), Standing::Slashed);
    }
    assert!(held.get(&Slot::Offence(39)).is_some() && held.get(&Slot::Offence(10)).is_none());
    assert!(!held.merge([&dated(sized(10, Record::MAX_BYTES), T0 + DAY)]), "it cannot come back");
}

#[test]
fn a_ticket_that_is_too_old_to_file_does_not_block_its_generation() {
    let expired = offence_of(signed(1, T0 - 31 * DAY, 1), signed(1, T0 - 31 * DAY, 2));
    let mut held = ledger([expired.clone().into()]);
    assert_eq!(held.next_to_file(T0), None);
    assert!(held.merge([&offence(1).into()]) && !held.merge([&expired.into()]));
    assert_eq!(held.next_to_file(T0), Some(offence(1)));
}

#[test]
fn the_root_covers_evidence_and_dates_but_not_who_voted() {
    let root = |entries: &[Entry]| ledger(entries.to_vec()).root();
    let (first, second) = (dated(offence(1), T0), dated(offence(2), T0));
    let by_others = voted(offence(1), T0, TERMS, &MAJORITY.map(|voter| voter + 3));
    assert_eq!(root(&[first.clone(), second.clone()]), root(&[second.clone(), by_others]));
    let roots = std::collections::BTreeSet::from([
        root(&[]),
        root(&[offence(1).into()]),
        root(&[dated(offence(1), T0 + 1)]),
        root(std::slice::from_ref(&first)),
        root(std::slice::from_ref(&second)),
        root(&[first, second]),
    ]);
    assert_eq!(roots.len(), 6);
}

#[test]
fn within_the_bounds_any_order_of_arrival_gives_one_ledger() {
    let rng = &mut samples::rng(7);
    let pool = within_bounds(rng);
    for _ in 0..300 {
        let mut entries: Vec<_> = pool.sample(rng, 25).cloned().collect();
        let at_once = Ledger::from_iter(entries.clone());
        entries.shuffle(rng);
        assert_eq!(ledger(entries), at_once);
    }
}

#[test]
fn merging_is_commutative_and_idempotent_also_past_the_bounds() {
    let rng = &mut samples::rng(8);
    for pool in [within_bounds(rng), past_bounds(rng)] {
        for round in 0..1000 {
            let (a, b) = (some(rng, &pool), some(rng, &pool));
            let both = union(&a, &b);
            assert!(both == union(&b, &a), "round {round}");
            assert!(union(&a, &a) == a && union(&both, &both) == both, "round {round}");
        }
    }
}

#[test]
fn gossip_converges_and_loses_no_revocation_also_past_the_bounds() {
    let rng = &mut samples::rng(9);
    for pool in [within_bounds(rng), past_bounds(rng)] {
        for round in 0..400 {
            let mut replicas: [Ledger; 7] = std::array::from_fn(|_| some(rng, &pool));
            let is_final = |ledger: &Ledger| {
                let revocations = ledger.entries().map(|entry| entry.evidence.slot());
                revocations.filter(|slot| matches!(slot, Slot::Revocation(_))).count() > 3
            };
            let was_final = replicas.iter().any(is_final);
            let mut pulls = 0;
            while replicas.iter().any(|replica| *replica != replicas[0]) {
                let (to, from) = (rng.random_range(0..7), rng.random_range(0..7));
                replicas[to] = union(&replicas[to], &replicas[from]);
                pulls += 1;
                assert!(pulls < 500, "round {round}");
            }
            assert!(!was_final || replicas[0].standing(T0) == Standing::Revoked);
            assert!(value_bytes(&with_largest_records(replicas[0].clone())) <= MAX_MESSAGE_BYTES);
        }
    }
}
