//! What a page keeps, and that the order of arrival does not matter.

use iacp_proto::names::{Page, Role};
use iacp_proto::trust::Dossier;
use rand::rngs::SmallRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};

use super::*;

fn lock(owner: u32, height: u64, roster_version: u32, round: u32) -> Line {
    let mut lock = Ruling { round, ..unvoted(claim(owner, "org"), height) };
    lock.attestation.roster_version = roster_version;
    Line::Lock(lock)
}

fn registered(owner: u32, height: u64) -> Line {
    Line::Registered(1, unvoted(claim(owner, &format!("org.n{height}")), height))
}

/// Lines for the key of `org`, and lines for its registry key.
fn pools() -> [Vec<Line>; 2] {
    let (mut own, mut registry) = (Vec::new(), Vec::new());
    for (key, number) in
        [OWNER, RIVAL, THIEF].into_iter().flat_map(|key| [1, 2, 3].map(|n| (key, n)))
    {
        own.push(Line::Root(unvoted(claim(key, "org"), number)));
        for (to, signed_ms) in [(AGENT, T0), (AGENT, T0 + 1), (CLERK, T0), (THIEF, T0)] {
            let drafts = [binding("org", to), delegation("org", to)];
            own.extend(
                drafts.map(|it| unattested(it.sign(&NETWORK, &identity(key), number, signed_ms))),
            );
        }
        registry.push(registered(key, number));
        registry.extend(
            [(1, 0), (1, 1), (2, 0)].map(|(version, round)| lock(key, number + 1, version, round)),
        );
    }
    [own, registry]
}

#[test]
fn merging_gives_one_page_in_any_order_and_grouping() {
    let (mut rng, pools) = (SmallRng::seed_from_u64(6), pools());
    for round in 0..2000 {
        let count = rng.random_range(1..24);
        let mut lines =
            Vec::from_iter((0..count).map(|_| pools[round % 2].choose(&mut rng).unwrap().clone()));
        let whole = Page::from_iter(lines.clone());
        lines.shuffle(&mut rng);
        let mut page = Page::default();
        for group in lines.chunks(rng.random_range(1..5)) {
            let before = page.digest();
            let has_changed = page.merge(Page::from_iter(group.to_vec()).lines());
            assert_eq!(has_changed, page.digest() != before);
        }
        assert_eq!((page.lines(), page.digest()), (whole.lines(), whole.digest()), "round {round}");
        assert!(!page.merge(&lines) && page.lines().len() <= 6);
        let dossier = Dossier::from(page);
        assert_eq!(Dossier::decode(&dossier.encode()), Ok(dossier));
    }
}

#[test]
fn the_latest_lock_stays_until_its_height_is_decided() {
    let mut page = Page::from_iter([registered(OWNER, 1), lock(OWNER, 2, 1, 9)]);
    assert!(page.merge(&[lock(RIVAL, 2, 2, 0)]) && !page.merge(&[lock(OWNER, 2, 1, 10)]));
    assert_eq!(page.lock().map(Ruling::progress), Some((2, 2, 0)));
    assert!(page.merge(&[registered(RIVAL, 2)]) && !page.merge(&[lock(OWNER, 2, 3, 0)]));
    assert_eq!(page.lock(), None);
}

#[test]
fn a_conflict_is_kept_as_proof_until_a_later_generation() {
    let bound = |to, generation| sign(OWNER, binding("org", to), generation);
    let mut page = Page::from_iter([unattested(bound(AGENT, 2))]);
    assert!(page.supersedes(&bound(THIEF, 1)) && !page.supersedes(&bound(THIEF, 2)));
    assert!(page.offence().is_none() && page.offence_with(&bound(THIEF, 2)).is_some());
    assert!(page.merge(&[unattested(bound(THIEF, 2))]));
    assert_eq!(page.offence().map(|offence| offence.eid()), Some(eid(OWNER)));
    assert!(page.merge(&[unattested(bound(AGENT, 3))]));
    assert_eq!(Vec::from_iter(page.grants(Role::Binding)), [&bound(AGENT, 3)]);
}

#[test]
fn a_page_holds_nothing_that_belongs_under_another_key() {
    let stray = unattested(sign(OWNER, binding("org.shop", AGENT), 1));
    let page = Page::from_iter([Line::Root(unvoted(claim(OWNER, "org"), 1)), stray]);
    assert!(Dossier::decode(&Dossier::from(page).encode()).is_err());
}
