//! The rules for asking the chain, against a scripted one.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use iacp_lagrix::mock::{MockChain, REGISTRY, State, wallet};
use iacp_lagrix::{Checker, Config, Health, Monitor};
use iacp_proto::lagrix::{Credential, Judgement, Registry, SuperNodes};
use iacp_proto::{Eid, Network};
use serde_json::json;

/// Only ever a label for a queue.
const SOURCE: IpAddr = IpAddr::V4(std::net::Ipv4Addr::new(192, 0, 2, 1));

fn credential(n: u32) -> Credential {
    wallet(n).sign(&Network::default(), REGISTRY, Eid([1; 32]), 1)
}

fn start(config: &Config) -> (Arc<SuperNodes>, Monitor) {
    let book = SuperNodes::new(Network::default(), REGISTRY, None);
    let checker = Checker::new(config, book.clone()).unwrap();
    let monitor = checker.monitor();
    std::thread::spawn(|| checker.run(|_| ()));
    (book, monitor)
}

fn brisk(chain: &MockChain) -> Config {
    Config { recheck: Duration::from_millis(100), ..chain.config() }
}

#[track_caller]
fn wait_until(mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(60), "gave up waiting");
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[track_caller]
fn await_judgement(book: &SuperNodes, credential: &Credential, wanted: Judgement) {
    wait_until(|| book.judge(credential, SOURCE) == wanted);
}

#[test]
fn each_wallet_is_asked_about_once_and_a_forgery_never() {
    let chain = MockChain::with([1, 3]);
    let (book, _) = start(&Config { recheck: Duration::from_secs(3600), ..chain.config() });
    let forged = Credential { node_key: Eid([2; 32]), ..credential(3) };
    let elsewhere = Registry { chain_id: 1, ..REGISTRY };
    let misplaced = wallet(3).sign(&Network::default(), elsewhere, Eid([1; 32]), 1);
    for _ in 0..3 {
        await_judgement(&book, &forged, Judgement::Refused);
        await_judgement(&book, &misplaced, Judgement::Refused);
        await_judgement(&book, &credential(1), Judgement::Active);
        await_judgement(&book, &credential(2), Judgement::Refused);
    }
    assert_eq!(chain.state().asked, [wallet(1).address(), wallet(2).address()]);
    await_judgement(&book, &credential(3), Judgement::Active);
}

#[test]
fn a_wallet_has_one_node_key_which_only_it_can_replace() {
    let chain = MockChain::with([1]);
    let (book, _) = start(&chain.config());
    let sign = |key, serial| wallet(1).sign(&Network::default(), REGISTRY, Eid([key; 32]), serial);
    await_judgement(&book, &sign(1, 5), Judgement::Active);
    for (shown, judgement) in [
        (sign(2, 5), Judgement::Refused),
        (Credential { serial: 6, ..sign(2, 5) }, Judgement::Refused),
        (sign(2, 6), Judgement::Active),
        (sign(1, 5), Judgement::Refused),
    ] {
        assert_eq!(book.judge(&shown, SOURCE), judgement);
    }
    assert_eq!(book.members().len(), 1);
}

#[test]
fn a_member_lapses_unasked_and_may_come_back() {
    let (chain, member) = (MockChain::with([1]), credential(1));
    let (book, monitor) = start(&brisk(&chain));
    await_judgement(&book, &member, Judgement::Active);
    chain.state().active.clear();
    wait_until(|| !book.is_active(&member.node_id()));
    assert_eq!(monitor.report().evicted, 1);
    chain.state().active.insert(wallet(1).address());
    await_judgement(&book, &member, Judgement::Active);
}

