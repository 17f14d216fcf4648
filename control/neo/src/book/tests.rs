use std::sync::Arc;

use iacp_meshline::{ScriptHash, SigningKey};

use super::*;

const NOW_S: u64 = 1_800_000_000;
const RELAY: RelayId = ScriptHash([7; 20]);

fn at(seconds: u64) -> Duration {
    Duration::from_secs(1000 + seconds)
}

fn entry(host: &str) -> Entry {
    let descriptor_url = format!("https://{host}/relay/descriptor").parse().ok();
    Entry { relay: RELAY, descriptor_url, is_active: true }
}

fn descriptor(lifetime_s: u64) -> Result<Descriptor, Miss> {
    let key = Arc::new(SigningKey::generate().public().checker().unwrap());
    Ok(Descriptor { key, expires_at: NOW_S + lifetime_s })
}

fn ask(book: &mut Book, seconds: u64) -> Option<Result<(), Unusable>> {
    book.look_up(at(seconds), NOW_S + seconds, RELAY).map(|relay| relay.map(drop))
}

/// With the default settings, and a relay that is ready.
fn book(descriptor_lifetime_s: u64) -> Book {
    let config = serde_json::json!({"context": format!("neo:1:{RELAY}")});
    let mut book = Book::new(&serde_json::from_value(config).unwrap());
    assert_eq!(ask(&mut book, 0), None);
    assert_eq!(book.next_question(), Some(RELAY));
    book.note_entry(at(0), entry("a.example"));
    assert_eq!((ask(&mut book, 0), ask(&mut book, 0)), (None, None));
    let fetch = book.take_fetch().unwrap();
    book.note_fetch(at(0), fetch, descriptor(descriptor_lifetime_s));
    assert_eq!(ask(&mut book, 0), Some(Ok(())));
    assert_eq!((book.next_question(), book.has_fetches()), (None, false));
    book
}

#[test]
fn strangers_share_a_budget_and_known_relays_go_first() {
    let (mut book, mut calls) = (book(9999), 0);
    for step in 0..100_000_u32 {
        let now = at(100) + Duration::from_millis(step.into());
        let stranger = ScriptHash::of(&step.to_be_bytes());
        assert!(book.look_up(now, NOW_S, stranger).is_none());
        if let Some(asked) = book.next_question() {
            calls += 1;
            book.note_absence(now, asked);
            assert_eq!(book.is_registered(now, asked), Some(false));
        }
    }
    assert!((500..=505).contains(&calls), "{calls} calls in 100 s");
    assert!(book.absent.len() <= 55);

    (0..1000).for_each(|i| _ = book.is_registered(at(200 + i), ScriptHash::of(&i.to_le_bytes())));
    assert_eq!(book.strangers.len(), MAX_WAITING_STRANGERS);
    ask(&mut book, 1200);
    assert_eq!(book.next_question(), Some(RELAY));
}

#[test]
fn an_old_status_counts_only_in_an_outage_and_only_for_the_grace() {
    let mut book = book(9999);
    assert_eq!((ask(&mut book, 60), book.next_question()), (Some(Ok(())), None));
    assert_eq!((ask(&mut book, 61), book.next_question()), (Some(Ok(())), Some(RELAY)));
    assert_eq!((ask(&mut book, 121), book.stale.len()), (None, 1));
    book.is_failing = true;
    assert_eq!((ask(&mut book, 3600), ask(&mut book, 3601)), (Some(Ok(())), None));
    book.note_entry(at(3601), Entry { is_active: false, ..entry("a.example") });
    assert_eq!(ask(&mut book, 3601), Some(Err(Unusable::Inactive)));
    book.note_absence(at(3602), RELAY);
    assert_eq!((ask(&mut book, 3611), ask(&mut book, 3612)), (Some(Err(Unusable::Unknown)), None));
}

#[test]
fn a_descriptor_is_renewed_early_and_a_dead_relay_is_left_in_peace() {
    let (mut book, mut fetches) = (book(100), Vec::new());
    for second in 0..300 {
        book.note_entry(at(second), entry("a.example"));
        assert_eq!(ask(&mut book, second), (second < 100).then_some(Ok(())));
        if let Some(fetch) = book.take_fetch() {
            fetches.push(second);
            book.note_fetch(at(second), fetch, Err(Miss::Unreachable));
        }
    }
    assert_eq!(fetches, [40, 42, 46, 54, 70, 102, 162, 222, 282]);
}

#[test]
fn a_new_endpoint_needs_its_own_descriptor() {
    let mut book = book(9999);
    book.note_entry(at(1), entry("b.example"));
    assert_eq!(ask(&mut book, 1), None);
    let late = book.take_fetch().unwrap();
    book.note_entry(at(2), entry("c.example"));
    book.note_fetch(at(2), late, descriptor(9999));
    assert_eq!(ask(&mut book, 2), None);
    let fetch = book.take_fetch().unwrap();
    assert_eq!(Some(&fetch.1), entry("c.example").descriptor_url.as_ref());
    book.note_fetch(at(2), fetch, Err(Miss::Invalid));
    assert_eq!(ask(&mut book, 2), Some(Err(Unusable::NoDescriptor)));
}

#[test]
fn dead_relays_do_not_hold_up_a_renewal() {
    let mut book = book(100);
    let dead = [1, 2, 3].map(|fill| ScriptHash([fill; 20]));
    for relay in dead {
        book.note_entry(at(0), Entry { relay, ..entry("dead.example") });
        book.look_up(at(0), NOW_S, relay);
        let fetch = book.take_fetch().unwrap();
        book.note_fetch(at(0), fetch, Err(Miss::Unreachable));
    }
    dead.into_iter().for_each(|relay| _ = book.look_up(at(50), NOW_S + 50, relay));
    ask(&mut book, 50);
    let order = Vec::from_iter(std::iter::from_fn(|| book.take_fetch()).map(|(relay, _)| relay));
    assert_eq!(order, [&[RELAY][..], &dead].concat());
}

#[test]
fn a_full_book_takes_no_new_relay() {
    let (mut book, template) = (book(9999), entry("a.example"));
    let relay = |number: u32| ScriptHash::of(&number.to_be_bytes());
    for number in 2..=16_385 {
        book.note_entry(at(0), Entry { relay: relay(number), ..template.clone() });
    }
    assert_eq!([16_384, 16_385].map(|it| book.is_registered(at(0), relay(it))), [Some(true), None]);
}
