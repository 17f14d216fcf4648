//! How routes merge, and what a reader makes of a replica's answer.

use iacp_meshline::json::Object;
use iacp_meshline::{Context, Draft, ScriptHash, SigningKey, Terms};
use iacp_proto::record::{Policy, Verdict};
use iacp_proto::routes::{MAX_DOCUMENT_BYTES, Pass, Proven, Routes};
use iacp_proto::trust::{Authority, Dossier};
use iacp_proto::wire::{Items, Kind, MAX_MESSAGE_BYTES};
use iacp_proto::{Eid, Membership, Network};

const CONTEXT: Context = Context { magic: 1, registry: ScriptHash([1; 20]) };

fn key(fill: u8) -> SigningKey {
    SigningKey::from_scalar(&[fill; 32]).unwrap()
}

fn proven(account: u8, revision: u64, expires_at: u64) -> Proven {
    let relay = key(9);
    let terms =
        Terms { revision, relay_id: relay.public().relay_id(), updated_at: 1000, expires_at };
    let draft = Draft::sign(&CONTEXT, &key(account), terms, Object::default()).unwrap();
    Proven::new(draft.countersign(&relay).unwrap(), relay.public())
}

fn items(all: &[&[u8]]) -> Vec<u8> {
    Items::encode(all.iter().map(|bytes| (Kind::Route, *bytes)))
}

#[test]
fn merging_gives_the_same_in_any_order() {
    let all = [(1, 9000), (2, 2000), (2, 2000), (2, 2001), (2, 2002)].map(|(a, b)| proven(1, a, b));
    let merged = Routes::from_iter(all.clone());
    assert_eq!((merged.revision(), merged.all().len()), (Some(2), 2));
    assert_eq!((merged.verdict(1), merged.verdict(2)), (Verdict::Superseded, Verdict::Conflict));
    for (start, stride) in (0..5).flat_map(|start| (1..5).map(move |stride| (start, stride))) {
        let shuffled = Routes::from_iter((0..5).map(|i| all[(start + i * stride) % 5].clone()));
        assert_eq!(shuffled.digest(), merged.digest());
    }
    let mut twins = Routes::from_iter(all[..3].to_vec());
    assert_eq!(twins.verdict(2), Verdict::Stored);
    assert_ne!(twins.digest(), merged.digest());
    assert!(twins.merge(&merged) && !twins.merge(&merged));
    assert!(twins.merge(&Routes::from_iter([proven(1, 3, 1001)])) && !twins.is_conflict());
}

#[test]
fn the_longest_conflict_fits_a_message_and_never_lapses() {
    let [a, b] = [2000, 2001].map(|expires_at| {
        let proven = proven(1, 1, expires_at);
        [proven.encode(), vec![b' '; MAX_DOCUMENT_BYTES - proven.route().document().len()]].concat()
    });
    let items = items(&[&a, &b]);
    assert!(Dossier::decode(&items).unwrap().encode().len() + 4 <= MAX_MESSAGE_BYTES);
    assert!(!Policy::default().have_lapsed(&items, u64::MAX));
    assert!(Proven::parse(&[&a[..], b" "].concat()).is_err());
}

#[test]
fn a_reader_finds_forgeries_strangers_and_dates_ahead() {
    let network = Network::default();
    let membership = Membership::Open { key_bits: 0 };
    let authority =
        Authority { network: &network, membership: &membership, rosters: &[], memo: None };
    let holds = |bytes: &[u8]| {
        authority.check_signed([&Dossier::decode(&items(&[bytes])).unwrap()].into_iter())[0]
    };
    let honest = proven(1, 7, 2000);
    let bytes = honest.encode();
    assert!(holds(&bytes));
    assert!(!holds(&Proven::new(honest.route().clone(), key(8).public()).encode()));
    let mut raised = bytes.clone();
    let at = raised.windows(12).position(|it| it == br#""revision":7"#).unwrap();
    raised[at + 11] = b'8';
    assert!(!holds(&raised));
    assert!(Dossier::decode(&items(&[&bytes, &proven(2, 7, 2000).encode()])).is_err());
    let routes = Routes::from_iter([honest]);
    assert!(routes.are_from_the_future(699_999) && !routes.are_from_the_future(700_000));
}

#[test]
fn a_pass_is_current_for_a_day_at_most() {
    let pass = Pass::sign(&Network::default(), &CONTEXT, &key(1), Eid([1; 32]), 100_000);
    let is_current = |left_s: u64| pass.is_current(100_000 - left_s);
    assert_eq!([0, 1, 86_400, 86_401].map(is_current), [false, true, true, false]);
}
