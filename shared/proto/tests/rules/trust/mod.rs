//! Evidence, certificates and ledgers, without any node.

mod evidence;
mod jury;
mod ledger;
mod standing;

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use iacp_proto::record::Record;
use iacp_proto::trust::{
    Authority, Cause, Entry, Evidence, Filing, Ledger, Offence, Reversal, Revocation, Slash, Terms,
};
use iacp_proto::{Eid, Member, Membership, Network, Roster, RosterDraft};
use iacp_rig::samples::{START, identity};

use crate::signed;

const T0: u64 = START.unix_ms;
const HOUR: u64 = 3_600_000;
const DAY: u64 = 24 * HOUR;
/// The draft's.
const TERMS: Terms = Terms {
    challenge_window: Duration::from_millis(HOUR),
    count_window: Duration::from_millis(DAY),
    reversal_window: Duration::from_millis(HOUR),
    forward_window: Duration::from_millis(7 * DAY),
    slash_after: 3,
};

/// These are numbers for `identity`. The nodes have those from `NODES` on.
const AGENT: u32 = 1;
const HEIR: u32 = 2;
const THIEF: u32 = 3;
const NODES: u32 = 100;
const MAJORITY: [u32; 4] = [NODES, NODES + 1, NODES + 2, NODES + 3];

static NETWORK: LazyLock<Network> = LazyLock::new(Network::default);

fn eid(number: u32) -> Eid {
    identity(number).eid()
}

fn roster(version: u32, nodes: std::ops::Range<u32>) -> Arc<Roster> {
    let members = nodes.map(|node| Member { eid: eid(node), addresses: Vec::new() }).collect();
    let draft = RosterDraft { version, ..RosterDraft::new(members) };
    Arc::new(draft.sign(&identity(0), &NETWORK).unwrap())
}

/// By someone who has these `rosters`, of which the last is current.
fn check_under(rosters: &[Arc<Roster>], entry: &Entry) -> Option<Entry> {
    let membership = &Membership::Roster(rosters[rosters.len() - 1].clone());
    Authority { network: &NETWORK, membership, rosters, memo: None }.check(entry)
}

fn offence_of(a: Record, b: Record) -> Evidence {
    Evidence::Offence(Offence::new(a, b).unwrap())
}

fn offence(generation: u64) -> Evidence {
    offence_of(signed(generation, T0 + DAY, 1), signed(generation, T0 + DAY, 2))
}

fn revocation(cause: Cause, successor: Option<u32>, sequence: u64) -> Evidence {
    let (agent, successor) = (identity(AGENT), successor.map(identity));
    let signed = Revocation::sign(&NETWORK, &agent, cause, successor.as_ref(), sequence, T0);
    Evidence::Revocation(signed.unwrap())
}

fn rotation(successor: u32, sequence: u64) -> Evidence {
    revocation(Cause::OperationalRotation, Some(successor), sequence)
}

fn reversal(of: &Evidence, successor: u32) -> Evidence {
    let Evidence::Revocation(revocation) = of.clone() else { panic!("it is no revocation") };
    Evidence::Reversal(Reversal::sign(&NETWORK, &identity(successor), revocation, T0).unwrap())
}

fn slash(generations: impl IntoIterator<Item = u64>) -> Evidence {
    Evidence::Slash(Slash { eid: eid(AGENT), generations: generations.into_iter().collect() })
}

/// Under version 1.
fn voted(evidence: Evidence, date_ms: u64, terms: Terms, voters: &[u32]) -> Entry {
    let filing = Filing::sign(&NETWORK, &identity(9), evidence, date_ms);
    let vote = |voter: &u32| filing.vote(&NETWORK, &identity(*voter), 1, terms, date_ms).vote;
    let certificate = Some(filing.certified_by(1, terms, voters.iter().map(vote).collect()));
    Entry { evidence: filing.evidence, certificate }
}

fn dated(evidence: Evidence, date_ms: u64) -> Entry {
    voted(evidence, date_ms, TERMS, &MAJORITY)
}

/// One at a time, as a replica gets them.
fn ledger(entries: impl IntoIterator<Item = Entry>) -> Ledger {
    let mut ledger = Ledger::default();
    entries.into_iter().for_each(|entry| _ = ledger.merge([&entry]));
    ledger
}
