//! Set-up and preloading. All times here are simulated.

use std::cell::RefCell;
use std::collections::HashSet;
use std::rc::Rc;
use std::time::Duration;

use iacp_load::{Error, Load, Phase, Plan};

use crate::toy::{Arrival, NETWORK, Network, PRELOAD, REFUSAL, SETUP, Toy, echo, read};

fn plan() -> Plan {
    Plan::new(Load::Window(8), Duration::from_millis(100))
}

#[test]
fn every_setup_step_is_retried() {
    let mut seen = HashSet::new();
    let deaf_at_first = move |arrival: Arrival| {
        let first = arrival.bytes[0] == SETUP && seen.insert(arrival.bytes.clone());
        if first { vec![] } else { echo(arrival) }
    };
    let toy = Toy { setup_steps: 3, ..Toy::default() };
    let mut generator = Network { sources: 100, ..NETWORK }.generator(toy, deaf_at_first);
    let outcome = generator.run(&plan()).unwrap();
    assert_eq!((outcome.replies, outcome.lost), (outcome.sent, 0));
}

#[test]
fn setup_gives_up_on_a_silent_server() {
    let toy = Toy { setup_steps: 1, ..Toy::default() };
    let result = NETWORK.generator(toy, |_| vec![]).run(&plan());
    assert!(matches!(result, Err(Error::Unanswered { phase: Phase::Setup, attempts: 6 })));
}

#[test]
fn setup_gives_up_on_an_exchange_without_end() {
    let toy = Toy { setup_steps: 1000, ..Toy::default() };
    assert!(matches!(NETWORK.generator(toy, echo).run(&plan()), Err(Error::Endless { .. })));
}

#[test]
fn a_run_outlasts_its_tokens() {
    let lifetime = Duration::from_millis(30);
    let mut expiry = [Duration::ZERO; NETWORK.sources];
    let server = move |mut arrival: Arrival| {
        if arrival.bytes[0] == SETUP {
            expiry[arrival.source] = arrival.at + lifetime;
        } else if arrival.at > expiry[arrival.source] {
            arrival.bytes[0] = REFUSAL;
        }
        echo(arrival)
    };
    let toy = Toy { setup_steps: 1, lifetime: Some(lifetime), ..Toy::default() };
    let outcome = NETWORK.generator(toy, server).run(&plan()).unwrap();
    assert_eq!((outcome.invalid, outcome.duration_s), (0, 0.1));
}

#[test]
fn preloading_delivers_every_item_once_despite_loss() {
    let stored = Rc::new(RefCell::new(Vec::new()));
    let server = {
        let stored = stored.clone();
        move |arrival: Arrival| {
            if arrival.nth.is_multiple_of(997) {
                return vec![];
            }
            if let Some((PRELOAD, item)) = read(&arrival.bytes) {
                stored.borrow_mut().push(item);
            }
            echo(arrival)
        }
    };
    let toy = Toy { setup_steps: 1, loaded: vec![false; 10_000], ..Toy::default() };
    let mut generator = NETWORK.generator(toy, server);
    generator.run(&plan()).unwrap();
    generator.run(&plan()).unwrap();
    stored.borrow_mut().sort_unstable();
    assert!(stored.borrow().iter().copied().eq(0..10_000));
}
