//! Filings, ballots and entries, and the ledgers that they add up to.

use std::time::Duration;

use iacp_proto::Network;
use iacp_proto::record::{Content, Record};
use iacp_proto::trust::{
    Ballot, Cause, Dossier, Entry, Evidence, Filing, Ledger, Offence, Reversal, Revocation, Slash,
    Terms,
};
use iacp_proto::wire::MAX_MESSAGE_BYTES;
use iacp_rig::samples::{START, address, identity};

use crate::{Parser, Target, join, names, one_spelling, split};

pub const TARGET: Target = Target(&[
    Parser { check: filing, seeds: filings },
    Parser { check: ballot, seeds: || vec![vote(&sample_filings()[0]).encode()] },
    Parser { check: entry, seeds: entries },
    Parser { check: ledger, seeds: ledger_seeds },
]);

const HOUR: Duration = Duration::from_secs(3600);
const TERMS: Terms = Terms {
    challenge_window: HOUR,
    count_window: HOUR,
    reversal_window: HOUR,
    forward_window: HOUR,
    slash_after: 3,
};

/// The two halves of an offence may come in either order, so the bytes may differ.
fn filing(bytes: &[u8]) -> Option<()> {
    let filing = Filing::parse(bytes).ok()?;
    let encoded = filing.encode();
    assert!(encoded.len() == bytes.len() && bytes.len() <= Entry::MAX_BYTES);
    assert_eq!(Filing::parse(&encoded), Ok(filing));
    Some(())
}

fn ballot(bytes: &[u8]) -> Option<()> {
    one_spelling(bytes, Ballot::parse, Ballot::encode).map(drop)
}

fn entry(bytes: &[u8]) -> Option<()> {
    let entry = Entry::parse(bytes).ok()?;
    let encoded = entry.encode();
    assert!(encoded.len() == bytes.len() && bytes.len() <= Entry::MAX_BYTES);
    assert!(encoded == bytes || matches!(entry.evidence, Evidence::Offence(_)));
    assert_eq!(Entry::parse(&encoded), Ok(entry));
    Some(())
}

/// Entries mean the same in any order, always fit a message, and call only for what can be filed.
fn ledger(bytes: &[u8]) -> Option<()> {
    let mut entries = Vec::from_iter(split(bytes).flat_map(Entry::parse));
    let agent = entries.first()?.evidence.eid();
    entries.retain(|entry| entry.evidence.eid() == agent);
    let ledger = Ledger::from_iter(entries.iter().cloned());
    let backwards = Ledger::from_iter(entries.iter().rev().cloned());
    assert_eq!(ledger, backwards);

    let dates = entries.iter().filter_map(Entry::date_ms).take(2);
    for now_ms in dates.chain([0, u64::MAX]) {
        assert_eq!(ledger.standing(now_ms), backwards.standing(now_ms));
        assert_eq!(ledger.successor(now_ms), backwards.successor(now_ms));
        for (one, other) in ledger.entries().zip(backwards.entries()) {
            assert_eq!(ledger.status(one, now_ms), backwards.status(other, now_ms));
        }
        if let Some(due) = ledger.next_to_file(now_ms).map(Entry::from) {
            assert_eq!(Entry::parse(&due.encode()), Ok(due));
        }
    }
    let encoded = Dossier { ledger, ..Dossier::default() }.encode();
    assert!(size_of::<u32>() + encoded.len() <= MAX_MESSAGE_BYTES);
    assert_eq!(Dossier::decode(&encoded).unwrap().ledger, backwards);
    Some(())
}

fn ledger_seeds() -> Vec<Vec<u8>> {
    let all = entries();
    vec![join(all[..3].to_vec()), join(all[..5].to_vec()), join(all[5..].to_vec()), join(all)]
}

fn sample_filings() -> Vec<Filing> {
    let (network, agent, heir, now_ms) =
        (Network::default(), identity(0), identity(1), START.unix_ms);
    let offence = |generation| {
        let at = |n| Record::sign(&network, &agent, generation, now_ms, &Content::at(address(n)));
        Evidence::Offence(Offence::new(at(1).unwrap(), at(2).unwrap()).unwrap())
    };
    let revoke = |heir, sequence| {
        Revocation::sign(&network, &agent, Cause::KeyCompromise, heir, sequence, now_ms).unwrap()
    };
    let reversal = Reversal::sign(&network, &heir, revoke(Some(&heir), 0), now_ms).unwrap();
    [
        offence(1),
        offence(2),
        offence(3),
        Evidence::Offence(Offence::of_grants(names::binding(1), names::binding(2)).unwrap()),
        Evidence::Slash(Slash { eid: agent.eid(), generations: vec![1, 2, 3] }),
        Evidence::Revocation(revoke(Some(&heir), 0)),
        Evidence::Reversal(reversal),
        Evidence::Revocation(revoke(Some(&heir), 1)),
        Evidence::Revocation(revoke(None, 2)),
    ]
    .map(|evidence| Filing::sign(&network, &heir, evidence, now_ms))
    .into()
}

fn vote(filing: &Filing) -> Ballot {
    filing.vote(&Network::default(), &identity(2), 1, TERMS, START.unix_ms)
}

pub(crate) fn filings() -> Vec<Vec<u8>> {
    sample_filings().iter().map(Filing::encode).collect()
}

/// All about `identity(0)`. The last two have no certificate.
pub(crate) fn entries() -> Vec<Vec<u8>> {
    let filings = sample_filings();
    let entry = |(number, filing): (usize, &Filing)| {
        let certify = || filing.certified_by(1, TERMS, vec![vote(filing).vote]);
        let certificate = (number + 2 < filings.len()).then(certify);
        Entry { evidence: filing.evidence.clone(), certificate }.encode()
    };
    filings.iter().enumerate().map(entry).collect()
}
