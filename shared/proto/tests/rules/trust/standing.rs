//! What a ledger means at each time.

use iacp_proto::record::Policy;
use iacp_proto::trust::Standing::{Challenged, Conflict, Nominal, Revoked, Slashed};
use iacp_proto::trust::{Dossier, Status};

use super::*;

/// One offence for each date, of the generations from 1.
fn offences<const N: usize>(dates: [u64; N]) -> Vec<Entry> {
    (1..).zip(dates).map(|(generation, at)| dated(offence(generation), at)).collect()
}

#[test]
fn standing_goes_revoked_slashed_conflict_challenged_nominal() {
    let (mut dossier, now_ms) = (Dossier::default(), T0 + 2 * HOUR);
    let shows = |dossier: &Dossier| (dossier.standing(now_ms), dossier.record(now_ms).is_some());
    dossier.take_record(&signed(9, T0 + DAY, 1));
    dossier.ledger.merge([&offence(4).into()]);
    assert_eq!(shows(&dossier), (Nominal, true), "a ticket without votes does nothing");
    dossier.ledger.merge([&dated(offence(4), now_ms)]);
    assert_eq!(shows(&dossier), (Challenged, true));
    dossier.take_record(&signed(9, T0 + DAY, 2));
    assert_eq!(shows(&dossier), (Conflict, false));
    dossier.ledger.merge(&offences([T0; 3]));
    assert_eq!(shows(&dossier), (Slashed, false));
    dossier.take_record(&signed(10, T0 + DAY, 1));
    assert_eq!(shows(&dossier), (Slashed, false), "a new record does not mend a slash");
    dossier.ledger.merge([&revocation(Cause::Administrative, None, 1).into()]);
    assert_eq!(shows(&dossier), (Revoked, false), "a revocation needs no votes");
}

#[test]
fn a_challenge_lasts_an_hour_and_the_third_slashes_when_it_closes() {
    let one = ledger(offences([T0]));
    let state = |at| (one.standing(at), one.status(one.entries().next().unwrap(), at));
    assert_eq!(state(T0 + HOUR - 1), (Challenged, Status::Challenged));
    assert_eq!(state(T0 + HOUR), (Nominal, Status::Counted));
    assert_eq!(ledger(offences([T0; 2])).standing(u64::MAX), Nominal);

    let (three, closes_ms) = (ledger(offences([T0, T0 + 1, T0 + 2])), T0 + 2 + HOUR);
    let state = |at| (three.standing(at), three.next_to_file(at));
    assert_eq!(state(closes_ms - 1), (Challenged, None));
    assert_eq!(state(closes_ms), (Slashed, Some(slash([1, 2, 3]))));
    assert_eq!(three.standing(u64::MAX), Slashed);
}

#[test]
fn offences_slash_only_within_24_hours_of_each_other() {
    let due = |entries| ledger(entries).slash_due(u64::MAX).map(|slash| slash.generations);
    assert_eq!(due(offences([T0, T0 + HOUR, T0 + DAY - 1])), Some(vec![1, 2, 3]));
    assert_eq!(due(offences([T0, T0 + HOUR, T0 + DAY])), None);
    assert_eq!(due(offences([T0, T0 + HOUR, T0 + DAY, T0 + DAY + 1])), Some(vec![2, 3, 4]));
    assert_eq!(due(offences([T0 + DAY, T0 + HOUR, T0])), None, "dates count, not generations");
}

#[test]
fn one_generation_counts_once_and_keeps_its_earliest_date() {
    let pair = |a, b| offence_of(signed(1, T0 + DAY, a), signed(1, T0 + DAY, b));
    let tickets = [(1, 2, T0 + 2), (1, 3, T0), (2, 3, T0 + 1), (1, 2, T0 + 3)];
    let ledger = ledger(tickets.map(|(a, b, at)| dated(pair(a, b), at)));
    assert_eq!(Vec::from_iter(ledger.entries().map(Entry::date_ms)), [Some(T0)]);
    assert_eq!(ledger.standing(u64::MAX), Nominal);
}

#[test]
fn a_slash_is_void_without_its_offences() {
    let committed = dated(slash([1, 2, 3]), T0 + HOUR);
    let mut held = ledger(offences([T0; 2]).into_iter().chain([committed.clone()]));
    assert_eq!((held.standing(u64::MAX), held.status(&committed, T0)), (Nominal, Status::Void));
    held.merge([&offence(3).into()]);
    assert_eq!((held.standing(0), held.status(&committed, T0)), (Slashed, Status::InForce));
    assert!(ledger([slash([1]).into()]).is_empty(), "and it is nothing without votes");
}

#[test]
fn no_ticket_is_filed_against_a_slashed_key() {
    for committed in [slash([1, 2, 3]), slash([77])] {
        let more = [dated(committed, T0), offence(4).into()];
        let held = ledger(offences([T0; 3]).into_iter().chain(more));
        assert_eq!((held.standing(T0 + HOUR), held.next_to_file(T0 + HOUR)), (Slashed, None));
    }
}