#[test]
fn without_good_answers_nobody_is_admitted_or_evicted() {
    type Fault = fn(&mut State);
    let faults: [(Fault, Health, &str); 7] = [
        (|state| state.block_age_s = 3600, Health::Unavailable, "behind"),
        (|state| state.height -= 1, Health::Unavailable, "header not found"),
        (|state| state.is_down = true, Health::Unavailable, "503"),
        (|state| state.chain_id = 1, Health::WrongChain, "serves chain 1"),
        (|state| state.result = Some(Ok(json!("0x"))), Health::Unavailable, "no contract"),
        (|state| state.result = Some(Ok(json!("0x00"))), Health::Unavailable, "a bool"),
        (|state| state.result = Some(Err((3, "reverted".into()))), Health::Unavailable, "reverted"),
    ];
    for (fault, health, cause) in faults {
        let (chain, member, newcomer) = (MockChain::with([1]), credential(1), credential(2));
        let (book, monitor) = start(&brisk(&chain));
        await_judgement(&book, &member, Judgement::Active);
        let requests = {
            let mut state = chain.state();
            fault(&mut state);
            state.active = [wallet(2).address()].into();
            state.requests
        };
        wait_until(|| {
            assert_eq!(book.judge(&member, SOURCE), Judgement::Active, "{cause}");
            assert_eq!(book.judge(&newcomer, SOURCE), Judgement::Pending, "{cause}");
            monitor.report().chain == health && chain.state().requests > requests + 4
        });
        let error = monitor.report().chain_error.unwrap();
        assert!(error.contains(cause) && !error.contains("secret"), "{error}");

        let mut state = chain.state();
        (state.is_down, state.chain_id, state.result) = (false, REGISTRY.chain_id, None);
        (state.height, state.block_age_s) = (state.height + 1, 0);
        drop(state);
        await_judgement(&book, &newcomer, Judgement::Active);
        await_judgement(&book, &member, Judgement::Refused);
    }
}

#[test]
fn a_flood_stays_within_the_budget_and_shuts_no_other_prefix_out() {
    let (chain, member, newcomer) = (MockChain::with([1, 2]), credential(1), credential(2));
    let strangers: Vec<_> = (100..400).map(credential).collect();
    let started = Instant::now();
    let (book, monitor) = start(&Config { unknown_rate: 5, ..chain.config() });
    await_judgement(&book, &member, Judgement::Active);
    let flooder = "198.51.100.1".parse().unwrap();
    let flood = || strangers.iter().for_each(|stranger| _ = book.judge(stranger, flooder));
    wait_until(|| {
        flood();
        monitor.report().refused >= 50
    });
    let before = chain.state().asked.len();
    wait_until(|| {
        flood();
        book.judge(&newcomer, SOURCE) == Judgement::Active
    });
    let asked = chain.state().asked.len();
    assert!(asked as f64 <= 52.0 + 5.0 * started.elapsed().as_secs_f64(), "{asked}");
    assert!(asked - before < 40, "it waited behind {}", asked - before);
}

#[test]
fn after_a_restart_saved_members_are_asked_about_outside_the_budget_and_keep_their_keys() {
    let (chain, folder) = (MockChain::with(1..=100), tempfile::tempdir().unwrap());
    let (path, lapsed) = (folder.path().join("members.pem"), credential(101));
    let rekeyed = wallet(1).sign(&Network::default(), REGISTRY, Eid([2; 32]), 2);
    let saved: Vec<_> = [rekeyed, lapsed].into_iter().chain((2..=100).map(credential)).collect();
    Credential::save_all(&saved, &path).unwrap();

    let book = SuperNodes::new(Network::default(), REGISTRY, None);
    let config = Config { unknown_rate: 1, ..chain.config() };
    let mut checker = Checker::new(&config, book.clone()).unwrap();
    checker.resume(path.clone(), Duration::ZERO, None);
    assert_eq!(book.judge(&credential(1), SOURCE), Judgement::Pending);
    assert!(book.members().is_empty(), "the chain answers, so it has the first word");
    std::thread::spawn(|| checker.run(|_| ()));
    wait_until(|| book.members().len() == 100 && book.is_refused(&lapsed.node_id()));
    assert_eq!(book.judge(&credential(1), SOURCE), Judgement::Refused);
    wait_until(|| {
        let saved = Credential::load_all(&path).unwrap();
        assert!(saved.len() >= 100 && saved.contains(&rekeyed));
        !saved.contains(&lapsed)
    });
}

#[test]
fn applicants_are_limited_in_all_and_by_prefix() {
    let book = SuperNodes::new(Network::default(), REGISTRY, None);
    let (applicants, mut wallets) = (book.take_applicants().unwrap(), (1..).map(credential));
    let mut taken_from = |prefix: u8, count| {
        for credential in wallets.by_ref().take(count) {
            assert_eq!(book.judge(&credential, [10, 0, prefix, 1].into()), Judgement::Pending);
        }
        applicants.try_iter().count()
    };
    assert_eq!(taken_from(0, 9), 8);
    assert_eq!((1..32).map(|prefix| taken_from(prefix, 8)).sum::<usize>(), 256 - 8);
    assert_eq!(taken_from(32, 1), 0);
}
