//! The search for the highest lossless rate. All times here are simulated.

use std::time::Duration;

use iacp_load::{Error, Link, Report, Sweep};

use crate::toy::{Arrival, NETWORK, Network, Toy, echo};

const GIGABIT: Link = Link { megabits_per_s: 1000, ipv6: false };

fn sweep() -> Sweep {
    let mut sweep = Sweep::new(Duration::from_millis(100), Some(GIGABIT));
    sweep.plan.timeout = Duration::from_millis(10);
    sweep
}

fn assert_near(report: &Report, rate: f64) {
    let found = report.highest_lossless_per_s;
    assert!((found / rate - 1.0).abs() < 0.03, "found {found}, not {rate}");
}

#[test]
fn finds_the_servers_limit_and_reports_each_run() {
    let mut runs = 0;
    let report = sweep().run(&mut NETWORK.generator(Toy::default(), echo), |_| runs += 1).unwrap();
    assert_near(&report, 100_000.0);
    assert!(!report.generator_limited);
    assert_eq!(runs, report.steps.len() + 1);
    assert!((0.065..0.07).contains(&report.line_rate_share.unwrap()));

    let folder = tempfile::tempdir().unwrap();
    for name in ["a.json", "b.svg"] {
        let (json, svg) = report.write(&folder.path().join(name)).unwrap();
        let read: Report = serde_json::from_slice(&std::fs::read(json).unwrap()).unwrap();
        assert_eq!(read.steps.len(), report.steps.len());
        assert!(std::fs::read_to_string(svg).unwrap().contains("% of line rate"));
    }
}

#[test]
fn a_long_path_neither_caps_the_search_nor_passes_for_overload() {
    let network = Network { delay: Duration::from_millis(5), ..NETWORK };
    let report = sweep().run(&mut network.generator(Toy::default(), echo), |_| ()).unwrap();
    assert!(report.closed_loop.replies_per_s < 30_000.0);
    assert_near(&report, 100_000.0);
}

#[test]
fn one_hiccup_does_not_end_the_search() {
    let server = |arrival: Arrival| if arrival.nth == 12_000 { vec![] } else { echo(arrival) };
    let report = sweep().run(&mut NETWORK.generator(Toy::default(), server), |_| ()).unwrap();
    assert!(report.steps.iter().any(|step| step.outcome.lost == 1 && !step.lossless));
    assert_near(&report, 100_000.0);
}

#[test]
fn blames_a_slow_generator() {
    let network = Network { send_cost: NETWORK.service * 2, ..NETWORK };
    let report = sweep().run(&mut network.generator(Toy::default(), echo), |_| ()).unwrap();
    assert!(report.generator_limited);
    assert_near(&report, 50_000.0);
}

#[test]
fn a_silent_server_is_an_error() {
    let result = sweep().run(&mut NETWORK.generator(Toy::default(), |_| vec![]), |_| ());
    assert!(matches!(result, Err(Error::NoReplies { .. })));
}

#[test]
fn line_rate_matches_the_well_known_frame_rates() {
    assert_eq!(GIGABIT.line_rate_per_s(1, 1) as u64, 1_488_095);
    assert_eq!(GIGABIT.line_rate_per_s(1, 1472) as u64, 81_274);
    assert_eq!(Link { ipv6: true, ..GIGABIT }.line_rate_per_s(1452, 1) as u64, 81_274);
}
