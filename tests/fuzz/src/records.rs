//! Locator records, all that is held under one key, rosters, and Lagrix's records.

use std::sync::LazyLock;

use iacp_proto::lagrix::{Credential, Registry, RoutingRecord, WalletKey};
use iacp_proto::record::{Content, Form, Policy, Record};
use iacp_proto::trust::Dossier;
use iacp_proto::wire::{Items, Kind, MAX_MESSAGE_BYTES};
use iacp_proto::{Amendment, Change, Identity, Member, Network, Roster, RosterDraft, RosterError};
use iacp_rig::samples::{self, START, address, identity, largest_record};

use crate::{Parser, Target, evidence, meshline, names, one_spelling};

pub const TARGET: Target = Target(&[
    Parser { check: record, seeds: record_seeds },
    Parser { check: dossier, seeds: dossier_seeds },
    Parser { check: roster, seeds: || vec![unsigned(&sample_roster())] },
    Parser { check: amendment, seeds: amendment_seeds },
    Parser { check: credential, seeds: || vec![sample_credential().encode()] },
    Parser { check: routing_record, seeds: routing_seeds },
]);

static SIGNER: LazyLock<Identity> = LazyLock::new(|| identity(0));

fn record(bytes: &[u8]) -> Option<()> {
    let network = Network::default();
    // A worker takes this short cut before anything has been parsed.
    let stamp = Record::stamp_of(bytes, &network);
    let record = Record::parse(bytes).ok()?;
    let (stamp, work) = (stamp.unwrap(), record.work(&network) as u8);
    assert!(stamp.agent == record.eid() && stamp.check(work).is_ok());
    assert!(stamp.check(work + 1).is_err());

    let (content, host) = (record.content(), record.host().map(|_| &*SIGNER));
    assert!(content.endpoints.concat().bytes().all(|byte| byte.is_ascii_graphic()));
    let (form, generation, expires_ms) = (record.form(), record.generation(), record.expires_ms());
    let again = Record::sign_as(form, host, &network, &SIGNER, generation, expires_ms, &content);
    let said = |bytes: &[u8]| {
        let signed = Record::signed_part_of(bytes);
        signed[2 + 32..signed.len() - host.map_or(0, |_| 32)].to_vec()
    };
    assert_eq!(said(again.unwrap().as_bytes()), said(bytes));

    let is_taken = Policy::default().check_new(&record, START.unix_ms).is_ok();
    assert!(!is_taken || expires_ms > START.unix_ms);
    Some(())
}

fn record_seeds() -> Vec<Vec<u8>> {
    let content = Content { app_digest: Some([7; 32]), ..Content::default() }
        .with_endpoint("wss://user@[2001:db8::1]:443/a%20b?c#d")
        .with_endpoint("urn:agent:1");
    let hosted = Record::sign_as(
        Form::Evolve,
        Some(&identity(1)),
        &Network::default(),
        &SIGNER,
        1,
        2,
        &content,
    );
    [samples::record(0), largest_record(0, 'a'), hosted.unwrap()]
        .map(|record| record.as_bytes().to_vec())
        .into()
}

fn dossier(items: &[u8]) -> Option<()> {
    let has_lapsed = Policy::default().have_lapsed(items, u64::MAX);
    let mut dossier = Dossier::decode(items).ok()?;
    let encoded = dossier.encode();
    assert!(size_of::<u32>() + encoded.len() <= MAX_MESSAGE_BYTES);
    let again = Dossier::decode(&encoded).unwrap();
    assert_eq!(again, dossier);
    assert!(!dossier.merge_all(&again));
    assert!(!(has_lapsed && dossier.standing(u64::MAX).is_barred()));
    let standing = dossier.standing(START.unix_ms);
    assert!(dossier.record(START.unix_ms).is_none() || !standing.is_barred());
    Some(())
}

fn dossier_seeds() -> Vec<Vec<u8>> {
    let kinds = [
        (Kind::Locator, record_seeds()),
        (Kind::Evidence, evidence::entries()),
        (Kind::Name, names::lines_of_one_page()),
        (Kind::Route, meshline::proven_routes()),
    ];
    kinds.map(|(kind, items)| Items::encode(items.iter().map(|item| (kind, &item[..])))).into()
}

/// A roster without its signature. One that is sound is what its own content would be written as.
fn roster(signed: &[u8]) -> Option<()> {
    let network = Network::default();
    let mut signed = signed.to_vec();
    signed.get_mut(1..33)?.copy_from_slice(&SIGNER.eid().0);
    // No point has these coordinates, so the check ends at once.
    let forged = Roster::verify(&[&signed[..], &[0xff; 64]].concat(), &network);
    matches!(forged.unwrap_err(), RosterError::Signature(_)).then_some(())?;

    let signature = SIGNER.sign(&network.bind("roster", &signed));
    let roster = Roster::verify(&[&signed[..], &signature].concat(), &network).unwrap();
    assert!(roster.members().iter().all(|it| roster.member(&it.eid) == Some(it)));
    assert!((1..=roster.members().len()).contains(&roster.needed()));
    let draft = RosterDraft {
        version: roster.version(),
        replicas: signed[37],
        members: roster.members().iter().rev().cloned().collect(),
        publishers: roster.publishers().iter().rev().copied().collect(),
    };
    assert_eq!(unsigned(&draft.sign(&SIGNER, &network).unwrap()), signed);
    Some(())
}

fn unsigned(roster: &Roster) -> Vec<u8> {
    roster.as_bytes().split_last_chunk::<64>().unwrap().0.to_vec()
}

fn member(number: u32) -> Member {
    Member { eid: identity(number).eid(), addresses: vec![address(number)] }
}

fn sample_roster() -> Roster {
    let draft = RosterDraft::new((0..3).map(member).collect());
    let publishers = vec![identity(8).eid(), identity(9).eid()];
    RosterDraft { publishers, ..draft }.sign(&SIGNER, &Network::default()).unwrap()
}

fn amendment(bytes: &[u8]) -> Option<()> {
    one_spelling(bytes, Amendment::parse, Amendment::encode).map(drop)
}

fn amendment_seeds() -> Vec<Vec<u8>> {
    let first = sample_roster();
    let step = |change| {
        let next = first.changed(&change).sign(&SIGNER, &Network::default()).unwrap();
        next.amendment_of(&first).unwrap().encode()
    };
    [Change::SetMember(member(5)), Change::RemovePublisher(identity(8).eid())].map(step).into()
}

fn credential(bytes: &[u8]) -> Option<()> {
    let Credential { registry, .. } = one_spelling(bytes, Credential::parse, Credential::encode)?;
    assert_eq!(registry.to_string().parse::<Registry>().unwrap(), registry);
    Some(())
}

fn sample_credential() -> Credential {
    Credential {
        registry: Registry { chain_id: 1, contract: [2; 20] },
        wallet: WalletKey([3; 64]),
        node_key: SIGNER.eid(),
        serial: 4,
        signature: [5; 64],
    }
}

fn routing_record(bytes: &[u8]) -> Option<()> {
    one_spelling(bytes, RoutingRecord::parse, RoutingRecord::encode).map(drop)
}

fn routing_seeds() -> Vec<Vec<u8>> {
    let network = Network::default();
    vec![RoutingRecord::sign(&network, &SIGNER, sample_credential(), address(0), 1).encode()]
}
