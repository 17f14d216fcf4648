//! What is evidence, and that none of it can be altered.

use iacp_proto::Network;
use iacp_proto::record::{Content, Form, Record};
use iacp_proto::trust::{Ballot, Dossier, NoOffence, RevocationError, Standing};
use iacp_rig::samples::{self, mutated};

use super::*;

const FORMS: [Form; 3] = [Form::Register, Form::Evolve, Form::Migration];

fn at(address: &str) -> Content {
    Content::at(address.parse().unwrap())
}

fn record(form: Form, generation: u64, ttl_s: u64, content: &Content) -> Record {
    let (agent, expires_ms) = (identity(AGENT), T0 + ttl_s * 1000);
    Record::sign_as(form, None, &NETWORK, &agent, generation, expires_ms, content).unwrap()
}

/// Each with the offsets of its work stamps, which lie outside the signatures.
fn every_kind() -> Vec<(Evidence, Vec<usize>)> {
    let hosted = |content: &Content| {
        let (host, agent) = (identity(7), identity(AGENT));
        Record::sign_as(Form::Evolve, Some(&host), &NETWORK, &agent, 5, T0, content).unwrap()
    };
    let (a, b) = (hosted(&at("192.0.2.1:1")), hosted(&at("192.0.2.2:1")));
    let record_bytes = 2 + a.as_bytes().len();
    let revocation_stamp = 1 + 32 + 32 + 8 + 4 + 8 + 64 + 64;
    vec![
        (offence_of(a, b), vec![1 + record_bytes - 8, 1 + 2 * record_bytes - 8]),
        (revocation(Cause::KeyCompromise, None, 1), vec![revocation_stamp]),
        (rotation(HEIR, 1), vec![revocation_stamp]),
        (reversal(&rotation(HEIR, 1), HEIR), vec![revocation_stamp]),
        (slash([1, 2, 3]), vec![]),
    ]
}

/// `bytes` with one bit flipped, for each byte outside the `stamps`.
fn flips(bytes: Vec<u8>, stamps: &[usize]) -> impl Iterator<Item = (usize, Vec<u8>)> {
    let is_signed = |at: &usize| !stamps.iter().any(|stamp| (*stamp..stamp + 8).contains(at));
    (0..bytes.len()).filter(is_signed).map(move |at| {
        let mut flipped = bytes.clone();
        flipped[at] ^= 1 << (at % 8);
        (at, flipped)
    })
}

#[test]
fn the_drafts_three_examples() {
    let migration = |ip, generation, ttl_s| record(Form::Migration, generation, ttl_s, &at(ip));
    let first = || migration("192.0.2.1:443", 5, 300);
    let mobility = Offence::new(first(), migration("192.0.2.2:443", 6, 300));
    assert_eq!(mobility, Err(NoOffence::Generations(5, 6)));
    assert!(offence_of(first(), migration("192.0.2.2:443", 5, 300)).is_authentic(&NETWORK));
    let same_state = Offence::new(first(), migration("192.0.2.1:443", 5, 600));
    assert_eq!(same_state, Err(NoOffence::SameContent));
}

#[test]
fn any_two_forms_conflict_in_any_semantic_field() {
    let base = Content { app_digest: Some([1; 32]), ..at("192.0.2.1:443").with_endpoint("a:b") };
    let others = [
        Content { locator: at("192.0.2.2:443").locator, ..base.clone() },
        Content { locator: at("192.0.2.1:444").locator, ..base.clone() },
        Content { locator: None, ..base.clone() },
        Content { app_digest: Some([2; 32]), ..base.clone() },
        Content { app_digest: None, ..base.clone() },
        base.clone().with_endpoint("a:c"),
    ];
    for (a, b) in FORMS.into_iter().flat_map(|a| FORMS.map(|b| (a, b))) {
        for other in &others {
            let (a, b) = (record(a, 5, 300, &base), record(b, 5, 300, other));
            let ticket = offence_of(a.clone(), b.clone());
            assert_eq!(ticket, offence_of(b.clone(), a.clone()), "the order does not matter");
            let mut dossier = Dossier::default();
            assert!(dossier.take_record(&a) && dossier.take_record(&b));
            assert_eq!(dossier.ledger.next_to_file(T0), Some(ticket));
        }
    }
}

