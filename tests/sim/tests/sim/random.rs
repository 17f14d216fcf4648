//! Random scenarios, and that a seed decides all of one.

use iacp_sim::scenario::{Report, run, run_all, run_race, run_trial};
use iacp_sim::world::Verbosity;

#[test]
fn random_scenarios_keep_every_invariant() {
    let reports = run_all(run, 0..200);
    let failures = reports.iter().filter_map(|r| Some((r.seed, r.verdict.as_ref().err()?)));
    assert_eq!(Vec::from_iter(failures), [], "replay one with `iacp-sim seed N`");
    // The faults must bite, and must leave enough to be checked.
    let reads: u64 = reports.iter().map(|report| report.tally.reads).sum();
    let confirmed: u64 = reports.iter().map(|report| report.tally.confirmed).sum();
    assert!((reads / 2..reads * 19 / 20).contains(&confirmed), "{confirmed} of {reads}");
}

#[test]
fn two_liars_break_no_trust_invariant() {
    let reports = run_all(run_trial, 0..100);
    let failures = reports.iter().filter_map(|r| Some((r.seed, r.verdict.as_ref().err()?)));
    assert_eq!(Vec::from_iter(failures), [], "replay one with `iacp-sim seed N --trust`");
    let sum = |count: fn(&Report) -> u64| reports.iter().map(count).sum::<u64>();
    let (filings, certified) = (sum(|r| r.caseload.filings), sum(|r| r.caseload.certified));
    assert!((filings / 3..filings * 9 / 10).contains(&certified), "{certified} of {filings}");
    let cases = [
        sum(|r| r.caseload.after_revoke),
        sum(|r| r.caseload.slashed),
        sum(|r| r.caseload.under_old_roster),
        sum(|r| r.blown_fuses),
    ];
    assert!(cases.iter().all(|count| *count >= 30), "too little was judged: {cases:?}");
}

#[test]
fn rival_claims_never_both_win_and_one_does() {
    let reports = run_all(run_race, 0..60);
    let failures = reports.iter().filter_map(|r| Some((r.seed, r.verdict.as_ref().err()?)));
    assert_eq!(Vec::from_iter(failures), [], "replay one with `iacp-sim seed N --names`");
    let sum = |count: fn(&Report) -> u64| reports.iter().map(count).sum::<u64>();
    let cases = [
        sum(|r| r.turnout.decided),
        sum(|r| r.turnout.reopened),
        sum(|r| r.turnout.across_rosters),
    ];
    assert!(cases.iter().all(|count| *count >= 10), "too little was judged: {cases:?}");
}

#[test]
fn a_seed_replays_exactly() {
    let each = |seed| [run, run_trial, run_race].map(|run| run(seed, Verbosity::Quiet).trace_hash);
    let hashes = || Vec::from_iter((0..8).flat_map(each));
    let mut first = hashes();
    assert_eq!(first, hashes());
    first.sort_unstable();
    first.dedup();
    assert_eq!(first.len(), 24);
}
