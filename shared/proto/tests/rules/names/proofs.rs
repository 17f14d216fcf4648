//! The signatures on claims, grants, rulings and votes.

use std::sync::{Arc, LazyLock};

use ed25519_dalek::{Signer, SigningKey};
use iacp_proto::names::{
    Attestation, ClaimVote, Deed, Grant, GrantDraft, Line, Message, Page, RootClaim, Ruling, Step,
};
use iacp_proto::signature::{Claim, Memo};
use iacp_proto::trust::{Authority, Dossier, Entry, Evidence, NoOffence, Offence};
use iacp_proto::wire::MAX_MESSAGE_BYTES;
use iacp_proto::{Identity, Member, Membership, Network, Roster, RosterDraft};
use iacp_rig::samples::identity;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::*;

const NODES: std::ops::Range<u32> = 100..112;
const VERSION: u32 = 2;

/// Two versions with the same members, so that only a signature tells them apart.
static ROSTERS: LazyLock<[Arc<Roster>; 2]> = LazyLock::new(|| {
    [VERSION, VERSION + 1].map(|version| {
        let members = NODES.map(|node| Member { eid: eid(node), addresses: Vec::new() }).collect();
        let draft = RosterDraft { version, ..RosterDraft::new(members) };
        Arc::new(draft.sign(&identity(0), &NETWORK).unwrap())
    })
});
static MEMBERSHIP: LazyLock<Membership> = LazyLock::new(|| Membership::Roster(ROSTERS[1].clone()));

fn authority() -> Authority<'static> {
    Authority { network: &NETWORK, membership: &MEMBERSHIP, rosters: &*ROSTERS, memo: None }
}

fn holds(line: &Line) -> bool {
    authority().check_signed([&Dossier::from(Page::from_iter([line.clone()]))].into_iter())[0]
}

/// The seven that are `in_office`, and then the other five.
fn nodes(in_office: impl Fn(&Eid) -> bool) -> Vec<Identity> {
    let mut nodes = Vec::from_iter(NODES.map(identity));
    nodes.sort_by_key(|node| !in_office(&node.eid()));
    nodes
}

fn voters(name: &Name) -> Vec<Identity> {
    let quorum = ClaimVote::quorum(&ROSTERS[0], &name.first_label().registry_key());
    nodes(|eid| quorum.contains(eid))
}

fn say(step: Step, claim: &RootClaim, round: u32, voter: &Identity) -> Message {
    let (registry, value) = (claim.name().first_label().registry_key(), Some(claim.id()));
    let vote = ClaimVote { step, registry, roster_version: VERSION, height: 1, round, value };
    Message::sign(&NETWORK, voter, vote)
}

/// `seats` count in [`voters`].
fn ruling(step: Step, claim: &RootClaim, seats: &[usize]) -> Ruling {
    let voters = voters(claim.name());
    let votes = seats.iter().map(|&seat| say(step, claim, 0, &voters[seat]));
    let signatures = votes.map(|it| (it.voter, it.signature)).collect();
    let attestation = Attestation { roster_version: VERSION, signatures };
    Ruling { claim: claim.clone(), height: 1, round: 0, attestation }
}

fn endorsed(grant: &Grant, seats: &[usize]) -> Line {
    let replicas = nodes(|eid| ROSTERS[0].is_replica(eid, &grant.name().key()));
    let endorse = |key: &Identity| (key.eid(), Line::endorse(&NETWORK, key, grant, VERSION));
    let signatures = seats.iter().map(|&seat| endorse(&replicas[seat])).collect();
    Line::Grant(grant.clone(), Attestation { roster_version: VERSION, signatures })
}

/// For round 1, with a lock of seven votes.
fn proposal(claim: &RootClaim) -> Message {
    let lock = Some(ruling(Step::Prevote, claim, &[0, 1, 2, 3, 4, 5, 6]));
    let bare = say(Step::Propose, claim, 1, &voters(claim.name())[0]);
    Message { claim: Some(claim.clone()), lock, ..bare }
}

const Q: [usize; 5] = [0, 1, 2, 3, 4];
/// It stands for a work stamp, which no signature covers.
const NONCE: u64 = 0xa5a5_a5a5_a5a5_a5a5;

