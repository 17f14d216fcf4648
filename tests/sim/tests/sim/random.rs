//! Random scenarios, and that a seed decides all of one.

use iacp_sim::scenario::{run, run_all};
use iacp_sim::world::Verbosity;

#[test]
fn random_scenarios_keep_every_invariant() {
    let reports = run_all(0..200);
    let failures = reports.iter().filter_map(|r| Some((r.seed, r.verdict.as_ref().err()?)));
    assert_eq!(Vec::from_iter(failures), [], "replay one with `iacp-sim seed N`");
    // The faults must bite, and must leave enough to be checked.
    let reads: u64 = reports.iter().map(|report| report.tally.reads).sum();
    let confirmed: u64 = reports.iter().map(|report| report.tally.confirmed).sum();
    assert!((reads / 2..reads * 19 / 20).contains(&confirmed), "{confirmed} of {reads}");
}

#[test]
fn a_seed_replays_exactly() {
    let hashes = || Vec::from_iter((0..8).map(|seed| run(seed, Verbosity::Quiet).trace_hash));
    let mut first = hashes();
    assert_eq!(first, hashes());
    first.sort_unstable();
    first.dedup();
    assert_eq!(first.len(), 8);
}
