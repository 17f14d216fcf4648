//! The iterative lookup in a simulated network of honest, dead and lying peers.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use iacp_proto::Key;
use iacp_proto::routing::{ContactIndex, Lookup, RoutingConfig};
use iacp_proto::wire::Contact;
use iacp_rig::samples::{self, address, contact, key};
use rand::RngExt;
use rand::seq::SliceRandom;

const K: usize = 20;
const ALPHA: usize = 3;
const NODES: u32 = 500;
/// Soon enough for no peer to count as slow, so that alpha is a strict bound.
const PROMPT: Duration = Duration::from_millis(200);
const TIMEOUT: Duration = Duration::from_secs(1);

fn closest(contacts: impl IntoIterator<Item = Contact>, target: Key, count: usize) -> Vec<Contact> {
    let mut contacts: Vec<_> = contacts.into_iter().collect();
    contacts.sort_by_cached_key(|contact| contact.eid.key().distance(&target));
    contacts.truncate(count);
    contacts
}

/// Nodes with full buckets, by address.
struct World(HashMap<std::net::SocketAddr, ContactIndex>);

impl World {
    fn new(nodes: u32) -> Self {
        let mut rng = samples::rng(1);
        let mut all: Vec<_> = (0..nodes).map(contact).map(|c| (c.eid.key(), c)).collect();
        let table = |own: Contact| {
            all.shuffle(&mut rng);
            let (id, mut sizes) = (own.eid.key(), [0; Key::BITS + 1]);
            let has_room = |(other, _): &(Key, Contact)| {
                let size = &mut sizes[id.shared_prefix(other)];
                *size += 1;
                *size <= K && *other != id
            };
            (own.address, ContactIndex::new(all.iter().copied().filter(has_room)))
        };
        Self((0..nodes).map(contact).map(table).collect())
    }

    /// `None` if nobody is there.
    fn answer(&self, peer: &Contact, target: Key) -> Option<Vec<Contact>> {
        Some(self.0.get(&peer.address)?.closest(target, K).collect())
    }
}

/// Runs a lookup to its end, and gives it with the most queries that it ever had in flight.
/// Silence is noticed after `timeout`.
fn run(
    target: Key,
    seeds: impl IntoIterator<Item = Contact>,
    timeout: Duration,
    mut answer: impl FnMut(&Contact) -> Option<Vec<Contact>>,
) -> (Lookup, usize) {
    let mut lookup = Lookup::new(target, &RoutingConfig::default(), seeds);
    let (mut rng, mut now) = (samples::rng(target.0[0].into()), Duration::ZERO);
    let (mut in_flight, mut asked, mut most) = (Vec::new(), HashSet::new(), 0);
    while !lookup.is_finished() {
        while let Some(peer) = lookup.next_query(now) {
            assert!(asked.insert((peer.eid, peer.address)), "{peer:?} was asked twice");
            assert!(peer.is_unicast() && asked.len() <= 256);
            let answer = answer(&peer);
            let delay = if answer.is_some() { PROMPT.mul_f32(rng.random()) } else { timeout };
            in_flight.push((now + delay, peer, answer));
        }
        most = most.max(in_flight.len());
        let next = in_flight.iter().map(|(at, ..)| *at).chain(lookup.deadline()).min();
        now = next.expect("an unfinished lookup waits for something");
        for (_, peer, answer) in in_flight.extract_if(.., |(at, ..)| *at <= now) {
            match answer {
                Some(contacts) => lookup.answered(&peer, contacts),
                None => lookup.failed(&peer),
            }
        }
    }
    (lookup, most)
}

/// Contacts at which nobody answers, closer to `target` than most real nodes. The closest is last.
fn phantoms(target: Key, count: usize) -> Vec<Contact> {
    let mut phantoms = closest((NODES..60_000).map(contact), target, count);
    phantoms.reverse();
    phantoms
}

#[test]
fn it_finds_the_true_k_closest_with_alpha_queries_in_flight() {
    for nodes in [1, 2, 4, 21, NODES] {
        let world = World::new(nodes);
        for target in (0..30).map(key) {
            let (lookup, most) = run(target, [contact(0)], PROMPT, |p| world.answer(p, target));
            let expected = closest((0..nodes).map(contact), target, K);
            assert_eq!(Vec::from_iter(lookup.closest()), expected);
            assert_eq!(most, ALPHA.min(nodes as usize - 1).max(1));
            assert!(lookup.queries() <= 2 * K, "{} queries", lookup.queries());
        }
    }
}