/// The bytes that can be changed without harm.
fn loose_bytes(bytes: &[u8], is_accepted: impl Fn(&[u8]) -> bool) -> Vec<u8> {
    assert!(is_accepted(bytes));
    assert!(!is_accepted(&[bytes, &[0]].concat()) && !is_accepted(&bytes[..bytes.len() - 1]));
    let is_loose = |at: &usize| {
        let mut changed = bytes.to_vec();
        changed[*at] ^= 1;
        is_accepted(&changed)
    };
    (0..bytes.len()).filter(is_loose).map(|at| bytes[at]).collect()
}

#[test]
fn every_byte_but_the_stamp_is_signed() {
    let claim = claim(OWNER, "org.example").with_nonce(NONCE);
    let grant = sign(OWNER, delegation("org.example.shop", DELEGATE), T0);
    let is_deed = |bytes: &[u8]| match Deed::parse(bytes) {
        Ok(Deed::Claim(claim)) => claim.is_authentic(&NETWORK),
        Ok(Deed::Grant(grant)) => grant.is_authentic(&NETWORK),
        Err(_) => false,
    };
    let is_line = |bytes: &[u8]| Line::parse(bytes).is_ok_and(|line| holds(&line));
    let is_message =
        |bytes: &[u8]| Message::parse(bytes).is_ok_and(|it| it.is_authentic(authority()));

    assert_eq!(loose_bytes(&Deed::Claim(claim.clone()).encode(), is_deed), [0xa5; 8]);
    assert_eq!(loose_bytes(&Deed::Grant(grant.clone()).encode(), is_deed), [0; 8]);
    assert_eq!(loose_bytes(&endorsed(&grant, &[0, 1, 2]).encode(), is_line), [0; 8]);
    let decision = ruling(Step::Precommit, &claim, &Q);
    let lock = Line::Lock(ruling(Step::Prevote, &claim, &Q));
    for line in [Line::Root(decision.clone()), Line::Registered(2, decision), lock] {
        assert_eq!(loose_bytes(&line.encode(), is_line), [0xa5; 8]);
    }
    let prevote = say(Step::Prevote, &claim, 3, &voters(claim.name())[0]);
    assert_eq!(loose_bytes(&prevote.encode(), is_message), [0_u8; 0]);
    assert_eq!(loose_bytes(&proposal(&claim).encode(), is_message), [0xa5; 16]);
}

#[test]
fn a_deed_holds_on_its_own_network_and_a_stamp_for_its_own_deed() {
    let other = "other".parse::<Network>().unwrap();
    let (own, grant) = (claim(OWNER, "org"), sign(OWNER, binding("org", AGENT), T0));
    assert!(!own.is_authentic(&other) && !grant.is_authentic(&other));
    let nonce = own.challenge(&NETWORK).solve(14);
    let work = |claim: RootClaim| claim.with_nonce(nonce).work(&NETWORK) >= 14;
    assert_eq!([own, claim(RIVAL, "org"), claim(OWNER, "net")].map(work), [true, false, false]);
}

#[test]
fn a_ruling_takes_q_members_of_the_quorum_in_the_right_step() {
    let claim = claim(OWNER, "org.example");
    let decides = |step, seats: &[usize]| holds(&Line::Root(ruling(step, &claim, seats)));
    assert!(decides(Step::Precommit, &[2, 3, 4, 5, 6]));
    for seats in [&[][..], &[0, 1, 2, 3], &[0, 1, 2, 3, 3], &[0, 1, 2, 3, 7, 8, 9]] {
        assert!(!decides(Step::Precommit, seats), "{seats:?}");
    }
    assert!(!decides(Step::Prevote, &Q));
    assert!(!holds(&Line::Lock(ruling(Step::Precommit, &claim, &Q))));
    let line = Dossier::from(Page::from_iter([Line::Root(ruling(Step::Precommit, &claim, &Q))]));
    let newcomer = Authority { rosters: &ROSTERS[1..], ..authority() };
    assert_eq!(newcomer.check_signed([&line].into_iter()), [false]);
    assert_eq!(newcomer.missing_roster(&line), Some(VERSION));
}