#[test]
fn only_a_timely_unreversed_key_compromise_rebuts() {
    let stolen = revocation(Cause::KeyCompromise, Some(HEIR), 1);
    let counted = |more: &[Entry]| {
        let held = ledger(offences([T0; 3]).into_iter().chain(more.to_vec()));
        let rebutted = held.entries().filter(|it| held.status(it, u64::MAX) == Status::Rebutted);
        assert_eq!(rebutted.count() + held.offences().len(), 3);
        (held.offences().len(), held.standing(u64::MAX))
    };
    let timely = dated(stolen.clone(), T0 + HOUR - 1);
    assert_eq!(counted(std::slice::from_ref(&timely)), (0, Revoked));
    assert_eq!(counted(&[dated(stolen.clone(), T0 + HOUR)]), (3, Revoked));
    assert_eq!(counted(&[stolen.clone().into()]), (3, Revoked));
    assert_eq!(counted(&[dated(rotation(HEIR, 1), T0)]), (3, Revoked));
    assert_eq!(counted(&[timely, dated(reversal(&stolen, HEIR), T0 + HOUR)]), (3, Slashed));
}

#[test]
fn a_reversal_needs_votes_within_the_hour_of_the_earliest_certificate() {
    let (revoked, undo) = (rotation(HEIR, 1), reversal(&rotation(HEIR, 1), HEIR));
    let state = |reversal: Entry, now_ms| {
        let held = ledger([dated(revoked.clone(), T0), reversal.clone()]);
        (held.standing(now_ms), held.status(&reversal, now_ms), held.next_to_file(now_ms).is_some())
    };
    assert_eq!(state(dated(undo.clone(), T0 + HOUR), u64::MAX), (Nominal, Status::InForce, false));
    assert_eq!(state(dated(undo.clone(), T0 + HOUR + 1), T0), (Revoked, Status::Void, false));
    assert_eq!(state(undo.clone().into(), T0 + HOUR), (Revoked, Status::Pending, true));
    assert_eq!(state(undo.clone().into(), T0 + HOUR + 1), (Revoked, Status::Void, false));
    let refiled = [dated(revoked.clone(), T0 + DAY), dated(undo, T0 + DAY), dated(revoked, T0)];
    assert_eq!(ledger(refiled).standing(T0 + DAY), Revoked);
}

#[test]
fn a_thief_can_neither_redirect_nor_undo_the_owners_revocation() {
    let (owners, thiefs) = (rotation(HEIR, 1), rotation(THIEF, 1));
    let mut held = ledger([dated(owners, T0), dated(thiefs.clone(), T0)]);
    assert_eq!((held.standing(T0), held.successor(T0)), (Revoked, None), "rivals cancel out");
    held.merge([&dated(reversal(&thiefs, THIEF), T0)]);
    assert_eq!((held.standing(T0), held.successor(T0)), (Revoked, Some(eid(HEIR))));
    held.merge([&revocation(Cause::KeyCompromise, None, 1).into()]);
    assert_eq!(held.successor(T0), None, "one without a successor is a rival too");
}

#[test]
fn forwarding_ends_after_seven_days_and_the_revocation_never() {
    let dossier = Dossier { ledger: ledger([dated(rotation(HEIR, 1), T0)]), ..Dossier::default() };
    assert_eq!(dossier.ledger.successor(T0 + 7 * DAY - 1), Some(eid(HEIR)));
    assert_eq!(dossier.ledger.successor(T0 + 7 * DAY), None);
    assert_eq!(dossier.standing(u64::MAX), Revoked);
    assert!(!Policy::default().have_lapsed(&dossier.encode(), u64::MAX));
}

#[test]
fn offences_are_kept_while_they_can_be_filed_and_for_ever_if_they_slash() {
    let has_lapsed = |entries, now_ms| {
        let dossier = Dossier { ledger: ledger(entries), ..Dossier::default() };
        Policy::default().have_lapsed(&dossier.encode(), now_ms)
    };
    assert!(!has_lapsed(offences([T0; 2]), T0 + 31 * DAY));
    assert!(has_lapsed(offences([T0; 2]), T0 + 31 * DAY + 1));
    assert!(!has_lapsed(offences([T0; 3]), u64::MAX));
}

#[test]
fn a_fourth_revocation_is_final() {
    let undone = |sequence| {
        let revoked = rotation(THIEF, sequence);
        [dated(reversal(&revoked, THIEF), T0), dated(revoked, T0)]
    };
    let mut held = ledger((1..=3).flat_map(undone));
    assert_eq!(held.standing(T0), Nominal);
    for sequence in 4..20 {
        held.merge(&undone(sequence));
        assert_eq!((held.standing(T0), held.successor(T0)), (Revoked, None));
        assert_eq!(held.entries().count(), Ledger::MAX_REVERSIBLE + 1);
    }
}