#[test]
fn form_expiry_host_and_stamp_are_not_semantic() {
    let content = at("192.0.2.1:443");
    let (base, agent) = (record(Form::Register, 5, 300, &content), identity(AGENT));
    let hosted =
        Record::sign_as(Form::Register, Some(&identity(7)), &NETWORK, &agent, 5, T0, &content);
    let others = FORMS.map(|form| record(form, 5, 600, &content));
    for other in others.into_iter().chain([hosted.unwrap(), base.clone().stamped(&NETWORK, 10)]) {
        assert_ne!(base, other);
        assert_eq!(Offence::new(base.clone(), other), Err(NoOffence::SameContent));
    }
    let foreign = Record::sign(&NETWORK, &identity(THIEF), 5, T0, &at("192.0.2.2:443")).unwrap();
    assert_eq!(Offence::new(base, foreign), Err(NoOffence::Agents(eid(AGENT), eid(THIEF))));
}

#[test]
fn every_signed_byte_of_evidence_matters() {
    let elsewhere: Network = "elsewhere".parse().unwrap();
    // A slash has no signature of its own.
    for (evidence, stamps) in every_kind().into_iter().filter(|(_, stamps)| !stamps.is_empty()) {
        assert!(evidence.is_authentic(&NETWORK) && !evidence.is_authentic(&elsewhere));
        for (at, bytes) in flips(Entry::from(evidence.clone()).encode(), &stamps) {
            let holds = Entry::parse(&bytes).is_ok_and(|it| it.evidence.is_authentic(&NETWORK));
            assert!(!holds, "byte {at} of a {}", evidence.kind());
        }
        let stamped = evidence.clone().stamped(&NETWORK, 10);
        assert!(stamped.is_authentic(&NETWORK) && stamped.work(&NETWORK) >= 10);
        assert_eq!((stamped.hash(), stamped.slot()), (evidence.hash(), evidence.slot()));
    }
}

#[test]
fn every_byte_of_a_filing_and_of_a_certificate_matters() {
    // A flip of the version can name the second.
    let rosters = [1, 1 + (1 << 4)].map(|version| roster(version, NODES..NODES + 7));
    for (evidence, stamps) in every_kind() {
        let (kind, entry) = (evidence.kind(), dated(evidence.clone(), T0));
        assert_eq!(check_under(&rosters, &entry).as_ref(), Some(&entry));
        for (at, bytes) in flips(entry.encode(), &stamps) {
            let checked = Entry::parse(&bytes).ok().and_then(|it| check_under(&rosters, &it));
            assert!(checked.is_none_or(|it| it.certificate.is_none()), "byte {at} of a {kind}");
        }
        let filing = Filing::sign(&NETWORK, &identity(9), evidence, T0);
        assert!(
            Filing::parse(&filing.encode())
                .is_ok_and(|it| it == filing && it.is_authentic(&NETWORK))
        );
        for (at, bytes) in flips(filing.encode(), &stamps) {
            let holds = Filing::parse(&bytes).is_ok_and(|it| it.is_authentic(&NETWORK));
            assert!(!holds, "byte {at} of the filing of a {kind}");
        }
    }
}

#[test]
fn a_certificate_fits_no_other_evidence_and_no_untimely_ticket() {
    let rosters = [roster(1, NODES..NODES + 7)];
    let is_certified = |entry| check_under(&rosters, &entry).unwrap().certificate.is_some();
    assert!(!is_certified(Entry { evidence: offence(2), ..dated(offence(1), T0) }));
    let last_ms = T0 + DAY + 30 * DAY;
    assert!(is_certified(dated(offence(1), last_ms)));
    assert!(!is_certified(dated(offence(1), last_ms + 1)));
    assert!(!is_certified(dated(offence(T0 + HOUR), T0)), "no replica takes such records yet");
}