#[test]
fn a_grant_takes_its_curators_signature_and_three_of_its_replicas() {
    let grant = sign(OWNER, binding("org.till", AGENT), T0);
    assert!(holds(&endorsed(&grant, &[4, 5, 6])));
    for seats in [&[][..], &[0, 1], &[0, 1, 1], &[0, 1, 7, 8, 9]] {
        assert!(!holds(&endorsed(&grant, seats)), "{seats:?}");
    }
    let mut bytes = Deed::Grant(grant).encode();
    bytes.iter_mut().rev().skip(8).take(64).for_each(|byte| *byte = 0);
    let Ok(Deed::Grant(unsigned)) = Deed::parse(&bytes) else { panic!("it is well-formed") };
    assert!(!holds(&endorsed(&unsigned, &[0, 1, 2, 3, 4, 5, 6])));
}

#[test]
fn a_vote_is_a_members_and_a_proposals_lock_is_an_earlier_one_for_its_claim() {
    let (own, other) = (claim(OWNER, "org"), claim(RIVAL, "org"));
    assert!(!say(Step::Prevote, &own, 0, &voters(own.name())[7]).is_authentic(authority()));
    let parses = |message: Message| Message::parse(&message.encode()).is_ok();
    let with = |lock| Message { lock: Some(lock), ..proposal(&own) };
    let lock = ruling(Step::Prevote, &own, &Q);
    assert!(parses(with(lock.clone())));
    assert!(!parses(with(Ruling { round: 1, ..lock.clone() })));
    assert!(!parses(with(Ruling { height: 0, ..lock })));
    assert!(!parses(with(ruling(Step::Prevote, &other, &Q))));
    assert!(!parses(Message { claim: Some(other), lock: None, ..proposal(&own) }));
    assert!(!with(ruling(Step::Prevote, &own, &Q[1..])).is_authentic(authority()));
}

#[test]
fn two_grants_for_one_name_and_generation_are_an_offence() {
    let first = sign(OWNER, binding("org.till", AGENT), T0);
    let against = |other| Offence::of_grants(first.clone(), other);
    for other in [
        binding("org.till", THIEF),
        GrantDraft::binding(name("org.till"), None),
        GrantDraft { window: 0..T0, ..binding("org.till", AGENT) },
    ] {
        let other = sign(OWNER, other, T0);
        let offence = against(other.clone()).unwrap();
        assert_eq!((offence.eid(), offence.generation()), (eid(OWNER), T0));
        assert_eq!(Offence::of_grants(other, first.clone()).as_ref(), Ok(&offence));
        let is_proof =
            |bytes: &[u8]| Entry::parse(bytes).is_ok_and(|it| authority().check(&it).is_some());
        let bytes = Entry::from(Evidence::Offence(offence)).encode();
        assert_eq!(loose_bytes(&bytes, is_proof), [0; 16]);
    }
    let again = binding("org.till", AGENT).sign(&NETWORK, &identity(OWNER), T0, T0 + 1);
    assert_eq!(against(again), Err(NoOffence::SameContent));
    let moved = binding("org.till", THIEF);
    assert_eq!(
        against(sign(OWNER, moved.clone(), T0 + 1)),
        Err(NoOffence::Generations(T0, T0 + 1))
    );
    assert_eq!(against(sign(RIVAL, moved, T0)), Err(NoOffence::Agents(eid(OWNER), eid(RIVAL))));
    for other in [binding("org.shop", THIEF), delegation("org.till", THIEF)] {
        assert_eq!(against(sign(OWNER, other, T0)), Err(NoOffence::Subjects));
    }
}