#[test]
fn with_no_seed_or_only_dead_ones_it_ends_with_nothing() {
    for seeds in [0, 1, 30] {
        let (lookup, _) = run(key(1), (0..seeds).map(contact), TIMEOUT, |_| None);
        assert_eq!((lookup.closest().count(), lookup.queries()), (0, seeds as usize));
    }
}

#[test]
fn with_a_third_dead_it_finds_the_living_among_the_k_closest() {
    let mut world = World::new(NODES);
    (0..NODES).step_by(3).for_each(|dead| _ = world.0.remove(&address(dead)));
    let is_alive = |contact: &Contact| world.0.contains_key(&contact.address);
    for (target, timeout) in (0..60).map(key).zip([PROMPT, TIMEOUT].into_iter().cycle()) {
        let (lookup, most) = run(target, (0..5).map(contact), timeout, |p| world.answer(p, target));
        let mut expected = closest((0..NODES).map(contact), target, K);
        expected.retain(is_alive);
        let found: Vec<_> = lookup.closest().collect();
        assert!(found.starts_with(&expected) && found.iter().all(is_alive));
        assert!(most <= ALPHA || timeout > PROMPT);
    }
}

#[test]
fn a_slow_peer_gives_up_its_turn_and_its_late_answer_counts() {
    let mut lookup = Lookup::new(key(1), &RoutingConfig::default(), (0..4).map(contact));
    let first: Vec<_> = std::iter::from_fn(|| lookup.next_query(Duration::ZERO)).collect();
    assert_eq!(first.len(), ALPHA);
    assert!(lookup.next_query(lookup.deadline().unwrap()).is_some());
    lookup.answered(&first[0], []);
    assert_eq!(Vec::from_iter(lookup.closest()), first[..1]);
}

#[test]
fn liars_who_name_phantoms_do_not_displace_the_real_nodes() {
    let world = World::new(NODES);
    for target in (0..5).map(key) {
        let expected = closest((0..NODES).map(contact), target, K);
        let (liars, mut phantoms) = (&expected[K - 8..], phantoms(target, 8 * K).into_iter());
        let (lookup, most) = run(target, [contact(0)], PROMPT, |peer| match liars.contains(peer) {
            true => Some(phantoms.by_ref().take(K).collect()),
            false => world.answer(peer, target),
        });
        assert_eq!(Vec::from_iter(lookup.closest()), expected);
        assert!(most <= ALPHA);
    }
}

#[test]
fn one_liars_false_addresses_do_not_hide_a_node() {
    let (liar, honest, wanted) = (contact(1), contact(2), contact(3));
    let lies = (10..20).map(|n| Contact { address: address(n), ..wanted }).chain([honest]);
    let (lookup, _) = run(wanted.eid.key(), [liar], PROMPT, |peer| match *peer {
        peer if peer == liar => Some(lies.clone().collect()),
        peer if peer == honest || peer == wanted => Some(vec![wanted]),
        _ => None,
    });
    assert_eq!(lookup.closest().next(), Some(wanted));
}

#[test]
fn an_address_that_is_not_one_hosts_is_never_asked() {
    for text in ["0.0.0.0:1", "224.0.0.1:1", "[ff02::1]:1", "255.255.255.255:1", "192.0.2.1:0"] {
        let lie = Contact { address: text.parse().unwrap(), ..contact(2) };
        let (lookup, _) = run(key(1), [contact(1)], PROMPT, |_| Some(vec![lie]));
        assert_eq!(lookup.queries(), 1);
    }
}

#[test]
fn it_ends_when_every_answer_names_ever_closer_peers() {
    let mut phantoms = phantoms(key(1), 20_000).into_iter();
    let (lookup, most) =
        run(key(1), [contact(0)], PROMPT, |_| Some(phantoms.by_ref().take(K).collect()));
    assert_eq!((lookup.queries(), most), (256, ALPHA));
}