#[test]
fn all_six_reasons_revoke_and_there_is_no_seventh() {
    let names = [
        "key-compromise",
        "curator-decapitation",
        "administrative",
        "reputation-failure",
        "operational-rotation",
        "key-leak-detected",
    ];
    let code_at = 1 + 32 + 32 + 8 + 3;
    for (code, name) in (1..).zip(names) {
        let entry = Entry::from(revocation(name.parse().unwrap(), None, 1));
        let mut bytes = entry.encode();
        assert_eq!((bytes[code_at], Entry::parse(&bytes).as_ref()), (code, Ok(&entry)));
        assert_eq!(ledger([entry]).standing(u64::MAX), Standing::Revoked);
        for unknown in [0, 7] {
            bytes[code_at] = unknown;
            assert!(Entry::parse(&bytes).is_err());
        }
    }
}

#[test]
fn only_the_named_successor_can_reverse() {
    let reverse = |evidence, by| match evidence {
        Evidence::Revocation(it) => Reversal::sign(&NETWORK, &identity(by), it, T0).map(drop),
        _ => unreachable!(),
    };
    assert_eq!(reverse(rotation(HEIR, 1), HEIR), Ok(()));
    for other in [AGENT, THIEF] {
        let refusal = RevocationError::OtherSuccessor(eid(HEIR));
        assert_eq!(reverse(rotation(HEIR, 1), other), Err(refusal));
    }
    let last = revocation(Cause::KeyCompromise, None, 1);
    assert_eq!(reverse(last, AGENT), Err(RevocationError::Final));
    let agent = identity(AGENT);
    let circular = Revocation::sign(&NETWORK, &agent, Cause::Administrative, Some(&agent), 1, T0);
    assert_eq!(circular, Err(RevocationError::OwnSuccessor));
}

#[test]
fn damaged_evidence_never_panics() {
    let rng = &mut samples::rng(6);
    let entries: Vec<_> = every_kind().into_iter().map(|(it, _)| dated(it, T0)).collect();
    let filings =
        entries.iter().map(|it| Filing::sign(&NETWORK, &identity(9), it.evidence.clone(), T0));
    let filings: Vec<_> = filings.collect();
    let ballot = filings[0].vote(&NETWORK, &identity(NODES), 1, TERMS, T0);
    assert_eq!(Ballot::parse(&ballot.encode()), Ok(ballot));
    let dossier = Dossier { ledger: ledger(entries.clone()), ..Dossier::default() };
    let valid = entries.iter().map(Entry::encode).chain(filings.iter().map(Filing::encode));
    let valid: Vec<_> = valid.chain([ballot.encode(), dossier.encode()]).collect();
    let mut parsed = 0;
    for bytes in valid.iter().cycle().take(30_000).map(|bytes| mutated(rng, bytes)) {
        assert!(Ballot::parse(&bytes).ok().is_none_or(|ballot| ballot.encode() == bytes));
        _ = Filing::parse(&bytes).map(|filing| filing.evidence.hash());
        let lone = Entry::parse(&bytes).map(|entry| ledger([entry])).ok();
        for ledger in lone.into_iter().chain(Dossier::decode(&bytes).map(|it| it.ledger).ok()) {
            parsed += 1;
            for now_ms in [0, T0, u64::MAX] {
                _ = (
                    ledger.standing(now_ms),
                    ledger.successor(now_ms),
                    ledger.next_to_file(now_ms),
                );
                ledger.entries().for_each(|entry| _ = ledger.status(entry, now_ms));
            }
        }
    }
    assert!(parsed > 2000, "too few cases got past the parser");
}
