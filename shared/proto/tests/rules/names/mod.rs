//! Names, their proofs and their pages, without any node.

mod chains;
mod pages;
mod proofs;
mod spelling;

use std::sync::LazyLock;

use iacp_proto::names::{Attestation, Grant, GrantDraft, Line, Name, RootClaim, Ruling};
use iacp_proto::{Eid, Network};
use iacp_rig::samples::{START, identity};

const T0: u64 = START.unix_ms;

/// These are numbers for `identity`.
const OWNER: u32 = 1;
const RIVAL: u32 = 2;
const DELEGATE: u32 = 3;
const CLERK: u32 = 4;
const AGENT: u32 = 5;
const THIEF: u32 = 6;

static NETWORK: LazyLock<Network> = LazyLock::new(Network::default);

fn eid(number: u32) -> Eid {
    identity(number).eid()
}

fn name(text: &str) -> Name {
    text.parse().unwrap()
}

fn longest_name() -> Name {
    name(&[63, 63, 63, 61].map(|length| "x".repeat(length)).join("."))
}

fn claim(owner: u32, text: &str) -> RootClaim {
    RootClaim::sign(&NETWORK, &identity(owner), name(text))
}

fn binding(text: &str, to: u32) -> GrantDraft {
    GrantDraft::binding(name(text), Some(eid(to)))
}

fn delegation(text: &str, to: u32) -> GrantDraft {
    GrantDraft::delegation(name(text), eid(to), 0..u64::MAX)
}

fn sign(curator: u32, draft: GrantDraft, generation: u64) -> Grant {
    draft.sign(&NETWORK, &identity(curator), generation, T0)
}

/// Pages and surveys take lines as checked, so these two have no signers.
fn unattested(grant: Grant) -> Line {
    Line::Grant(grant, Attestation { roster_version: 1, signatures: Vec::new() })
}

fn unvoted(claim: RootClaim, height: u64) -> Ruling {
    let attestation = Attestation { roster_version: 1, signatures: Vec::new() };
    Ruling { claim, height, round: 0, attestation }
}
