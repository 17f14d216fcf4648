//! Every request ends in one count. All times here are simulated.

use std::time::Duration;

use iacp_load::{Error, Load, Outcome, Plan};

use crate::toy::{Arrival, NETWORK, Network, REFUSAL, Toy, echo};

const SHORT: Duration = Duration::from_millis(100);

fn closed() -> Plan {
    Plan::new(Load::Window(32), SHORT)
}

/// Sends exactly 1,000 requests, and lets `fault` answer every tenth.
fn with_fault(plan: Plan, fault: fn(Vec<u8>) -> Vec<Vec<u8>>) -> Outcome {
    let server = move |arrival: Arrival| match arrival.nth % 10 {
        5 => fault(arrival.bytes),
        _ => echo(arrival),
    };
    let toy = Toy { stock: Some(1000), ..Toy::default() };
    NETWORK.generator(toy, server).run(&plan).unwrap()
}

fn counts(outcome: &Outcome) -> [u64; 5] {
    [outcome.sent, outcome.replies, outcome.lost, outcome.invalid, outcome.stray]
}

#[test]
fn a_closed_loop_finds_the_servers_rate() {
    let outcome = NETWORK.generator(Toy::default(), echo).run(&closed()).unwrap();
    assert_eq!(counts(&outcome), [outcome.sent, outcome.sent, 0, 0, 0]);
    assert!((99_900.0..=100_000.0).contains(&outcome.replies_per_s), "{outcome:?}");
    assert!((300.0..=330.0).contains(&outcome.p50_us), "{outcome:?}");
    assert_eq!((outcome.request_bytes, outcome.reply_bytes), (6, 6));
    assert!(!outcome.generator_limited && !outcome.ran_dry);
}

#[test]
fn dropped_requests_are_lost() {
    assert_eq!(counts(&with_fault(closed(), |_| vec![])), [1000, 900, 100, 0, 0]);
}

#[test]
fn duplicates_count_once() {
    let outcome = with_fault(closed(), |bytes| vec![bytes.clone(), bytes]);
    assert_eq!(counts(&outcome), [1000, 1000, 0, 0, 100]);
}

#[test]
fn a_refusal_is_invalid_and_not_also_lost() {
    let outcome = with_fault(closed(), |bytes| vec![[&[REFUSAL], &bytes[1..]].concat()]);
    assert_eq!(counts(&outcome), [1000, 900, 0, 100, 0]);
}

#[test]
fn garbage_and_unknown_ids_settle_nothing() {
    assert_eq!(counts(&with_fault(closed(), |_| vec![vec![9]])), [1000, 900, 100, 100, 0]);
    let outcome = with_fault(closed(), |_| vec![vec![0, 0, 9, 9, 9, 0]]);
    assert_eq!(counts(&outcome), [1000, 900, 100, 100, 0]);
}

#[test]
fn only_the_sample_is_checked_in_full() {
    let subtly_wrong = |bytes: Vec<u8>| vec![[&bytes[..5], &[0xff]].concat()];
    let all = with_fault(Plan { check_every: 1, ..closed() }, subtly_wrong);
    assert_eq!((all.checked, all.invalid), (1000, 100));
    let some = with_fault(Plan { check_every: 4, ..closed() }, subtly_wrong);
    assert_eq!((some.checked, some.invalid), (250, 50));
}

#[test]
fn light_loss_does_not_choke_the_window() {
    let lossy = |arrival: Arrival| if arrival.nth % 50 == 1 { vec![] } else { echo(arrival) };
    let outcome = NETWORK.generator(Toy::default(), lossy).run(&closed()).unwrap();
    assert!(outcome.replies_per_s > 97_000.0, "{outcome:?}");
}

#[test]
fn the_window_recovers_from_a_blackout() {
    let server = |arrival: Arrival| if arrival.nth <= 32 { vec![] } else { echo(arrival) };
    let plan = Plan { timeout: SHORT / 10, ..closed() };
    let outcome = NETWORK.generator(Toy::default(), server).run(&plan).unwrap();
    assert_eq!(outcome.lost, 32);
    assert!(outcome.replies_per_s > 89_000.0 && outcome.p50_us > 300.0, "{outcome:?}");
}

#[test]
fn late_replies_do_not_count_in_the_next_run() {
    let network = Network { service: SHORT * 3, ..NETWORK };
    let mut generator = network.generator(Toy::default(), echo);
    let plan = Plan { timeout: SHORT * 2, ..Plan::new(Load::Window(1), SHORT) };
    assert_eq!(counts(&generator.run(&plan).unwrap()), [1, 0, 1, 0, 0]);
    assert_eq!(counts(&generator.run(&plan).unwrap()), [1, 0, 1, 0, 1]);
}

#[test]
fn short_ids_wrap() {
    let toy = Toy { id_bits: Some(4), ..Toy::default() };
    let outcome = NETWORK.generator(toy, echo).run(&closed()).unwrap();
    assert_eq!(counts(&outcome), [outcome.sent, outcome.sent, 0, 0, 0]);
}

#[test]
fn what_the_transport_has_no_room_for_waits() {
    let network = Network { send_room: 3, ..NETWORK };
    let outcome = network.generator(Toy::default(), echo).run(&closed()).unwrap();
    assert_eq!(counts(&outcome), [outcome.sent, outcome.sent, 0, 0, 0]);
}

#[test]
fn running_dry_shows_and_does_not_dilute_the_rate() {
    let outcome = with_fault(closed(), |bytes| vec![bytes]);
    assert!(outcome.ran_dry && outcome.replies_per_s > 99_000.0, "{outcome:?}");
}

#[test]
fn an_open_loop_keeps_its_rate_through_silence() {
    let plan = Plan::new(Load::Rate(10_000.0), SHORT);
    let outcome = NETWORK.generator(Toy::default(), |_| vec![]).run(&plan).unwrap();
    assert_eq!(counts(&outcome), [1000, 0, 1000, 0, 0]);
    assert!(!outcome.generator_limited);
}

#[test]
fn a_stall_shows_in_the_latency_of_every_request_that_it_delayed() {
    let network = Network { stall: Some((100, SHORT / 20)), ..NETWORK };
    let plan = Plan::new(Load::Rate(10_000.0), SHORT);
    let outcome = network.generator(Toy::default(), echo).run(&plan).unwrap();
    assert!(outcome.p99_us > 4000.0 && outcome.p50_us < 50.0, "{outcome:?}");
}

#[test]
fn a_slow_generator_owns_up() {
    let network = Network { send_cost: NETWORK.service * 2, ..NETWORK };
    for load in [Load::Window(32), Load::Rate(80_000.0)] {
        let outcome = network.generator(Toy::default(), echo).run(&Plan::new(load, SHORT)).unwrap();
        assert!(outcome.generator_limited, "{load:?}: {outcome:?}");
    }
}

#[test]
fn senseless_plans_are_refused() {
    for load in [Load::Window(0), Load::Rate(0.0), Load::Rate(f64::NAN)] {
        let result = NETWORK.generator(Toy::default(), echo).run(&Plan::new(load, SHORT));
        assert!(matches!(result, Err(Error::Zero(_))), "{load:?}");
    }
}
