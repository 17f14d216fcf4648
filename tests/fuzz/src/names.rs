//! A name's spelling, deeds, lines, a quorum's messages, and the pages that lines add up to.

use iacp_proto::Network;
use iacp_proto::names::{
    Attestation, ClaimVote, Deed, Grant, GrantDraft, Line, Message, Name, Page, RootClaim, Ruling,
    Step,
};
use iacp_rig::samples::identity;

use crate::{Parser, Target, join, one_spelling, split};

pub const TARGET: Target = Target(&[
    Parser { check: spelling, seeds: || vec![b" Org.Example-1.shop\n".into(), b"a".repeat(31)] },
    Parser { check: deed, seeds: deed_seeds },
    Parser { check: line, seeds: || [lines_of_one_page(), registry_lines()].concat() },
    Parser { check: message, seeds: message_seeds },
    Parser { check: page, seeds: || vec![join(lines_of_one_page()), join(registry_lines())] },
]);

/// Beside the rules as `docs/names.md` gives them.
fn spelling(bytes: &[u8]) -> Option<()> {
    let text = str::from_utf8(bytes).ok()?;
    let (bare, parsed) = (text.trim(), text.parse::<Name>());
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.trim_matches('-') == label
            && label.bytes().all(|byte| byte == b'-' || byte.is_ascii_alphanumeric())
    };
    let is_like_an_eid = bare.len() >= 32 && bare.chars().all(|it| it.is_ascii_hexdigit());
    let is_name =
        bare.len() <= 253 && bare.split('.').count() <= 16 && bare.split('.').all(is_label);
    assert_eq!(parsed.is_ok(), is_name && !is_like_an_eid);
    let name = parsed.ok()?;
    assert_eq!(name.as_str(), bare.to_lowercase());
    assert_eq!(name.prefixes().count(), name.depth());
    Some(())
}

fn deed(bytes: &[u8]) -> Option<()> {
    one_spelling(bytes, Deed::parse, Deed::encode).map(drop)
}

fn line(bytes: &[u8]) -> Option<()> {
    let line = one_spelling(bytes, Line::parse, Line::encode)?;
    if let Line::Registered(_, decision) = &line {
        assert!(decision.name().prefixes().any(|prefix| prefix.registry_key() == line.key()));
    }
    Some(())
}

fn message(bytes: &[u8]) -> Option<()> {
    let message = one_spelling(bytes, Message::parse, Message::encode)?;
    assert!(bytes.len() <= Message::MAX_BYTES);
    assert_eq!(message.claim.is_some(), message.vote.step == Step::Propose);
    Some(())
}

/// Lines make the same page all at once as one by one from the last.
fn page(bytes: &[u8]) -> Option<()> {
    let mut lines = Vec::from_iter(split(bytes).flat_map(Line::parse));
    let key = lines.first()?.key();
    lines.retain(|line| line.key() == key);
    let mut merged = Page::default();
    lines.chunks(1).rev().for_each(|line| _ = merged.merge(line));
    assert_eq!(merged, Page::from_iter(lines.iter().cloned()));
    assert!(!merged.merge(&lines));
    assert!((1..=6).contains(&merged.lines().len()));
    Some(())
}

fn name() -> Name {
    "org.example".parse().unwrap()
}

fn claim(owner: u32) -> RootClaim {
    RootClaim::sign(&Network::default(), &identity(owner), name())
}

/// Those to different agents contradict each other.
pub(crate) fn binding(agent: u32) -> Grant {
    let draft = GrantDraft::binding(name(), Some(identity(agent).eid()));
    draft.sign(&Network::default(), &identity(0), 4, 1)
}

fn attestation() -> Attestation {
    Attestation { roster_version: 1, signatures: vec![(identity(3).eid(), [1; 64])] }
}

fn ruling(owner: u32, height: u64) -> Ruling {
    Ruling { claim: claim(owner), height, round: 0, attestation: attestation() }
}

fn deed_seeds() -> Vec<Vec<u8>> {
    vec![Deed::Claim(claim(0)).encode(), Deed::Grant(binding(1)).encode()]
}

pub(crate) fn lines_of_one_page() -> Vec<Vec<u8>> {
    let withdrawal = GrantDraft::withdrawal(name()).sign(&Network::default(), &identity(0), 5, 1);
    let grants = [binding(1), binding(2), withdrawal].map(|it| Line::Grant(it, attestation()));
    let roots = [ruling(0, 1), ruling(1, 2)].map(Line::Root);
    grants.iter().chain(&roots).map(Line::encode).collect()
}

fn registry_lines() -> Vec<Vec<u8>> {
    let decisions = [ruling(0, 1), ruling(1, 2), ruling(0, 3)].map(|it| Line::Registered(1, it));
    let locks = [ruling(0, 3), ruling(2, 4)].map(Line::Lock);
    decisions.iter().chain(&locks).map(Line::encode).collect()
}

fn message_seeds() -> Vec<Vec<u8>> {
    let (registry, value) = (name().first_label().registry_key(), Some(claim(0).id()));
    let sign = |step| {
        let vote = ClaimVote { step, registry, roster_version: 1, height: 1, round: 1, value };
        Message::sign(&Network::default(), &identity(3), vote)
    };
    let proposal =
        Message { claim: Some(claim(0)), lock: Some(ruling(0, 1)), ..sign(Step::Propose) };
    vec![sign(Step::Prevote).encode(), proposal.encode()]
}