#[test]
fn the_longest_names_messages_fit_their_limits() {
    let (text, all) = (longest_name().to_string(), [0, 1, 2, 3, 4, 5, 6]);
    let root = |owner| Line::Root(ruling(Step::Precommit, &claim(owner, &text), &all));
    let grants = [AGENT, THIEF].map(|to| [binding(&text, to), delegation(&text, to)]);
    let grants = grants.into_iter().flatten().map(|it| endorsed(&sign(OWNER, it, T0), &all));
    let page = Page::from_iter(grants.chain([OWNER, RIVAL].map(root)));
    assert_eq!(page.lines().len(), 6, "no page has more");
    assert!(page.lines().iter().all(|line| line.encode().len() <= Message::MAX_BYTES));
    assert!(proposal(&claim(OWNER, &text)).encode().len() <= Message::MAX_BYTES);
    let offence = Entry::from(Evidence::Offence(page.offence().unwrap()));
    assert!(offence.encode().len() <= Entry::MAX_BYTES);
    assert!(Dossier::from(page).encode().len() < MAX_MESSAGE_BYTES / 2);
}

#[test]
fn no_parser_panics_and_what_it_takes_it_writes_back() {
    let (claim, grant) = (claim(OWNER, "a.b"), sign(OWNER, binding("a.b", AGENT), T0));
    let samples = [
        Deed::Claim(claim.clone()).encode(),
        Deed::Grant(grant.clone()).encode(),
        endorsed(&grant, &[0]).encode(),
        Line::Registered(2, ruling(Step::Precommit, &claim, &[0])).encode(),
        proposal(&claim).encode(),
    ];
    let (mut rng, mut taken) = (SmallRng::seed_from_u64(6), [0; 3]);
    for round in 0..50_000 {
        let mut bytes = samples[round % samples.len()].clone();
        for _ in 0..rng.random_range(1..4) {
            let reach = if rng.random() { 8 } else { bytes.len() };
            bytes[rng.random_range(0..reach)] = rng.random::<u8>() >> rng.random_range(0..8);
        }
        if rng.random_ratio(1, 4) {
            bytes.truncate(rng.random_range(0..bytes.len()));
        }
        let parsed = [
            Deed::parse(&bytes).map(|it| it.encode()),
            Line::parse(&bytes).inspect(|it| _ = it.key()).map(|it| it.encode()),
            Message::parse(&bytes).map(|it| it.encode()),
        ];
        for (taken, written) in taken.iter_mut().zip(parsed).filter(|(_, it)| it.is_ok()) {
            assert_eq!(written.as_ref(), Ok(&bytes));
            *taken += 1;
        }
        _ = String::from_utf8_lossy(&bytes).parse::<Name>();
    }
    assert!(taken.iter().all(|count| *count > 500), "{taken:?}");
}

fn statement(number: u32) -> Claim {
    let (key, message) = (SigningKey::from_bytes(&[1; 32]), number.to_be_bytes().to_vec());
    Claim {
        signer: Eid(key.verifying_key().to_bytes()),
        signature: key.sign(&message).to_bytes(),
        message,
    }
}

#[test]
fn a_memo_checks_nothing_twice() {
    let memo = Memo::default();
    assert_eq!((memo.check_batch(&[1, 2, 1].map(statement)), memo.checked()), (vec![true; 3], 2));
    assert_eq!((memo.check_batch(&[2, 3, 1].map(statement)), memo.checked()), (vec![true; 3], 3));
    let line = Line::Root(ruling(Step::Precommit, &claim(OWNER, "org"), &Q));
    let (dossier, warm) =
        (Page::from_iter([line]).into(), Authority { memo: Some(&memo), ..authority() });
    for _ in 0..2 {
        assert_eq!(
            (warm.check_signed([&dossier].into_iter()), memo.checked()),
            (vec![true], 3 + 6)
        );
    }
}

#[test]
fn a_memo_never_remembers_a_forgery() {
    let (memo, good) = (Memo::default(), statement(1));
    assert_eq!(memo.check_batch(std::slice::from_ref(&good)), [true]);
    for forgery in [
        Claim { signer: eid(RIVAL), ..good.clone() },
        Claim { message: vec![1], ..good.clone() },
        Claim { signature: statement(2).signature, ..good.clone() },
    ] {
        let batch = [forgery.clone(), good.clone(), forgery];
        (0..2).for_each(|_| assert_eq!(memo.check_batch(&batch), [false, true, false]));
    }
    assert_eq!(memo.checked(), 1 + 6);
}
