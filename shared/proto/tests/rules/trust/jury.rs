//! Who votes on a key, and whose votes make a certificate.

use iacp_proto::Key;
use iacp_proto::trust::{Dossier, EvidenceKind, Jury};
use iacp_rig::samples::{self, key};
use rand::seq::SliceRandom;

use super::*;

fn jury(roster: &Roster, key: &Key) -> Jury {
    Jury::of(roster.placement(), key, EvidenceKind::Offence)
}

#[test]
fn the_jury_is_seven_of_the_twenty_closest_ranked_by_the_drafts_seed() {
    let (roster, rng) = (roster(1, NODES..NODES + 50), &mut samples::rng(10));
    for key in (0..50).map(key) {
        let mut near = roster.placement().nodes().to_vec();
        near.sort_by_key(|node| node.key().distance(&key));
        let mut replicas = near[..7].to_vec();
        near.truncate(20);
        let seed = Key::of(&[&key.0[..], b"IACP_QUORUM_SALT"].concat());
        near.sort_by_key(|node| Key::of(&[seed.0, node.key().0].concat()));
        let jury = jury(&roster, &key);
        assert_eq!((jury.members(), jury.stand_ins()), near.split_at(7));
        near.shuffle(rng);
        assert_eq!(Jury::pick(&key, near).members(), jury.members());

        let slashing = Jury::of(roster.placement(), &key, EvidenceKind::Slash);
        replicas.retain(|replica| !slashing.members().contains(replica));
        assert_eq!((replicas.len(), slashing.stand_ins().len()), (0, 0));
    }
}

#[test]
fn one_join_changes_one_seat_at_most() {
    let rosters: Vec<_> = (1..=40).map(|size| roster(size, NODES..NODES + size)).collect();
    let mut changes = 0;
    for (pair, key) in rosters.windows(2).flat_map(|pair| (0..50).map(move |n| (pair, key(n)))) {
        let (old, new) = (jury(&pair[0], &key), jury(&pair[1], &key));
        let seated = new.members().iter().filter(|member| !old.members().contains(member)).count();
        assert!(seated <= 1, "{seated} new seats in version {}", pair[1].version());
        changes += seated;
    }
    assert!(changes > 300);
}

#[test]
fn a_certificate_needs_four_distinct_votes_and_stand_ins_alone_never_suffice() {
    let rosters = [roster(1, NODES..NODES + 30)];
    let jury = jury(&rosters[0], &eid(AGENT).key());
    let numbers =
        |among: &[Eid]| Vec::from_iter((NODES..NODES + 30).filter(|it| among.contains(&eid(*it))));
    let (m, s) = (numbers(jury.members()), numbers(jury.stand_ins()));
    let far = (NODES..).find(|node| !m.contains(node) && !s.contains(node)).unwrap();
    for (voters, holds) in [
        (&m[..4], true),
        (&[m[0], m[1], m[2], s[12]], true),
        (&m[..3], false),
        (&[m[0], m[1], m[2], m[2]], false),
        (&[m[0], m[1], m[2], far], false),
        (&[m[0], m[1], m[2], THIEF], false),
        (&[m[0], m[1], s[0], s[1]], false),
        (&s[..4], false),
    ] {
        let checked = check_under(&rosters, &voted(offence(1), T0, TERMS, voters));
        assert_eq!(checked.unwrap().certificate.is_some(), holds, "{voters:?}");
    }
    assert!(!jury.is_majority(jury.stand_ins().iter().chain(&jury.members()[..2]).copied()));
}

#[test]
fn a_small_roster_votes_as_a_whole() {
    for (size, majority) in (1..).zip([1, 2, 2, 3, 3, 4, 4]) {
        let rosters = [roster(1, NODES..NODES + size)];
        for count in 1..=size.min(4) {
            let entry = voted(offence(1), T0, TERMS, &MAJORITY[..count as usize]);
            let holds = check_under(&rosters, &entry).unwrap().certificate.is_some();
            assert_eq!(holds, count >= majority, "{count} of {size}");
        }
    }
}

#[test]
fn a_certificate_is_checked_under_the_roster_that_it_names() {
    let rosters = [roster(1, NODES..NODES + 7), roster(2, NODES + 7..NODES + 14)];
    let entry = dated(offence(1), T0);
    assert_eq!(check_under(&rosters, &entry).as_ref(), Some(&entry));
    assert_eq!(check_under(&rosters[1..], &entry), Some(offence(1).into()));
    let (membership, held) = (
        &Membership::Roster(rosters[1].clone()),
        Dossier { ledger: ledger([entry]), ..Dossier::default() },
    );
    let missing = |rosters| {
        Authority { network: &NETWORK, membership, rosters, memo: None }.missing_roster(&held)
    };
    assert_eq!((missing(&rosters[..]), missing(&rosters[1..])), (None, Some(1)));
}
